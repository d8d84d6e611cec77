//! The listeners with optional fields.

use serde_json::{Value, json};
use tenbin_packets::{Packet, Seen, checksum, fragments};

use crate::{bench::Bench, client, vip};

const TRANSLATED: u16 = 20;
const PASSING: std::ops::Range<u16> = TRANSLATED..26;
const REFUSING: std::ops::Range<u16> = 26..29;

/// UDP in `nat`, on the ports of both ranges.
pub(crate) fn listeners() -> impl Iterator<Item = Value> {
    let all = [
        json!({"translateFamily": true, "backends": [{"address": "2001:db8:6::1"}]}),
        json!({"preserveSource": true}),
        json!({"balance": "perPacket"}),
        json!({"balance": "leastFlows"}),
        json!({"affinity": "client"}),
        json!({"quic": {"serverIdLength": 1}, "backends": [{"address": "10.0.0.5", "serverId": "01"}]}),
        json!({"deniedSources": ["203.0.113.0/24"]}),
        json!({"perSource": {"maxFlows": 1}}),
        json!({"perSource": {"newFlowsPerSecond": 1}, "endPort": 40}),
    ];
    (TRANSLATED..).zip(all).map(|(port, fields)| {
        let mut all =
            json!({"protocol": "UDP", "port": port, "backends": [{"address": "10.0.0.5"}]});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        all
    })
}

pub(crate) fn use_each(bench: &mut Bench) {
    let request = |number, port| Packet::udp(client(number), vip(port)).sized(200).frame();
    for (number, port) in (0..8).flat_map(|number| PASSING.map(move |port| (number, port))) {
        let sent = Seen::new(&bench.send(&request(number, port)).unwrap()).ip;
        let reply = bench.send(&Packet::udp(sent.destination(), sent.source()).frame()).unwrap();
        assert_eq!(Seen::new(&reply).ip.source(), vip(port));
        for fragment in fragments(&request(number, port), 9, &[96..200, 0..96]) {
            bench.offer(&fragment);
        }
        bench.wait(1);
        bench.collect();
    }
    for port in REFUSING {
        (0..2).for_each(|number| drop(bench.send(&request(number, port))));
    }

    // A loose source route, which IPv6 has no way to say.
    let mut routed = request(0, TRANSLATED);
    routed.splice(34..34, [131, 7, 4, 10, 0, 0, 9, 0]);
    (routed[14], routed[17], routed[24], routed[25]) = (0x47, routed[17] + 8, 0, 0);
    let sum = checksum(&routed[14..42]);
    routed[24..26].copy_from_slice(&sum);
    assert_eq!(bench.send(&routed), None);
}
