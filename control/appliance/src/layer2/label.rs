//! One label's part: the holders that are heard, its elections, and its addresses' announcements.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use tenbin_api::Family;

use super::{
    advert::{Advert, Claim},
    election::{Election, Holder, Observation},
    gratuitous::Schedule,
};

const ADVERT_PERIOD: Duration = Duration::from_millis(50);
/// As many as a chassis may have peers.
const MOST_HOLDERS: usize = 64;
/// A flood crowds adverts out of a receive queue. So while flow sync shows that a holder serves, such
/// time counts for less.
const FLOOD_DISCOUNT: u32 = 8;
/// In milliseconds. Two holders that both have traffic are then equally idle.
const IDLE_STEP: u32 = 200;

/// What is the same for every label.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn {
    /// Since the last one, leaving out any pause of this process.
    pub(super) elapsed: Duration,
    pub(super) takeover_time: Duration,
    /// For so long that another holder may have taken over.
    pub(super) was_paused: bool,
    pub(super) is_flooded: bool,
    /// The packets that the chassis has forwarded.
    pub(super) forwarded: u64,
}

struct Heard {
    advert: Advert,
    silence: Duration,
    /// Its latest adverts that came while this chassis lacked its flows.
    adverts_without_flows: u8,
}

impl Heard {
    /// A crash ends the stream of flows at once, perhaps just before the last advert is read.
    const GRACE: u8 = 1;
}

#[derive(Default)]
pub(super) struct Label {
    /// By incarnation.
    heard: BTreeMap<u64, Heard>,
    listened: Duration,
    /// The chassis's count of packets, and how long that has stood.
    forwarded: (u64, Duration),
    elections: [Election; 2],
    pub(super) schedules: [Schedule; 2],
    vips: Arc<BTreeMap<IpAddr, usize>>,
    nat_addresses: Vec<IpAddr>,
    /// The last advert's, and its age.
    sent: ([Claim; 2], Duration),
}

impl Label {
    pub(super) fn hear(&mut self, advert: Advert, are_its_flows_here: bool) {
        let known = self.heard.get(&advert.incarnation).map(|it| it.adverts_without_flows);
        if self.heard.len() < MOST_HOLDERS || known.is_some() {
            let without = known.unwrap_or(Heard::GRACE).saturating_add(1);
            let adverts_without_flows = if are_its_flows_here { 0 } else { without };
            let heard = Heard { advert, silence: Duration::ZERO, adverts_without_flows };
            self.heard.insert(heard.advert.incarnation, heard);
        }
    }

    /// Forgets the holders that have been silent for too long. `is_serving` asks flow sync of one.
    pub(super) fn listen(&mut self, turn: Turn, can_hear: bool, is_serving: impl Fn(u64) -> bool) {
        let has_heard_all = can_hear && !turn.was_paused;
        self.listened = if has_heard_all { self.listened + turn.elapsed } else { Duration::ZERO };
        self.heard.retain(|&incarnation, heard| {
            let is_excused = turn.is_flooded && is_serving(incarnation);
            heard.silence += turn.elapsed / if is_excused { FLOOD_DISCOUNT } else { 1 };
            heard.silence <= turn.takeover_time
        });
        let (count, age) = self.forwarded;
        let age = if turn.forwarded == count { age + turn.elapsed } else { Duration::ZERO };
        self.forwarded = (turn.forwarded, age);
    }

    fn idle_millis(&self) -> u32 {
        match self.forwarded {
            (0, _) => u32::MAX,
            (_, age) => u32::try_from(age.as_millis()).unwrap_or(u32::MAX) / IDLE_STEP * IDLE_STEP,
        }
    }

