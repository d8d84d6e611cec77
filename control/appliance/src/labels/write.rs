//! A write to one label's slice: who may make it, and what it makes of the label.

use axum::http::StatusCode;
use tenbin_api::{LabelStatus, Problem, SliceVersion};
use tenbin_forward::TooLarge;
use tenbin_server::{
    api::{check_digest, check_pushes, check_stamp},
    unix_millis,
};
use tenbin_slice::{Changes, Edition, Invalid, Patch, Scope, Slice};

use super::{
    held::{Held, NEVER_PUSHED, Snapshot},
    load::in_scope,
    version::{after_write, merged},
};
use crate::config::Chassis;

pub(crate) enum Change {
    Replace(Slice),
    Patch(Patch),
}

pub(crate) enum Origin {
    Push {
        /// The slice must have one of these digests.
        if_match: Option<Vec<String>>,
        if_pushes: Option<u64>,
        takeover: bool,
        /// Whether the slice is known to be current already.
        is_vouched: bool,
        /// The label as its other holders have it.
        peers: Vec<LabelStatus>,
    },
    Peer {
        /// Our version when the peer's slice was found to be newer. Any write since then stands.
        expected: Option<SliceVersion>,
        /// `None` from a release that keeps none.
        version: Option<SliceVersion>,
    },
}

pub(crate) struct Write {
    pub(crate) label: String,
    pub(crate) change: Change,
    pub(crate) origin: Origin,
    /// For the log and the history.
    pub(crate) caller: String,
}

impl Change {
    fn owner_and_generation(&self) -> (&Option<String>, u64) {
        match self {
            Self::Replace(slice) => (&slice.owner, slice.generation),
            Self::Patch(patch) => (&patch.owner, patch.generation),
        }
    }

    pub(super) fn check_scope(&self, chassis: &Chassis, held: &Held) -> Result<(), Invalid> {
        in_scope(chassis, &held.settings, |scope: &Scope| match self {
            Self::Replace(slice) => scope.check(slice),
            Self::Patch(patch) => scope.check_instances("upsert", &patch.upsert),
        })
    }

    fn make(&self, chassis: &Chassis, held: &Held) -> Result<Edition, Invalid> {
        let edition = match self {
            Self::Replace(slice) => {
                slice.validate().and_then(|()| held.edition.replaced(slice.clone()))
            }
            Self::Patch(patch) => held.edition.patched(patch),
        }?;
        self.check_scope(chassis, held).map(|()| edition)
    }

    pub(super) fn too_large(&self, error: TooLarge) -> Invalid {
        Invalid::new(if self.as_patch().is_some() { "upsert" } else { "instances" }, error)
    }

    pub(super) fn as_patch(&self) -> Option<&Patch> {
        if let Self::Patch(patch) = self { Some(patch) } else { None }
    }
}

impl Write {
    /// Its label as it would leave it, but for the version.
    pub(super) fn applied_to(&self, labels: &Snapshot) -> Result<(Held, Changes), Problem> {
        let old = labels.require(&self.label)?;
        self.check_authority(old)?;
        Ok(old.with_edition(self.change.make(&labels.chassis, old)?))
    }

    fn check_authority(&self, held: &Held) -> Result<(), Problem> {
        let conflict = |detail| Err(Problem::new(StatusCode::CONFLICT, detail));
        let (label, current) = (&self.label, &held.edition);
        if let Some(path) = &held.settings.slice {
            return conflict(format!("the file {} owns label {label:?}", path.display()));
        }
        let (if_match, if_pushes, takeover) = match &self.origin {
            Origin::Push { if_match, if_pushes, takeover, .. } => (if_match, *if_pushes, *takeover),
            Origin::Peer { expected, .. } if *expected == held.version => return Ok(()),
            Origin::Peer { .. } => {
                return conflict(format!("label {label:?} has just been written"));
            }
        };
        let what = format_args!("label {label:?}");
        if !takeover {
            check_stamp(
                what,
                (current.owner(), current.generation()),
                self.change.owner_and_generation(),
            )?;
        }
        check_digest(what, current.digest(), if_match.as_deref())?;
        check_pushes(what, held.pushes.0, if_pushes)
    }

