//! Metrics of listeners and backends.
//!
//! There can be millions of series, and the `prometheus` crate allocates for every label of each.
//! So these are written as text, a piece at a time as the scraper reads. Between pieces a scrape
//! holds only its place, so one that stalls keeps nothing from the others.

use std::fmt::Write;

use tenbin_forward::{Health, ListenerTraffic, Service, Traffic};
use tenbin_server::metrics::escaped;

use crate::{overview::sees_handshakes, tables};

const PIECE_BYTES: usize = 64 << 10;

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

#[derive(Clone, Copy)]
enum Family {
    Listener(Measure),
    Backend(Measure),
    BackendUp,
    HealthyBackends,
    Handshakes,
}

/// A scrape's place.
pub(super) struct Cursor {
    /// The last comes first.
    families: Vec<Family>,
    after: Option<Service>,
    has_heading: bool,
}

impl Default for Cursor {
    fn default() -> Self {
        let families = [MEASURES.map(Family::Listener), MEASURES.map(Family::Backend)].concat();
        let others = [Family::BackendUp, Family::HealthyBackends, Family::Handshakes];
        let families = families.into_iter().chain(others).rev().collect();
        Self { families, after: None, has_heading: false }
    }
}

impl Cursor {
    /// `None` at the end. A piece may be empty.
    pub(super) fn next_piece(&mut self, tables: &tables::Snapshot) -> Option<String> {
        let family = *self.families.last()?;
        let (name, help) = match family {
            Family::Listener((name, help, _)) => (format!("tenbin_listener_{name}"), help),
            Family::Backend((name, help, _)) => (format!("tenbin_backend_{name}"), help),
            Family::BackendUp => {
                ("tenbin_backend_up".into(), "Whether the backend passes its health check.")
            }
            Family::HealthyBackends => (
                "tenbin_listener_healthy_backends".into(),
                "Backends that have a weight, and are neither down nor drained.",
            ),
            Family::Handshakes => (
                "tenbin_backend_unfinished_handshakes_total".into(),
                "TCP handshakes in nat that never finished, by the side that stayed silent.",
            ),
        };
        let (mut text, mut effort) = (String::new(), 0);
        let mut listeners = tables.listeners.traffic_after(self.after);
        // Listeners with no series of this family take time too.
        while text.len().max(effort) < PIECE_BYTES {
            self.after = listeners.next().map(|listener| {
                write_series(&mut text, (&name, family), &listener, tables);
                effort += 32 * (1 + listener.backends.len());
                listener.service
            });
            if self.after.is_none() {
                break;
            }
        }
        if !text.is_empty() && !std::mem::replace(&mut self.has_heading, true) {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text.insert_str(0, &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        }
        if self.after.is_none() {
            self.families.pop();
            self.has_heading = false;
        }
        Some(text)
    }
}

fn write_series(
    text: &mut String,
    (name, family): (&str, Family),
    listener: &ListenerTraffic,
    tables: &tables::Snapshot,
) {
    match family {
        Family::BackendUp if listener.spec.health_check.is_none() => return,
        Family::Handshakes if !sees_handshakes(listener) => return,
        _ => {}
    }
    let details = || tables.listeners.details_of(&listener.service);
    let (label, Service { address, protocol, port }) = (listener.label, listener.service);
    let instance = escaped(&listener.instance.name);
    // Prometheus keeps `instance` for the scraped target.
    let start = format!(
        r#"{name}{{label="{label}",instance_name="{instance}",vip="{address}",protocol="{protocol}",port="{port}""#
    );
    let mut write = |backend: &str, (value, outbound): (u64, Option<u64>)| {
        let mut line = |direction, value| {
            text.extend([&start, backend, direction, "} "]);
            writeln!(text, "{value}").expect("a string takes any text");
        };
        line(outbound.map_or("", |_| ",direction=\"in\""), value);
        if let Some(outbound) = outbound.filter(|_| !listener.nat_addresses.is_empty()) {
            line(",direction=\"out\"", outbound);
        }
    };
    let backends = listener
        .backends
        .iter()
        .map(|backend| (format!(",backend=\"{}\"", backend.endpoint), backend));
    match family {
        Family::Listener((.., read)) => write("", read(&listener.total)),
        Family::Backend((.., read)) => {
            backends.for_each(|(label, backend)| write(&label, read(&backend.traffic)))
        }
        Family::BackendUp => backends.for_each(|(label, backend)| {
            if let Some(verdict) = tables.health.verdict(&listener.service, backend.endpoint) {
                write(&label, ((verdict.health == Health::Up).into(), None));
            }
        }),
        Family::HealthyBackends => {
            write("", (details().filter(|it| it.is_healthy).count() as u64, None))
        }
        Family::Handshakes => backends.zip(details()).for_each(|((label, _), details)| {
            write(&format!("{label},silent=\"backend\""), (details.handshakes.unanswered, None));
            // No alert needs it from 0, and it would add a seventh to a scrape.
            if details.handshakes.abandoned > 0 {
                write(&format!("{label},silent=\"client\""), (details.handshakes.abandoned, None));
            }
        }),
    }
}
