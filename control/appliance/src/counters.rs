//! What the control side counts. Each part is given its own, and a scrape reads them all.

use anyhow::Result;
use prometheus::{IntCounter, Registry};
use tenbin_server::metrics::Results;

pub(crate) struct Counters {
    pub(crate) registry: Registry,
    pub(crate) reloads: Results,
    pub(crate) pushes: Results,
    pub(crate) kernel_repairs: IntCounter,
    pub(crate) kernel_full_reads: IntCounter,
    pub(crate) sync_sent_flows: IntCounter,
    pub(crate) sync_overruns: IntCounter,
    pub(crate) sync_resends: IntCounter,
}

impl Counters {
    pub(crate) fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("tenbin".into()), None)?;
        let counter = |name, help| {
            let counter = IntCounter::new(name, help)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let results = |name, help| Results::register(&registry, name, help);
        Ok(Self {
            reloads: results("reloads_total", "Reloads after SIGHUP.")?,
            pushes: results("pushes_total", "Writes to a slice through the API.")?,
            kernel_repairs: counter(
                "kernel_repairs_total",
                "Routes and settings that were put back.",
            )?,
            kernel_full_reads: counter(
                "kernel_full_reads_total",
                "Full reads of the kernel's routes.",
            )?,
            sync_sent_flows: counter("sync_sent_flows_total", "Flow records sent to peers.")?,
            sync_overruns: counter(
                "sync_overruns_total",
                "Streams to peers that were ended for falling behind.",
            )?,
            sync_resends: counter(
                "sync_resends_total",
                "Times that lost changes had every flow sent again.",
            )?,
            registry,
        })
    }
}
