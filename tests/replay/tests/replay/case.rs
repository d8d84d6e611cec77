//! A listener's mode, families and place, and the way to run a test in all of them.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use tenbin_lab::plan::{CLIENTS, FAMILIES, Family, LAN, NAT, VIP, VIPS};
use tenbin_packets::{ETHERNET_LEN, Packet, Seen, TCP, pcap, set_hop_limit};

use crate::rig::Rig;

pub(crate) const PORT: u16 = 443;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) mode: &'static str,
    /// Of the client and the VIP.
    pub(crate) inner: Family,
    /// Of the backends.
    pub(crate) outer: Family,
    /// Each has a VIP and a NAT address of its own.
    pub(crate) label: u8,
    pub(crate) port: u16,
    pub(crate) preserves_source: bool,
}

impl Case {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let families = FAMILIES.into_iter().flat_map(|inner| FAMILIES.map(|outer| (inner, outer)));
        families
            .flat_map(|(inner, outer)| {
                ["nat", "l2", "ipip", "gre", "gue", "vxlan"].map(|mode| Self {
                    mode,
                    inner,
                    outer,
                    label: 0,
                    port: PORT,
                    preserves_source: false,
                })
            })
            .filter(|case| case.mode != "l2" || case.inner == case.outer)
            .flat_map(|case| {
                let may_preserve = case.is_nat() && !case.translates();
                [case]
                    .into_iter()
                    .chain(may_preserve.then_some(Self { preserves_source: true, ..case }))
            })
    }

    pub(crate) fn any(self) -> bool {
        true
    }

    pub(crate) fn is_nat(self) -> bool {
        self.mode == "nat"
    }

    pub(crate) fn translates(self) -> bool {
        self.is_nat() && self.inner != self.outer
    }

    /// Without `translateFamily` and `preserveSource`.
    pub(crate) fn is_plain(self) -> bool {
        !self.translates() && !self.preserves_source
    }

    pub(crate) fn is_plain_nat(self) -> bool {
        self.is_nat() && self.is_plain()
    }

    pub(crate) fn keeps_family(self) -> bool {
        !self.translates()
    }

    pub(crate) fn is_nat_in_one_family(self) -> bool {
        self.is_nat() && !self.translates()
    }

    pub(crate) fn has_nat_address(self) -> bool {
        self.is_nat() && !self.preserves_source
    }

    pub(crate) fn uses_no_client_address(self) -> bool {
        !self.preserves_source
    }

    pub(crate) fn is_direct(self) -> bool {
        !self.is_nat()
    }

    pub(crate) fn is_tunnel(self) -> bool {
        !matches!(self.mode, "nat" | "l2")
    }

    pub(crate) fn is_v4(self) -> bool {
        self.inner == Family::V4
    }

    pub(crate) fn stays_in_v4(self) -> bool {
        self.is_v4() && self.keeps_family()
    }

    /// For tests that go through all of a backend's NAT ports.
    pub(crate) fn is_nat_in_v4(self) -> bool {
        self.is_plain_nat() && self.is_v4()
    }

    /// For tests of many packets, where the tunnel's format plays no part.
    pub(crate) fn is_typical(self) -> bool {
        matches!(self.mode, "nat" | "gre") && self.inner == self.outer && self.is_plain()
    }

    /// Those of the typical cases that have direct return.
    pub(crate) fn is_typical_direct(self) -> bool {
        self.is_typical() && self.is_direct()
    }

    /// The listener of another label, in the same families.
    pub(crate) fn in_label(self, label: u8, mode: &'static str) -> Self {
        Self { label, mode, ..self }
    }

    /// Another listener on the same VIP.
    pub(crate) fn on_port(self, port: u16, mode: &'static str) -> Self {
        Self { port, mode, ..self }
    }

    pub(crate) fn label_name(self) -> &'static str {
        ["lab", "second", "third", "fourth"][usize::from(self.label)]
    }

    /// How many each flow takes.
    pub(crate) fn entries(self) -> usize {
        if self.is_nat() { 2 } else { 1 }
    }

    pub(crate) fn overhead(self) -> usize {
        let outer = if self.outer == Family::V4 { 20 } else { 40 };
        match self.mode {
            "ipip" => outer,
            "gre" => outer + 4,
            "gue" => outer + 12,
            "vxlan" => outer + 30,
            _ => 0,
        }
    }

    pub(crate) fn vip(self) -> SocketAddr {
        SocketAddr::new(VIPS.host(self.inner, VIP + 10 * self.label), self.port)
    }

    pub(crate) fn nat_address(self) -> IpAddr {
        NAT.host(self.outer, 1 + 4 * self.label)
    }

    /// A different address and port for each number.
    pub(crate) fn client(self, number: u32) -> SocketAddr {
        let (host, port) = (1 + number % 100, 10_000 + number / 100);
        SocketAddr::new(
            CLIENTS.host(self.inner, host.try_into().unwrap()),
            port.try_into().unwrap(),
        )
    }

    pub(crate) fn backend(self, number: u8) -> IpAddr {
        LAN.host(self.outer, number)
    }

    pub(crate) fn tcp(self, client: u32, flags: u8) -> Packet {
        Packet::tcp(self.client(client), self.vip(), flags)
    }

    pub(crate) fn udp(self, client: u32) -> Packet {
        Packet::udp(self.client(client), self.vip())
    }

    /// A TCP and a UDP listener with these backends and weights, and those `options` that each can have.
    pub(crate) fn listeners(self, weights: &[(u8, u32)], options: &Value) -> Vec<Value> {
        let backends: Vec<_> = weights
            .iter()
            .map(|&(n, weight)| json!({"address": self.backend(n), "weight": weight}))
            .collect();
        let listener = |protocol| {
            let mut listener = json!({"protocol": protocol, "port": self.port, "forwarding": self.mode, "backends": backends});
            for (name, is_set) in [
                ("translateFamily", self.translates()),
                ("preserveSource", self.is_nat() && self.preserves_source),
            ] {
                if is_set {
                    listener[name] = true.into();
                }
            }
            for (name, value) in options.as_object().into_iter().flatten() {
                let is_for_udp = name == "quic" || value == "perPacket";
                if if protocol == "TCP" { !is_for_udp } else { name != "maxSegmentSize" } {
                    listener[name] = value.clone();
                }
            }
            // Each byte of a backend's server ID is its number.
            if let Some(len) = listener["quic"]["serverIdLength"].as_u64() {
                for (index, (number, _)) in weights.iter().enumerate() {
                    let id = format!("{number:02x}").repeat(len.try_into().unwrap());
                    listener["backends"][index]["serverId"] = id.into();
                }
            }
            listener
        };
        ["TCP", "UDP"].map(listener).into()
    }

    /// With zeroes for an outer IPv4 header's ID, and for the checksum that covers it.
    pub(crate) fn without_outer_id(self, frame: &[u8]) -> Vec<u8> {
        let mut frame = frame.to_vec();
        // The chassis's own replies are ARP, ICMP and TCP, and have no outer header.
        let is_wrapped = frame[12..14] == [8, 0] && ![1, TCP].contains(&frame[ETHERNET_LEN + 9]);
        if self.is_tunnel() && is_wrapped || self.translates() && frame[12..14] == [8, 0] {
            [4, 5, 10, 11].into_iter().for_each(|at| frame[ETHERNET_LEN + at] = 0);
        }
        frame
    }

    /// The packet with the hop limit that it leaves with, if it came with 64.
    pub(crate) fn as_delivered(self, frame: &[u8]) -> Vec<u8> {
        let mut frame = frame.to_vec();
        set_hop_limit(&mut frame, if self.is_tunnel() { 64 } else { 63 });
        frame.split_off(ETHERNET_LEN)
    }

    /// Checks that a packet is on its way to a backend in this mode, and returns which.
    #[track_caller]
    pub(crate) fn backend_of(self, seen: &Seen) -> u8 {
        let [2, 1, .., number] = seen.next_hop() else { panic!("not for a backend: {seen:?}") };
        assert_eq!(
            seen.tunnel.as_ref().map(|tunnel| tunnel.mode),
            self.is_tunnel().then_some(self.mode)
        );
        if self.mode != "l2" {
            assert_eq!(seen.addressee(), self.backend(number));
        }
        number
    }
}

