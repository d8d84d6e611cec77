//! When flows end, and when they must not.

use serde_json::json;
use tenbin_forward::DropReason;
use tenbin_packets::{ACK, FIN, Packet, RST, SYN};

use crate::{
    case::{Case, each},
    rig::{BACKEND_ISN, CLIENT_ISN, Rig},
};

/// Checks that the one flow lasts `seconds`, and at most an eighth and a second longer.
#[track_caller]
fn assert_lasts(rig: &mut Rig, seconds: u32) {
    rig.wait(seconds * 1000 - 1);
    assert_eq!(rig.flows(), 1, "ended early");
    rig.wait(seconds * 125 + 1001);
    assert_eq!(rig.flows(), 0, "lasted too long");
}

#[test]
fn each_kind_of_flow_has_its_timeout() {
    each(Case::is_typical, |case, rig| {
        rig.forward(&case.tcp(1, SYN));
        assert_lasts(rig, 20);

        rig.forward(&case.udp(1));
        assert_lasts(rig, 60);

        rig.connect(1);
        assert_lasts(rig, 900);

        let connection = rig.connect(1);
        rig.forward(&connection.client_packet(FIN | ACK));
        if case.is_nat() {
            // Half closed is still open.
            rig.wait(800_000);
            rig.forward(&connection.backend_packet(FIN | ACK));
        }
        assert_lasts(rig, 60);

        rig.set_options(&json!({"idleTimeoutSeconds": 5}));
        let connection = rig.connect(1);
        rig.use_later(&[connection]);
        assert_lasts(rig, 5);
    });
}

#[test]
fn traffic_in_one_direction_keeps_a_flow_alive_across_the_clocks_wrap() {
    each(Case::is_typical, |case, rig| {
        rig.wait(u32::MAX - 400_000);
        let first = rig.forward(&case.udp(1));
        let reply = Packet::udp(first.ip.destination(), first.ip.source());
        rig.set_backends(&[(case.backend_of(&first), 0), (20, 1)]);
        for packet in [Some(case.udp(1)), case.is_nat().then_some(reply)].into_iter().flatten() {
            for _ in 0..10 {
                rig.wait(59_000);
                rig.forward(&packet);
                assert_eq!(rig.flows(), 1);
            }
        }
        assert_eq!(rig.forward(&case.udp(1)).ip, first.ip);
    });
}

#[test]
fn a_stray_packet_goes_by_hash_in_direct_return_and_is_reset_in_nat() {
    each(Case::any, |case, rig| {
        let stray = case.tcp(1, ACK).numbers(5, 77);
        if case.is_direct() {
            let backend = rig.backend_for(&stray);
            rig.wait(1_000_000);
            return assert_eq!(rig.backend_for(&case.tcp(1, SYN)), backend);
        }
        assert_eq!(rig.refuse(&stray.frame(), DropReason::NoFlow).unwrap().ip.tcp(), (RST, 77, 0));
        assert_eq!(rig.refuse(&case.tcp(1, RST).frame(), DropReason::NoFlow), None);
        assert_eq!(
            (0..400).filter_map(|_| rig.refuse(&stray.frame(), DropReason::NoFlow)).count(),
            249
        );
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn blind_resets_fins_and_syns_do_not_end_a_nat_flow() {
    each(Case::is_nat, |case, rig| {
        let connection = rig.connect(1);
        for flags in [RST, FIN | ACK, RST | ACK, SYN] {
            rig.forward(&case.tcp(1, flags).numbers(0xdead_beef, 0x1234));
        }
        rig.wait(890_000);
        rig.assert_alive(&connection);

        // Even a lucky guess, or a forged reset from the backend, is undone by further traffic.
        for lucky in [connection.client_packet(RST), connection.backend_packet(RST)] {
            rig.forward(&lucky);
            rig.wait(30_000);
            rig.assert_alive(&connection);
            rig.wait(890_000);
            rig.assert_alive(&connection);
        }
    });
}

#[test]
fn a_real_reset_is_believed_however_far_the_connection_has_got() {
    each(Case::is_nat, |case, rig| {
        let (connection, far) = (rig.connect(1), CLIENT_ISN + 0x9000_0000);
        rig.forward(&connection.backend_packet(ACK).numbers(BACKEND_ISN + 1, far));
        rig.forward(&case.tcp(1, RST).numbers(far + 1400, 0));
        assert_lasts(rig, 60);
    });
}

#[test]
fn the_next_real_packet_undoes_a_blind_close_in_direct_return() {
    each(
        |case| case.is_typical() && case.is_direct(),
        |case, rig| {
            let connection = rig.connect(1);
            rig.forward(&case.tcp(1, RST).numbers(0xdead_beef, 0));
            rig.assert_alive(&connection);
            assert_lasts(rig, 900);
        },
    );
}
