//! Flows on their way to several readers.

use std::{collections::BTreeSet, sync::OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use strum::EnumCount;
use tenbin_forward::{Described, Flow, FlowDetail};
use tenbin_sync::Format;

/// Each label's flows are encoded once in each format that a reader has, and readers share the bytes.
pub(super) struct Frames(Vec<Group>);

struct Group {
    label: String,
    flows: Vec<(Flow, FlowDetail)>,
    encoded: [OnceLock<Bytes>; Format::COUNT],
}

impl Frames {
    pub(super) fn new<'a>(flows: impl Iterator<Item = (Described<'a>, FlowDetail)>) -> Self {
        let mut by_label = HashMap::<_, Vec<_>>::default();
        for (Described { label, flow, .. }, detail) in flows {
            by_label.entry(label).or_default().push((flow, detail));
        }
        let group = |(label, flows): (&str, _)| Group {
            label: label.into(),
            flows,
            encoded: Default::default(),
        };
        Self(by_label.into_iter().map(group).collect())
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
