//! An address range as people write it.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// `192.0.2.0/24`, or one address alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, DeserializeFromStr, SerializeDisplay)]
pub struct Prefix(pub IpNet);

impl Prefix {
    pub fn any_contains(prefixes: &[Self], address: IpAddr) -> bool {
        prefixes.iter().any(|prefix| prefix.0.contains(&address))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }

    /// `::ffff:192.0.2.1`, as dual-stack servers log a client, becomes `192.0.2.1`.
    #[must_use]
    pub fn unmapped(self) -> Self {
        let (address, len) = (self.0.addr().to_canonical(), self.0.prefix_len());
        let len = len.checked_sub(96).filter(|_| address.is_ipv4());
        len.and_then(|len| IpNet::new(address, len).ok()).map_or(self, Self)
    }

    /// The fewest prefixes that hold the same addresses, in order.
    pub fn aggregate<'a>(prefixes: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let nets = prefixes.into_iter().map(|prefix| prefix.0).collect();
        IpNet::aggregate(&nets).into_iter().map(Self).collect()
    }

    /// The fewest prefixes that hold the addresses of `these` that `those` lack, in order.
    pub fn difference(these: &[Self], those: &[Self]) -> Vec<Self> {
        let [mut rest, those] = [these, those].map(Self::aggregate);
        rest.reverse();
        let mut left = vec![];
        while let Some(prefix @ Self(net)) = rest.pop() {
            let next = those.get(those.partition_point(|other| other.0.broadcast() < net.addr()));
            match next.filter(|other| other.overlaps(prefix)) {
                None => left.push(prefix),
                Some(other) if other.0.contains(&net) => {}
                Some(_) => {
                    let halves = net.subnets(net.prefix_len() + 1).into_iter().flatten();
                    rest.extend(Vec::from_iter(halves.map(Self)).into_iter().rev());
                }
            }
        }
        left
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let net = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
            .map_err(|_| format!("{text:?} is not a prefix such as 192.0.2.0/24"))?;
        if net != net.trunc() {
            let (range, host) = (net.trunc(), net.addr());
            return Err(format!("{net} has host bits set: write {range}, or {host} alone"));
        }
        Ok(Self(net))
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
