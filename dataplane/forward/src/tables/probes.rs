//! How the kernel's health probes find their way.
//!
//! The kernel sends them all to [`PROBE_MAC`], and the pipeline routes them as it would traffic.
//! Those of a direct-return listener are addressed to its VIP, and their source port says which
//! backend is meant.

use std::{net::IpAddr, sync::Arc};

use super::{Delivery, Mac, Router, Service};

/// Of a neighbour that exists only on the taps.
pub const PROBE_MAC: Mac = [0x02, 0, 0, 0, 0x7e, 0xb1];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProbeKey {
    pub target: Service,
    pub source_port: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct ProbeRoute {
    pub(crate) backend: IpAddr,
    pub(crate) delivery: Delivery,
}

impl ProbeRoute {
    pub fn new(listener: &tenbin_slice::Listener, vip: IpAddr, backend: IpAddr) -> Self {
        Self { backend, delivery: Delivery::new(listener, vip) }
    }
}

/// The routes at one moment, for choosing where a probe comes from.
#[derive(Clone)]
pub struct ProbeSources(pub(super) Arc<Router>);

impl ProbeSources {
    /// An address of the port that leads to the backend, in the target's family.
    pub fn toward(&self, backend: IpAddr, target: IpAddr) -> Option<IpAddr> {
        self.0.own_address(self.0.port_to(backend)?, target.is_ipv4())
    }
}
