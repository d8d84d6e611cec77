//! Whether, and how strongly, a label should be announced in one address family.
//!
//! It has no I/O and no clock. [`assess`] is the whole decision. Two of its facts depend on what
//! went before, and [`Confirmation`] and [`StepDown`] work those out.

mod confirmation;
mod step_down;
mod summary;
#[cfg(test)]
mod tests;

use tenbin_api::LabelState;

pub(crate) use self::{
    confirmation::{Confirmation, Observation, Peers, Stage},
    step_down::{Rival, StepDown},
    summary::{LabelReadiness, Snapshot, overall},
};

const HIGHEST_PREFERENCE: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Band {
    Upper,
    /// For traffic that no ready chassis takes.
    Lower,
}

impl Band {
    pub(crate) fn of(metric: u32) -> Self {
        if metric <= HIGHEST_PREFERENCE { Self::Upper } else { Self::Lower }
    }

    /// The route's metric, which is sent as the MED: 1 to 1000, or 1001 to 2000.
    pub(crate) fn metric(self, preference: u16) -> u32 {
        HIGHEST_PREFERENCE * (1 + self as u32) + 1 - u32::from(preference).min(HIGHEST_PREFERENCE)
    }
}

/// Of a label that has a slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts<'a> {
    /// Why the chassis can't forward.
    pub(crate) fault: Option<&'a str>,
    pub(crate) is_leaving: bool,
    pub(crate) is_drained: bool,
    pub(crate) stage: Stage,
    /// Why no router hears the chassis.
    pub(crate) unheard: Option<&'a str>,
    /// Why another holder would serve more of the traffic.
    pub(crate) impairment: Option<&'a str>,
    /// A peer holds the label, so traffic may move between the two.
    pub(crate) is_shared: bool,
    /// As it is announced now.
    pub(crate) band: Option<Band>,
    /// Why the kernel may lack those routes.
    pub(crate) route_trouble: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Readiness<'a> {
    /// As it should be announced.
    pub(crate) band: Option<Band>,
    /// A change of band need not wait for flows to be handed over, or can't.
    pub(crate) is_urgent: bool,
    /// What is true now, which may be before that change.
    pub(crate) state: LabelState,
    pub(crate) reason: &'a str,
}

pub(crate) fn assess<'a>(facts: &Facts<'a>) -> Readiness<'a> {
    use Band::{Lower, Upper};
    let Facts { fault, is_leaving, is_drained, stage, unheard, impairment, is_shared, .. } = *facts;
    let handicap = is_drained.then_some("it has been drained").or(stage.obstacle()).or(impairment);
    let (band, obstacle) = match stage {
        _ if fault.is_some() => (None, fault),
        _ if is_leaving => (None, Some("it is leaving this chassis")),
        Stage::AwaitingWorkers | Stage::AwaitingFirstProbes => (None, stage.obstacle()),
        Stage::CopyingFlows if facts.band.is_none() => (None, stage.obstacle()),
        // In the table already, so that a session that comes up has something to send. A peer has
        // the traffic meanwhile, and gives it back only through a hand-over.
        _ if unheard.is_some() => {
            (Some(if handicap.is_some() || is_shared { Lower } else { Upper }), unheard)
        }
        _ => (Some(if handicap.is_some() { Lower } else { Upper }), handicap),
    };
    let is_cut_off = fault.is_some() || unheard.is_some();
    let (state, reason) = match (facts.band.filter(|_| !is_cut_off), facts.route_trouble) {
        (None, _) => (LabelState::Withdrawn, obstacle.unwrap_or("about to be announced")),
        (Some(_), Some(trouble)) => (LabelState::Withdrawn, trouble),
        (Some(_), None) if is_drained || is_leaving => {
            (LabelState::Draining, obstacle.unwrap_or_default())
        }
        (Some(Upper), None) if band == Some(Upper) => (LabelState::Announced, "ready"),
        (Some(_), None) => (LabelState::Unconfirmed, obstacle.unwrap_or("taking its traffic back")),
    };
    Readiness { band, is_urgent: is_cut_off || !is_shared, state, reason }
}
