//! Connections in the states that an echo never stays in. They are silent through each event.

use std::{
    io::Read,
    net::{IpAddr, Shutdown, SocketAddr},
    time::Duration,
};

use serde_json::Value;
use tenbin_forward::proxy_header;
use tenbin_lab::{Acceptor, Lab, Pair, fleet::Fleet, listener};
use tenbin_slice::Protocol;

/// The label that the released `tenbind` never holds, since it would refuse `proxyProtocol`.
pub(crate) const HALF: u8 = 1;
/// These listeners have no health checks.
pub(crate) const FIRST_PORT: u16 = 9000;
/// Each listener's port and mode, and whether it sends a PROXY header.
const LISTENERS: [(u16, &str, bool); 3] =
    [(FIRST_PORT, "gre", false), (FIRST_PORT + 1, "nat", false), (FIRST_PORT + 2, "nat", true)];

struct Connection {
    pair: Pair,
    is_nat: bool,
    is_half_closed: bool,
}

pub(crate) struct Quiet {
    acceptors: [Acceptor; 3],
    connections: Vec<Connection>,
}

impl Quiet {
    pub(crate) fn new(lab: &Lab) -> Self {
        Self {
            acceptors: LISTENERS.map(|(port, ..)| Acceptor::new(lab, port)),
            connections: vec![],
        }
    }

    pub(crate) fn listeners(backends: &[IpAddr]) -> [Value; 3] {
        LISTENERS.map(|(port, mode, is_proxied)| {
            let mut quiet = listener("TCP", port, mode, backends.iter().copied());
            if is_proxied {
                quiet["proxyProtocol"] = "v2".into();
            }
            quiet
        })
    }

    /// To each listener in each family, one that is open and one that the client has closed.
    pub(crate) fn open(&mut self) {
        for (acceptor, (port, mode, is_proxied)) in self.acceptors.iter().zip(LISTENERS) {
            for (vip, is_half_closed) in
                Fleet::vips(HALF).into_iter().flat_map(|v| [(v, false), (v, true)])
            {
                let vip = SocketAddr::new(vip, port);
                let mut pair = acceptor.connect(vip);
                if is_proxied {
                    let client = pair.client.local_addr().unwrap();
                    let expected = proxy_header::encode(Protocol::Tcp, client, vip);
                    let mut header = vec![0; expected.len()];
                    pair.server.read_exact(&mut header).unwrap();
                    assert_eq!(header, &expected[..]);
                }
                if is_half_closed {
                    pair.client.shutdown(Shutdown::Write).unwrap();
                    assert_eq!(pair.server.read(&mut [0]).unwrap(), 0);
                }
                self.connections.push(Connection { pair, is_nat: mode == "nat", is_half_closed });
            }
        }
    }

    #[track_caller]
    pub(crate) fn assert_none_lost(&self) {
        for Connection { pair, is_half_closed, .. } in &self.connections {
            pair.assert_downloads();
            if !is_half_closed {
                pair.assert_uploads();
            }
        }
    }

    /// Once their backends have been removed.
    #[track_caller]
    pub(crate) fn await_resets(&mut self) {
        for Connection { pair, is_nat, .. } in self.connections.drain(..) {
            if is_nat {
                pair.await_reset();
            }
            // Closing any other way would be retransmitted to the next backends of this port.
            for end in [&pair.client, &pair.server] {
                socket2::SockRef::from(end).set_linger(Some(Duration::ZERO)).unwrap();
            }
        }
    }
}
