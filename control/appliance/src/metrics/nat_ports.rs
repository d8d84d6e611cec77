//! Metrics of NAT ports. They run out for one backend at a time, so the busiest is the one to watch.

use std::collections::{BTreeMap, HashMap};

use tenbin_api::Family;
use tenbin_forward::{Listeners, NAT_PORTS};
use tenbin_server::metrics::Families;

pub(super) fn describe(listeners: &Listeners, out: &mut Families) {
    let mut pools = BTreeMap::<_, HashMap<_, u64>>::new();
    for listener in listeners.traffic().filter(|listener| !listener.nat_addresses.is_empty()) {
        for family in Family::ALL {
            let addresses =
                listener.nat_addresses.iter().filter(|&&at| Family::of(at) == family).count();
            if addresses == 0 {
                continue;
            }
            let pool = pools.entry((listener.label, family.name(), addresses)).or_default();
            let backends =
                listener.backends.iter().filter(|it| Family::of(it.endpoint.ip()) == family);
            for backend in backends.filter(|backend| backend.traffic.flows > 0) {
                *pool.entry((backend.endpoint, listener.service.protocol)).or_default() +=
                    backend.traffic.flows;
            }
        }
    }
    for ((label, family, addresses), by_backend) in pools {
        let labels = [("label", label), ("family", family)];
        let (used, busiest) = (by_backend.values().sum(), by_backend.values().max());
        out.add("nat_ports_used", "NAT ports in use, over all backends.", &labels, used);
        let help = "NAT ports in use towards the backend that has the most.";
        out.add("nat_ports_busiest_backend", help, &labels, busiest.copied().unwrap_or(0));
        let (help, capacity) =
            ("NAT ports that each backend can have.", addresses * NAT_PORTS.len());
        out.add("nat_ports_per_backend", help, &labels, capacity as u64);
    }
}
