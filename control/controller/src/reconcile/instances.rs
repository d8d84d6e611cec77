//! A GatewayInstance's status: how far each chassis has got with it.

use std::net::IpAddr;

use super::Edit;
use crate::{
    fleet::{Holder, Label},
    kinds::{
        ChassisState, Claim, Fault, Finding, GatewayInstance, InstanceDetails, InstanceProgress,
        InstanceStatus, SyncState, stamp,
    },
    names::Owner,
    state::View,
};

/// The instance that a claim's VIP is in, or should be.
pub(super) fn of<'a>(view: &View<'a>, claim: &Claim) -> Option<&'a GatewayInstance> {
    view.get(&Owner::of(claim).instance_key(claim.replica)).ok()?
}

/// Whether a chassis has announced the VIP. `published` remembers that for an instance that is lost.
pub(super) fn has_served(view: &View, claim: &Claim, published: &[IpAddr]) -> bool {
    let status = of(view, claim).and_then(|instance| instance.status.as_ref());
    status.is_some_and(|status| status.tenbin.served.contains(&claim.address))
        || published.contains(&claim.address)
}

fn state_on(
    view: &View,
    holder: &Holder,
    owner: &Owner,
    details: &InstanceDetails,
) -> ChassisState {
    let (state, message) = match view.applied_for(owner, &holder.chassis, &details.label) {
        _ if !holder.is_reachable => (SyncState::Unreachable, ""),
        Some(applied) => applied.state_of(&details.instance),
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

pub(super) fn status(view: &View, object: &GatewayInstance) -> Option<Edit> {
    let (details, blank) = (&object.spec.tenbin, InstanceStatus::default());
    let (label, old) = (view.label(&details.label), object.status.as_ref().unwrap_or(&blank));
    let (owner, _) = Owner::from_slice(&details.instance.name)?;
    let mut chassis: Vec<_> =
        label.holders.iter().map(|holder| state_on(view, holder, &owner, details)).collect();
    // A push is under way, and its outcome is worth one write, not two.
    if chassis.iter().any(|chassis| chassis.state == SyncState::Pending) && label.is_writable() {
        return None;
    }

    // What awaits adoption is in service already, and must stay in DNS.
    let inherited = label.foreign.iter().flat_map(|slice| slice.instances_of(&owner));
    let inherited: Vec<_> = inherited.flat_map(|(_, instance)| instance.addresses()).collect();
    let is_served = |vip: &IpAddr| {
        let mut holders = label.holders.iter().zip(&chassis);
        holders.any(|(holder, on)| on.state == SyncState::Synced && holder.announces(*vip))
            || old.tenbin.served.contains(vip)
            || inherited.contains(&vip)
    };
    let served = details.instance.addresses.iter().copied().filter(is_served).collect();
    chassis.sort_by(|a, b| a.name.cmp(&b.name));
    let synced = Finding::unless("Synced", fault(label, &chassis));
    let conditions = stamp(&old.conditions, [synced], object.metadata.generation, view.now);
    let status = InstanceStatus { conditions, tenbin: InstanceProgress { served, chassis } };
    Edit::status(object, object.status.as_ref(), &status)
}
