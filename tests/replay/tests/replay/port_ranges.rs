//! `endPort`.

use serde_json::json;
use tenbin_forward::{DropReason, EndCause, FlowChange, Wanted};
use tenbin_packets::{ACK, RST, SYN};

use crate::{
    case::{Case, FOUR_BACKENDS, PORT, each, each_quickly, each_with_spare},
    rig::{Connection, Rig},
};

const LAST: u16 = 65_535;

fn at(case: Case, port: u16) -> Case {
    Case { port, ..case }
}

fn connect_across(case: Case, rig: &mut Rig, last: u16) -> Vec<Connection> {
    rig.set_options(&json!({"endPort": last}));
    let ports = [PORT, PORT + 1, last - 1, last];
    ports.map(|port| rig.connect_to(at(case, port), 1)).into()
}

#[test]
fn one_listener_takes_every_port_of_its_range_and_backends_get_the_same_port() {
    each(Case::any, |case, rig| {
        for connection in connect_across(case, rig, LAST) {
            assert_eq!(connection.reply.0.port(), connection.case.port);
            assert_eq!(
                rig.forward(&connection.case.udp(1)).ip.destination().port(),
                connection.case.port
            );
        }
        assert_eq!(rig.refuse(&at(case, PORT - 1).udp(1).frame(), DropReason::NoListener), None);
        assert_eq!(rig.chassis().builder.traffic().count(), 4, "two protocols on two VIPs");
    });
}

#[test]
fn ranges_and_single_ports_lie_side_by_side() {
    each_quickly(Case::is_typical, |case, rig| {
        let parts = [
            (1000, Some(1009), 11),
            (1010, None, 12),
            (1011, Some(1020), 13),
            (1030, Some(1031), 14),
        ];
        let listeners = |parts: &[(u16, Option<u16>, u8)]| {
            let of = |&(port, last, backend)| {
                at(case, port).listeners(&[(backend, 1)], &json!({"endPort": last}))
            };
            Vec::from_iter(parts.iter().flat_map(of))
        };
        // The second has ranges that overlap those which they replace.
        for (client, parts) in
            (0..).zip([&parts[..], &[(999, Some(1012), 14), (1013, Some(1030), 11)], &parts[1..3]])
        {
            rig.set_listeners(listeners(parts));
            let packets =
                Vec::from_iter((995..1035).map(|port| at(case, port).udp(client).frame()));
            let sent =
                rig.send_raw(&packets).into_iter().map(|frame| tenbin_packets::Seen::new(&frame));
            let mut served = Vec::from_iter(
                sent.map(|seen| (seen.ip.destination().port(), case.backend_of(&seen))),
            );
            served.sort_unstable();
            let expected = parts.iter().flat_map(|&(first, last, backend)| {
                (first..=last.unwrap_or(first)).map(move |port| (port, backend))
            });
            assert_eq!(served, Vec::from_iter(expected));
        }
    });
}

#[test]
fn a_narrower_range_ends_the_flows_that_it_leaves_out_at_once() {
    each_quickly(Case::any, |case, rig| {
        let connections = connect_across(case, rig, 2000);
        rig.take_events();
        rig.set_options(&json!({"endPort": PORT + 1}));
        rig.assert_all_alive(&connections[..2]);
        let sent = rig.send(&connections[2].client_packet(ACK).frame());
        assert!(sent.iter().all(|seen| seen.ip.tcp().0 == RST), "{sent:?}");
        rig.run_for(1100);
        assert_eq!(rig.take_milestones(), [FlowChange::Ended(EndCause::PortRemoved); 2]);
        rig.refuse(&at(case, 2000).tcp(2, SYN).frame(), DropReason::NoListener);
    });
}

#[test]
fn a_spare_carries_on_each_flow_on_its_own_port() {
    each_with_spare(Case::any, |case, active, spare| {
        let connections = connect_across(case, active, LAST);
        let ports = active
            .scan(Wanted::All)
            .into_iter()
            .map(|flow| [flow.service.port, flow.backend.port()]);
        let mut ports = Vec::from_iter(ports);
        ports.sort_unstable();
        assert_eq!(ports, [PORT, PORT + 1, LAST - 1, LAST].map(|port| [port; 2]));

        let drained = FOUR_BACKENDS.map(|(number, _)| (number, 0));
        spare.set_listeners(case.listeners(&drained, &json!({"endPort": LAST})));
        spare.copy_flows_of(active);
        spare.assert_all_alive(&connections);
    });
}
