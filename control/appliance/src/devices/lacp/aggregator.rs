//! A bond's members, and the choice of the partner with which they aggregate.

use tenbin_forward::Mac;

use super::{
    member::{Group, Member},
    pdu::Lacpdu,
};

pub(super) struct Aggregator {
    pub(super) members: Vec<Member>,
    chosen: Option<Group>,
}

impl Aggregator {
    pub(super) fn new(system: Mac, members: usize) -> Self {
        let members = (1..).take(members).map(|port| Member::new(system, port));
        Self { members: members.collect(), chosen: None }
    }

    /// For each member, an LACPDU if one is due. The bond keeps its partner for as long as any
    /// member hears that one, and then takes the one that most hear.
    pub(super) fn settle(&mut self) -> Vec<Option<Lacpdu>> {
        let heard = || self.members.iter().filter_map(Member::group);
        let count = |group: &Group| heard().filter(|other| other == group).count();
        let kept = self.chosen.filter(|group| count(group) > 0);
        self.chosen = kept.or_else(|| heard().rev().max_by_key(count));
        self.members.iter_mut().map(|member| member.settle(self.chosen)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::devices::lacp::pdu::marker_response;

    const TICK: Duration = Duration::from_millis(10);

    /// Member N of the bond leads to port N of the switch that `cables[N]` names.
    struct Rack {
        bond: Aggregator,
        switches: [Aggregator; 2],
        cables: [Option<usize>; 2],
        is_flooded: bool,
        sent: usize,
    }

    impl Rack {
        fn new(cables: [Option<usize>; 2]) -> Self {
            let [bond, first, second] = [1, 2, 3].map(|n| Aggregator::new([2, 0, 0, 0, 0, n], 2));
            Self { bond, switches: [first, second], cables, is_flooded: false, sent: 0 }
        }

        fn run(&mut self, seconds: f32) -> [Option<&'static str>; 2] {
            let over_the_wire = |pdu: Lacpdu| Lacpdu::read(&pdu.to_frame([2; 6])).unwrap();
            for _ in 0..Duration::from_secs_f32(seconds).as_millis() / TICK.as_millis() {
                let switches = self.switches.iter_mut().flat_map(|switch| &mut switch.members);
                switches.for_each(|port| port.pass_time(TICK, true, false));
                let ours = self.bond.members.iter_mut();
                ours.for_each(|member| member.pass_time(TICK, true, self.is_flooded));
                let (ours, theirs) =
                    (self.bond.settle(), self.switches.each_mut().map(|s| s.settle()));
                self.sent += usize::from(ours[0].is_some());
                for (port, switch) in (0..2).filter_map(|port| Some((port, self.cables[port]?))) {
                    if let Some(pdu) = ours[port] {
                        self.switches[switch].members[port].hear(over_the_wire(pdu));
                    }
                    if let Some(pdu) = theirs[switch][port].filter(|_| !self.is_flooded) {
                        self.bond.members[port].hear(over_the_wire(pdu));
                    }
                }
            }
            [0, 1].map(|port| self.bond.members[port].obstacle())
        }
    }

    const UNHEARD: Option<&str> = Some("no LACP partner is heard");

    #[test]
    fn a_silent_member_leaves_within_the_short_timeout_and_returns() {
        let mut rack = Rack::new([Some(0); 2]);
        assert_eq!(rack.run(1.1), [None; 2]);
        rack.cables[1] = None;
        assert_eq!([rack.run(1.9), rack.run(1.2)], [[None; 2], [None, UNHEARD]]);
        rack.run(10.0);
        rack.cables[1] = Some(0);
        assert_eq!(rack.run(2.1), [None; 2]);
    }

    #[test]
    fn a_flood_that_crowds_out_lacpdus_costs_no_member_until_the_long_timeout() {
        let mut rack = Rack::new([Some(0); 2]);
        rack.run(1.1);
        (rack.is_flooded, rack.sent) = (true, 0);
        assert_eq!((rack.run(60.0), rack.sent), ([None; 2], 60));
        assert_eq!(rack.run(31.0), [UNHEARD; 2]);
    }

    #[test]
    fn members_on_two_switches_use_one_until_it_is_lost() {
        let other = Some("its LACP partner is another than the bond's");
        let mut rack = Rack::new([Some(0), Some(1)]);
        assert_eq!(rack.run(2.0), [None, other]);
        rack.cables[0] = None;
        assert_eq!(rack.run(5.0), [UNHEARD, None]);
        rack.cables[0] = Some(0);
        assert_eq!(rack.run(5.0), [other, None]);
    }

    #[test]
    fn a_bond_does_not_aggregate_with_itself_and_answers_a_storm_thrice_a_second() {
        let (mut bond, mut sent) = (Aggregator::new([2; 6], 2), 0);
        for tick in 0..100 {
            bond.members.iter_mut().for_each(|member| member.pass_time(TICK, true, false));
            if let Some(mut pdu) = bond.settle()[0] {
                bond.members[1].hear(pdu);
                pdu.actor.system = [tick + 4; 6];
                bond.members[0].hear(pdu);
                sent += 1;
            }
        }
        assert_eq!((bond.members[1].obstacle(), sent), (UNHEARD, 3));
    }

    #[test]
    fn a_marker_is_answered_and_no_short_frame_is_read() {
        let mut marker = [&[1; 12][..], &[0x88, 9, 2, 1, 1, 16], &[7; 106]].concat();
        let response = marker_response(&marker, [2; 6]).unwrap();
        assert_eq!(marker_response(&response, [2; 6]), None);
        marker[6..12].fill(2);
        marker[16] = 2;
        assert_eq!(response, marker);

        let mut member = Member::new([2; 6], 1);
        member.pass_time(TICK, true, false);
        let frame = member.settle(None).unwrap().to_frame([2; 6]);
        assert!((0..56).all(|len| Lacpdu::read(&frame[..len]).is_none()));
    }
}
