//! Why an attempt has ended, and how long the next must wait.

use instant_acme::Problem;
use serde::{Deserialize, Serialize};

use crate::State;

const MESSAGE_CHARS: usize = 400;
/// That a `Retry-After` is followed for.
const LONGEST_WAIT: u64 = 7 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// It can be tried again at once.
    BadNonce,
    /// The authority is down or busy, or a proxy is. The order still stands.
    Outage,
    /// The authority has forgotten the account, and so its orders.
    NoAccount,
    /// The same order would end the same way.
    Refusal,
    /// The record may not be what is in memory.
    Store,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) why: String,
    /// In seconds.
    pub(crate) retry_after: Option<u64>,
    /// The answer was 503, which is meant for every name.
    pub(crate) is_for_all: bool,
}

impl Failure {
    pub(crate) fn new(cause: Cause, why: impl std::fmt::Display) -> Self {
        let text = why.to_string().replace(char::is_control, " ");
        Self {
            cause,
            why: text.chars().take(MESSAGE_CHARS).collect(),
            retry_after: None,
            is_for_all: false,
        }
    }

    pub(crate) fn of_problem(problem: &Problem, status: u16) -> Self {
        let kind = problem.r#type.as_deref().unwrap_or_default();
        let kind = kind.trim_start_matches("urn:ietf:params:acme:error:");
        let cause = match (kind, status) {
            ("badNonce", _) => Cause::BadNonce,
            ("accountDoesNotExist", _) => Cause::NoAccount,
            ("rateLimited" | "serverInternal", _) | (_, 429 | 500..) => Cause::Outage,
            _ => Cause::Refusal,
        };
        let details = problem.subproblems.iter().map(|it| &it.detail).chain([&problem.detail]);
        let detail = details.flatten().next().map_or("", String::as_str);
        Self::new(cause, format_args!("the authority says {kind}: {detail}"))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Cause::Store, format_args!("{error:#}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Backoff {
    outages: u32,
    pub(crate) refusals: u32,
    why: String,
    pub(crate) retry_at: u64,
}

impl Backoff {
    /// Authorities allow a name about five failed validations an hour.
    pub(crate) fn note(&mut self, failure: &Failure, now: u64) {
        let (count, first, longest) = match failure.cause {
            Cause::Refusal => (&mut self.refusals, 300, 6 * 3600),
            _ => (&mut self.outages, 5, 3600),
        };
        let wait = (first << (*count).min(16)).min(longest);
        *count += 1;
        // Rounded up, since `now` has been rounded down.
        let asked = failure.retry_after.map_or(0, |seconds| seconds.min(LONGEST_WAIT) + 1);
        (self.why, self.retry_at) = (failure.why.clone(), now + asked.max(wait));
    }

    /// `None` once it is over.
    pub(crate) fn state(&self, now: u64) -> Option<(State, u64)> {
        let state = || State::Failed { why: self.why.clone(), retry_at: self.retry_at };
        (now < self.retry_at).then(|| (state(), self.retry_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tries(cause: Cause, within: u64) -> usize {
        let mut backoff = Backoff::default();
        let times = std::iter::successors(Some(0), |&now| {
            backoff.note(&Failure::new(cause, ""), now);
            Some(backoff.retry_at)
        });
        times.take_while(|&at| at < within).count()
    }

    #[test]
    fn a_name_that_is_refused_stays_under_five_tries_an_hour_and_is_never_given_up() {
        assert_eq!(tries(Cause::Refusal, 3600), 4);
        assert!((4 * 365..4 * 365 + 10).contains(&tries(Cause::Refusal, 365 * 86_400)));
        assert!((24..40).contains(&tries(Cause::Outage, 86_400)));
    }
}
