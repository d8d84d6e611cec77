//! Why each of a host's rules wins, loses or doesn't match.

use serde::{Deserialize, Serialize};

use crate::{
    Request, Router,
    matcher::{Budget, Matcher, Mismatch, Slot},
};

const MOST_RULES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct RuleVerdict {
    pub route: String,
    /// Its name, or else its place from 0.
    pub rule: String,
    /// The match in words.
    pub matches: String,
    pub wins: bool,
    /// Why it wins, loses or doesn't match.
    pub reason: String,
}

pub(super) fn verdicts(router: &Router, listener: usize, request: &Request) -> Vec<RuleVerdict> {
    let (path, mut verdicts, mut budget) = (request.path(), vec![], Budget::default());
    let mut winner: Option<(usize, &Matcher)> = None;
    for (level, paths) in router.listeners[listener].hosts.matching(request.host()).enumerate() {
        let candidates: foldhash::HashSet<_> = paths.candidates(path).collect();
        for number in paths.all() {
            let matcher = &router.matchers[number];
            let has_path = candidates.contains(&number).then_some(()).ok_or(Mismatch::Path);
            let checked = has_path.and_then(|()| matcher.check(request, path, &mut budget));
            let wins = checked.is_ok() && winner.is_none();
            let reason = match (checked, winner) {
                (Err(Mismatch::Budget), _) => return verdicts,
                (Err(Mismatch::Path), _) => "the path differs".into(),
                (Err(Mismatch::Method), _) => "the method differs".into(),
                (Err(Mismatch::Header(name)), _) => format!("header {name} is absent or differs"),
                (Err(Mismatch::Query(name)), _) => {
                    format!("parameter {name:?} is absent or differs")
                }
                (Ok(()), None) => {
                    winner = Some((level, matcher));
                    "it matches, and none before it does".into()
                }
                (Ok(()), Some((best_level, best))) => {
                    format!(
                        "it matches, but the winner {}",
                        advantage(best, matcher, best_level < level)
                    )
                }
            };
            if wins || verdicts.len() + usize::from(winner.is_none()) < MOST_RULES {
                let found = router.found(listener, matcher);
                let (route, rule) = (found.route.name.to_string(), found.rule_name().into());
                verdicts.push(RuleVerdict {
                    route,
                    rule,
                    matches: matcher.to_string(),
                    wins,
                    reason,
                });
            }
        }
    }
    verdicts
}

fn advantage(winner: &Matcher, loser: &Matcher, has_better_host: bool) -> &'static str {
    let (ours, theirs) = (winner.rank().0, loser.rank().0);
    match (&winner.slot, &loser.slot) {
        _ if has_better_host => "has a more specific hostname",
        (Slot::Exact(_), Slot::Pattern | Slot::Prefix(_)) => "has an exact path",
        (Slot::Pattern, Slot::Prefix(_)) => "has a regular expression",
        (Slot::Prefix(long), Slot::Prefix(short)) if long != short => "has a longer prefix",
        _ if (ours.0, ours.1) != (theirs.0, theirs.1) => "names the method",
        _ if ours.2 != theirs.2 => "matches more headers",
        _ if ours.3 != theirs.3 => "matches more query parameters",
        _ => "comes first",
    }
}
