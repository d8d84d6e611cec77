//! What is amiss with a label, as its holders tell of it.

use std::collections::{BTreeMap, BTreeSet};

use tenbin_api::{Family, Holder, LabelState, LabelStatus};

use super::{
    Holders, answerers,
    finding::{Finding, Kind},
};
use crate::output::short;

/// For each label. `tenbin backends` has them all.
const MOST_UNSERVED: usize = 5;

fn differ<T: Ord>(holders: &Holders, value: impl Fn(&LabelStatus) -> T) -> bool {
    holders.iter().map(|(_, label)| value(label)).collect::<BTreeSet<_>>().len() > 1
}

/// Only a whole fleet's answers can tell how many holders a label has.
pub(super) fn findings<'a>(label: &'a str, holders: &Holders, is_fleet: bool) -> Vec<Finding<'a>> {
    let set = |all: &mut dyn Iterator<Item = String>| all.collect::<BTreeSet<_>>();
    let ready: Vec<_> = holders.iter().filter(|(_, l)| l.state == LabelState::Announced).collect();
    let is_in_use = holders.iter().any(|(_, label)| label.state != LabelState::Empty);
    let tie = holders.windows(2).find(|pair| {
        pair[0].1.preference == pair[1].1.preference
            && pair.iter().any(|(_, l)| !l.nat_addresses.is_empty() && answerers(l).is_empty())
    });
    let answering = |family| {
        let answers = |(name, l): &&(&str, &LabelStatus)| {
            l.family(family).is_some_and(|it| it.answered_by.as_deref() == Some(name))
        };
        Vec::from_iter(holders.iter().filter(answers).map(|&(name, _)| name))
    };
    let rivals = Family::ALL.map(answering).into_iter().find(|names| names.len() > 1);
    let rivals = rivals.map(|names| {
        format!("{} all answer for it, and don't hear each other", names.join(" and "))
    });
    let spare = match ready[..] {
        [] => "no chassis is ready for it".into(),
        [(only, _), ..] => format!("it has no spare: only {only} is ready"),
    };
    let tie = tie.map(|pair| {
        let (first, second, preference) = (pair[0].0, pair[1].0, pair[0].1.preference);
        format!("{first} and {second} share preference {preference}, which nat can't take")
    });
    let found = [
        (
            Kind::DigestsDiffer,
            differ(holders, |l| l.digest.clone()).then(|| "its holders' digests differ".into()),
        ),
        (
            Kind::NatAddressesDiffer,
            differ(holders, |l| set(&mut l.nat_addresses.iter().map(ToString::to_string)))
                .then(|| "its holders' NAT addresses differ, so nat flows can't fail over".into()),
        ),
        (
            Kind::VipRangesDiffer,
            differ(holders, |l| set(&mut l.vip_ranges.iter().map(ToString::to_string)))
                .then(|| "its holders' VIP ranges differ".into()),
        ),
        (Kind::NoSpare, (is_fleet && is_in_use && ready.len() < 2).then_some(spare)),
        (Kind::NatTie, tie),
        (
            Kind::HandshakesUnanswered,
            holders.iter().find(|(_, label)| label.is_unanswered()).map(|(name, _)| {
                format!("SYNs from {name} have lately got no answer; `tenbin backends` says from which backends")
            }),
        ),
        (Kind::SeveralAnswer, rivals),
    ];
    // A holder with no ready peer at all is covered by `noSpare`.
    let unready = ready.iter().filter(|_| !is_fleet || ready.len() > 1).map(|(chassis, label)| {
        let spare = label.spare.as_ref().filter(|spare| !spare.ready);
        (
            Kind::SpareNotReady,
            spare.map(|spare| format!("the spare of {chassis} is not ready: {}", spare.reason)),
        )
    });
    found
        .into_iter()
        .chain(unready)
        .chain(left_behind(holders))
        .chain(unserved(holders))
        .filter_map(|(kind, message)| Some(Finding { label: Some(label), kind, message: message? }))
        .collect()
}

/// Holders that did not answer, and that one which did knows to have another slice.
fn left_behind(holders: &Holders) -> impl Iterator<Item = (Kind, Option<String>)> {
    let others = holders
        .iter()
        .flat_map(|(_, ours)| ours.other_holders.iter().filter(|it| it.digest != ours.digest));
    let unlisted = others.filter(|other| holders.iter().all(|&(name, _)| name != other.name));
    let by_name = BTreeMap::from_iter(unlisted.map(|other| (&other.name, other)));
    by_name.into_values().map(|Holder { name, digest, in_touch }| {
        let has = if *in_touch { "has" } else { "is out of touch, and last had" };
        (
            Kind::HolderLeftBehind,
            Some(format!("{name} holds it too, and {has} another slice, {}", short(digest))),
        )
    })
}

fn unserved(holders: &Holders) -> impl Iterator<Item = (Kind, Option<String>)> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for &(name, label) in holders {
        label
            .unserved_listeners
            .iter()
            .for_each(|it| found.entry(it.to_string()).or_default().push(name));
    }
    let count =
        holders.iter().map(|(_, it)| it.unserved_listener_count).fold(found.len(), usize::max);
    let listed = found.into_iter().take(MOST_UNSERVED).map(|(text, names)| {
        if names.len() == holders.len() {
            text
        } else {
            format!("{text}, on {}", names.join(" and "))
        }
    });
    let more = (count > MOST_UNSERVED)
        .then(|| format!("{} more listener(s) have no healthy backend", count - MOST_UNSERVED));
    listed.map(Some).chain([more]).map(|message| (Kind::NoHealthyBackend, message))
}
