//! Serves the zone from every replica, over UDP and TCP, and tells the secondaries of changes.

mod answer;
pub(crate) mod hosts;
mod zone;

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use hickory_proto::op::Message;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};
use tracing::debug;

use self::answer::Asker;
pub(crate) use self::zone::Zone;
use crate::{
    controller::{Controller, TICK},
    fleet::Topology,
};

/// Changes that come closer together share a serial.
const PUBLISH: Duration = Duration::from_millis(100);
const TCP_PATIENCE: Duration = Duration::from_secs(10);
const TCP_CONNECTIONS: usize = 256;
const NOTIFY_TRIES: usize = 5;

pub(crate) async fn serve(controller: Arc<Controller>) -> Result<()> {
    let address = controller.settings.dns_listen;
    let listening = || format!("--dns-listen {address}");
    let (udp, tcp) = (
        UdpSocket::bind(address).await.with_context(listening)?,
        TcpListener::bind(address).await.with_context(listening)?,
    );
    let mut tasks = JoinSet::new();
    tasks.spawn(controller.clone().publish());
    tasks.spawn(controller.clone().answer_datagrams(udp));
    tasks.spawn(controller.clone().answer_connections(tcp));
    for &secondary in &controller.settings.secondary {
        tasks.spawn(controller.clone().notify(secondary));
    }
    Ok(tasks.join_next().await.context("no tasks")??)
}

/// The time in tenths of a second, so that the serials of all replicas follow each other. It wraps,
/// as serials may (RFC 1982).
fn next_serial(old: Option<u32>, now: Timestamp) -> u32 {
    let clock = u32::try_from(now.as_millisecond() / 100 % (1 << 32)).unwrap_or(0);
    let next = old.map_or(clock, |old| old.wrapping_add(1));
    if clock.wrapping_sub(next).cast_signed() < 0 { next } else { clock }
}

impl Controller {
    async fn publish(self: Arc<Self>) {
        let (mut changes, mut world) = (self.changed.subscribe(), None);
        loop {
            let _ = timeout(TICK, changes.changed()).await;
            let (began, now, seen) =
                (Instant::now(), Timestamp::now(), self.pollers.observations());
            // While the API server is away, the chassis still say which VIPs are up.
            world = self.cluster.complete().or(world);
            let Some(world) = &world else { continue };
            let Some(topology) = Topology::new(world, seen) else { continue };

            let old = self.zone.borrow().clone();
            let hosts = hosts::of(world, &topology, &self.settings.zone, now);
            let hosts = hosts.filter(|hosts| old.as_ref().is_none_or(|old| old.hosts != *hosts));
            let rest = if let Some(hosts) = hosts {
                let serial = next_serial(old.map(|old| old.serial), now);
                self.zone.send_replace(Some(Zone::new(hosts, serial, &self.settings).into()));
                PUBLISH
            } else {
                4 * began.elapsed()
            };
            self.is_ready.store(true, Ordering::Relaxed);
            sleep(rest).await;
        }
    }

    fn respond(&self, request: &Message, from: SocketAddr, is_tcp: bool) -> Vec<Message> {
        let (zone, asker) = (self.zone.borrow().clone(), Asker { address: from.ip(), is_tcp });
        let responses = answer::respond(zone.as_deref(), &self.settings, request, asker);
        if let Some(first) = responses.first() {
            self.metrics
                .queries
                .with_label_values(&[format!("{:?}", first.metadata.response_code)])
                .inc();
        }
        responses
    }

    async fn answer_datagrams(self: Arc<Self>, socket: UdpSocket) {
        let mut buffer = [0; 4096];
        loop {
            let Ok((len, from)) = socket.recv_from(&mut buffer).await else { continue };
            let Ok(request) = Message::from_vec(&buffer[..len]) else { continue };
            if let Some(bytes) = self
                .respond(&request, from, false)
                .first()
                .and_then(|r| answer::datagram(r, &request))
            {
                let _ = socket.send_to(&bytes, from).await;
            }
        }
    }

    /// The oldest connection gives way to a new one, so that idle ones keep nobody out.
    async fn answer_connections(self: Arc<Self>, listener: TcpListener) {
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(PUBLISH).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            open.drain(..open.len().saturating_sub(TCP_CONNECTIONS)).for_each(|task| task.abort());
            open.push_back(tokio::spawn(self.clone().converse(stream, from)));
        }
    }

    async fn converse(self: Arc<Self>, mut stream: TcpStream, from: SocketAddr) -> Result<()> {
        loop {
            let exchange = async {
                let mut request = vec![0; stream.read_u16().await?.into()];
                stream.read_exact(&mut request).await?;
                for response in self.respond(&Message::from_vec(&request)?, from, true) {
                    let bytes = response.to_vec()?;
                    stream
                        .write_all(
                            &[&u16::try_from(bytes.len())?.to_be_bytes()[..], &bytes].concat(),
                        )
                        .await?;
                }
                anyhow::Ok(())
            };
            timeout(TCP_PATIENCE, exchange).await??;
        }
    }

    async fn notify(self: Arc<Self>, secondary: SocketAddr) {
        let mut zones = self.zone.subscribe();
        zones.mark_changed();
        while zones.changed().await.is_ok() {
            let Some(zone) = zones.borrow_and_update().clone() else { continue };
            for _ in 0..NOTIFY_TRIES {
                let send = async {
                    let socket =
                        UdpSocket::bind(if secondary.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })
                            .await?;
                    socket.send_to(&zone.notification().to_vec()?, secondary).await?;
                    anyhow::Ok(socket.recv(&mut [0; 512]).await?)
                };
                match timeout(Duration::from_secs(1), send).await {
                    Ok(Ok(_)) => break,
                    outcome => debug!(%secondary, ?outcome, "NOTIFY was not answered"),
                }
            }
        }
    }
}
