//! Open connections through crashes and planned work, with real BIRD or FRR and real TCP.

/// Makes a test for BIRD and one for FRR, from a function that takes the daemon.
macro_rules! with_each_daemon {
    ($test:ident) => {
        mod $test {
            #[test]
            fn bird() {
                super::$test(tenbin_lab::RoutingDaemon::Bird);
            }

            #[test]
            fn frr() {
                super::$test(tenbin_lab::RoutingDaemon::Frr);
            }
        }
    };
}

mod crashes;
mod daemons;
mod faults;
mod fields;
mod flow_log;
mod layer2;
mod planned;
mod resets;
mod routes;
mod trunk;
#[cfg(feature = "upgrade")]
mod upgrades;
mod withdrawals;

use std::{
    collections::VecDeque,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use tenbin_lab::{
    Host, alongside,
    crowd::{self, Crowd},
    fleet::{ECHO_PORTS, Fleet},
};

/// This many connections in each mode to a label. Then a backend is added, so that the hash alone
/// would send a third of them astray.
fn pinned_crowds(fleet: &Fleet, half: u8, holders: &[u8], count: u32) -> Vec<Crowd> {
    let crowds = ECHO_PORTS
        .map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(half), port, count));
    fleet.push(&fleet.slice(half, 3), holders);
    assert_none_lost(&crowds, "a push");
    crowds.into()
}

#[track_caller]
fn assert_none_lost(crowds: &[Crowd], event: &str) {
    let lost: Vec<_> = Crowd::roll_call_of(crowds).iter().map(|report| report.lost).collect();
    assert!(lost.iter().all(|&lost| lost == 0), "{event} lost {lost:?}");
}

/// Opens connections to both labels in both modes all through `work`. Each must carry data at once,
/// and again a little later.
fn with_newcomers(client: &Host, work: impl FnOnce()) {
    let vips = [0, 1].map(Fleet::vips).concat();
    let arrive = |port, goes_on: &dyn Fn() -> bool| {
        let assert_works = |mut stream: TcpStream| {
            stream
                .write_all(b"x")
                .and_then(|()| stream.read_exact(&mut [0]))
                .expect("a young connection");
        };
        let mut open = VecDeque::new();
        for &vip in vips.iter().cycle() {
            open.push_back(
                crowd::connect(client, SocketAddr::new(vip, port)).expect("a new connection"),
            );
            if !goes_on() {
                break;
            }
            open.drain(..open.len().saturating_sub(20)).for_each(assert_works);
            // The pace of arrivals.
            thread::sleep(Duration::from_millis(10));
        }
        open.into_iter().for_each(assert_works);
    };
    let [(_, gre), (_, nat)] = ECHO_PORTS;
    alongside(|goes_on| arrive(gre, goes_on), || alongside(|goes_on| arrive(nat, goes_on), work));
}
