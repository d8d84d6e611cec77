//! Checks sampled packets, and panics if one is wrong in any way, since no figure could be trusted.

use std::{collections::HashMap, net::SocketAddr};

use tenbin_lab::plan::NAT;
use tenbin_packets::{ETHERNET_LEN, Ip, PORT_MAC, ROUTER_MAC, Seen};

use crate::{
    fields::Field,
    template::{Template, tag},
    traffic::{HEAD_LEN, Mode, PORT, Pattern, Traffic},
};

pub(super) struct Sink {
    traffic: Traffic,
    /// Where each sampled flow first went, and from where.
    pins: HashMap<u32, [SocketAddr; 2]>,
}

impl Sink {
    pub(super) fn new(traffic: Traffic) -> Self {
        Self { traffic, pins: HashMap::new() }
    }

    pub(super) fn verify(&mut self, frame: &[u8]) {
        let (traffic, mut frame) = (self.traffic, frame.to_vec());
        if let Some([_, id]) = traffic.vlans {
            assert!(frame.drain(12..16).eq(tag(id)), "the tag");
        }
        let frame = &frame[..];
        // This checks every length and checksum, and the tunnel's header.
        let seen = if traffic.pattern == Pattern::Replies {
            // A client's port may happen to be a tunnel's.
            Seen { frame: frame.into(), tunnel: None, ip: Ip::checked(&frame[ETHERNET_LEN..]) }
        } else {
            Seen::new(frame)
        };
        assert_eq!(frame[..12], [ROUTER_MAC, PORT_MAC].concat(), "MAC addresses");
        let tunnel = seen.tunnel.as_ref().map(|tunnel| tunnel.mode);
        assert_eq!(tunnel, (traffic.mode == Mode::Gre).then_some("gre"));

        let (from, to) = (seen.ip.source(), seen.ip.destination());
        let (nat, is_backend) = (NAT.host(traffic.backends_family(), 1), |address| {
            traffic.backends().any(|backend| backend == address)
        });
        if traffic.has(Field::TranslateFamily) {
            // A small IPv6 packet has its flow's number in its source, so it doesn't get across.
            return match traffic.pattern {
                Pattern::Replies => assert_eq!(from, SocketAddr::new(traffic.vip(0), PORT)),
                _ => assert!(from.ip() == nat && is_backend(to.ip()), "{from} to {to}"),
            };
        }
        let (template, mut sent) = (Template::new(traffic), [0; HEAD_LEN]);
        let ends = traffic.ends(template.flow_of(&seen.ip.bytes));
        if traffic.mode != Mode::Nat {
            template.write(ends, &mut sent);
            assert!(
                seen.ip.bytes.starts_with(&sent[ETHERNET_LEN + traffic.tag_len()..]),
                "the packet changed"
            );
        } else if traffic.pattern == Pattern::Replies {
            return assert_eq!([from, to], [ends.to, ends.from].map(|end| traffic.socket(end)));
        } else {
            let source =
                if traffic.has(Field::PreserveSource) { traffic.address(ends.from.0) } else { nat };
            assert_eq!((from.ip(), to.port()), (source, ends.to.1));
        }
        if traffic.mode != Mode::SwapMacs {
            let way = [from, SocketAddr::new(seen.addressee(), to.port())];
            assert!(is_backend(way[1].ip()), "not a backend");
            let pinned = *self.pins.entry(ends.flow).or_insert(way);
            assert!(pinned == way || traffic.has(Field::PerPacket), "a flow moved");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use tenbin_packets::ip_frame;

    use super::*;

    #[test]
    fn a_flow_that_moves_or_a_packet_that_changes_ends_the_run() {
        let (traffic, mut inner) = (Traffic::gre(1), [0; HEAD_LEN]);
        Template::new(traffic).write(traffic.ends(0), &mut inner);
        let wrapped = |backend| {
            let gre = [&[0, 0, 8, 0], &inner[ETHERNET_LEN..]].concat();
            let mut frame =
                ip_frame(traffic.vip(0), traffic.backends().nth(backend).unwrap(), 47, &gre);
            frame[..12].rotate_left(6);
            frame
        };
        let mut sink = Sink::new(traffic);
        let mut accepts =
            |frame: &[u8]| catch_unwind(AssertUnwindSafe(|| sink.verify(frame))).is_ok();
        let mut damaged = wrapped(0);
        damaged[80] ^= 1;
        assert_eq!(
            [wrapped(0), wrapped(0), wrapped(1), damaged].map(|frame| accepts(&frame)),
            [true, true, false, false]
        );
    }
}
