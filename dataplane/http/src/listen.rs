//! An address that the proxy listens on, with a socket for each worker.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use socket2::{Domain, Socket, Type};
use tenbin_slice::Prefix;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

#[derive(Clone)]
pub struct Listen {
    pub address: SocketAddr,
    /// Only these may connect, and they must send a PROXY header.
    pub proxy_protocol_from: Option<Arc<[Prefix]>>,
    pub(crate) sockets: Arc<[TcpListener]>,
}

impl Listen {
    /// `[::]` takes IPv4 too, unless it is to be `only_ipv6`. `open` are those that the proxy has.
    pub fn bind(
        address: SocketAddr,
        workers: usize,
        only_ipv6: bool,
        open: &[Self],
    ) -> io::Result<Self> {
        let bind = |is_shared| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            if address.is_ipv6() {
                socket.set_only_v6(only_ipv6)?;
            }
            socket.set_reuse_address(true)?;
            socket.set_reuse_port(is_shared)?;
            // Accepted sockets inherit it.
            socket.set_tcp_nodelay(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into()).map(|()| socket)
        };
        // A shared socket would quietly split the port with another process that has it.
        if open.iter().all(|own| own.address.port() != address.port()) {
            drop(bind(false)?);
        }
        let listen =
            |_| bind(true).and_then(|socket| socket.listen(BACKLOG).map(|()| socket.into()));
        let sockets = (0..workers).map(listen).collect::<io::Result<_>>()?;
        Ok(Self { address, proxy_protocol_from: None, sockets })
    }
}
