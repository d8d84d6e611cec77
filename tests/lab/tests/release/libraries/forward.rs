//! `tenbin-forward`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{Debug, Display},
    hash::Hash,
    net::{IpAddr, SocketAddr},
    ops::{Add, RangeInclusive},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use arrayvec::ArrayVec;
use ipnet::IpNet;
use strum::{EnumCount, EnumMessage, VariantArray};
use tenbin_forward::*;
use tenbin_slice::{Affinity, Instance, Listener, Prefix, Protocol, Slice};

constants! {
    BURST: usize, NAT_PORTS: RangeInclusive<u16>, PROBE_MAC: Mac,
    Pipeline::<HeapBuffer>::MAX_HELD: usize, WINDOW_FRONT: usize, vlan::TAG_LEN: u8,
}

functions! { tenbin_forward =>
    fn prefetch_for_writing[T](address: *const T);
    fn share_moved(old: &Listener, new: &Listener, vip: IpAddr) -> f64;
}

functions! { maglev =>
    fn flow_hash(affinity: Affinity, protocol: Protocol, from: SocketAddr, to: SocketAddr) -> u64;
}

functions! { vlan =>
    fn insert(frame: &mut impl Buffer, id: u16) -> Option<()>;
    fn strip(frame: &mut impl Buffer, id: u16) -> Option<()>;
}

functions! { watch =>
    fn mentions(frame: &[u8], address: IpAddr) -> bool;
}

const _: fn(Ailing) -> BTreeMap<SocketAddr, Health> = |same| same;

all_fields! { BackendTraffic => endpoint: SocketAddr, takes_new_flows: bool, traffic: Traffic }

functions! { Budget =>
    fn per_second(per_second: u32) -> Budget;
    fn spend(this: &mut Budget, now: Millis) -> bool;
}

fields! { Builder => sharing: Sharing, watch: Option<watch::Watch> }
functions! { Builder =>
    fn new(workers: usize) -> Builder;
    fn set_labels(this: &mut Builder, labels: &[Label]) -> Result<(), TooLarge>;
    fn apply(this: &mut Builder, plan: Plan);
    fn set_health(this: &mut Builder, service: Service, ailing: Ailing);
    fn follow_health(this: &mut Builder, most: usize) -> bool;
    fn lags_behind_health(this: &Builder, label: &str) -> bool;
    fn release_retired(this: &mut Builder);
    fn set_network(this: &mut Builder, network: Network);
    fn set_detour(this: &mut Builder, key: ProbeKey, detour: Option<Detour>);
    fn probe_sources(this: &Builder) -> ProbeSources;
    fn build(this: &mut Builder) -> Arc<Tables>;
    fn traffic(this: &Builder) -> impl Iterator<Item = ListenerTraffic<'_>>;
    fn traffic_of['s](this: &'s Builder, service: &Service) -> Option<ListenerTraffic<'s>>;
    fn check(labels: &[Label]) -> Result<(), TooLarge>;
    fn plan(this: &Builder, labels: Vec<Label>) -> Result<Plan, TooLarge>;
}

all_fields! { Capacity => ipv4: usize, ipv6: usize }

all_fields! { Choice => backend: SocketAddr, slot: usize }

functions! { Counter =>
    fn get(this: &Counter) -> u64;
    fn set(this: &Counter, value: u64);
    fn add(this: &Counter, amount: u64);
}

all_fields! { Described<'static> => label: &'static str, flow: Flow, expires_at: Millis }

functions! { Detour => fn new(listener: &Listener, vip: IpAddr, backend: IpAddr) -> Detour; }

variants! { DropReason =>
    Truncated, Malformed, BadSource, WrongVlan, Chained, NoListener, NotAllowed, Rejected,
    NoBackend, NoFlow, AwaitingSync, MaxFlows, FlowTableFull, NatPortsExhausted, PingAnswered,
    NeighbourAnswered, AnswerLimit, TooBig, FragmentOverlap, FragmentDuplicate, FragmentTimeout,
    FragmentLimit, NoRoute, NotOnLink, NoNeighbour, NoBuffer, HandOffFull, HostLimit, TransmitFull,
}
functions! { DropReason =>
    fn name(this: DropReason) -> &'static str;
    fn meaning(this: DropReason) -> &'static str;
}

