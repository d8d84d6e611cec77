//! How short BFD's timers can be before a flood brings false alarms, and the pause that each gives.

use std::{
    net::UdpSocket,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal::SIGKILL;
use tenbin_lab::{
    Host, alongside,
    crowd::Crowd,
    fleet::{ECHO_PORTS, Fleet, Layout},
    listener,
    plan::Family,
};

use crate::report::{percentile, print_table};

/// The interval in milliseconds, and the multiplier.
const TIMERS: [(u32, u32); 6] = [(100, 3), (50, 3), (25, 3), (10, 8), (10, 5), (10, 3)];
const FLOOD: Duration = Duration::from_secs(60);
const FLOOD_PORT: u16 = 9;
const CRASHES: usize = 5;

/// As fast as the kernel takes it, which keeps every core busy.
fn under_flood<T>(client: &Host, work: impl FnOnce() -> T) -> T {
    let flood = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let sockets = Vec::from_iter((0..64).map(|_| client.udp_socket(Family::V4)));
        let (start, to) = (Instant::now(), (Fleet::vips(0)[0], FLOOD_PORT));
        let is_on = |_: &&UdpSocket| goes_on() && start.elapsed() < 2 * FLOOD;
        let packets = sockets.iter().cycle().take(100_000_000).take_while(is_on);
        packets.for_each(|socket| drop(socket.send_to(&[0; 18], to)));
    };
    alongside(flood, work).1
}

fn row((millis, multiplier): (u32, u32)) -> [String; 5] {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
    let mut fleet = Fleet::new(Layout { holdings, has_quick_bfd: true, ..Layout::n_plus_one() });
    let (mut slice, client) = (fleet.slice(0, 2), fleet.lab().client.clone());
    let backends = fleet.lab().backend_addresses(&[Family::V4]);
    let listeners = slice["instances"][0]["listeners"].as_array_mut().expect("a list");
    listeners.push(listener("UDP", FLOOD_PORT, "gre", backends));
    fleet.push(&slice, &[1, 2]);
    fleet.await_order(0, &[1, 2]);
    fleet.retime_bfd(millis, multiplier);
    let crowd = Crowd::open(&client, &Fleet::vips(0), ECHO_PORTS[1].1, 1000);

    let counts = |fleet: &Fleet| {
        let chassis = [1, 2].map(|number| fleet.chassis(number));
        let alarms = chassis.map(|it| it.process.log().matches("no BGP session up").count() as u64);
        [alarms, chassis.map(|it| it.metrics().total("received_packets_total"))]
            .map(|it| it[0] + it[1])
    };
    let before = counts(&fleet);
    under_flood(&client, || thread::sleep(FLOOD));
    let [alarms, packets] = [0, 1].map(|index| counts(&fleet)[index] - before[index]);

    let pauses = [(); CRASHES].map(|()| {
        fleet.await_order(0, &[1, 2]);
        crowd.roll_call();
        fleet.stop(1, SIGKILL);
        fleet.await_routes(0, &[2]);
        let pause = crowd.roll_call().pause;
        fleet.start_again(1);
        1e3 * pause.as_secs_f64()
    });
    [
        format!("{millis} ms x {multiplier}"),
        format!("{:.0}", packets as f64 / FLOOD.as_secs_f64() / 1e3),
        alarms.to_string(),
        format!("{:.0}", percentile(&pauses, 50)),
        format!("{:.0}", percentile(&pauses, 100)),
    ]
}

pub(crate) fn run() {
    println!("\nBFD through {} s of flood, and the pause in {CRASHES} crashes", FLOOD.as_secs());
    let header = ["timers", "flood, kpps", "false alarms", "median pause, ms", "longest"];
    print_table(header, TIMERS.map(row));
}
