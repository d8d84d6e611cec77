//! Direct return, where a client that has sent its FIN may go on downloading.

use tenbin_packets::{ACK, FIN, RST};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each, each_quickly},
    rig::{BACKEND_ISN, CLIENT_ISN, Connection, Flood, Rig},
};

/// Connects and sends a FIN. The backend is then drained, so that a lost entry shows.
fn finished(case: Case, rig: &mut Rig, client: u32, initial: u32) -> Connection {
    rig.set_backends(&ONE_BACKEND);
    let connection = rig.open(case, client, initial);
    rig.complete(&connection);
    rig.forward(&connection.client_packet(FIN | ACK));
    rig.set_backends(&DRAINED);
    connection.after(1, 0)
}

/// Acknowledges three segments, this long apart.
fn download(rig: &mut Rig, mut connection: Connection, gap_millis: u32) -> Connection {
    for _ in 0..3 {
        rig.wait(gap_millis);
        connection = connection.after(0, 1400);
        rig.assert_alive(&connection);
    }
    connection
}

#[test]
fn a_download_survives_pauses_up_to_the_idle_timeout() {
    each(Case::is_direct, |case, rig| {
        // With the last, the acknowledgements wrap.
        let near_wrap = (CLIENT_ISN.wrapping_sub(BACKEND_ISN)).wrapping_sub(1000);
        for (client, (gap, initial)) in (0..).zip([(0, CLIENT_ISN), (5000, 7), (1, near_wrap)]) {
            let mut connection = finished(case, rig, client, initial);
            for pause in [90_000, 890_000] {
                connection = download(rig, connection, gap);
                rig.wait(pause);
            }
            rig.assert_alive(&connection);
        }
        rig.wait(1_100_000);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn a_download_survives_a_flood() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.resize_in_all(2000);
        for (client, kind) in (0..).zip([Flood::Syn, Flood::Closing]) {
            let connection = finished(case, rig, client, CLIENT_ISN);
            let connection = download(rig, connection, 10);
            rig.flood_twice(case, kind, 1000..9000);
            rig.assert_alive(&connection);
        }
    });
}

#[test]
fn a_client_that_only_answers_probes_of_its_closed_window_is_still_there() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        let connection = finished(case, rig, 1, CLIENT_ISN);
        for pause in [2000, 120_000, 120_000] {
            rig.wait(pause);
            rig.assert_alive(&connection);
        }
    });
}

#[test]
fn the_last_ack_of_an_ordinary_close_keeps_nothing_open() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        for (client, delay) in (0..).zip([0, 3000]) {
            let connection = finished(case, rig, client, CLIENT_ISN);
            rig.wait(delay);
            rig.assert_alive(&connection.after(0, 1));
            rig.wait(70_000);
            assert_eq!(rig.flows(), 0);
        }
    });
}

#[test]
fn a_reset_closes_a_half_closed_flow_and_a_new_connection_takes_its_tuple() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        let connection = finished(case, rig, 1, CLIENT_ISN);
        let connection = download(rig, connection, 10);
        rig.forward(&connection.client_packet(RST));
        rig.wait(70_000);
        assert_eq!(rig.flows(), 0);

        let connection = finished(case, rig, 1, CLIENT_ISN);
        download(rig, connection, 10);
        let new = rig.open(case, 1, CLIENT_ISN + 500_000);
        rig.complete(&new);
        assert_eq!(new.backend, 12);
    });
}
