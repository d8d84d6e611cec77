//! One label's part: the holders that are heard, its elections, and its addresses' announcements.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use tenbin_api::Family;

use super::{
    advert::{Advert, Claim},
    election::{Election, Holder, Observation},
    gratuitous::Schedule,
};
use crate::sync::FlowSync;

const ADVERT_PERIOD: Duration = Duration::from_millis(50);
/// As many as a chassis may have peers.
const MOST_HOLDERS: usize = 64;
/// A flood crowds adverts out of a receive queue. So while flow sync shows that a holder lives, such
/// time counts for less.
const FLOOD_DISCOUNT: u32 = 8;

/// What is the same for every label.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn {
    /// Since the last one, leaving out any pause of this process.
    pub(super) elapsed: Duration,
    pub(super) takeover_time: Duration,
    /// For so long that another holder may have taken over.
    pub(super) was_paused: bool,
    pub(super) is_flooded: bool,
    pub(super) is_idle: bool,
}

struct Heard {
    advert: Advert,
    silence: Duration,
    are_its_flows_here: bool,
}

#[derive(Default)]
pub(super) struct Label {
    /// By incarnation.
    heard: BTreeMap<u64, Heard>,
    listened: Duration,
    elections: [Election; 2],
    pub(super) schedules: [Schedule; 2],
    vips: Arc<BTreeMap<IpAddr, usize>>,
    nat_addresses: Vec<IpAddr>,
    /// The last advert's, and its age.
    sent: ([Claim; 2], Duration),
}

impl Label {
    pub(super) fn hear(&mut self, advert: Advert) {
        if self.heard.len() < MOST_HOLDERS || self.heard.contains_key(&advert.incarnation) {
            let heard = Heard { advert, silence: Duration::ZERO, are_its_flows_here: false };
            self.heard.insert(heard.advert.incarnation, heard);
        }
    }

    /// Forgets the holders that have been silent for too long.
    pub(super) fn listen(&mut self, name: &str, turn: Turn, can_hear: bool, sync: &FlowSync) {
        self.listened = if can_hear && !turn.was_paused {
            self.listened + turn.elapsed
        } else {
            Duration::ZERO
        };
        self.heard.retain(|&incarnation, heard| {
            let has_flows = sync.has_flows_of(incarnation, name);
            heard.are_its_flows_here = has_flows.unwrap_or(!sync.has_peers());
            let is_excused = turn.is_flooded && has_flows.is_some();
            heard.silence += turn.elapsed / if is_excused { FLOOD_DISCOUNT } else { 1 };
            heard.silence <= turn.takeover_time
        });
    }

    fn others(&self, family: Family) -> Vec<Holder> {
        let holder = |Heard { advert, are_its_flows_here, .. }: &Heard| Holder {
            incarnation: advert.incarnation,
            claim: advert.claims[family as usize],
            are_its_flows_here: *are_its_flows_here,
        };
        self.heard.values().map(holder).collect()
    }

    pub(super) fn awaits_flows(&self, family: Family, metric: u32) -> bool {
        self.elections[family as usize].awaits_flows(metric, &self.others(family))
    }

    /// Those that are new are announced, where this chassis answers already.
    pub(super) fn set_addresses(&mut self, vips: &Arc<BTreeMap<IpAddr, usize>>, nat: &[IpAddr]) {
        if Arc::ptr_eq(&self.vips, vips) && self.nat_addresses == nat {
            return;
        }
        let all = nat.iter().chain(vips.keys()).copied();
        let new = Vec::from_iter(all.filter(|&address| !self.has(address)));
        for family in
            Family::ALL.into_iter().filter(|&it| self.elections[it as usize].claim.answers)
        {
            let own = new.iter().copied().filter(|&address| Family::of(address) == family);
            self.schedules[family as usize].add(own);
        }
        (self.vips, self.nat_addresses) = (vips.clone(), nat.into());
    }

    pub(super) fn has(&self, address: IpAddr) -> bool {
        self.vips.contains_key(&address) || self.nat_addresses.contains(&address)
    }

    pub(super) fn elect(&mut self, incarnation: u64, turn: Turn, metrics: [Option<u32>; 2]) {
        for family in Family::ALL {
            let (index, others) = (family as usize, self.others(family));
            let must_announce = self.elections[index].advance(&Observation {
                incarnation,
                metric: metrics[index].filter(|_| self.listened > turn.takeover_time),
                is_idle: turn.is_idle,
                others: &others,
                elapsed: turn.elapsed,
                patience: 2 * turn.takeover_time,
            });
            let schedule = &mut self.schedules[index];
            if must_announce || !self.elections[index].claim.answers {
                schedule.clear();
            }
            if must_announce {
                // Every `nat` flow needs one of the first.
                let all = self.nat_addresses.iter().chain(self.vips.keys()).copied();
                schedule.add(all.filter(|&address| Family::of(address) == family));
            }
            schedule.pass_time(turn.elapsed);
        }
    }

    pub(super) fn claims(&self) -> [Claim; 2] {
        self.elections.each_ref().map(|election| election.claim)
    }

    /// Any change brings one at once.
    pub(super) fn is_advert_due(&mut self, elapsed: Duration) -> bool {
        let (claims, age) = (self.claims(), self.sent.1 + elapsed);
        let is_due = claims != self.sent.0 || age >= ADVERT_PERIOD;
        self.sent = (claims, if is_due { Duration::ZERO } else { age });
        is_due
    }

    /// Another holder that answers.
    pub(super) fn incumbent(&self, family: Family) -> Option<&str> {
        let mut adverts = self.heard.values().map(|heard| &heard.advert);
        adverts.find(|advert| advert.claims[family as usize].answers).map(|advert| &*advert.chassis)
    }
}
