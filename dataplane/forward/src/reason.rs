//! Every reason for which a packet is dropped.

/// The names, in snake case, appear in metrics and in `tenbin replay`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumCount,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    /// Shorter than its headers say
    Truncated,
    /// A header that makes no sense
    Malformed,
    /// From a multicast, broadcast or unspecified address, or with preserveSource one of ours
    BadSource,
    /// Not tagged with one of the port's VLANs
    WrongVlan,
    /// Larger than a packet buffer
    Chained,
    /// No listener has this address, protocol and port
    NoListener,
    /// The source is outside allowedSources
    NotAllowed,
    /// Fell in the share that rejectWeight refuses
    Rejected,
    /// No backend takes new flows
    NoBackend,
    /// Belongs to no NAT flow
    NoFlow,
    /// Belongs to no flow, just after traffic may have moved here
    AwaitingSync,
    /// The listener is at its maxFlows
    MaxFlows,
    /// No room in the flow table for a NAT flow
    FlowTableFull,
    /// No NAT port is left for the backend
    NatPortsExhausted,
    /// A ping, which was answered
    PingAnswered,
    /// An ARP or NDP request, which was answered
    NeighbourAnswered,
    /// A ping, ARP or NDP request past the rate limit
    AnswerLimit,
    /// Too large for the path, and may not be fragmented
    TooBig,
    /// Overlaps or contradicts another fragment
    FragmentOverlap,
    /// A copy of a waiting fragment
    FragmentDuplicate,
    /// The rest of its datagram never came
    FragmentTimeout,
    /// Too many fragments were waiting
    FragmentLimit,
    /// No route over a working port
    NoRoute,
    /// An l2 backend that is behind a router
    NotOnLink,
    /// The next hop did not answer ARP or NDP
    NoNeighbour,
    /// No packet buffer, or no room in one
    NoBuffer,
    /// The ring to the flow's worker was full
    HandOffFull,
    /// Past the rate limit of its kind of host traffic
    HostLimit,
    /// The transmit queue was full
    TransmitFull,
    /// A unicast frame for another MAC address
    OtherMac,
    /// The TTL or hop limit ran out
    HopLimit,
    /// Could do harm before the backend has the PROXY header
    AwaitingProxyHeader,
    /// An LACP frame, which the bond has read
    Lacp,
    /// Came by a member that is not in its bond's aggregate, or the bond has none
    NotAggregated,
    /// The source is in deniedSources
    Denied,
    /// The source is at its perSource.maxFlows
    SourceMaxFlows,
    /// The source is past its perSource.newFlowsPerSecond
    SourceRate,
    /// Has no equivalent in the other address family
    Untranslatable,
}

impl DropReason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn meaning(self) -> &'static str {
        strum::EnumMessage::get_documentation(&self).unwrap_or_default()
    }
}
