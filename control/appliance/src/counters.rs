//! What the control side counts. Each part is given its own, and a scrape reads them all.

use anyhow::Result;
use prometheus::{IntCounter, IntCounterVec, Opts, Registry};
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
    pub(crate) flow_log: FlowLogCounters,
}

#[derive(Clone)]
pub(crate) struct FlowLogCounters {
    pub(crate) file: OutputCounters,
    pub(crate) ipfix: OutputCounters,
}

/// For one output of the flow log.
#[derive(Clone)]
pub(crate) struct OutputCounters {
    pub(crate) records: IntCounter,
    pub(crate) lost_to_overload: IntCounter,
    pub(crate) lost_to_backlog: IntCounter,
    pub(crate) lost_to_errors: IntCounter,
}

impl OutputCounters {
    pub(crate) fn lost(&self) -> u64 {
        self.lost_to_overload.get() + self.lost_to_backlog.get() + self.lost_to_errors.get()
    }
}

impl FlowLogCounters {
    fn register(registry: &Registry) -> Result<Self> {
        let family = |name, help, labels: &[&str]| {
            let counters = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counters.clone())).map(|()| counters)
        };
        let records =
            family("flow_log_records_total", "Flow-log records written or sent.", &["output"])?;
        let lost = family(
            "flow_log_lost_records_total",
            "Flow-log records that are known to be lost.",
            &["output", "cause"],
        )?;
        let [file, ipfix] = ["file", "ipfix"].map(|output| OutputCounters {
            records: records.with_label_values(&[output]),
            lost_to_overload: lost.with_label_values(&[output, "overload"]),
            lost_to_backlog: lost.with_label_values(&[output, "backlog"]),
            lost_to_errors: lost.with_label_values(&[output, "error"]),
        });
        Ok(Self { file, ipfix })
    }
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
            flow_log: FlowLogCounters::register(&registry)?,
            registry,
        })
    }
}
