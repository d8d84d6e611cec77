//! TCP connections through the rig.

use std::net::SocketAddr;

use tenbin_packets::{ACK, Packet, SYN};

use super::Rig;
use crate::case::Case;

pub(crate) const CLIENT_ISN: u32 = 0x1000_0000;
pub(crate) const BACKEND_ISN: u32 = 0x7000_0000;

/// A TCP connection as the client and its backend see it.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    pub(crate) client: u32,
    pub(crate) backend: u8,
    /// The source and destination of the backend's packets.
    pub(crate) reply: (SocketAddr, SocketAddr),
}

impl Connection {
    pub(crate) fn client_packet(&self, case: Case, flags: u8) -> Packet {
        case.tcp(self.client, flags).numbers(CLIENT_ISN + 1, BACKEND_ISN + 1)
    }

    pub(crate) fn backend_packet(&self, flags: u8) -> Packet {
        Packet::tcp(self.reply.0, self.reply.1, flags).numbers(BACKEND_ISN + 1, CLIENT_ISN + 1)
    }
}

impl Rig {
    /// Shakes hands. In direct return, the flow is proven only by [`prove`](Self::prove).
    #[track_caller]
    pub(crate) fn connect(&mut self, client: u32) -> Connection {
        let syn = self.forward(&self.case.tcp(client, SYN).numbers(CLIENT_ISN, 0));
        let reply = (syn.ip.destination(), syn.ip.source());
        let connection = Connection { client, backend: self.case.backend_of(&syn), reply };
        if self.case.is_nat() {
            self.forward(
                &connection.backend_packet(SYN | ACK).numbers(BACKEND_ISN, CLIENT_ISN + 1),
            );
        }
        self.assert_alive(&connection);
        connection
    }

    pub(crate) fn prove(&mut self, connections: &[Connection]) {
        self.wait(1000);
        connections.iter().for_each(|connection| self.assert_alive(connection));
    }

    #[track_caller]
    pub(crate) fn assert_alive(&mut self, connection: &Connection) {
        let there = self.forward(&connection.client_packet(self.case, ACK));
        assert_eq!(self.case.backend_of(&there), connection.backend);
        assert_eq!((there.ip.destination(), there.ip.source()), connection.reply);
        if self.case.is_nat() {
            let back = self.forward(&connection.backend_packet(ACK)).ip;
            assert_eq!(
                (back.source(), back.destination()),
                (self.case.vip(), self.case.client(connection.client))
            );
        }
    }
}
