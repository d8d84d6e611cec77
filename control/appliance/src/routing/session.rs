//! What a routing daemon says of its BGP sessions.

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
