//! What can be learnt from one gateway: whether it answers, the MTU, and what the card does with
//! the datagrams that it sends back.

use std::net::IpAddr;

use tenbin_forward::{Mac, PortId, Steering};

use super::{
    frames::{Reply, Sender, unfinish_checksum},
    report::{Finding, Report, Verdict::*},
    wire::{Arrival, Wire},
};
use crate::{config::Interface, devices::mac_text};

const DATAGRAMS: u16 = 64;
const SMALL_PING: u16 = 100;
const DISCARD_PORT: u16 = 9;

/// Of one device.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) datagrams: usize,
    /// Those that came by the queue that the software hash names.
    pub(super) well_steered: usize,
}

pub(super) struct Gateway<'a> {
    pub(super) wire: &'a mut Wire,
    pub(super) port: PortId,
    pub(super) sender: Sender,
    pub(super) address: IpAddr,
}

impl Gateway<'_> {
    pub(super) fn test(
        mut self,
        interface: &Interface,
        (steering, tallies): (&Steering, &mut [Tally]),
        report: &mut Report,
    ) {
        let Some(mac) = self.resolve() else {
            let protocol = if self.address.is_ipv4() { "ARP" } else { "NDP" };
            let cause = "check the address, the VLAN and the switch's port";
            return report.line("answer", (Failed, format!("none to {protocol}; {cause}")));
        };
        report.line("answer", (Ok, format!("from {}", mac_text(mac))));
        report.line("mtu", self.test_mtu(mac, interface.mtu));
        let returned = self.test_steering(mac, steering, tallies);
        if self.address.is_ipv6() {
            report.line("checksum", self.test_offload(mac, returned > 0));
        }
    }

    fn resolve(&mut self) -> Option<Mac> {
        self.wire.ask(self.port, &self.sender.ask_for(self.address)?, |reply| match reply {
            Reply::Neighbour(address, mac) if address == self.address => Some(mac),
            _ => None,
        })
    }

    fn test_mtu(&mut self, mac: Mac, mtu: u16) -> Finding {
        let mut answers = |len| {
            let is_echo = |reply| matches!(reply, Reply::Echo(from, own) if (from, own) == (self.address, len));
            let frame = self.sender.ping((mac, self.address), len).unwrap_or_default();
            self.wire.ask(self.port, &frame, |reply| is_echo(reply).then_some(())).is_some()
        };
        if answers(mtu) {
            (Ok, format!("a ping of {mtu} bytes came back whole"))
        } else if answers(SMALL_PING) {
            (Failed, format!("a ping of {SMALL_PING} bytes came back, and one of {mtu} did not"))
        } else {
            (Unchecked, "the gateway answers no pings".into())
        }
    }

    /// Returns how many datagrams came back.
    fn test_steering(&mut self, mac: Mac, steering: &Steering, tallies: &mut [Tally]) -> usize {
        for _ in 0..DATAGRAMS {
            let ports =
                (rand::random_range(49_152..=u16::MAX), rand::random_range(49_152..=u16::MAX));
            self.wire
                .sender()
                .send(self.port, &self.sender.datagram(mac, ports).unwrap_or_default());
        }
        let returned = self.wire.collect(self.port, DATAGRAMS.into(), |arrival| {
            let Arrival { device, queue, reply: Reply::Datagram { from, to, .. } } = arrival else {
                return None;
            };
            Some((device, steering.owner_of(from, to) == Some(queue)))
        });
        for &(device, is_well_steered) in &returned {
            tallies[device].datagrams += 1;
            tallies[device].well_steered += usize::from(is_well_steered);
        }
        returned.len()
    }

    fn test_offload(&mut self, mac: Mac, returns_datagrams: bool) -> Finding {
        // A bond spreads these over its members.
        let ports = 49_152..49_152 + DATAGRAMS;
        let frames = ports.filter_map(|port| self.sender.datagram(mac, (port, DISCARD_PORT)));
        let mut offloaded = 0;
        for mut frame in frames {
            unfinish_checksum(&mut frame);
            offloaded += usize::from(self.wire.sender().send_with_offload(self.port, &frame));
        }
        let returned = self.wire.collect(self.port, offloaded, |arrival| match arrival.reply {
            Reply::Datagram { to, is_sound, .. } if to.port() == DISCARD_PORT => Some(is_sound),
            _ => None,
        });
        let mend = "set checksum_offload = false";
        match (offloaded, returned.len(), returned.contains(&false)) {
            (0, ..) => (Slower, "gue and vxlan over IPv6 are summed in software".into()),
            (_, 0, _) if !returns_datagrams => {
                (Unchecked, "the gateway sends no datagram back".into())
            }
            (_, 0, _) => (Failed, format!("no offloaded datagram came back; {mend}")),
            (.., true) => (Failed, format!("the device computes wrong ones; {mend}")),
            (_, count, _) => (Ok, format!("the device computed {count} right")),
        }
    }
}
