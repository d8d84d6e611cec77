//! The rules for one listener: its ports, its backends, its sources and its mode.

use std::collections::HashSet;

use super::why_not_a_host;
use crate::{Backend, Forwarding, Invalid, Listener, PerSource, Protocol, limits, require};

const MAX_VNI: u32 = (1 << 24) - 1;
/// Linux's `TCP_MIN_MSS`.
const MIN_SEGMENT_SIZE: u16 = 88;

impl Listener {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let (first, last) = self.ports().into_inner();
        check_port("port", Some(first))?;
        require!(last >= first, "endPort", "{last} is below the port, {first}");
        self.check_backends()?;
        self.check_table_size()?;
        self.check_sources()?;
        self.check_options()?;
        self.check_nat_options()?;
        super::balancing::check(self)?;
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
                let allowed = self.ports().len() == 1 || port == self.port;
                require!(
                    allowed,
                    "port",
                    "with endPort, backends get the port that the client used"
                );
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

    fn check_sources(&self) -> Result<(), Invalid> {
        if let Some(sources) = &self.allowed_sources {
            let (field, count, limit) = ("allowedSources", sources.len(), limits::ALLOWED_SOURCES);
            require!(count > 0, field, "is empty; leave it out to allow every source");
            require!(count <= limit, field, "{count} prefixes are past the limit of {limit}");
        }
        let (count, limit) = (self.denied_sources.len(), limits::DENIED_SOURCES);
        require!(count <= limit, "deniedSources", "{count} prefixes are past the limit of {limit}");
        let Some(PerSource { max_flows, new_flows_per_second: rate }) = self.per_source else {
            return Ok(());
        };
        require!(max_flows.or(rate).is_some(), "perSource", "needs maxFlows or newFlowsPerSecond");
        require!(max_flows != Some(0), "perSource.maxFlows", "is 0; leave it out for no limit");
        let limit = limits::NEW_FLOWS_PER_SECOND;
        let in_range = rate.is_none_or(|rate| (1..=limit).contains(&rate));
        require!(in_range, "perSource.newFlowsPerSecond", "must be from 1 to {limit}");
        Ok(())
    }

    fn check_options(&self) -> Result<(), Invalid> {
        let limit = limits::IDLE_TIMEOUT_SECONDS;
        let in_range = (1..=limit).contains(&self.effective_idle_timeout_seconds());
        require!(in_range, "idleTimeoutSeconds", "must be from 1 to {limit}");
        require!(self.max_flows != Some(0), "maxFlows", "is 0; leave it out for no limit");
        if let Some(size) = self.max_segment_size {
            let field = "maxSegmentSize";
            require!(self.protocol == Protocol::Tcp, field, "only TCP has one");
            require!(size >= MIN_SEGMENT_SIZE, field, "must be at least {MIN_SEGMENT_SIZE}");
        }
        Ok(())
    }

    fn check_nat_options(&self) -> Result<(), Invalid> {
        let (mode, is_nat) = (self.forwarding, self.forwarding == Forwarding::Nat);
        for (field, is_set) in [
            ("proxyProtocol", self.proxy_protocol.is_some()),
            ("preserveSource", self.preserve_source),
        ] {
            let fits = is_nat || !is_set;
            require!(fits, field, "only nat needs it; in {mode} backends see the client's address");
        }
        if self.translate_family {
            let field = "translateFamily";
            require!(!mode.is_tunnel(), field, "{mode} takes backends of either family without it");
            require!(is_nat, field, "only nat can translate, and this is {mode}");
            require!(
                !self.preserve_source,
                field,
                "can't go with preserveSource, since a client has no address in the other family"
            );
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