    /// Gives `new` its version, and counts a push that vouches for it.
    pub(super) fn stamp(&self, old: &Held, new: &mut Held, chassis: &Chassis, writer: &str) {
        let ours = old.version.clone().unwrap_or_default();
        new.version = Some(match &self.origin {
            // Not merged with ours, which must not seem to be a later write than the peer's.
            Origin::Peer { version: Some(theirs), .. } => theirs.clone(),
            Origin::Peer { version: None, .. } => after_write(&ours, writer, false),
            Origin::Push { if_match, takeover, is_vouched, peers, .. } => {
                // A blind patch says nothing about the rest of the slice, unless nobody can have more.
                let is_whole = matches!(self.change, Change::Replace(_)) || if_match.is_some();
                let is_first =
                    old.lacking.as_deref() == Some(NEVER_PUSHED) && chassis.sync.is_none();
                let blind = !(is_whole || *is_vouched || is_first);
                if !blind {
                    new.pushes = (old.pushes.0 + 1, Some(unix_millis()));
                } else if old.lacking.is_none() && old.edition.is_equivalent_to(&new.edition) {
                    return;
                }
                // It supersedes the slices that it could have overwritten, had it been sent to them.
                let (owner, generation) = self.change.owner_and_generation();
                let superseded = peers.iter().filter(|theirs| {
                    let would_be_taken = (theirs.owner.is_none() || theirs.owner == *owner)
                        && theirs.generation <= generation
                        && if_match.as_ref().is_none_or(|digests| digests.contains(&theirs.digest));
                    is_whole && (*takeover || would_be_taken)
                });
                let versions =
                    superseded.filter_map(|theirs| theirs.sync.as_ref()?.version.as_ref());
                let known = versions.fold(ours, |all, theirs| merged(&all, theirs));
                SliceVersion { blind, ..after_write(&known, writer, *takeover) }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::labels::version::supersedes;

    #[test]
    fn a_push_supersedes_a_peers_slice_only_if_that_peer_would_have_taken_it() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/spare.toml");
        let chassis = Chassis::read(file.as_ref()).unwrap();
        let old = Held::without_slice(&chassis.labels[0], NEVER_PUSHED.into());
        let theirs = after_write(&SliceVersion::default(), "peer", false);
        let peer: LabelStatus = serde_json::from_value(json!({
            "name": "a", "preference": 1, "vipRanges": [], "natAddresses": [], "digest": "theirs",
            "generation": 5, "instances": 0, "fileOwned": false, "confirmed": true,
            "state": "announced", "reason": "", "sync": {"version": theirs},
        }))
        .unwrap();
        // The patch's generation, If-Match and takeover; whether it supersedes, and is blind.
        for (generation, if_match, takeover, expected) in [
            (5, Some("theirs"), false, (true, false)),
            (4, Some("theirs"), false, (false, false)),
            (5, Some("ours"), false, (false, false)),
            (4, Some("ours"), true, (true, false)),
            (6, None, false, (false, true)),
        ] {
            let if_match = if_match.map(|digest| vec![digest.into()]);
            let origin = Origin::Push {
                if_match,
                if_pushes: None,
                takeover,
                is_vouched: false,
                peers: vec![peer.clone()],
            };
            let change = Change::Patch(Patch { generation, ..Patch::default() });
            let mut new = old.clone();
            Write { label: "a".into(), change, origin, caller: "".into() }
                .stamp(&old, &mut new, &chassis, "us");
            let ours = new.version.unwrap();
            assert_eq!((supersedes(&ours, &theirs), ours.blind), expected, "{ours:?}");
        }
    }
}
