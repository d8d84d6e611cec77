//! The GatewayInstance reconciler. `slices` decides what each label should hold, `push` takes that
//! to each chassis, and this module reports how far each has got.

mod applied;
mod push;
mod slices;

use std::net::IpAddr;

pub(crate) use self::applied::{AppliedSlice, AppliedSlices};
use crate::{
    cluster::Edit,
    fleet::{Holder, Label},
    kinds::{
        ChassisState, Fault, Finding, GatewayInstance, InstanceDetails, InstanceProgress,
        InstanceStatus, SyncState, stamp,
    },
    leader::View,
};

pub(crate) fn plan(view: &View) -> Vec<Edit> {
    view.snapshot.instances.values().filter_map(|object| status_of(view, object)).collect()
}

impl View<'_> {
    fn applied_on(&self, holder: &Holder, label: &str) -> Option<&AppliedSlice> {
        self.applied.get(&holder.chassis)?.get(label)
    }

    /// Whether every chassis that holds the label is known to be without the address.
    pub(crate) fn is_dropped(&self, address: IpAddr, label: &str) -> bool {
        self.topology.label(label).holders.iter().all(|holder| {
            let held = self.applied_on(holder, label);
            held.is_some_and(|held| holder.is_reachable && held.lacks(address))
        })
    }
}

fn state_on(view: &View, holder: &Holder, details: &InstanceDetails) -> ChassisState {
    let (state, message) = match view.applied_on(holder, &details.label) {
        _ if !holder.is_reachable => (SyncState::Unreachable, ""),
        Some(held) => held.state_of(&details.instance),
        None => (SyncState::Pending, ""),
    };
    ChassisState { name: holder.chassis.clone(), state, message: message.into() }
}

/// Trouble with a chassis that doesn't have the traffic shows only in its own entry.
fn fault(label: &Label, states: &[ChassisState]) -> Option<Fault> {
    let is_leader = |name: &String| label.leader().is_some_and(|leader| leader.chassis == *name);
    for ChassisState { name, state, message } in states {
        match state {
            SyncState::Refused => {
                return Some(("Refused", format!("{name} refused it: {message}")));
            }
            SyncState::Failing if is_leader(name) => {
                return Some(("Failing", format!("{name}: {message}")));
            }
            _ => {}
        }
    }
    let is_nowhere = states.iter().all(|chassis| chassis.state != SyncState::Synced);
    is_nowhere.then(|| ("Unavailable", "no chassis of its Target can be written to".into()))
}

fn status_of(view: &View, object: &GatewayInstance) -> Option<Edit> {
    let (details, blank) = (&object.spec.tenbin, InstanceStatus::default());
    let (label, old) =
        (view.topology.label(&details.label), object.status.as_ref().unwrap_or(&blank));
    let mut chassis: Vec<_> = label.holders.iter().map(|h| state_on(view, h, details)).collect();
    chassis.sort_by(|a, b| a.name.cmp(&b.name));
    let has = |state| chassis.iter().any(|chassis| chassis.state == state);
    // A push is under way, and its outcome is worth one write, not two.
    if has(SyncState::Pending) && label.is_writable() {
        return None;
    }

    // What awaits adoption is in service already, and must stay in DNS.
    let inherited = label.foreign.iter().flat_map(|slice| &slice.instances);
    let is_served = |address: &IpAddr| {
        has(SyncState::Synced)
            || old.tenbin.served.contains(address)
            || inherited.clone().any(|instance| instance.addresses.contains(address))
    };
    let served = details.instance.addresses.iter().copied().filter(is_served).collect();
    let synced = Finding::unless("Synced", fault(label, &chassis));
    let conditions = stamp(&old.conditions, [synced], object.metadata.generation, view.now);
    let status = InstanceStatus { conditions, tenbin: InstanceProgress { served, chassis } };
    Edit::status(object, object.status.as_ref(), &status)
}
