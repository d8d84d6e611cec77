//! Asks the workers for their flows.

use std::{ops::ControlFlow, time::Duration};

use axum::http::StatusCode;
use tenbin_api::Problem;
use tenbin_forward::{Described, Wanted};
use tenbin_worker::{Surveys, View};
use tokio::{sync::Mutex, time::Instant};

const POLL: Duration = Duration::from_millis(2);
const STALL: Duration = Duration::from_secs(5);

pub(crate) struct Surveyor {
    surveys: Mutex<Surveys>,
    view: View,
}

impl Surveyor {
    pub(crate) fn new(surveys: Surveys, view: View) -> Self {
        Self { surveys: surveys.into(), view }
    }

    /// Passes on the flows in batches, after any survey that began earlier.
    pub(crate) async fn run(
        &self,
        wanted: Wanted,
        mut take: impl FnMut(&[Described]) -> ControlFlow<()>,
    ) -> Result<(), Problem> {
        let mut surveys = self.surveys.lock().await;
        surveys.begin(wanted);
        let pulses = || self.view.stats().map(|stats| stats.pulse.get()).collect::<Vec<_>>();
        let mut checked = (Instant::now(), pulses());
        loop {
            {
                let (tables, mut pins) = (self.view.tables(), vec![]);
                let is_complete = surveys.collect(|&pin| pins.push(pin));
                let flows: Vec<_> = pins.iter().filter_map(|pin| tables.describe(pin)).collect();
                if take(&flows).is_break() || is_complete {
                    return Ok(());
                }
            }
            tokio::time::sleep(POLL).await;
            if checked.0.elapsed() > STALL {
                let (_, before) = std::mem::replace(&mut checked, (Instant::now(), pulses()));
                if before.iter().zip(&checked.1).any(|(before, now)| before == now) {
                    return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "a worker is stuck"));
                }
            }
        }
    }
}
