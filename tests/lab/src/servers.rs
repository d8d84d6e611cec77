//! The little servers that run as threads: echoes, and decapsulation for kernels that lack it.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use socket2::{Domain, Protocol, Socket, Type};

use crate::{Host, wait_for};

pub(crate) const ECHO_PORT: u16 = 7;
pub(crate) const WEBSOCKET_PORT: u16 = 8081;
const GREETING_PORT: u16 = 13;
const GUE_PORT: u16 = 6080;
/// How often a thread looks whether its servers have been dropped.
const WAKE: Duration = Duration::from_millis(200);

/// A new IPv6 address is tentative for a moment, even without duplicate detection.
fn bind_udp(host: &Host, address: IpAddr, port: u16) -> UdpSocket {
    let address = SocketAddr::new(address, port);
    wait_for(&format!("a socket on {address}"), || host.enter(|| UdpSocket::bind(address)).ok())
}

/// The threads end soon after this is dropped.
#[derive(Default)]
pub(crate) struct Servers(Arc<()>);

impl Servers {
    fn serve<S>(
        &self,
        socket: impl Into<Socket>,
        mut step: impl FnMut(&S, &mut [u8]) + Send + 'static,
    ) where
        S: From<Socket> + Send + 'static,
    {
        let socket: Socket = socket.into();
        socket.set_read_timeout(Some(WAKE)).expect("a timeout");
        let (socket, alive) = (S::from(socket), Arc::downgrade(&self.0));
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while Weak::strong_count(&alive) > 0 {
                step(&socket, &mut buffer);
            }
        });
    }

    /// Gives each connection a thread.
    fn accept(
        &self,
        (host, port): (&Host, u16),
        talk: impl Fn(&TcpStream) -> Option<()> + Copy + Send + 'static,
    ) {
        let listener = host.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)));
        // A client's FIN may be lost with its chassis, and all tests share one limit on open files.
        let mut accepted = scopeguard::guard(vec![], |streams: Vec<Weak<TcpStream>>| {
            for stream in streams.iter().filter_map(Weak::upgrade) {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
        self.serve(listener.expect("the port"), move |listener: &TcpListener, _| {
            let Ok((stream, _)) = listener.accept() else { return };
            let stream = Arc::new(stream);
            accepted.push(Arc::downgrade(&stream));
            thread::spawn(move || stream.set_read_timeout(None).ok().and_then(|()| talk(&stream)));
        });
    }

    /// Greets each connection with one byte, then echoes.
    pub(crate) fn tcp_echo(&self, host: &Host, greeting: u8) {
        self.accept((host, ECHO_PORT), move |mut stream| {
            stream.write_all(&[greeting]).ok()?;
            std::io::copy(&mut { stream }, &mut stream).ok().map(drop)
        });
    }

    /// Echoes each text message.
    pub(crate) fn websocket_echo(&self, host: &Host) {
        self.accept((host, WEBSOCKET_PORT), |stream| {
            let mut socket = tungstenite::accept(stream).ok()?;
            while let message @ tungstenite::Message::Text(_) = socket.read().ok()? {
                socket.send(message).ok()?;
            }
            Some(())
        });
    }

    /// Bound to one address, so that it answers from that one.
    pub(crate) fn udp_echo(&self, host: &Host, address: IpAddr) {
        self.serve(bind_udp(host, address, ECHO_PORT), |socket: &UdpSocket, buffer| {
            if let Ok((len, client)) = socket.recv_from(buffer) {
                let _ = socket.send_to(&buffer[..len], client);
            }
        });
    }

    /// Answers anything with one byte.
    pub(crate) fn udp_greeting(&self, host: &Host, address: IpAddr, greeting: u8) {
        self.serve(bind_udp(host, address, GREETING_PORT), move |socket: &UdpSocket, buffer| {
            let _ = socket
                .recv_from(buffer)
                .and_then(|(_, client)| socket.send_to(&[greeting], client));
        });
    }

    /// Copies the inner packets of IPIP, GRE or GUE into a TUN device.
    pub(crate) fn decapsulate(&self, host: &Host, mode: &str) {
        let raw = |domain, protocol| Socket::new(domain, Type::RAW, Some(Protocol::from(protocol)));
        let (protocols, header_len) =
            if mode == "ipip" { (&[4, 41][..], 0) } else { (&[47][..], 4) };
        let (tun, sockets) = host.enter(|| {
            // Only IPv4's raw sockets include the outer header.
            let sockets: Vec<_> = match mode {
                "gue" => {
                    vec![(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, GUE_PORT)).map(Socket::from), 0)]
                }
                _ => protocols
                    .iter()
                    .flat_map(|&p| [(raw(Domain::IPV4, p), 20), (raw(Domain::IPV6, p), 0)])
                    .collect(),
            };
            (tun_rs::DeviceBuilder::new().enable(true).build_sync(), sockets)
        });
        let tun = Arc::new(tun.expect("a TUN device"));
        for (socket, outer_len) in sockets {
            let (socket, tun) = (socket.expect("a tunnel socket"), tun.clone());
            // Past the system's limit: a window's worth of packets can arrive while the thread waits.
            nix::sys::socket::setsockopt(
                &socket,
                nix::sys::socket::sockopt::RcvBufForce,
                &(16 << 20),
            )
            .expect("a receive buffer");
            self.serve(socket, move |mut socket: &Socket, buffer| {
                if let Ok(len) = socket.read(buffer)
                    && let Some(inner) = buffer.get(outer_len + header_len..len)
                {
                    let _ = tun.send(inner);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crowd;

    #[test]
    fn a_connection_ends_with_its_server() {
        let (host, servers) = (Host::default(), Servers::default());
        servers.tcp_echo(&host, 1);
        let mut stream = crowd::connect(&host, (Ipv6Addr::LOCALHOST, ECHO_PORT).into()).unwrap();
        drop(servers);
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}