all_fields! { Flow =>
    service: Service, client: SocketAddr, backend: SocketAddr, nat: Option<SocketAddr>,
    state: State,
}

functions! { Handoff =>
    fn packet[B](this: &Handoff<B>) -> Option<(&B, PortId)>;
    fn into_packet[B](this: Handoff<B>) -> Option<B>;
}

all_variants! { Health => Up, Unprobed, Down }

functions! { HeapBuffer => fn new(frame: &[u8]) -> HeapBuffer; }

all_variants! { HostKind => Neighbour, Bfd, Bgp, Local, Other }

all_fields! { Label =>
    slice: Arc<Slice>, vip_ranges: Vec<Prefix>, nat_addresses: Vec<IpAddr>,
    answers_neighbours: bool,
}
functions! { Label => fn new(slice: Slice, nat_addresses: Vec<IpAddr>) -> Label; }

all_fields! { ListenerTraffic<'static> =>
    label: &'static str, instance: &'static Arc<Instance>, spec: &'static Listener, service: Service,
    nat_addresses: &'static [IpAddr], total: Traffic, backends: Vec<BackendTraffic>,
}

const _: fn(Mac) -> [u8; 6] = |same| same;

all_fields! { Millis => 0: u32 }
functions! { Millis =>
    fn is_before(this: Millis, other: Millis) -> bool;
    fn since(this: Millis, earlier: Millis) -> u32;
}

all_fields! { Network =>
    ports: Vec<Port>, routes: Vec<Route>, neighbours: BTreeMap<(PortId, IpAddr), Mac>,
    path_mtus: BTreeMap<IpAddr, u16>,
}
functions! { Network =>
    fn neighbours_for(
        this: &Network, destinations: impl IntoIterator<Item = IpAddr>
    ) -> BTreeSet<(PortId, IpAddr)>;
}

all_fields! { NextHop => port: PortId, gateway: Option<IpAddr>, weight: u16 }

all_variants! { Origin => Forwarded, Generated }

variants! { Phase =>
    Opening, Answered, Young, Established, ClientFinished, BackendFinished, Reset, Closed,
}
functions! { Phase => fn from_repr(discriminant: u8) -> Option<Phase>; }

functions! { Pipeline =>
    fn survey[B](
        this: &mut Pipeline<B>, survey: &mut Survey, tables: &Tables, effort: usize,
        found: impl FnMut(Pin)
    ) -> bool;
    fn new[B: Buffer](
        worker: usize, steering: Arc<Steering>, capacity: Capacity, seed: [u8; 32]
    ) -> Pipeline<B>;
    fn process_burst[B: Buffer, O: Outlet<Buffer = B>](
        this: &mut Pipeline<B>, tables: &Tables, now: Millis, port: PortId,
        burst: &mut ArrayVec<B, BURST>, outlet: &mut O
    );
    fn process[B: Buffer, O: Outlet<Buffer = B>](
        this: &mut Pipeline<B>, tables: &Tables, now: Millis, port: PortId,
        frames: impl IntoIterator<Item = B>, outlet: &mut O
    );
    fn accept[B: Buffer, O: Outlet<Buffer = B>](
        this: &mut Pipeline<B>, tables: &Tables, now: Millis, handoff: Handoff<B>, outlet: &mut O
    );
    fn adopt[B: Buffer, O: Outlet<Buffer = B>](
        this: &mut Pipeline<B>, tables: &Tables, now: Millis, pins: &[Pin], outlet: &mut O
    );
    fn send_probe[B: Buffer, O: Outlet<Buffer = B>](
        this: &mut Pipeline<B>, tables: &Tables, now: Millis, packet: B, outlet: &mut O
    );
    fn maintain[B: Buffer, O: Outlet<Buffer = B>](
        this: &mut Pipeline<B>, tables: &Tables, now: Millis, outlet: &mut O
    );
    fn flush[B: Buffer, O: Outlet<Buffer = B>](this: &mut Pipeline<B>, outlet: &mut O);
    fn usage[B: Buffer](this: &Pipeline<B>) -> Usage;
}

