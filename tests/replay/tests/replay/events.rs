//! The stream of events: a flow begins once and ends once, and the end names its cause.

use serde_json::json;
use tenbin_forward::{
    DropReason, EndCause::*, FlowChange, FlowChange::*, Health, Phase, Reports, Sharing, Shortage,
    Wanted,
};
use tenbin_lab::plan::NAT;
use tenbin_packets::{ACK, RST, SYN};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each_quickly, each_with_spare},
    resets::SWEEP_MILLIS,
    rig::{BACKEND_ISN, CLIENT_ISN, Flood, Rig},
};

/// An established, a half-open, a closed and a UDP flow.
fn one_of_each(case: Case, rig: &mut Rig) {
    rig.serve(case, &ONE_BACKEND);
    rig.connect_to(case, 1);
    rig.open(case, 2, CLIENT_ISN);
    let closed = rig.connect_to(case, 3);
    rig.close(&closed);
    rig.forward(&case.udp(1));
    assert_eq!(rig.take_milestones(), [Opened; 4]);
}

/// The milestones, each with the number of its flow's SYN.
fn by_connection(rig: &mut Rig) -> Vec<(FlowChange, u32)> {
    let events = rig.take_events().into_iter().filter(|event| event.change != Changed);
    events.map(|event| (event.change, event.record.detail().client_initial)).collect()
}

#[test]
fn a_connection_opens_changes_with_each_phase_and_expires() {
    use Phase::*;
    each_quickly(Case::any, |case, rig| {
        rig.wait(7000);
        let (started_at, connection) = (rig.now(), rig.connect(1));
        rig.use_later(&[connection]);
        rig.close(&connection);
        rig.wait(70_000);

        let events = rig.take_events();
        let mut story = Vec::from_iter(events.iter().map(|event| {
            let (flow, detail) =
                (rig.tables().describe(&event.record).unwrap().flow, event.record.detail());
            assert_eq!(
                (flow.client, flow.backend.ip()),
                (case.client(1), case.backend(connection.backend))
            );
            assert_eq!(flow.nat, case.is_nat().then(|| connection.nat()));
            assert_eq!((detail.started_at, detail.client_initial), (started_at, CLIENT_ISN));
            (event.change, flow.state.phase)
        }));
        story.dedup_by(|next, last| next == last && next.0 == Changed);
        let phases: &[_] = match case.is_nat() {
            true => &[Answered, Established, BackendFinished, Closed],
            false => &[Young, Established, Closed],
        };
        let changes = phases.iter().map(|&phase| (Changed, phase));
        let expected =
            [(Opened, Opening)].into_iter().chain(changes).chain([(Ended(Expired), Closed)]);
        assert_eq!(story, Vec::from_iter(expected));
        let backend_initial = events.last().unwrap().record.detail().backend_initial;
        assert_eq!(backend_initial, if case.is_nat() { BACKEND_ISN } else { 0 });
    });
}

#[test]
fn routine_packets_and_refused_ones_are_no_events() {
    each_quickly(Case::is_typical, |case, rig| {
        let connection = rig.connect(1);
        rig.use_later(&[connection]);
        rig.set_backends(&[(connection.backend, 0)]);
        rig.take_events();
        for round in 0..100 {
            rig.wait(100);
            rig.assert_alive(&connection.after(1000 * round, 1000 * round));
            rig.refuse(&case.tcp(2, SYN).frame(), DropReason::NoBackend);
            rig.refuse(&case.udp(2).frame(), DropReason::NoBackend);
        }
        assert_eq!(rig.take_events().len(), 0);
    });
}

#[test]
fn every_kind_of_flow_expires_once() {
    each_quickly(Case::is_typical, |case, rig| {
        one_of_each(case, rig);
        for (millis, count) in [(25_000, 1), (50_000, 2), (1_000_000, 1), (1_000_000, 0)] {
            rig.wait(millis);
            assert_eq!(rig.take_milestones(), vec![Ended(Expired); count]);
        }
    });
}

#[test]
fn flows_end_with_their_backend_their_listener_or_their_label() {
    each_quickly(Case::is_typical, |first, rig| {
        let case = first.in_label(1, first.mode);
        let changes: [&dyn Fn(&mut Rig); 3] = [
            &|rig| rig.serve(case, &[(12, 1)]),
            &|rig| rig.serve(Case { mode: if case.is_nat() { "l2" } else { "nat" }, ..case }, &[]),
            &|rig| rig.remove_label(case),
        ];
        for change in changes {
            one_of_each(case, rig);
            change(rig);
            rig.run_for(SWEEP_MILLIS);
            rig.wait(2_000_000);
            assert_eq!(rig.take_milestones(), [Ended(BackendRemoved); 4]);
        }
    });
}

