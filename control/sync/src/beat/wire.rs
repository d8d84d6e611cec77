//! A beat as version 2 has it, apart from the API's types so that those can grow. Version 1's JSON
//! has the same fields and more, so this reads both.
//!
//! States and families are strings here, since a later release may have more of them.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tenbin_api::{self as api, FamilyStatus, LabelState, LabelStatus, LabelSync, SliceVersion};
use tenbin_slice::fields::is_default;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Beat {
    chassis: String,
    incarnation: u64,
    clock: u32,
    unix_millis: u64,
    labels: Vec<Label>,
    asks: Option<u64>,
    #[serde(default)]
    grants: Vec<u64>,
    #[serde(default)]
    withheld: Vec<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Label {
    name: String,
    preference: u16,
    nat_addresses: Vec<IpAddr>,
    digest: String,
    owner: Option<String>,
    generation: u64,
    file_owned: bool,
    confirmed: bool,
    pushed_at: Option<u64>,
    state: String,
    reason: String,
    families: Vec<Family>,
    sync: Option<Progress>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Family {
    family: String,
    state: String,
    reason: String,
    listeners_in_doubt: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    answered_by: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    version: Option<Version>,
    freshly_pushed: bool,
    drain_pending: bool,
    flows_from: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    down_vips: Vec<IpAddr>,
    #[serde(skip_serializing_if = "is_default")]
    down_vip_count: usize,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Version {
    writes: BTreeMap<String, u64>,
    takeovers: u64,
    blind: bool,
}

fn known_state(name: &str) -> Option<LabelState> {
    LabelState::VARIANTS.iter().copied().find(|state| state.to_string() == name)
}

/// A holder in an unknown state may have traffic, and is relied on for nothing.
fn read_state(name: &str, reason: String) -> (LabelState, String) {
    match known_state(name) {
        Some(state) => (state, reason),
        None => (LabelState::Unconfirmed, format!("this release doesn't know its state, {name:?}")),
    }
}

fn convert<T, U: From<T>>(list: Vec<T>) -> Vec<U> {
    list.into_iter().map(U::from).collect()
}

impl From<crate::Beat> for Beat {
    fn from(beat: crate::Beat) -> Self {
        let crate::Beat {
            chassis,
            incarnation,
            clock,
            unix_millis,
            labels,
            asks,
            grants,
            withheld,
        } = beat;
        Self {
            chassis,
            incarnation,
            clock,
            unix_millis,
            labels: convert(labels),
            asks,
            grants,
            withheld,
        }
    }
}

impl From<Beat> for crate::Beat {
    fn from(beat: Beat) -> Self {
        let Beat { chassis, incarnation, clock, unix_millis, labels, asks, grants, withheld } =
            beat;
        Self {
            chassis,
            incarnation,
            clock,
            unix_millis,
            labels: convert(labels),
            asks,
            grants,
            withheld,
        }
    }
}

impl From<LabelStatus> for Label {
    fn from(label: LabelStatus) -> Self {
        Self {
            name: label.name,
            preference: label.preference,
            nat_addresses: label.nat_addresses,
            digest: label.digest,
            owner: label.owner,
            generation: label.generation,
            file_owned: label.file_owned,
            confirmed: label.confirmed,
            pushed_at: label.pushed_at,
            state: label.state.to_string(),
            reason: label.reason,
            families: convert(label.families),
            sync: label.sync.map(Into::into),
        }
    }
}

impl From<Label> for LabelStatus {
    fn from(label: Label) -> Self {
        let (state, reason) = read_state(&label.state, label.reason);
        Self {
            name: label.name,
            preference: label.preference,
            vip_ranges: vec![],
            backend_ranges: None,
            nat_addresses: label.nat_addresses,
            digest: label.digest,
            owner: label.owner,
            generation: label.generation,
            instances: 0,
            file_owned: label.file_owned,
            confirmed: label.confirmed && known_state(&label.state).is_some(),
            pushed_at: label.pushed_at,
            state,
            reason,
            families: label.families.into_iter().filter_map(Family::into_status).collect(),
            withdrawn_vips: vec![],
            withdrawn_vip_count: 0,
            unserved_listeners: vec![],
            unserved_listener_count: 0,
            seconds_since_unanswered: None,
            pushes: None,
            other_holders: vec![],
            spare: None,
            sync: label.sync.map(Into::into),
        }
    }
}

impl From<FamilyStatus> for Family {
    fn from(status: FamilyStatus) -> Self {
        let FamilyStatus { family, state, reason, listeners_in_doubt, answered_by } = status;
        let (family, state) = (family.name().into(), state.to_string());
        Self { family, state, reason, listeners_in_doubt, answered_by }
    }
}

impl Family {
    fn into_status(self) -> Option<FamilyStatus> {
        let family = api::Family::ALL.into_iter().find(|family| family.name() == self.family)?;
        let (state, reason) = read_state(&self.state, self.reason);
        let Self { listeners_in_doubt, answered_by, .. } = self;
        Some(FamilyStatus { family, state, reason, listeners_in_doubt, answered_by })
    }
}

impl From<LabelSync> for Progress {
    fn from(sync: LabelSync) -> Self {
        let LabelSync {
            version,
            freshly_pushed,
            drain_pending,
            flows_from,
            down_vips,
            down_vip_count,
        } = sync;
        let version = version.map(|SliceVersion { writes, takeovers, blind }| Version {
            writes,
            takeovers,
            blind,
        });
        Self { version, freshly_pushed, drain_pending, flows_from, down_vips, down_vip_count }
    }
}

impl From<Progress> for LabelSync {
    fn from(progress: Progress) -> Self {
        let Progress {
            version,
            freshly_pushed,
            drain_pending,
            flows_from,
            down_vips,
            down_vip_count,
        } = progress;
        let version = version.map(|Version { writes, takeovers, blind }| SliceVersion {
            writes,
            takeovers,
            blind,
        });
        Self { version, freshly_pushed, drain_pending, flows_from, down_vips, down_vip_count }
    }
}