pub(crate) const ONE_BACKEND: [(u8, u32); 1] = [(11, 1)];
/// After [`ONE_BACKEND`], only a flow's entry still leads to 11.
pub(crate) const DRAINED: [(u8, u32); 2] = [(11, 0), (12, 1)];
pub(crate) const FOUR_BACKENDS: [(u8, u32); 4] = [(11, 1), (12, 1), (13, 1), (14, 1)];

/// Runs a test in each case that `applies`: with one worker, and with three whose packets arrive
/// on each queue in turn. Then tshark checks all that was sent.
pub(crate) fn each(applies: fn(Case) -> bool, test: impl Fn(Case, &mut Rig)) {
    let sent = run(applies, test);
    assert_eq!(pcap::faults(sent.iter().map(|frame| &frame[..])), "");
}

/// The same without tshark and `tenbin replay`, which are slow, for tests of where packets go.
pub(crate) fn each_quickly(applies: fn(Case) -> bool, test: impl Fn(Case, &mut Rig)) {
    run(applies, |case, rig| {
        test(case, rig);
        rig.forget_output();
    });
}

/// The same beside a spare with another number of workers, whose clock began at the same time.
pub(crate) fn each_with_spare(applies: fn(Case) -> bool, test: impl Fn(Case, &mut Rig, &mut Rig)) {
    each_quickly(applies, |case, active| {
        let mut spare = Rig::new(if active.workers() == 1 { 4 } else { 1 }, case);
        spare.forget_output();
        test(case, active, &mut spare);
        spare.finish();
    });
}

fn run(applies: fn(Case) -> bool, test: impl Fn(Case, &mut Rig)) -> Vec<Vec<u8>> {
    let mut sent = vec![];
    for case in Case::all().filter(|&case| applies(case)) {
        for workers in [1, 3] {
            eprintln!("{case:?} with {workers} worker(s)");
            let mut rig = Rig::new(workers, case);
            test(case, &mut rig);
            sent.extend(rig.finish());
        }
    }
    sent
}