#[test]
fn a_flow_that_a_packet_finds_without_its_backend_ends_once_too() {
    each_quickly(Case::is_typical, |case, rig| {
        let checked = json!({"healthCheck": {}});
        rig.serve_with(case, &ONE_BACKEND, &checked);
        rig.forward(&case.udp(1));
        rig.serve_with(case, &[(12, 1)], &checked);
        rig.forward(&case.udp(1));
        rig.serve_with(case, &[(12, 1), (13, 1)], &checked);
        rig.set_health([(12, Health::Down)].into_iter());
        rig.forward(&case.udp(1));
        rig.run_for(SWEEP_MILLIS);
        let removed = Ended(BackendRemoved);
        assert_eq!(rig.take_milestones(), [Opened, removed, Opened, removed, Opened]);
    });
}

#[test]
fn flows_end_with_their_nat_address() {
    each_quickly(Case::has_nat_address, |case, rig| {
        one_of_each(case, rig);
        rig.label.nat_addresses = NAT.hosts(2).into();
        rig.publish();
        rig.run_for(SWEEP_MILLIS);
        assert_eq!(rig.take_milestones(), [Ended(NatAddressRemoved); 4]);
    });
}

#[test]
fn a_new_connection_replaces_a_closed_or_half_open_one() {
    each_quickly(Case::is_typical, |case, rig| {
        let first = rig.connect(1);
        rig.forward(&first.client_packet(RST));
        for initial in [5, 5, 6] {
            rig.open(case, 1, initial);
        }
        rig.wait(100_000);
        let ends = [(CLIENT_ISN, Replaced), (5, Replaced), (6, Expired)];
        let expected = ends.map(|(initial, cause)| [(Opened, initial), (Ended(cause), initial)]);
        assert_eq!(by_connection(rig), expected.concat());
    });
}

#[test]
fn of_two_connections_on_one_tuple_the_one_that_speaks_replaces_the_other() {
    each_quickly(Case::is_nat, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let old = rig.connect(1);
        rig.set_backends(&DRAINED);
        rig.open(case, 1, 5);
        rig.assert_alive(&old);
        let new = rig.open(case, 1, 6);
        rig.complete_in_place_of(&old, &new);
        rig.wait(100_000);
        let replaced = Ended(Replaced);
        let expected =
            [(Opened, CLIENT_ISN), (Opened, 5), (replaced, 5), (Opened, 6), (replaced, CLIENT_ISN)];
        assert_eq!(by_connection(rig), expected);
    });
}

#[test]
fn an_eviction_names_what_was_short_and_is_counted_for_the_label() {
    each_quickly(Case::is_typical, |case, rig| {
        for (shortage, entries, options, syns) in [
            (Shortage::Table, 1000, json!({}), 3000),
            (Shortage::MaxFlows, 10_000, json!({"maxFlows": 100}), 3000),
            (Shortage::NatPorts, 150_000, json!({}), 68_000),
        ] {
            if shortage == Shortage::NatPorts && !(case.is_nat() && case.is_v4()) {
                continue;
            }
            rig.wait(100_000);
            rig.resize_in_all(entries);
            rig.serve_with(case, &ONE_BACKEND, &options);
            rig.take_events();
            rig.flood(case, Flood::Syn, 0..syns);
            let (opened, ended): (Vec<_>, Vec<_>) =
                rig.take_milestones().into_iter().partition(|&change| change == Opened);
            assert_eq!([opened.len(), rig.flows() + ended.len()], [syns as usize; 2]);
            assert!(!ended.is_empty() && ended.iter().all(|&end| end == Ended(Evicted(shortage))));
            assert_eq!(rig.label_usage(case).evictions(shortage), ended.len() as u64);
        }
    });
}

#[test]
fn a_copy_is_adopted_once_however_often_it_comes_and_is_no_news_for_peers() {
    each_with_spare(Case::is_typical, |case, active, spare| {
        spare.share(Sharing { reports: Reports::Everything, ..Sharing::default() });
        spare.set_backends(&DRAINED);
        one_of_each(case, active);
        for _ in 0..3 {
            spare.copy_flows_of(active);
            spare.adopt(&active.scan(Wanted::All));
        }
        spare.wait(2_000_000);
        assert_eq!(spare.take_milestones(), [[Adopted; 4], [Ended(Expired); 4]].concat());
        assert_eq!(spare.take_reports(), []);
    });
}

#[test]
fn the_events_are_the_same_whatever_peers_are_told() {
    each_quickly(Case::is_typical, |case, rig| {
        let [nothing, some, all] = [Reports::Nothing, Reports::Established, Reports::Everything]
            .map(|reports| {
                rig.share(Sharing { reports, ..Sharing::default() });
                let connection = rig.connect(1);
                rig.forward(&connection.client_packet(ACK));
                rig.forward(&case.udp(1));
                rig.wait(1_800_000);
                let changes = Vec::from_iter(rig.take_events().iter().map(|event| event.change));
                (changes, rig.take_reports().len())
            });
        assert_eq!([&nothing.0, &some.0], [&all.0; 2]);
        assert_eq!([nothing.1, some.1, all.1], [0, 1, if case.is_nat() { 4 } else { 3 }]);
    });
}
