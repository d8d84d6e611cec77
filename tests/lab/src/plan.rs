//! The lab's addresses, all from the documentation ranges.
//!
//! ```text
//! client ─ edge ─ router ─┬─ chassis          router ─ rack ─ far backends
//!                         └─ near backends
//! ```

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

pub const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

/// One subnet in each family.
#[derive(Clone, Copy, Debug)]
pub struct Net {
    v4: [u8; 4],
    v4_len: u8,
    v6: u16,
}

pub const VIPS: Net = Net { v4: [192, 0, 2, 0], v4_len: 26, v6: 0 };
pub const NAT: Net = Net { v4: [192, 0, 2, 64], v4_len: 28, v6: 1 };
pub const CLIENTS: Net = Net { v4: [203, 0, 113, 0], v4_len: 25, v6: 0xc };
/// Nothing is there, and the router drops what is sent there.
pub const NOWHERE: Net = Net { v4: [203, 0, 113, 128], v4_len: 25, v6: 0xd };
pub const LAN: Net = Net { v4: [198, 51, 100, 0], v4_len: 25, v6: 0x100 };
pub const RACK: Net = Net { v4: [198, 51, 100, 128], v4_len: 25, v6: 0x200 };
pub const SECOND_UPLINK: Net = Net { v4: [192, 0, 2, 244], v4_len: 30, v6: 0xb };
/// Joins the chassis's APIs and their operator, apart from the traffic.
pub const MANAGEMENT: Net = Net { v4: [192, 0, 2, 96], v4_len: 27, v6: 0xa };
pub(crate) const TO_EDGE: Net = Net { v4: [192, 0, 2, 248], v4_len: 30, v6: 0xe };
pub(crate) const TO_RACK: Net = Net { v4: [192, 0, 2, 252], v4_len: 30, v6: 0xf };

/// Host numbers.
pub const GATEWAY: u8 = 1;
pub const CHASSIS: u8 = 2;
pub const CLIENT: u8 = 10;
pub const VIP: u8 = 10;

impl Net {
    pub fn host(self, family: Family, number: u8) -> IpAddr {
        match family {
            Family::V4 => Ipv4Addr::from(u32::from_be_bytes(self.v4) + u32::from(number)).into(),
            Family::V6 => Ipv6Addr::new(0x2001, 0xdb8, self.v6, 0, 0, 0, 0, number.into()).into(),
        }
    }

    pub fn hosts(self, number: u8) -> [IpAddr; 2] {
        FAMILIES.map(|family| self.host(family, number))
    }

    /// With the prefix length; number 0 gives the subnets themselves.
    pub fn prefixed(self, number: u8) -> [String; 2] {
        let [v4, v6] = self.hosts(number);
        [format!("{v4}/{}", self.v4_len), format!("{v6}/64")]
    }

    /// The commands that give an interface its two addresses.
    pub fn assign(self, number: u8, interface: &str) -> String {
        self.prefixed(number)
            .map(|address| format!("ip address add {address} dev {interface}\n"))
            .concat()
    }

    /// The commands that route `destinations` through a host on this subnet.
    pub fn route(self, destinations: Option<Self>, via: u8) -> String {
        let [v4, v6] =
            destinations.map_or(["0.0.0.0/0".into(), "::/0".into()], |net| net.prefixed(0));
        let [via4, via6] = self.hosts(via);
        format!("ip route replace {v4} via {via4}\nip route replace {v6} via {via6}\n")
    }
}
