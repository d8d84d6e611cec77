//! Whether a daemon could listen on an address, for `--check`.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
};

use socket2::{Domain, Socket, Type};

/// On Linux `[::]` takes IPv4 too.
pub fn share_a_port(a: SocketAddr, b: SocketAddr) -> bool {
    let covers =
        |a: IpAddr, b: IpAddr| a == b || a.is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() == b.port() && a.port() != 0 && (covers(a.ip(), b.ip()) || covers(b.ip(), a.ip()))
}

/// It never listens, so it takes no caller from a daemon that starts meanwhile. An error says what
/// to do next.
pub fn try_bind(address: SocketAddr, only_ipv6: bool) -> io::Result<()> {
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if only_ipv6 && address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())
    };
    bind().map_err(|error| {
        let (ip, port) = (address.ip(), address.port());
        let why = match error.kind() {
            ErrorKind::AddrNotAvailable => {
                format!("no interface has {ip}; `ip address` lists those that this machine has")
            }
            ErrorKind::AddrInUse => {
                format!("another program does; `ss -ltnp sport = {port}` names it")
            }
            _ => error.to_string(),
        };
        io::Error::new(error.kind(), format!("cannot listen on {address}: {why}"))
    })
}
