//! Flows that move to a spare at each stage of their header.

use nix::sys::signal::Signal::SIGKILL;
use tenbin_lab::{
    Process,
    fleet::{Fleet, LABELS, Layout},
    slice, wait_until,
};

use super::{
    client::{Client, Opening::*},
    rule::{AFTER_SYN_ACK, HEADER, Rule},
    servers::{Server, start_nginx_and_haproxy},
};

/// lb01 and its spare lb02, with listeners for this many backends.
fn start(backends: usize) -> (Vec<[Process; 2]>, Fleet) {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]);
    let fleet = Fleet::new(Layout { holdings: holdings.into(), ..Layout::n_plus_one() });
    let backends = &fleet.lab().backends[..backends];
    let servers = backends.iter().map(|b| start_nginx_and_haproxy(fleet.lab(), b)).collect();
    let mut slice = slice(backends.iter().flat_map(Server::listeners));
    slice["label"] = LABELS[0].into();
    fleet.push(&slice, &[1, 2]);
    fleet.await_order(0, &[1, 2]);
    fleet.await_sync(2, 1);
    (servers, fleet)
}

#[test]
fn a_crash_before_or_after_the_header_loses_no_connection() {
    let (_servers, mut fleet) = start(3);
    let [after, before, between] = &fleet.lab().backends[..] else { unreachable!() };
    let settled = Client::open_all(fleet.lab(), after, &[Listens, Speaks]);
    settled.iter().for_each(Client::assert_known);

    // With cookies and a silent client, neither end repeats anything: only the spare can.
    after.host.sh("sysctl -qw net.ipv4.tcp_syncookies=2");
    let (mut pending, mut losses) = (vec![], vec![]);
    for (backend, hook, packets, openings) in [
        (after, "input", HEADER, &[Listens][..]),
        (before, "input", HEADER, &[Listens, Speaks]),
        // These have their header, but no chassis can tell.
        (between, "output", AFTER_SYN_ACK, &[Listens, Speaks]),
    ] {
        let loss = Rule::lose_all(&backend.host, hook, packets);
        let clients = Client::open_all(fleet.lab(), backend, openings);
        wait_until("the losses", || loss.packets() >= clients.len());
        pending.extend(clients);
        losses.push(loss);
    }
    fleet.chassis(2).metrics_when("the spare's copies", |metrics| {
        metrics.total("listener_flows") == (settled.len() + pending.len()) as u64
    });

    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[2]);
    drop(losses);
    pending.iter().for_each(Client::assert_known);
    settled.iter().for_each(Client::assert_works);
}

#[test]
fn a_handshake_that_spans_a_drain_gets_its_header_from_the_spare() {
    let (_servers, fleet) = start(1);
    let (lab, backend) = (fleet.lab(), &fleet.lab().backends[0]);
    let loss = Rule::lose_all(&lab.router, "forward", "iifname edge tcp flags & syn == 0");
    let headers = Rule::count(&backend.host, "input", HEADER);
    let clients = Client::open_all(lab, backend, &[Listens, Speaks]);
    fleet.site.remote(1).drain(false).unwrap();
    fleet.await_routes(0, &[2]);
    assert!(loss.packets() >= clients.len() && headers.packets() == 0);
    drop(loss);
    clients.iter().for_each(Client::assert_known);
}