    fn others(&self, family: Family) -> Vec<Holder> {
        let holder = |heard: &Heard| Holder {
            incarnation: heard.advert.incarnation,
            claim: heard.advert.claims[family as usize],
            are_its_flows_here: heard.adverts_without_flows <= Heard::GRACE,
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
            let idle_millis = self.idle_millis();
            let must_announce = self.elections[index].advance(&Observation {
                incarnation,
                metric: metrics[index].filter(|_| self.listened > turn.takeover_time),
                idle_millis,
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

#[cfg(test)]
mod tests {
    use super::*;

    const TURN: Turn = Turn {
        elapsed: Duration::from_millis(10),
        takeover_time: Duration::from_millis(400),
        was_paused: false,
        is_flooded: false,
        forwarded: 0,
    };

    /// A standby of a holder that has answered until now, and that flow sync then lost.
    fn bereaved() -> Label {
        let (mut label, claims) =
            (Label::default(), [Claim { metric: Some(801), answers: true, ..Claim::default() }; 2]);
        for count in (0..50).rev() {
            let (chassis, name, vip_ranges) = Default::default();
            label.hear(
                Advert { chassis, incarnation: 1, label: name, vip_ranges, claims },
                count > 0,
            );
            label.listen(TURN, true, |_| false);
            label.elect(2, TURN, [Some(901); 2]);
        }
        label
    }

    #[derive(Default)]
    struct Chassis {
        label: Label,
        forwarded: u64,
    }

    /// The first is preferred. `hears` is asked of a listener and a sender, and only the `busy`
    /// one forwards. Returns who answers in the end.
    fn run(
        fleet: &mut [Chassis],
        turns: u32,
        (busy, has_flows): (Option<usize>, bool),
        hears: impl Fn(usize, usize) -> bool,
    ) -> Vec<usize> {
        let count = fleet.len();
        for own in (0..turns).flat_map(|_| 0..count) {
            for other in (0..count).filter(|&other| other != own && hears(own, other)) {
                let (chassis, label, vip_ranges) = Default::default();
                let (incarnation, claims) = (other as u64, fleet[other].label.claims());
                let advert = Advert { chassis, incarnation, label, vip_ranges, claims };
                fleet[own].label.hear(advert, has_flows);
            }
            let Chassis { label, forwarded } = &mut fleet[own];
            *forwarded += u64::from(busy == Some(own));
            let turn = Turn { forwarded: *forwarded, ..TURN };
            label.listen(turn, true, |_| false);
            label.elect(own as u64, turn, [Some([801, 901, 951][own]); 2]);
        }
        (0..count).filter(|&own| fleet[own].label.claims()[0].answers).collect()
    }

    #[test]
    fn the_last_to_forward_stays_after_a_partition_whatever_else_happened_meanwhile() {
        let mut fleet: [Chassis; 3] = Default::default();
        assert_eq!(run(&mut fleet, 100, (Some(0), true), |_, _| true), [0]);
        assert_eq!(run(&mut fleet, 100, (Some(1), false), |a, b| a > 0 && b > 0), [0, 1]);
        assert_eq!(run(&mut fleet, 100, (None, false), |_, _| false), [0, 1, 2]);
        assert_eq!(run(&mut fleet, 100, (None, false), |_, _| true), [1]);
    }

    #[test]
    fn one_that_has_overruled_a_deaf_holder_goes_on_answering() {
        let mut fleet: [Chassis; 2] = Default::default();
        run(&mut fleet, 100, (Some(1), true), |_, _| false);
        fleet[0] = Chassis::default();
        run(&mut fleet, 200, (Some(1), true), |listener, _| listener == 0);
        for _ in 0..200 {
            assert_eq!(run(&mut fleet, 1, (None, true), |listener, _| listener == 0), [0, 1]);
        }
    }

    #[test]
    fn a_standby_still_has_the_flows_of_a_holder_that_has_just_died() {
        assert!(!bereaved().claims()[0].lacks_flows);
    }

    #[test]
    fn a_flood_delays_a_takeover_only_from_a_holder_that_says_it_serves() {
        let turns = |is_flooded, is_serving| {
            let mut label = bereaved();
            (1..).find(|_| {
                label.listen(Turn { is_flooded, ..TURN }, true, |_| is_serving);
                label.elect(2, TURN, [Some(901); 2]);
                label.claims()[0].answers
            })
        };
        assert_eq!(
            [turns(false, true), turns(true, false), turns(true, true)],
            [40, 40, 313].map(Some)
        );
    }
}
