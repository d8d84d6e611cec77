//! Keeps the zone current, and tells the secondaries of each change.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use tokio::{
    net::UdpSocket,
    time::{sleep, timeout},
};
use tracing::debug;

use super::{Zone, hosts};
use crate::{
    controller::{Controller, TICK},
    fleet::Topology,
};

/// Changes that come closer together share a serial.
const PUBLISH: Duration = Duration::from_millis(100);
const NOTIFY_TRIES: usize = 5;

/// The time in tenths of a second, so that the serials of all replicas follow each other. It wraps,
/// as serials may (RFC 1982).
fn next_serial(old: Option<u32>, now: Timestamp) -> u32 {
    let clock = u32::try_from(now.as_millisecond() / 100 % (1 << 32)).unwrap_or(0);
    let next = old.map_or(clock, |old| old.wrapping_add(1));
    if clock.wrapping_sub(next).cast_signed() < 0 { next } else { clock }
}

impl Controller {
    pub(super) async fn publish(self: Arc<Self>) {
        let (mut changes, mut snapshot) = (self.changed.subscribe(), None);
        loop {
            let _ = timeout(TICK, changes.changed()).await;
            let (began, now, seen) =
                (Instant::now(), Timestamp::now(), self.pollers.observations());
            // While the API server is away, the chassis still say which VIPs are up.
            snapshot = self.cluster.complete().or(snapshot);
            let Some(snapshot) = &snapshot else { continue };
            let Some(topology) = Topology::new(snapshot, seen) else { continue };

            let old = self.zone.borrow().clone();
            let hosts = hosts::of(snapshot, &topology, &self.settings.zone, now);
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

    pub(super) async fn notify(self: Arc<Self>, secondary: SocketAddr) {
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
