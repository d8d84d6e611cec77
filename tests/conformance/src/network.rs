//! The Pods' network: a bridge on the router, with the upper half of the rack's addresses.

use std::{net::IpAddr, ops::RangeInclusive};

use tenbin_lab::{
    Host,
    plan::{Family::V4, RACK},
};

const ROUTER: u8 = 65;
const PODS: RangeInclusive<u8> = 66..=126;
const PREFIX_LENGTH: u8 = 26;

pub(crate) struct Network {
    router: Host,
    /// Names the router's ports, since a removed namespace keeps its own for a while.
    attached: usize,
}

impl Network {
    pub(crate) fn new(router: &Host) -> Self {
        router.sh(&format!(
            "ip link add pods up address 02:00:00:00:03:01 type bridge
             ip address add {}/{PREFIX_LENGTH} dev pods",
            RACK.host(V4, ROUTER)
        ));
        Self { router: router.clone(), attached: 0 }
    }

    /// A new host, at the next address that is not taken.
    pub(crate) fn attach(&mut self, is_taken: impl Fn(IpAddr) -> bool) -> (Host, IpAddr) {
        let mut numbers = PODS.cycle().skip(self.attached).take(PODS.len());
        let number = numbers.find(|&number| !is_taken(RACK.host(V4, number)));
        let number = number.expect("a free address for a Pod");
        let (host, address) = (Host::default(), RACK.host(V4, number));
        let port = format!("pod{}", self.attached);
        self.attached += 1;

        host.wire("eth0", &self.router, &port, 1500);
        self.router.sh(&format!("ip link set {port} master pods"));
        // An address keeps its MAC, so the router's ARP entry holds when it is used again.
        host.sh(&format!(
            "ip link set eth0 address 02:00:00:00:03:{number:02x}
             ip address add {address}/{PREFIX_LENGTH} dev eth0
             ip route add default via {}",
            RACK.host(V4, ROUTER)
        ));
        (host, address)
    }
}
