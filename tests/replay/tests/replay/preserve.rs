//! `preserveSource`. The tests of `nat`'s flows run with it too.

use serde_json::json;
use tenbin_forward::{DropReason, HostKind, Wanted};
use tenbin_lab::plan::{CHASSIS, LAN};
use tenbin_packets::{ACK, Ip, Packet, SYN, Seen, fragments, icmp, reassemble};

use crate::case::{Case, ONE_BACKEND, each, each_quickly};

fn preserves(case: Case) -> bool {
    case.preserves_source
}

#[test]
fn backends_see_the_clients_address_and_port_whichever_workers_the_packets_reach() {
    each(preserves, |case, rig| {
        rig.label.nat_addresses.clear();
        rig.publish();
        for client in 0..30 {
            assert_eq!(rig.connect(client).nat(), case.client(client));
            // Before the first has been answered for.
            let sent =
                rig.send_raw(&[100, 101, 102].map(|len| case.udp(client).sized(len).frame()));
            let sent = Vec::from_iter(sent.iter().map(|frame| Seen::new(frame).ip));
            let gist = Vec::from_iter(sent.iter().map(|ip| (ip.source(), ip.len)));
            assert_eq!(gist, [100, 101, 102].map(|len| (case.client(client), len)));
            let back = rig.forward(&Packet::udp(sent[0].destination(), case.client(client))).ip;
            assert_eq!((back.source(), back.destination()), (case.vip(), case.client(client)));
        }
        assert_eq!(rig.flows(), 60);
    });
}

#[test]
fn a_tuple_that_a_backend_has_from_another_listener_gets_another_port() {
    each_quickly(preserves, |case, rig| {
        let other = case.in_label(1, "nat");
        rig.serve(case, &ONE_BACKEND);
        rig.serve(other, &ONE_BACKEND);
        for client in 0..20 {
            let [first, second] = [case, other].map(|to| rig.connect_to(to, client));
            assert!(first.nat() == case.client(client) && second.nat() != first.nat());
            assert_eq!(second.nat().ip(), first.nat().ip());
            rig.assert_all_alive(&[first, second]);
            // Once it has closed, its port is free.
            [first, second].iter().for_each(|connection| rig.close(connection));
            assert_eq!(rig.connect_to(other, client).nat(), case.client(client));
        }
    });
}

#[test]
fn fragments_and_errors_come_back_from_the_vip() {
    each(preserves, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let backend = (case.backend(11), case.port).into();
        for client in 0..10 {
            let mut whole = |packet: Packet| {
                let pieces = fragments(&packet.sized(2000).frame(), client, &[0..1200, 1200..2000]);
                let sent =
                    Vec::from_iter(rig.send_raw(&pieces).iter().map(|frame| Seen::new(frame).ip));
                Seen::new(&reassemble(&sent)).ip
            };
            let there = whole(case.udp(client));
            assert_eq!((there.source(), there.destination()), (case.client(client), backend));
            let back = whole(Packet::udp(backend, case.client(client)));
            assert_eq!((back.source(), back.destination()), (case.vip(), case.client(client)));

            let closed = if case.is_v4() { [3, 3] } else { [1, 4] };
            let error =
                rig.forward_frame(&icmp(there.to, there.from, closed, 0, &there.bytes[..60])).ip;
            assert_eq!(
                (error.from, Ip::parse(error.icmp().2).destination()),
                (case.vip().ip(), case.vip())
            );
        }
        let too_big = Packet::udp(backend, case.client(1)).sized(1600).frame();
        assert_eq!(rig.refuse(&too_big, DropReason::TooBig).unwrap().ip.to, case.backend(11));
    });
}

#[test]
fn a_backends_other_packets_are_not_forwarded_and_the_chassiss_own_stay_the_kernels() {
    each_quickly(preserves, |case, rig| {
        let (backend, own) = ((case.backend(11), case.port).into(), LAN.host(case.inner, CHASSIS));
        rig.refuse(&Packet::tcp(backend, case.client(1), ACK).frame(), DropReason::NoFlow);
        // No client may pose as the chassis, and so take the answers to its probes.
        for forged in [own, case.nat_address(), case.vip().ip()] {
            rig.refuse(
                &Packet::tcp((forged, 40_000).into(), case.vip(), SYN).frame(),
                DropReason::BadSource,
            );
        }
        rig.send(&Packet::tcp(backend, (own, 40_000).into(), ACK).frame());

        rig.set_listeners(
            Case { preserves_source: false, ..case }.listeners(&ONE_BACKEND, &json!({})),
        );
        rig.send(&Packet::tcp(backend, case.client(1), ACK).frame());
        assert_eq!(rig.tally().to_host, [HostKind::Local, HostKind::Other]);
    });
}

#[test]
fn an_early_reply_waits_for_whichever_of_its_backends_labels_awaits_flows() {
    each_quickly(preserves, |case, rig| {
        let other = case.in_label(1, "nat");
        [case, other].into_iter().for_each(|case| rig.serve(case, &ONE_BACKEND));
        let reply = Packet::tcp((case.backend(11), case.port).into(), case.client(1), ACK).frame();
        for label in [case, other].map(Case::label_name) {
            rig.await_flows(&[label]);
            assert_eq!(rig.refuse(&reply, DropReason::AwaitingSync), None);
        }
        rig.serve(other, &[(12, 1)]);
        rig.refuse(&reply, DropReason::NoFlow);
    });
}

#[test]
fn a_flood_from_one_socket_over_a_range_evicts_whole_flows() {
    each_quickly(preserves, |case, rig| {
        rig.resize(1200);
        rig.serve_with(case, &ONE_BACKEND, &json!({"endPort": 20_000}));
        for first in (1000..6000).step_by(250) {
            let frames = (first..first + 250).map(|port| Case { port, ..case }.udp(1).frame());
            Vec::from_iter(frames).chunks(8).for_each(|burst| _ = rig.send_raw(burst));
            rig.forget_output();
            for flow in rig.scan(Wanted::All) {
                let back = rig.forward(&Packet::udp(flow.backend, flow.client)).ip;
                assert_eq!(back.source(), flow.service.endpoint());
            }
            assert_eq!(rig.entries(), 2 * rig.flows());
        }
    });
}
