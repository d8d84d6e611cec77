//! What a chassis holds while it has no traffic.

use tenbin_lab::{Chassis, wait_until};

/// The allocator keeps a little of what was freed.
const MEMORY_SLACK_MIB: f64 = 4.0;

#[derive(Debug)]
pub(crate) struct Footprint {
    memory_mib: f64,
    buffers: u64,
    descriptors: usize,
    series: usize,
}

impl Footprint {
    pub(crate) fn of(chassis: &Chassis) -> Self {
        let files = std::fs::read_dir(format!("/proc/{}/fd", chassis.process.id()));
        let (descriptors, metrics) = (files.unwrap().count(), chassis.metrics());
        Self {
            memory_mib: chassis.process.memory_mib("RssAnon"),
            buffers: metrics.total("port_buffers_in_use"),
            descriptors,
            series: metrics.0.lines().filter(|line| !line.starts_with('#')).count(),
        }
    }

    /// A packet or a connection may be passing at any one moment, so this waits for a quiet one.
    pub(crate) fn assert_is_back(&self, chassis: &Chassis) {
        println!("{self:?} became {:?}", Self::of(chassis));
        wait_until("the footprint to be as it was", || {
            let now = Self::of(chassis);
            now.memory_mib <= self.memory_mib + MEMORY_SLACK_MIB
                && now.buffers <= self.buffers
                && now.descriptors <= self.descriptors
                && now.series == self.series
        });
    }
}
