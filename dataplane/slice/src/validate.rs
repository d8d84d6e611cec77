//! The rules that a slice must meet on any chassis.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    ops::{Add, Sub},
    sync::Arc,
};

use crate::{
    Backend, Forwarding, Instance, Invalid, Listener, Protocol, Slice, document::VERSION, limits,
    require,
};

const MAX_VNI: u32 = (1 << 24) - 1;
/// Linux's `TCP_MIN_MSS`.
const MIN_SEGMENT_SIZE: u16 = 88;

impl Slice {
    pub fn validate(&self) -> Result<(), Invalid> {
        let version = self.version;
        require!(version == VERSION, "version", "this release reads {VERSION}, not {version}");
        check_label_name("label", &self.label)?;
        check_owner(self.owner.as_deref())?;
        check_size("instances", &self.instances, Size::default())?;
        check_instances("instances", &self.instances, |_| None)
    }
}

pub(crate) fn check_owner(owner: Option<&str>) -> Result<(), Invalid> {
    owner.map_or(Ok(()), |owner| check_name("owner", owner))
}

/// Listeners and backends, each counted once for each of its VIPs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size(usize, usize);

impl Size {
    pub(crate) fn of(Instance { addresses, listeners, .. }: &Instance) -> Self {
        let backends: usize = listeners.iter().map(|listener| listener.backends.len()).sum();
        Self(addresses.len() * listeners.len(), addresses.len() * backends)
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
}

/// Comes first, since the other checks take time in proportion to the size.
pub(crate) fn check_size(
    list: &str,
    instances: &[Arc<Instance>],
    others: Size,
) -> Result<(), Invalid> {
    let Size(listeners, backends) = instances.iter().map(|i| Size::of(i)).fold(others, Add::add);
    for (count, limit, what) in
        [(listeners, limits::LISTENERS, "listeners"), (backends, limits::BACKENDS, "backends")]
    {
        require!(count <= limit, list, "{count} {what} are past the limit of {limit}");
    }
    Ok(())
}

/// Checks the instances of a `list`, which are to join others that are known to be valid. `holder`
/// names the one of those that has a claim.
pub(crate) fn check_instances<'a>(
    list: &str,
    instances: &'a [Arc<Instance>],
    holder: impl Fn(&Claim) -> Option<&'a str>,
) -> Result<(), Invalid> {
    let mut claims = HashMap::new();
    let mut names = HashSet::new();
    for (index, instance) in instances.iter().enumerate() {
        let mut check = || {
            let name = &instance.name;
            require!(names.insert(name), "name", "{name:?} is used twice");
            instance.validate()?;
            instance.claim(&mut claims, &holder)
        };
        check().map_err(|error| error.within(list, index))?;
    }
    Ok(())
}

/// What only one listener may have: a port on a VIP.
pub(crate) type Claim = (IpAddr, Protocol, u16);

impl Instance {
    fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        require!(!self.addresses.is_empty(), "addresses", "needs at least one VIP");
        let mut seen = HashSet::new();
        for (index, &vip) in self.addresses.iter().enumerate() {
            let field = format_args!("addresses[{index}]");
            // A loopback VIP lets `tenbin replay` take a loopback capture.
            if let Some(kind) = why_not_a_host(vip).filter(|_| !vip.is_loopback()) {
                return Err(Invalid::new(field, format_args!("{vip} is {kind}")));
            }
            require!(seen.insert(vip), field, "{vip} is listed twice");
        }
        for (index, listener) in self.listeners.iter().enumerate() {
            listener.validate().map_err(|error| error.within("listeners", index))?;
        }
        Ok(())
    }

    /// Each with the index of its listener.
    pub(crate) fn claims(&self) -> impl Iterator<Item = (usize, Claim)> {
        self.listeners.iter().enumerate().flat_map(|(index, &Listener { protocol, port, .. })| {
            self.addresses.iter().map(move |&vip| (index, (vip, protocol, port)))
        })
    }

    fn claim<'a>(
        &'a self,
        claims: &mut HashMap<Claim, &'a str>,
        holder: impl Fn(&Claim) -> Option<&'a str>,
    ) -> Result<(), Invalid> {
        for (index, claim @ (vip, protocol, port)) in self.claims() {
            if let Some(first) = claims.insert(claim, &self.name).or_else(|| holder(&claim)) {
                let name = &self.name;
                let reason =
                    format!("{name:?} wants {protocol} port {port} on {vip}, which {first:?} has");
                return Err(Invalid::new("port", reason).within("listeners", index));
            }
        }
        Ok(())
    }
}

impl Listener {
    fn validate(&self) -> Result<(), Invalid> {
        check_port("port", Some(self.port))?;
        self.check_backends()?;
        self.check_table_size()?;
        self.check_options()?;
        self.check_tunnel()?;
        let Some(check) = &self.health_check else { return Ok(()) };
        check.validate(self).map_err(|error| error.under("healthCheck"))
    }

