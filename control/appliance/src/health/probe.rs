//! All that tells one probe from another. Equal probes are run once.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tenbin_forward::Service;
use tenbin_slice::{
    Forwarding, HealthCheck, Listener, ProbeProtocol, Protocol, Tunnel, WhenAllDown,
};

pub(super) type ProbeId = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Probe {
    /// The backend in `nat`, and otherwise the VIP.
    pub(super) target: Service,
    /// With direct return: the backend, and how packets for the VIP reach it.
    pub(super) via: Option<(IpAddr, Forwarding, Tunnel)>,
    pub(super) check: Arc<HealthCheck>,
}

impl Probe {
    /// Each backend's, if the listener has a check.
    pub(super) fn all_of(spec: &Listener, vip: IpAddr) -> impl Iterator<Item = (SocketAddr, Self)> {
        spec.health_check.iter().flat_map(move |written| {
            let kind = written.protocol_for(spec);
            let protocol = if kind == ProbeProtocol::Udp { Protocol::Udp } else { Protocol::Tcp };
            let check = Arc::new(HealthCheck {
                protocol: Some(kind),
                port: None,
                when_all_down: WhenAllDown::default(),
                proxy_header: written.proxy_header && spec.proxy_protocol.is_some(),
                ..written.canonical(spec)
            });
            spec.backends_for(vip).map(move |backend| {
                let is_nat = spec.forwarding == Forwarding::Nat;
                let address = if is_nat { backend.address } else { vip };
                let port = written.port.unwrap_or(spec.port_of(backend));
                let via = (!is_nat).then_some((backend.address, spec.forwarding, spec.tunnel));
                let target = Service { address, protocol, port };
                (spec.endpoint_of(backend), Self { target, via, check: check.clone() })
            })
        })
    }

    pub(super) fn backend(&self) -> IpAddr {
        self.via.map_or(self.target.address, |(backend, ..)| backend)
    }

    /// The TCP port that shows whether the host of a silent UDP service is alive.
    pub(super) fn liveness_target(&self) -> Option<Service> {
        let port = self.check.liveness_port.unwrap_or(self.target.port);
        (!self.check.expect_reply).then_some(Service {
            protocol: Protocol::Tcp,
            port,
            ..self.target
        })
    }

    /// An attempt has a socket for each.
    pub(super) fn targets(&self) -> impl Iterator<Item = Service> + use<> {
        [self.target].into_iter().chain(self.liveness_target())
    }

    /// For `Host` and `:authority`.
    pub(super) fn authority(&self) -> String {
        self.check.host.clone().unwrap_or_else(|| self.target.endpoint().to_string())
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_millis(self.check.effective_timeout_millis().into())
    }

    pub(super) fn interval(&self) -> Duration {
        Duration::from_millis(self.check.interval_millis.into())
    }

    /// Any chassis has a new result within this time.
    pub(super) fn longest_gap(&self) -> Duration {
        self.interval() * (100 + self.check.jitter_percent) / 100 + self.timeout()
    }

    pub(super) fn jittered_interval(&self) -> Duration {
        let jitter = f64::from(self.check.jitter_percent) / 100.0;
        self.interval().mul_f64(rand::random_range(1.0 - jitter..=1.0 + jitter))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const VIP: [u8; 4] = [192, 0, 2, 1];

    /// Of a listener on TCP port 21 with these further fields.
    fn probes(mut listener: Value) -> Vec<Probe> {
        (listener["protocol"], listener["port"]) = ("TCP".into(), 21.into());
        let listener = serde_json::from_value(listener).unwrap();
        Probe::all_of(&listener, VIP.into()).map(|(_, probe)| probe).collect()
    }

    impl Probe {
        pub(in crate::health) fn example(check: Value) -> Self {
            probes(json!({"backends": [{"address": "198.51.100.1"}], "healthCheck": check}))
                .remove(0)
        }
    }

    #[test]
    fn each_backend_that_can_get_traffic_is_probed_at_the_first_port() {
        let backends =
            json!([{"address": "198.51.100.1", "backup": true}, {"address": "2001:db8::1"}]);
        for (field, value, expected) in [
            ("endPort", json!(30), &["198.51.100.1:21"][..]),
            ("preserveSource", json!(true), &["198.51.100.1:21"]),
            ("translateFamily", json!(true), &["198.51.100.1:21", "[2001:db8::1]:21"]),
            ("forwarding", json!("gre"), &["192.0.2.1:21"; 2]),
        ] {
            let probes = probes(json!({"backends": backends, "healthCheck": {}, field: value}));
            let targets: Vec<_> = probes.iter().map(Probe::authority).collect();
            assert_eq!(targets, expected, "{field}");
        }
    }
}
