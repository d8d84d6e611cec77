//! Serves the zone from every replica, over UDP and TCP.

mod answer;
pub(crate) mod hosts;
mod publish;
mod zone;

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hickory_proto::op::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use self::answer::Requester;
pub(crate) use self::zone::Zone;
use crate::controller::Controller;

const TCP_PATIENCE: Duration = Duration::from_secs(10);
const TCP_CONNECTIONS: usize = 256;
/// After a failure to accept, such as too many open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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

impl Controller {
    fn respond(&self, request: &Message, from: SocketAddr, is_tcp: bool) -> Vec<Message> {
        let (zone, requester) =
            (self.zone.borrow().clone(), Requester { address: from.ip(), is_tcp });
        let responses = answer::respond(zone.as_deref(), &self.settings, request, requester);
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
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            open.drain(..open.len().saturating_sub(TCP_CONNECTIONS)).for_each(|task| task.abort());
            open.push_back(tokio::spawn(self.clone().answer_connection(stream, from)));
        }
    }

    async fn answer_connection(
        self: Arc<Self>,
        mut stream: TcpStream,
        from: SocketAddr,
    ) -> Result<()> {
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
}
