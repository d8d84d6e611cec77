//! LACP, active and with the short timeout, on a thread for each bond.
//!
//! DPDK's own bonding driver would hide its members' resets, and can't ask for that timeout.

mod aggregator;
mod member;
mod pdu;

use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use tenbin_forward::Mac;
use tenbin_server::Supervisor;
use tenbin_worker::MemberControl;
use tokio::sync::watch;
use tracing::{info, warn};

pub(super) use self::pdu::SLOW_PROTOCOLS_GROUP;
use self::{
    aggregator::Aggregator,
    member::Member,
    pdu::{Lacpdu, marker_response},
};
use super::Device;

/// Time is counted in these, so that a pause of the whole process expires no partner.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, PartialEq)]
pub(super) struct MemberState {
    /// Why it sends no traffic.
    pub(super) obstacle: Option<&'static str>,
    /// Its system and port.
    pub(super) partner: Option<(Mac, u16)>,
}

impl MemberState {
    fn of(member: &Member) -> Self {
        let partner = member.partner().map(|partner| (partner.system, partner.port));
        Self { obstacle: member.obstacle(), partner }
    }
}

/// A member's device, and each worker's share of it.
pub(super) type Wiring = (Arc<Device>, Vec<MemberControl>);

pub(super) fn start(
    supervisor: &Supervisor,
    mac: Mac,
    mut wiring: Vec<Wiring>,
) -> Result<watch::Receiver<Vec<MemberState>>> {
    let (mut bond, watchdog) = (Aggregator::new(mac, wiring.len()), supervisor.watchdog("lacp"));
    let (states, receiver) = watch::channel(bond.members.iter().map(MemberState::of).collect());
    supervisor.spawn_thread("lacp", move || {
        while !wiring.iter().any(|(device, _)| device.is_closed()) {
            thread::sleep(TICK);
            watchdog.feed();
            bond.members.iter_mut().zip(&mut wiring).for_each(|(member, it)| listen(member, it));
            let due = bond.settle();
            for ((member, pdu), (device, workers)) in bond.members.iter().zip(due).zip(&mut wiring)
            {
                workers
                    .iter()
                    .for_each(|it| it.set(member.collects(), member.obstacle().is_none()));
                if let Some(pdu) = pdu {
                    workers[0].send(&pdu.to_frame(device.description.own_mac));
                }
            }
            publish(&states, &bond, &wiring);
        }
        Ok(())
    })?;
    Ok(receiver)
}

fn listen(member: &mut Member, (device, workers): &mut Wiring) {
    let condition = device.condition();
    member.pass_time(TICK, condition.speed.is_some(), condition.is_flooded);
    let frames = Vec::from_iter(workers.iter_mut().filter_map(MemberControl::receive));
    for frame in frames {
        if let Some(pdu) = Lacpdu::read(&frame) {
            member.hear(pdu);
        } else if let Some(response) = marker_response(&frame, device.description.own_mac) {
            workers[0].send(&response);
        }
    }
}

fn publish(states: &watch::Sender<Vec<MemberState>>, bond: &Aggregator, wiring: &[Wiring]) {
    let new = Vec::from_iter(bond.members.iter().map(MemberState::of));
    for ((old, new), (device, _)) in states.send_replace(new.clone()).iter().zip(new).zip(wiring) {
        let member = &device.description.name;
        match (old.obstacle, new.obstacle) {
            (Some(_), None) => info!(member, "it has joined its bond"),
            (None, Some(why)) => warn!(member, "it has left its bond: {why}"),
            _ => {}
        }
    }
}
