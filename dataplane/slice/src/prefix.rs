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
