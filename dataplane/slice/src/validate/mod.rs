//! The rules that a slice must meet on any chassis.

mod balancing;
mod listener;

use std::{
    collections::HashSet,
    net::IpAddr,
    ops::{Add, Sub},
    sync::Arc,
};

use crate::{
    Instance, Invalid, Slice,
    claims::{Claim, Claims},
    document::VERSION,
    limits, require,
};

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

/// Checks the instances of a `list`, which are to join others that are known to be valid. `rival`
/// names one of those that has part of a claim.
pub(crate) fn check_instances<'a>(
    list: &str,
    instances: &'a [Arc<Instance>],
    rival: impl Fn(&Claim) -> Option<(&'a str, Claim)>,
) -> Result<(), Invalid> {
    let mut claims = Claims::default();
    let mut names = HashSet::new();
    for (index, instance) in instances.iter().enumerate() {
        let mut check = || {
            let name = &instance.name;
            require!(names.insert(name), "name", "{name:?} is used twice");
            instance.validate()?;
            instance.claim(&mut claims, &rival)
        };
        check().map_err(|error| error.within(list, index))?;
    }
    Ok(())
}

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

    fn claim<'a>(
        &'a self,
        claims: &mut Claims<&'a str>,
        rival: impl Fn(&Claim) -> Option<(&'a str, Claim)>,
    ) -> Result<(), Invalid> {
        for (index, claim) in self.claims() {
            let earlier = claims.rivals(&claim).next().map(|(&name, held)| (name, held));
            if let Some((holder, held)) = earlier.or_else(|| rival(&claim)) {
                let reason = claim.conflict(&self.name, holder, &held);
                return Err(Invalid::new("port", reason).within("listeners", index));
            }
            claims.insert(claim, &self.name);
        }
        Ok(())
    }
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