functions! { Plan =>
    fn labels(this: &Plan) -> &[Label];
    fn fullness(this: &Plan) -> f64;
    fn fill_tables(this: &mut Plan);
}

all_fields! { Port => mac: Mac, mtu: u16, addresses: Vec<IpAddr>, up: bool }

const _: fn(PortId) -> u8 = |same| same;

all_fields! { ProbeKey => target: Service, source_port: u16 }

functions! { ProbeSources =>
    fn toward(this: &ProbeSources, backend: IpAddr, target: IpAddr) -> Option<IpAddr>;
}

all_variants! { Reports => Nothing, Established, Everything }

all_variants! { Request =>
    Resolve { port: PortId, address: IpAddr }, LowerPathMtu { backend: IpAddr, mtu: u16 },
}

all_fields! { Route => prefix: IpNet, metric: u32, mtu: Option<u16>, next_hops: Vec<NextHop> }
functions! { Route => fn via(prefix: IpNet, gateway: Option<IpAddr>) -> Route; }

all_fields! { Service => address: IpAddr, protocol: Protocol, port: u16 }
functions! { Service =>
    fn new(vip: IpAddr, listener: &Listener) -> Service;
    fn endpoint(this: &Service) -> SocketAddr;
}

all_fields! { Sharing => reports: Reports, awaits_flows: bool, peer_lost_at: Option<Millis> }

all_fields! { State =>
    phase: Phase, sequence: u32, renew_at: Millis, witness: Witness, guessed: bool,
}
functions! { State => fn is_shared(this: &State, is_tcp: bool) -> bool; }

functions! { Steering =>
    fn new(workers: u8, buckets: u16, seed: [u8; 32]) -> Steering;
    fn workers(this: &Steering) -> usize;
    fn key(this: &Steering) -> &[u8; 52];
    fn redirection_table(this: &Steering, size: u16) -> Vec<u16>;
}

functions! { Survey => fn new(wanted: Wanted) -> Survey; }

all_fields! { TableUsage => entries: usize, capacity: usize, evictions: u64, unpinned: u64 }

functions! { Tables =>
    fn describe['s](this: &'s Tables, pin: &Pin) -> Option<Described<'s>>;
    fn place(this: &Tables, label: &str, flow: &Flow, steering: &Steering) -> Option<(usize, Pin)>;
    fn version(this: &Tables) -> u64;
    fn explain(
        this: &Tables, protocol: Protocol, client: SocketAddr, vip: SocketAddr
    ) -> Result<Choice, DropReason>;
    fn watch(this: &Tables) -> Option<watch::Watch>;
    fn may_concern(this: &Tables, frame: &[u8], vip: IpAddr) -> bool;
}

all_fields! { Traffic =>
    packets_in: u64, bytes_in: u64, packets_out: u64, bytes_out: u64, new_flows: u64, flows: u64,
}

all_fields! { Usage => ipv4: TableUsage, ipv6: TableUsage, held: usize }

all_variants! { Wanted => All, Unproven, One { client: SocketAddr, service: Service } }

const _: fn(Window) -> [u8; 160] = |same| same;

all_variants! { Witness => Us, Peer, Presumed }
functions! { Witness => fn from_repr(discriminant: u8) -> Option<Witness>; }

all_fields! { maglev::Contender => offset: u32, skip: u32, weight: u32 }
functions! { maglev::Contender =>
    fn new(backend: Option<SocketAddr>, weight: u32, size: u32) -> maglev::Contender;
}

all_variants! { maglev::Table => Narrow { 0: Box<[u8]> }, Wide { 0: Box<[u16]> } }
functions! { maglev::Table =>
    fn new(size: u32, contenders: &[maglev::Contender]) -> maglev::Table;
    fn bytes(size: u32, contenders: usize) -> usize;
    fn winner(this: &maglev::Table, slot: usize) -> Option<usize>;
    fn slot_of(this: &maglev::Table, hash: u64) -> usize;
}

