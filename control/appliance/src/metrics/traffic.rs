//! Metrics of listeners, backends and NAT ports.
//!
//! There can be millions of series, and the `prometheus` crate allocates for every label of each.
//! So these are written as text, with each listener's labels made once.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Write,
    sync::Arc,
};

use tenbin_forward::{BackendTraffic, Health, ListenerTraffic, NAT_PORTS, Service, Traffic};
use tenbin_slice::Instance;

use super::Families;
use crate::appliance::Appliance;

const PIECE_BYTES: usize = 256 << 10;

/// A family's name after `listener_` or `backend_`, its help, and its value from clients and to them.
type Measure = (&'static str, &'static str, fn(&Traffic) -> (u64, Option<u64>));

const MEASURES: [Measure; 4] = [
    ("packets_total", "Packets in from clients, or in nat out to them.", |t| {
        (t.packets_in, Some(t.packets_out))
    }),
    ("bytes_total", "IP bytes of those packets, before encapsulation.", |t| {
        (t.bytes_in, Some(t.bytes_out))
    }),
    ("new_flows_total", "Flows begun.", |t| (t.new_flows, None)),
    ("flows", "Flows in the flow table.", |t| (t.flows, None)),
];

struct Listener {
    label: String,
    instance: Arc<Instance>,
    service: Service,
    /// 0 with direct return.
    nat_addresses: usize,
    total: Traffic,
    /// With whether each is up, if the listener has a health check.
    backends: Vec<(BackendTraffic, Option<bool>)>,
}

/// The counters at one moment.
pub(super) struct Listeners(Vec<Listener>);

/// Labels as text, with the counters that they name.
struct Series<'a> {
    listener: &'a str,
    backend: String,
    is_nat: bool,
    traffic: &'a Traffic,
    is_up: Option<bool>,
}

impl Listeners {
    pub(super) fn read(Appliance { builder, checks, .. }: &Appliance) -> Self {
        let copy =
            |ListenerTraffic {
                 label, instance, service, nat_addresses, total, backends, ..
             }| {
                let is_up = |b: &BackendTraffic| {
                    checks.verdict(&service, b.endpoint).map(|v| v.health == Health::Up)
                };
                Listener {
                    label: label.into(),
                    instance: instance.clone(),
                    service,
                    nat_addresses: nat_addresses.len(),
                    total,
                    backends: backends
                        .into_iter()
                        .map(|backend| (backend, is_up(&backend)))
                        .collect(),
                }
            };
        Self(builder.traffic().map(copy).collect())
    }

    pub(super) fn write<E>(
        mut self,
        mut send: impl FnMut(String) -> Result<(), E>,
    ) -> Result<(), E> {
        self.0.sort_unstable_by_key(|listener| listener.service);
        let labels: Vec<_> = self.0.iter().map(Listener::labels).collect();
        let (mut listeners, mut backends) = (vec![], vec![]);
        for (own, listener) in self.0.iter().zip(&labels) {
            let series = |backend, traffic, is_up| Series {
                listener,
                backend,
                is_nat: own.nat_addresses > 0,
                traffic,
                is_up,
            };
            listeners.push(series(String::new(), &own.total, None));
            backends.extend(own.backends.iter().map(|(backend, is_up)| {
                series(format!(",backend=\"{}\"", backend.endpoint), &backend.traffic, *is_up)
            }));
        }

        for (scope, all) in [("listener", &listeners), ("backend", &backends)] {
            for (measure, help, read) in MEASURES {
                let samples = all.iter().flat_map(|series| match read(series.traffic) {
                    (value, None) => [Some((series, "", value)), None],
                    (inbound, Some(outbound)) => [
                        Some((series, ",direction=\"in\"", inbound)),
                        series.is_nat.then_some((series, ",direction=\"out\"", outbound)),
                    ],
                });
                write_family(
                    &format!("tenbin_{scope}_{measure}"),
                    help,
                    samples.flatten(),
                    &mut send,
                )?;
            }
        }
        let health = backends.iter().filter_map(|series| Some((series, "", series.is_up?.into())));
        write_family(
            "tenbin_backend_up",
            "Whether the backend passes its health check.",
            health,
            &mut send,
        )
    }

    /// Ports run out for one backend at a time, so the busiest backend is the one to watch.
    pub(super) fn describe_nat_ports(&self, out: &mut Families) {
        let mut pools = BTreeMap::<_, HashMap<_, u64>>::new();
        for listener in self.0.iter().filter(|listener| listener.nat_addresses > 0) {
            let family = if listener.service.address.is_ipv4() { "ipv4" } else { "ipv6" };
            let pool = pools.entry((&listener.label, family, listener.nat_addresses)).or_default();
            for (backend, _) in
                listener.backends.iter().filter(|(backend, _)| backend.traffic.flows > 0)
            {
                *pool.entry((backend.endpoint, listener.service.protocol)).or_default() +=
                    backend.traffic.flows;
            }
        }
        for ((label, family, addresses), by_backend) in pools {
            let labels = [("label", label.as_str()), ("family", family)];
            let (used, busiest) = (by_backend.values().sum(), by_backend.values().max());
            out.add("nat_ports_used", "NAT ports in use, over all backends.", &labels, used);
            let help = "NAT ports in use towards the backend that has the most.";
            out.add("nat_ports_busiest_backend", help, &labels, busiest.copied().unwrap_or(0));
            let (help, capacity) =
                ("NAT ports that each backend can have.", addresses * NAT_PORTS.len());
            out.add("nat_ports_per_backend", help, &labels, capacity as u64);
        }
    }
}

impl Listener {
    fn labels(&self) -> String {
        let (label, Service { address, protocol, port }) = (&self.label, self.service);
        let name =
            self.instance.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        // Prometheus keeps `instance` for the scraped target.
        format!(
            r#"label="{label}",instance_name="{name}",vip="{address}",protocol="{protocol}",port="{port}""#
        )
    }
}

fn write_family<'a, E>(
    name: &str,
    help: &str,
    samples: impl Iterator<Item = (&'a Series<'a>, &'a str, u64)>,
    send: &mut impl FnMut(String) -> Result<(), E>,
) -> Result<(), E> {
    let mut samples = samples.peekable();
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let mut text = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    while let Some((Series { listener, backend, .. }, direction, value)) = samples.next() {
        text.extend([name, "{", listener, backend, direction, "} "]);
        writeln!(text, "{value}").expect("a string takes any text");
        if text.len() >= PIECE_BYTES || samples.peek().is_none() {
            send(std::mem::take(&mut text))?;
        }
    }
    Ok(())
}
