//! The time that has passed in a capture, whose timestamps may be wrong.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::Serialize;

/// How many later timestamps a jump is compared with, and so the longest run of outliers.
pub(super) const LOOKAHEAD: usize = 16;
/// Packets of several queues or interfaces are written a little out of order.
const REORDERING: Duration = Duration::from_secs(1);
/// Longer than any timeout, and short enough that the pipeline's clock can't wrap past a flow.
const LONGEST_GAP: Duration = Duration::from_secs(2 * 86_400);
/// A gap at the end is remarked on if it is longer than this, and than ten times any other.
const REMARKABLE_GAP: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Clock {
    /// A longer one is a step of the clock.
    max_gap: Option<Duration>,
    /// The timestamp that `elapsed` stands for.
    latest: Option<Duration>,
    elapsed: Duration,
    longest_gap: Duration,
    packets: u64,
    glitches: BTreeMap<Kind, Glitch>,
}

impl Clock {
    pub(super) fn new(max_gap: Option<Duration>) -> Self {
        Self { max_gap, ..Self::default() }
    }

    /// The time since the first packet, for the next one. `following` has the timestamps after it.
    pub(super) fn advance(&mut self, timestamp: Duration, following: &[Duration]) -> Duration {
        self.packets += 1;
        let latest = self.latest.unwrap_or(timestamp);
        let estimate = interpolate(latest, timestamp, following);
        if let Some(estimate) = estimate {
            self.note(Kind::Outlier, timestamp.abs_diff(estimate));
        }
        let timestamp = estimate.unwrap_or(timestamp);
        let (gap, back) = (timestamp.saturating_sub(latest), latest.saturating_sub(timestamp));

        // How much time passed during a step is unknown, so none does.
        if back > REORDERING {
            self.note(Kind::StepBack, back);
            self.latest = Some(timestamp);
            return self.elapsed;
        }
        self.latest = Some(latest.max(timestamp));
        if self.max_gap.is_some_and(|most| gap > most) {
            self.note(Kind::StepAhead, gap);
            return self.elapsed;
        }
        if following.is_empty() && gap > REMARKABLE_GAP && gap / 10 > self.longest_gap {
            self.note(Kind::GapAtEnd, gap);
        }
        self.longest_gap = self.longest_gap.max(gap);
        self.elapsed += gap.min(LONGEST_GAP);
        self.elapsed
    }

    fn note(&mut self, kind: Kind, size: Duration) {
        let first = Glitch { kind, count: 0, first_packet: self.packets, largest_seconds: 0. };
        let glitch = self.glitches.entry(kind).or_insert(first);
        glitch.count += 1;
        glitch.largest_seconds = glitch.largest_seconds.max(size.as_secs_f64());
    }

    pub(super) fn glitches(self) -> Vec<Glitch> {
        self.glitches.into_values().collect()
    }
}

/// If the timestamps jump and soon come back, a time between `latest` and their return.
fn interpolate(latest: Duration, timestamp: Duration, following: &[Duration]) -> Option<Duration> {
    let jump = Some(timestamp.abs_diff(latest)).filter(|&jump| jump > REORDERING)?;
    // Those that are as far off are outliers too.
    let (&next, gaps) =
        following.iter().zip(2..).find(|(t, _)| t.abs_diff(timestamp) > jump / 10)?;
    let is_back = next >= latest.saturating_sub(REORDERING) && next.abs_diff(latest) < jump / 2;
    is_back.then(|| latest + next.saturating_sub(latest) / gaps)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
enum Kind {
    Outlier,
    StepBack,
    StepAhead,
    /// No later packet can show whether it is real.
    GapAtEnd,
}

/// All those of one kind.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Glitch {
    kind: Kind,
    count: u64,
    /// From 1, as in Wireshark.
    first_packet: u64,
    largest_seconds: f64,
}

impl fmt::Display for Glitch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, count, first_packet, largest_seconds } = self;
        let (what, remedy) = match kind {
            Kind::Outlier => ("a timestamp is out of line", "Its neighbours' times were used."),
            Kind::StepBack => ("the clock steps back", "Time went on from there."),
            Kind::StepAhead => ("the clock steps ahead", "Past --max-gap, no time was counted."),
            Kind::GapAtEnd => (
                "the last timestamp jumps ahead",
                "It counted as a real gap; if it is none, give a shorter --max-gap.",
            ),
        };
        let size = format!("{largest_seconds:.1} s");
        match count {
            1 => write!(f, "{what} by {size} at packet {first_packet}. {remedy}"),
            _ => write!(
                f,
                "{what} {count} times from packet {first_packet}, by up to {size}. {remedy}"
            ),
        }
    }
}