all_fields! { watch::Watch => vip: IpAddr, snap_len: u16 }

implement! { [Add] Traffic }
implement! { [Add<u32> + From<Duration>] Millis }
implement! { [Buffer] HeapBuffer }
implement! { [Clone] HeapBuffer, Label, Network, Port, ProbeSources, Route }
implement! { [Copy]
    BackendTraffic, Capacity, Choice, Described<'static>, Detour, DropReason, Flow, Health,
    HostKind, Millis, NextHop, Origin, Phase, Pin, ProbeKey, Reports, Request, Service, Sharing,
    State, Survey, TableUsage, Traffic, Usage, Wanted, Witness, maglev::Contender, watch::Watch,
}
implement! { [Debug]
    BackendTraffic, Capacity, Choice, Counter, Detour, DropReason, Flow, Health, HeapBuffer,
    HostKind, Label, Millis, Network, NextHop, Origin, Phase, Pin, Port, ProbeKey, Reports, Request,
    Route, Service, Sharing, State, Survey, TableUsage, Traffic, Usage, Wanted, Witness,
    maglev::Contender, maglev::Table, watch::Watch,
}
implement! { [Default] Counter, Millis, Network, Reports, Sharing, TableUsage, Traffic, Usage }
implement! { [Display] Service }
implement! { [EnumCount + VariantArray] DropReason, HostKind }
implement! { [EnumMessage + FromStr + TryFrom<&'static str>] DropReason }
implement! { [Eq]
    Choice, Flow, HostKind, Millis, Network, NextHop, Origin, Phase, Port, ProbeKey, Reports,
    Request, Route, Sharing, State, TooLarge, Traffic, Wanted, Witness, maglev::Table, watch::Watch,
}
implement! { [Hash] ProbeKey, Service }
implement! { [Into<&'static str>] DropReason, HostKind, Phase }
implement! { [Ord] DropReason, Health, Service }
implement! { [Send + Sync]
    BackendTraffic, Budget, Builder, Capacity, Choice, Counter, Described<'static>, Detour,
    DropReason, Flow, Handoff<HeapBuffer>, Health, HeapBuffer, HostKind, Label,
    ListenerTraffic<'static>, Millis, Network, NextHop, Origin, Phase, Pin, Pipeline<HeapBuffer>,
    Plan, Port, ProbeKey, ProbeSources, Reports, Request, Route, Service, Sharing, State, Steering,
    Survey, TableUsage, Tables, TooLarge, Traffic, Usage, Wanted, Witness, maglev::Contender,
    maglev::Table, watch::Watch,
}
implement! { [std::error::Error] TooLarge }

/// Implements only what the traits required.
struct Theirs;

macro_rules! required {
    ($(fn $name:ident $parameters:tt $(-> $result:ty)?;)*) => {
        $(fn $name $parameters $(-> $result)? { super::any() })*
    };
}

impl Buffer for Theirs {
    required! {
        fn data(&self) -> &[u8];
        fn data_mut(&mut self) -> &mut [u8];
        fn reframe(&mut self, _: isize, _: usize) -> Option<&mut [u8]>;
        fn window(&mut self) -> Option<&mut Window>;
    }
}

impl Outlet for Theirs {
    type Buffer = Self;

    required! {
        fn allocate(&mut self) -> Option<Self>;
        fn transmit(&mut self, _: PortId, _: Self, _: Origin);
        fn pass_to_host(&mut self, _: PortId, _: Self, _: HostKind);
        fn discard(&mut self, _: Self, _: DropReason);
        fn hand_off(&mut self, _: usize, _: Handoff<Self>);
        fn request(&mut self, _: Request);
    }
}

functions! { Outlet =>
    fn transmit_burst(this: &mut Theirs, port: PortId, packets: &mut ArrayVec<Theirs, BURST>);
    fn report(this: &mut Theirs, pin: Pin);
    fn offload_udp6_checksum(this: &mut Theirs, port: PortId, packet: &mut Theirs) -> bool;
}