    fn check_backends(&self) -> Result<(), Invalid> {
        let (count, limit) = (self.backends.len(), limits::BACKENDS_PER_LISTENER);
        require!(count <= limit, "backends", "{count} are past the limit of {limit} a listener");
        let mut seen = HashSet::new();
        for (index, backend) in self.backends.iter().enumerate() {
            let mut check = || {
                let (Backend { address, .. }, port) = (backend, self.port_of(backend));
                if let Some(kind) = why_not_a_host(*address) {
                    return Err(Invalid::new("address", format_args!("{address} is {kind}")));
                }
                check_port("port", backend.port)?;
                let mode = self.forwarding;
                let allowed = mode == Forwarding::Nat || port == self.port;
                require!(allowed, "port", "only nat can change the port, and this is {mode}");
                let new = seen.insert((*address, port));
                require!(new, "address", "{address} port {port} is listed twice");
                Ok(())
            };
            check().map_err(|error| error.within("backends", index))?;
        }
        Ok(())
    }

    fn check_table_size(&self) -> Result<(), Invalid> {
        let (size, limit) = (self.table_size, limits::TABLE_SIZE);
        require!(size <= limit, "tableSize", "{size} is past the limit of {limit}");
        let is_prime = |n: u32| n >= 2 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
        let prime = (size..).find(|&n| is_prime(n)).unwrap_or(limit);
        require!(size == prime, "tableSize", "{size} is not a prime; the next is {prime}");
        let count = self.backends.iter().filter(|backend| backend.weight > 0).count();
        require!(size as usize >= count, "tableSize", "{size} slots can't hold {count} backends");
        Ok(())
    }

    fn check_options(&self) -> Result<(), Invalid> {
        if let Some(sources) = &self.allowed_sources {
            let (field, count, limit) = ("allowedSources", sources.len(), limits::ALLOWED_SOURCES);
            require!(count > 0, field, "is empty; leave it out to allow every source");
            require!(count <= limit, field, "{count} prefixes are past the limit of {limit}");
        }
        let limit = limits::IDLE_TIMEOUT_SECONDS;
        let in_range = (1..=limit).contains(&self.effective_idle_timeout_seconds());
        require!(in_range, "idleTimeoutSeconds", "must be from 1 to {limit}");
        require!(self.max_flows != Some(0), "maxFlows", "is 0; leave it out for no limit");
        let (mode, field) = (self.forwarding, "proxyProtocol");
        let fits = self.proxy_protocol.is_none() || mode == Forwarding::Nat;
        require!(fits, field, "only nat needs it; in {mode} backends see the client's address");
        if let Some(size) = self.max_segment_size {
            let field = "maxSegmentSize";
            require!(self.protocol == Protocol::Tcp, field, "only TCP has one");
            require!(size >= MIN_SEGMENT_SIZE, field, "must be at least {MIN_SEGMENT_SIZE}");
        }
        Ok(())
    }

    fn check_tunnel(&self) -> Result<(), Invalid> {
        let (tunnel, mode) = (self.tunnel, self.forwarding);
        let fits = tunnel.port.is_none() || mode.default_udp_port().is_some();
        require!(fits, "tunnel.port", "{mode} has no UDP port");
        check_port("tunnel.port", tunnel.port)?;
        let vxlan = mode == Forwarding::Vxlan;
        require!(vxlan || tunnel.vni.is_none(), "tunnel.vni", "only vxlan has one, not {mode}");
        require!(vxlan || tunnel.mac.is_none(), "tunnel.mac", "only vxlan has one, not {mode}");
        require!(tunnel.vni <= Some(MAX_VNI), "tunnel.vni", "must be at most {MAX_VNI}");
        require!(tunnel.mac.is_none_or(|mac| mac.is_unicast()), "tunnel.mac", "must be unicast");
        Ok(())
    }
}

fn check_port(field: &str, port: Option<u16>) -> Result<(), Invalid> {
    require!(port != Some(0), field, "must be from 1 to 65535");
    Ok(())
}

fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let limit = limits::NAME_BYTES;
    require!((1..=limit).contains(&name.len()), field, "must have 1 to {limit} bytes");
    Ok(())
}

/// A label's name appears in URLs and file names, so it is kept to what is safe in both.
pub fn check_label_name(field: &str, name: &str) -> Result<(), Invalid> {
    let limit = limits::LABEL_NAME_BYTES;
    let valid = name.len() <= limit
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    require!(
        valid,
        field,
        "{name:?} must start with a letter or digit and have at most {limit} of those, '-', '_' \
         and '.'"
    );
    Ok(())
}

/// What kind of address this is, if packets can't be routed to one host by it.
pub fn why_not_a_host(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_unspecified() => Some("the unspecified address"),
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(v4) if v4.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(v4) if v4.is_link_local() => Some("a link-local address"),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some("a link-local address"),
        IpAddr::V6(v6) if v6.to_ipv4_mapped().is_some() => Some("IPv4-mapped; write it as IPv4"),
        _ => None,
    }
}
