//! A window in which the tables are swapped a hundred times a second.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use serde_json::json;
use tenbin_api::{Client, Condition};

use super::{
    forwarder::Program,
    generator::{Contender, Window},
};

const PERIOD: Duration = Duration::from_millis(10);

/// Totals over all such windows.
#[derive(Default)]
pub(super) struct Swaps {
    count: u32,
    seconds: f64,
    control_seconds: f64,
}

impl Swaps {
    /// Each is a push that changes a weight, so it fills a Maglev table and is written to disk.
    pub(super) fn measure(
        &mut self,
        contender: &mut Contender,
        length: Duration,
    ) -> Result<Window> {
        let Program::Tenbin(chassis) = &contender.forwarder.program else { bail!("not tenbind") };
        let client = Client::local(&chassis.state_folder().join("api.sock"))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut instance = contender.traffic.instance(0);
        let (start, cpu_before) = (Instant::now(), chassis.seconds_outside_workers());
        let window = thread::scope(|scope| {
            let generator = scope.spawn(|| {
                // The control thread shares this core, and must not wait for it.
                rustix::process::nice(19).expect("a lower priority");
                contender.measure(length)
            });
            for turn in (1..).take_while(|_| !generator.is_finished()) {
                self.count += 1;
                instance["listeners"][0]["backends"][0]["weight"] = (2 + self.count % 50).into();
                let patch = serde_json::from_value(json!({"upsert": [instance]}))?;
                runtime.block_on(client.patch("bench", &patch, &Condition::default()))?;
                thread::sleep((PERIOD * turn).saturating_sub(start.elapsed()));
            }
            anyhow::Ok(generator.join().expect("the generator"))
        })?;
        if let Program::Tenbin(chassis) = &contender.forwarder.program {
            self.control_seconds += chassis.seconds_outside_workers() - cpu_before;
        }
        self.seconds += start.elapsed().as_secs_f64();
        Ok(Window { mpps: window.mpps_while_fed, ..window })
    }

    pub(super) fn print(&self) {
        println!(
            "\nSwaps: {:.0} a second, for {:.0}% of a core outside the worker. That core is the \
             generator's, so the rate\nabove is over the time in which the generator ran.",
            f64::from(self.count) / self.seconds,
            100.0 * self.control_seconds / self.seconds
        );
    }
}
