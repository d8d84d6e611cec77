//! Flows on their way to several readers.

use std::{collections::BTreeSet, sync::OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use strum::EnumCount;
use tenbin_forward::{Described, Flow, FlowDetail, Phase};
use tenbin_sync::Format;

/// Each label's flows are encoded once in each format that a reader has, and readers share the bytes.
pub(super) struct Frames(Vec<Group>);

#[derive(Default)]
struct Group {
    label: String,
    flows: Vec<(Flow, FlowDetail)>,
    encoded: [OnceLock<Bytes>; Format::COUNT],
}

impl Frames {
    pub(super) fn new<'a>(flows: impl Iterator<Item = (Described<'a>, FlowDetail)>) -> Self {
        let (mut groups, mut indexes) = (Vec::<Group>::new(), HashMap::default());
        // A label's flows mostly come together, and name it by the same address.
        let mut last = None::<(&str, usize)>;
        for (Described { label, flow, .. }, detail) in flows {
            let index = match last {
                Some((name, index)) if std::ptr::eq(name, label) => index,
                _ => *indexes.entry(label).or_insert_with(|| {
                    groups.push(Group { label: label.into(), ..Group::default() });
                    groups.len() - 1
                }),
            };
            groups[index].flows.push((flow, detail));
            last = Some((label, index));
        }
        Self(groups)
    }

    /// With how many flows each piece holds.
    pub(super) fn of<'a>(
        &'a self,
        labels: &'a BTreeSet<String>,
        format: Format,
    ) -> impl Iterator<Item = (&'a Bytes, u64)> {
        let groups = self.0.iter().filter(|group| labels.contains(&group.label));
        groups.map(move |Group { label, flows, encoded }| {
            let encode = || {
                let mut frames = vec![];
                format.put_flows(&mut frames, label, flows);
                // A queue counts lengths, so no spare capacity may wait in it.
                frames.into_boxed_slice().into()
            };
            (encoded[format as usize].get_or_init(encode), flows.len() as u64)
        })
    }
}

/// A flush doesn't wait for its readers, so a flooded label's entries must not fill their queues.
/// Each label may send this many half-open flows, and as many closed ones, and as many others.
const MOST_FLUSHED: usize = 65_536;

#[derive(Default)]
pub(super) struct FlushAllowance(HashMap<String, [usize; 3]>);

impl FlushAllowance {
    pub(super) fn admits(&mut self, Described { label, flow, .. }: &Described) -> bool {
        let sent = match self.0.get_mut(*label) {
            Some(sent) => sent,
            None => self.0.entry(label.to_string()).or_default(),
        };
        let sent = &mut sent[match flow.state.phase {
            Phase::Opening | Phase::Answered => 0,
            Phase::Closed | Phase::Reset => 1,
            _ => 2,
        }];
        *sent += 1;
        *sent <= MOST_FLUSHED
    }

    /// How many flows it has refused, of each label that had too many.
    pub(super) fn excess(&self) -> impl Iterator<Item = (&str, usize)> {
        let excess = |counts: &[usize]| counts.iter().map(|n| n.saturating_sub(MOST_FLUSHED)).sum();
        let labels = self.0.iter().map(move |(label, counts)| (label.as_str(), excess(counts)));
        labels.filter(|&(_, excess)| excess > 0)
    }
}

#[cfg(test)]
mod tests {
    use tenbin_forward::{Millis, SeenBy, Service, State};
    use tenbin_slice::Protocol;

    use super::*;

    #[test]
    fn a_flush_of_a_flood_leaves_room_for_other_labels_and_other_phases() {
        let (mut allowance, end) = (FlushAllowance::default(), ([192, 0, 2, 1], 80).into());
        let mut admitted = |label, phase| {
            let (renew_at, witness) = (Millis(0), SeenBy::Us);
            let state = State { phase, sequence: 0, renew_at, witness, guessed: false };
            let service =
                Service { address: [192, 0, 2, 2].into(), protocol: Protocol::Tcp, port: 80 };
            let flow = Flow { service, client: end, backend: end, nat: None, state };
            let flow = Described { label, flow, expires_at: renew_at };
            (0..100_000).filter(|_| allowance.admits(&flow)).count()
        };
        let kinds = [
            ("a", Phase::Closed),
            ("a", Phase::Opening),
            ("b", Phase::Opening),
            ("a", Phase::Young),
            ("a", Phase::Answered),
        ];
        assert_eq!(
            kinds.map(|(label, phase)| admitted(label, phase)),
            [65_536, 65_536, 65_536, 65_536, 0]
        );
        let excess: BTreeSet<_> = allowance.excess().collect();
        assert_eq!(excess, [("a", 400_000 - 3 * 65_536), ("b", 100_000 - 65_536)].into());
    }
}
