//! Version vectors, which order a label's slices across chassis and restarts with no clock.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use tenbin_api::{SliceVersion, Written};

/// Older writers are forgotten. Only the latest write of a version is ever looked for in another.
const WRITERS_KEPT: usize = 8;

pub(super) fn writer_name() -> String {
    hex::encode(rand::random::<[u8; 4]>())
}

/// Its Lamport time and its writer.
pub(crate) fn latest(version: &SliceVersion) -> Option<(u64, &str)> {
    version.writes.iter().map(|(writer, &time)| (time, writer.as_str())).max()
}

/// Whether `newer` was written in the knowledge of `older`.
pub(crate) fn supersedes(newer: &SliceVersion, older: &SliceVersion) -> bool {
    let has_seen = |(time, writer)| newer.writes.get(writer).is_some_and(|&seen| seen >= time);
    latest(newer) > latest(older) && latest(older).is_none_or(has_seen)
}

pub(crate) fn merged(version: &SliceVersion, other: &SliceVersion) -> SliceVersion {
    let mut writes =
        Vec::from_iter(version.writes.iter().chain(&other.writes).map(|(w, &t)| (t, w)));
    writes.sort_unstable();
    let (takeovers, blind) = (version.takeovers.max(other.takeovers), version.blind && other.blind);
    let mut merged = SliceVersion { writes: BTreeMap::new(), takeovers, blind };
    for (time, writer) in writes.into_iter().rev() {
        if merged.writes.len() < WRITERS_KEPT {
            merged.writes.entry(writer.clone()).or_insert(time);
        }
    }
    merged
}

pub(crate) fn after_write(version: &SliceVersion, writer: &str, is_takeover: bool) -> SliceVersion {
    let time = latest(version).map_or(0, |(time, _)| time.saturating_add(1));
    let takeovers = version.takeovers.saturating_add(is_takeover.into());
    merged(
        version,
        &SliceVersion { writes: [(writer.into(), time)].into(), takeovers, blind: false },
    )
}

/// For a slice whose write left no version: one of an earlier release's, or the last before a crash.
/// The writer is named after the slice, so that chassis which have the same agree.
pub(super) fn after_unknown_write(version: &SliceVersion, slice: &Written) -> SliceVersion {
    let name = Sha256::digest(serde_json::to_vec(slice).expect("plain data"));
    after_write(version, &hex::encode(&name[..4]), false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_supersedes_what_its_writer_had_seen_and_nothing_else() {
        let common = after_write(&SliceVersion::default(), "a", false);
        let [here, there] = ["a", "b"].map(|writer| after_write(&common, writer, false));
        let further = after_write(&here, "a", false);
        assert!(supersedes(&here, &common) && supersedes(&further, &common));
        assert!(!supersedes(&common, &here) && !supersedes(&here, &here));
        assert!(!supersedes(&further, &there) && !supersedes(&there, &further));
        assert!(supersedes(&after_write(&merged(&there, &further), "b", false), &further));
    }

    #[test]
    fn many_restarts_keep_a_version_small_and_in_order() {
        let mut version = SliceVersion::default();
        for restart in 0..30 {
            let next = after_write(&version, &restart.to_string(), restart == 3);
            assert!(supersedes(&next, &version) && next.writes.len() <= WRITERS_KEPT);
            assert_eq!(
                [merged(&next, &version), merged(&version, &next)],
                [next.clone(), next.clone()]
            );
            version = next;
        }
        assert_eq!(version.takeovers, 1);
    }
}
