//! A connection to an endpoint: one from its pool, or a new one.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use tokio::{net::TcpStream, time::timeout};

use super::{Lease, Upstream, multiplexed::Multiplexed};
use crate::{
    failure::{Failure, is_out_of_descriptors},
    http1::Framed,
    site::Transport,
    wire::Wire,
    worker::Worker,
};

#[derive(Clone, Copy)]
pub(crate) struct Connector<'a> {
    pub(crate) worker: &'a Worker,
    pub(crate) transport: &'a Transport,
    pub(crate) patience: Duration,
}

impl Connector<'_> {
    pub(crate) fn reuse(self, endpoint: &Lease, is_http2: bool) -> Option<Upstream> {
        if is_http2 {
            roomy(endpoint).map(|connection| Upstream::http2(connection, true))
        } else {
            endpoint.take_idle().map(|connection| Upstream::http1(connection, true))
        }
    }

    pub(crate) async fn open(self, endpoint: &Lease, is_http2: bool) -> Result<Upstream, Failure> {
        if !is_http2 {
            let wire = self.dial(endpoint.address, Some("http/1.1")).await?;
            return Ok(Upstream::http1(Framed::new(wire).into(), false));
        }
        let turn = timeout(self.patience, endpoint.connecting.lock()).await;
        let _turn = turn.or(Err(Failure::CONNECT_TIMEOUT))?;
        if let Some(made_meanwhile) = roomy(endpoint) {
            return Ok(Upstream::http2(made_meanwhile, false));
        }
        let wire = self.dial(endpoint.address, Some("h2")).await?;
        let connection = timeout(self.patience, Multiplexed::handshake(wire)).await;
        let connection = connection.or(Err(Failure::CONNECT_TIMEOUT))??;
        endpoint.multiplexed.borrow_mut().push(connection.clone());
        Ok(Upstream::http2(connection, false))
    }

    /// `protocol` is for ALPN.
    pub(crate) async fn dial(
        self,
        address: SocketAddr,
        protocol: Option<&str>,
    ) -> Result<Wire, Failure> {
        let dial = async {
            let socket = match TcpStream::connect(address).await {
                Err(error) if is_out_of_descriptors(&error) => {
                    self.worker.free_descriptors().await;
                    TcpStream::connect(address).await
                }
                socket => socket,
            }?;
            socket.set_nodelay(true)?;
            match &self.transport.tls {
                Some(tls) => tls.connect(socket, protocol).await,
                None => Ok(Wire::plain(socket)),
            }
        };
        let dialled = timeout(self.patience, dial).await.or(Err(Failure::CONNECT_TIMEOUT))?;
        dialled.map_err(|error| {
            tracing::debug!(%address, "cannot reach an endpoint: {error}");
            Failure::unreachable(&error)
        })
    }
}

fn roomy(endpoint: &Lease) -> Option<Rc<Multiplexed>> {
    endpoint.multiplexed.borrow().iter().find(|connection| connection.has_room()).cloned()
}
