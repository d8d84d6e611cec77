//! What a routing daemon says of its BGP sessions.

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Report {
    /// IPv4, then IPv6.
    pub(super) channels: [Channel; 2],
    /// A session is down, perhaps since the daemon has missed a tap's address.
    pub(super) may_lack_addresses: bool,
    /// A neighbour whose IPv6 routes are sent with a next hop that it can't reach.
    pub(super) lacks_next_hop: Option<String>,
}

impl From<[Channel; 2]> for Report {
    fn from(channels: [Channel; 2]) -> Self {
        Self { channels, ..Self::default() }
    }
}

/// One address family, over all sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Channel {
    /// An Established session carries the family.
    pub(crate) is_up: bool,
    /// The most routes that one such session is sent.
    pub(crate) exported: u64,
}

impl Channel {
    /// From the number of routes that each session with the family is sent.
    pub(super) fn of_sessions(exported: impl Iterator<Item = u64>) -> Self {
        exported.max().map_or_else(Self::default, |exported| Self { is_up: true, exported })
    }
}
