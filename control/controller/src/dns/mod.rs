//! Serves the zone from every replica, over UDP and TCP.

mod answer;
mod notify;
mod udp;
mod zone;

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hickory_proto::op::Message;
use prometheus::IntCounterVec;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use self::answer::Requester;
pub(crate) use self::zone::Zone;
use crate::settings::Settings;

const TCP_PATIENCE: Duration = Duration::from_secs(10);
const TCP_CONNECTIONS: usize = 256;
/// After a failure to accept, such as too many open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Server {
    pub(crate) settings: Arc<Settings>,
    /// `None` until every name is known.
    pub(crate) zone: watch::Sender<Option<Zone>>,
    pub(crate) queries: IntCounterVec,
}

impl Server {
    pub(crate) async fn serve(self) -> Result<()> {
        let address = self.settings.dns_listen;
        let listening = || format!("--dns-listen {address}");
        let (udp, tcp) = (
            udp::Socket::bind(address).await.with_context(listening)?,
            TcpListener::bind(address).await.with_context(listening)?,
        );
        let (this, serials, mut tasks) = (Arc::new(self), watch::Sender::new(()), JoinSet::new());
        for &secondary in &this.settings.secondary {
            tasks.spawn(notify::notify(secondary, this.zone.subscribe(), serials.subscribe()));
        }
        tasks.spawn(notify::count_changes(this.zone.clone(), serials));
        tasks.spawn(this.clone().answer_datagrams(udp));
        tasks.spawn(this.answer_connections(tcp));
        tasks.join_next().await.context("no tasks")??
    }

    fn respond(&self, request: &Message, from: SocketAddr, is_tcp: bool) -> Vec<Message> {
        let requester = Requester { address: from.ip(), is_tcp };
        let responses =
            answer::respond(self.zone.borrow().as_ref(), &self.settings, request, requester);
        if let Some(first) = responses.first() {
            self.queries.with_label_values(&[format!("{:?}", first.metadata.response_code)]).inc();
        }
        responses
    }

    async fn answer_datagrams(self: Arc<Self>, socket: udp::Socket) -> Result<()> {
        let mut buffer = [0; 4096];
        loop {
            let Ok((len, path)) = socket.receive(&mut buffer).await else { continue };
            let Ok(request) = Message::from_vec(&buffer[..len]) else { continue };
            let responses = self.respond(&request, path.client, false);
            if let Some(bytes) = responses.first().and_then(|r| answer::datagram(r, &request)) {
                let _ = socket.reply(&bytes, &path).await;
            }
        }
    }

    /// The oldest connection gives way to a new one, so that idle ones keep nobody out.
    async fn answer_connections(self: Arc<Self>, listener: TcpListener) -> Result<()> {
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
