//! TCP connections through the rig.

use std::net::SocketAddr;

use tenbin_packets::{ACK, FIN, Packet, RST, SYN, Seen};

use super::Rig;
use crate::case::Case;

pub(crate) const CLIENT_ISN: u32 = 0x1000_0000;
pub(crate) const BACKEND_ISN: u32 = 0x7000_0000;

/// A TCP connection as the client and its backend see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Connection {
    pub(crate) case: Case,
    pub(crate) client: u32,
    pub(crate) backend: u8,
    /// The source and destination of the backend's packets.
    pub(crate) reply: (SocketAddr, SocketAddr),
    /// The sequence number that each end sends next, and that the other has acknowledged.
    pub(crate) client_next: u32,
    pub(crate) backend_next: u32,
    /// That of the SYN, as the backend got it.
    syn_sequence: u32,
}

impl Connection {
    /// The one that a forwarded SYN begins.
    #[track_caller]
    pub(crate) fn begun_by(case: Case, client: u32, initial: u32, syn: &Seen) -> Self {
        Self {
            case,
            client,
            backend: case.backend_of(syn),
            reply: (syn.ip.destination(), syn.ip.source()),
            client_next: initial.wrapping_add(1),
            backend_next: initial.wrapping_add(BACKEND_ISN - CLIENT_ISN + 1),
            syn_sequence: syn.ip.tcp().1,
        }
    }

    /// What the backend takes for the client.
    pub(crate) fn nat(&self) -> SocketAddr {
        self.reply.1
    }

    pub(crate) fn client_packet(&self, flags: u8) -> Packet {
        self.case.tcp(self.client, flags).numbers(self.client_next, self.backend_next)
    }

    pub(crate) fn backend_packet(&self, flags: u8) -> Packet {
        Packet::tcp(self.reply.0, self.reply.1, flags).numbers(self.backend_next, self.client_next)
    }

    pub(crate) fn syn_ack(&self) -> Packet {
        self.backend_packet(SYN | ACK)
            .numbers(self.backend_next.wrapping_sub(1), self.syn_sequence.wrapping_add(1))
    }

    /// Once each end has sent this much more.
    pub(crate) fn after(self, uploaded: u32, downloaded: u32) -> Self {
        Self {
            client_next: self.client_next.wrapping_add(uploaded),
            backend_next: self.backend_next.wrapping_add(downloaded),
            ..self
        }
    }
}

impl Rig {
    /// Shakes hands with the rig's first listener.
    #[track_caller]
    pub(crate) fn connect(&mut self, client: u32) -> Connection {
        self.connect_to(self.case, client)
    }

    #[track_caller]
    pub(crate) fn connect_to(&mut self, case: Case, client: u32) -> Connection {
        let connection = self.open(case, client, CLIENT_ISN);
        self.complete(&connection);
        connection
    }

    /// `None` if the SYN is dropped.
    #[track_caller]
    pub(crate) fn try_connect(&mut self, case: Case, client: u32) -> Option<Connection> {
        let sent = self.send(&case.tcp(client, SYN).numbers(CLIENT_ISN, 0).frame());
        let syn = sent.iter().find(|seen| seen.ip.tcp().0 == SYN)?;
        let connection = Connection::begun_by(case, client, CLIENT_ISN, syn);
        self.complete(&connection);
        Some(connection)
    }

    /// Sends only the SYN.
    #[track_caller]
    pub(crate) fn open(&mut self, case: Case, client: u32, initial: u32) -> Connection {
        let syn = self.forward(&case.tcp(client, SYN).numbers(initial, 0));
        Connection::begun_by(case, client, initial, &syn)
    }

    /// The rest of a handshake on the tuple of `lost`, whose backend is reset in `nat`.
    #[track_caller]
    pub(crate) fn complete_in_place_of(&mut self, lost: &Connection, new: &Connection) {
        if new.case.is_nat() {
            self.forward(&new.syn_ack());
            let mut sent = self.send(&new.client_packet(ACK).frame());
            // It comes second if the reverse entry is on another worker.
            sent.sort_by_key(|seen| seen.ip.tcp().0 != RST);
            let [reset, _] = &sent[..] else { panic!("not two packets: {sent:?}") };
            let (flags, sequence, _) = reset.ip.tcp();
            assert_eq!((reset.ip.destination(), reset.ip.source()), lost.reply);
            assert_eq!((flags, sequence), (RST, lost.client_next));
        }
        self.assert_alive(new);
    }

    /// The rest of the handshake.
    #[track_caller]
    pub(crate) fn complete(&mut self, connection: &Connection) {
        if connection.case.is_nat() {
            self.forward(&connection.syn_ack());
        }
        self.assert_alive(connection);
    }

    /// The backend closes first, so it is the one in TIME-WAIT.
    #[track_caller]
    pub(crate) fn close(&mut self, connection: &Connection) {
        if connection.case.is_nat() {
            self.forward(&connection.backend_packet(FIN | ACK));
        }
        self.forward(&connection.after(0, 1).client_packet(FIN | ACK));
        if connection.case.is_nat() {
            self.forward(&connection.after(1, 1).backend_packet(ACK));
        }
    }

    /// Gives each connection traffic a second later.
    pub(crate) fn use_later(&mut self, connections: &[Connection]) {
        self.wait(1000);
        self.assert_all_alive(connections);
    }

    #[track_caller]
    pub(crate) fn assert_all_alive(&mut self, connections: &[Connection]) {
        for connection in connections {
            self.assert_alive(connection);
        }
    }

    #[track_caller]
    pub(crate) fn assert_alive(&mut self, connection: &Connection) {
        let (case, there) = (connection.case, self.forward(&connection.client_packet(ACK)));
        assert_eq!(case.backend_of(&there), connection.backend, "{connection:?} moved");
        assert_eq!((there.ip.destination(), there.ip.source()), connection.reply);
        if case.is_nat() {
            let back = self.forward(&connection.backend_packet(ACK)).ip;
            assert_eq!(
                (back.source(), back.destination()),
                (case.vip(), case.client(connection.client))
            );
        }
    }
}
