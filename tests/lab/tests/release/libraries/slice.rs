//! `tenbin-slice`.

use std::{
    borrow::Cow,
    fmt::{Debug, Display},
    hash::Hash,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use ipnet::IpNet;
use macaddr::MacAddr6;
use serde::{Serialize, de::DeserializeOwned};
use strum::VariantArray;
use tenbin_slice::*;
use utoipa::ToSchema;

constants! {
    Tunnel::DEFAULT_VNI: u32, Tunnel::DEFAULT_MAC: MacAddr6, limits::ALLOWED_SOURCES: usize,
    limits::BACKENDS: usize, limits::BACKENDS_PER_LISTENER: usize,
    limits::IDLE_TIMEOUT_SECONDS: u32, limits::LABELS: usize, limits::LABEL_NAME_BYTES: usize,
    limits::LISTENERS: usize, limits::NAME_BYTES: usize, limits::SLICE_BYTES: u64,
    limits::TABLE_BYTES: usize, limits::TABLE_SIZE: u32,
}

functions! { tenbin_slice =>
    fn check_label_name(field: &str, name: &str) -> Result<(), Invalid>;
    fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid>;
    fn read_text(path: &Path, limit: u64) -> Result<String, ReadError>;
    fn why_not_a_host(address: IpAddr) -> Option<&'static str>;
}

variants! { Affinity => Flow, SourceAddress }

fields! { Backend => address: IpAddr, port: Option<u16>, weight: u32 }

functions! { Edition =>
    fn new(slice: Slice) -> Edition;
    fn slice(this: &Edition) -> &Arc<Slice>;
    fn digest(this: &Edition) -> Digest;
    fn replaced(this: &Edition, slice: Slice) -> Result<Edition, Invalid>;
    fn patched(this: &Edition, patch: &Patch) -> Result<Edition, Invalid>;
}

variants! { Encoding => Text, Hex }

variants! { Forwarding => Nat, L2, Ipip, Gre, Gue, Vxlan }
functions! { Forwarding => fn is_tunnel(this: Forwarding) -> bool; }

fields! { HealthCheck =>
    protocol: Option<ProbeProtocol>, port: Option<u16>, path: Option<String>, host: Option<String>,
    statuses: Option<Vec<u16>>, send: String, expect: String, encoding: Encoding,
    interval_millis: u32, timeout_millis: Option<u32>, rise: u32, fall: u32, jitter_percent: u32,
    when_all_down: WhenAllDown,
}
functions! { HealthCheck =>
    fn protocol_for(this: &HealthCheck, listener: &Listener) -> ProbeProtocol;
    fn effective_timeout_millis(this: &HealthCheck) -> u32;
    fn passes_status(this: &HealthCheck, status: u16) -> bool;
    fn decode(this: &HealthCheck, payload: &str) -> Vec<u8>;
    fn canonical(this: &HealthCheck, listener: &Listener) -> HealthCheck;
}

fields! { Instance => name: String, addresses: Vec<IpAddr>, listeners: Vec<Listener> }
functions! { Instance => fn canonical(this: &Instance) -> Instance; }

all_fields! { Invalid => field: String, reason: String }
functions! { Invalid =>
    fn new(field: impl Display, reason: impl Display) -> Invalid;
    fn within(this: Invalid, list: &str, index: usize) -> Invalid;
    fn under(this: Invalid, parent: impl Display) -> Invalid;
}

fields! { Listener =>
    protocol: Protocol, port: u16, forwarding: Forwarding, backends: Vec<Backend>,
    reject_weight: u32, affinity: Affinity, allowed_sources: Option<Vec<Prefix>>, table_size: u32,
    idle_timeout_seconds: Option<u32>, max_flows: Option<u32>, max_segment_size: Option<u16>,
    tunnel: Tunnel, health_check: Option<Box<HealthCheck>>,
}
functions! { Listener =>
    fn backends_for(this: &Listener, vip: IpAddr) -> impl Iterator<Item = &Backend>;
    fn port_of(this: &Listener, backend: &Backend) -> u16;
    fn endpoint_of(this: &Listener, backend: &Backend) -> SocketAddr;
    fn effective_idle_timeout_seconds(this: &Listener) -> u32;
    fn tunnel_port(this: &Listener) -> Option<u16>;
}

fields! { Patch =>
    owner: Option<String>, generation: u64, upsert: Vec<Arc<Instance>>, remove: Vec<String>,
}

fields! { Prefix => 0: IpNet }
functions! { Prefix =>
    fn any_contains(prefixes: &[Prefix], address: IpAddr) -> bool;
    fn overlaps(this: Prefix, other: Prefix) -> bool;
}

variants! { ProbeProtocol => Tcp, Http, Udp }

variants! { Protocol => Tcp, Udp }

all_variants! { ReadError =>
    Io { path: PathBuf, error: std::io::Error }, Invalid { path: PathBuf, error: Invalid },
}

all_fields! { Scope<'static> =>
    label: &'static str, vip_ranges: &'static [Prefix], backend_ranges: Option<&'static [Prefix]>,
    nat_addresses: &'static [IpAddr], port_addresses: &'static [IpAddr],
    reserved: &'static dyn Fn(IpAddr) -> Option<&'static str>,
}
functions! { Scope =>
    fn check(this: &Scope<'_>, slice: &Slice) -> Result<(), Invalid>;
    fn check_instances(
        this: &Scope<'_>, list: &str, instances: &[Arc<Instance>]
    ) -> Result<(), Invalid>;
}

fields! { Slice =>
    version: u32, label: String, owner: Option<String>, generation: u64,
    instances: Vec<Arc<Instance>>,
}
functions! { Slice =>
    fn digest(this: &Slice) -> Digest;
    fn empty(label: impl Into<String>) -> Slice;
    fn listeners(this: &Slice) -> impl Iterator<Item = (&Arc<Instance>, IpAddr, &Listener)>;
    fn read(path: &Path) -> Result<Slice, ReadError>;
    fn parse(text: &str) -> Result<Slice, Invalid>;
    fn validate(this: &Slice) -> Result<(), Invalid>;
}

all_variants! { Syntax => Yaml, Json }
functions! { Syntax =>
    fn parse[T: DeserializeOwned](this: Syntax, text: &str) -> Result<T, Invalid>;
}

fields! { Tunnel => port: Option<u16>, vni: Option<u32>, mac: Option<MacAddr6> }

variants! { WhenAllDown => UseAll, Refuse }

implement! { [Clone] Edition, HealthCheck, Instance, Invalid, Listener, Patch, Slice }
implement! { [Copy]
    Affinity, Backend, Digest, Encoding, Forwarding, Prefix, ProbeProtocol, Protocol, Syntax,
    Tunnel, WhenAllDown,
}
implement! { [Debug]
    Affinity, Backend, Digest, Edition, Encoding, Forwarding, HealthCheck, Instance, Listener,
    Patch, Prefix, ProbeProtocol, Protocol, Slice, Syntax, Tunnel, WhenAllDown,
}
implement! { [Default] Affinity, Encoding, Forwarding, Patch, Tunnel, WhenAllDown }
implement! { [DeserializeOwned + Serialize]
    Affinity, Backend, Encoding, Forwarding, HealthCheck, Instance, Listener, Patch, Prefix,
    ProbeProtocol, Protocol, Slice, Tunnel, WhenAllDown,
}
implement! { [Display] Digest, Forwarding, Prefix, Protocol }
implement! { [Eq]
    Affinity, Digest, Encoding, Forwarding, HealthCheck, Instance, Invalid, Listener, Patch, Prefix,
    ProbeProtocol, Slice, Syntax, Tunnel, WhenAllDown,
}
implement! { [From<Protocol>] ProbeProtocol }
implement! { [FromStr] Prefix, Protocol }
implement! { [Hash]
    Encoding, Forwarding, HealthCheck, ProbeProtocol, Protocol, Tunnel, WhenAllDown,
}
implement! { [Ord] Backend, Protocol }
implement! { [Send + Sync]
    Affinity, Backend, Digest, Edition, Encoding, Forwarding, HealthCheck, Instance, Invalid,
    Listener, Patch, Prefix, ProbeProtocol, Protocol, ReadError, Slice, Syntax, Tunnel, WhenAllDown,
}
implement! { [ToSchema]
    Affinity, Backend, Encoding, Forwarding, HealthCheck, Instance, Listener, Patch, ProbeProtocol,
    Protocol, Slice, Tunnel, WhenAllDown,
}
implement! { [TryFrom<&'static str>] Protocol }
implement! { [VariantArray] Forwarding }
implement! { [std::error::Error] Invalid, ReadError }

fn check(port: u16) -> Result<(), Invalid> {
    require!(port > 0, "port", "{port} is {}", "reserved");
    Ok(())
}
