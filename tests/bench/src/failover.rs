//! The pauses that clients see in a failover, and how young a flow can be lost.

use std::{
    io::{Read, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tenbin_lab::{
    crowd::{self, Crowd},
    flat::FlatPair,
    fleet::{ECHO_PORTS, Fleet, Layout},
};

use crate::report::print_table;

const CONNECTIONS: u32 = 1000;
const CRASHES: usize = 10;

fn layout() -> Layout {
    Layout { has_quick_bfd: true, ..Layout::n_plus_one() }
}

/// For each mode: the connections lost, the pause, and the longest wait of one message.
fn row(event: &str, crowds: &[Crowd]) -> [String; 3] {
    let cell = |crowd: &Crowd| {
        let report = crowd.roll_call();
        format!(
            "{} / {} / {}",
            report.lost,
            report.pause.as_millis(),
            report.longest_wait.as_millis()
        )
    };
    [event.into(), cell(&crowds[0]), crowds.get(1).map_or("-".into(), cell)]
}

fn n_plus_one() -> Vec<[String; 3]> {
    let mut fleet = Fleet::with_spare(layout());
    let crowds = ECHO_PORTS
        .map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, CONNECTIONS));
    fleet.push(&fleet.slice(0, 3), &[1, 3]);
    row("", &crowds);
    let mut rows = vec![row("nothing", &crowds)];
    let mut after = |event, fleet: &Fleet, order: &[u8]| {
        fleet.await_order(0, order);
        rows.push(row(event, &crowds));
    };

    fleet.stop(1, SIGKILL);
    after("SIGKILL", &fleet, &[3]);
    fleet.start_again(1);
    after("it takes over again", &fleet, &[1, 3]);
    fleet.chassis(1).process.signal(SIGSTOP);
    after("SIGSTOP", &fleet, &[3]);
    fleet.chassis(1).process.signal(SIGCONT);
    after("SIGCONT", &fleet, &[1, 3]);
    for number in 1..=3 {
        fleet.stop(number, SIGTERM);
        fleet.start_again(number);
        fleet.await_order(0, &[1, 3]);
        fleet.await_order(1, &[2, 3]);
    }
    after("all three restart in turn", &fleet, &[1, 3]);
    let [first, second] = [0, 1].map(|half| Layout::holding(half, 100));
    assert!(fleet.chassis(3).edit(&first, &Layout::holding(0, 300)));
    assert!(fleet.chassis(1).edit(&Layout::holding(0, 200), &(first + &second)));
    fleet.await_order(1, &[2, 1]);
    assert!(fleet.chassis(3).edit(&second, ""));
    after("the spare's role moves", &fleet, &[3, 1]);
    [2, 3].into_iter().for_each(|number| fleet.stop(number, SIGKILL));
    after("both active chassis die", &fleet, &[1]);
    rows
}

fn ecmp() -> [[String; 3]; 2] {
    let mut fleet = Fleet::of_equals(layout());
    let crowd = [Crowd::open(&fleet.lab().client, &Fleet::vips(0), ECHO_PORTS[0].1, CONNECTIONS)];
    fleet.push(&fleet.direct_slice(3), &[1, 2]);
    row("", &crowd);
    fleet.stop(2, SIGKILL);
    fleet.await_routes(0, &[1]);
    let removed = row("one of two equals dies", &crowd);
    fleet.start_again(2);
    fleet.await_routes(0, &[1, 2]);
    [removed, row("it joins again", &crowd)]
}

fn flat_pair() -> Vec<[String; 3]> {
    let mut pair = FlatPair::new("");
    let (crowds, mut rows) = (pair.crowds(CONNECTIONS), vec![]);
    pair.push(&pair.slice(3));
    row("", &crowds);
    for (event, signal) in [("SIGKILL", SIGKILL); 3].into_iter().chain([("SIGTERM", SIGTERM)]) {
        pair.chassis[0].stop(signal);
        pair.await_answerer(2, &[2]);
        rows.push(row(event, &crowds));
        pair.chassis[0].start_again();
        pair.await_spare(1);
        rows.push(row("it takes over again", &crowds));
    }
    rows
}

/// Opens `nat` connections as fast as one client can while the chassis is killed. Returns how many
/// there were, and the age at the kill of each that was lost.
fn crash_among_newcomers(fleet: &mut Fleet) -> (usize, Vec<Duration>) {
    let (client, is_killed) = (fleet.lab().client.clone(), AtomicBool::new(false));
    let (killed, opened) = thread::scope(|scope| {
        let arrivals = scope.spawn(|| {
            let arrive = || {
                (
                    crowd::connect(&client, (Fleet::vips(0)[0], ECHO_PORTS[1].1).into()),
                    Instant::now(),
                )
            };
            std::iter::repeat_with(arrive)
                .take_while(|_| !is_killed.load(Relaxed))
                .collect::<Vec<_>>()
        });
        thread::sleep(Duration::from_millis(rand::random_range(200..300)));
        fleet.chassis(1).process.signal(SIGKILL);
        is_killed.store(true, Relaxed);
        (Instant::now(), arrivals.join().expect("the arrivals"))
    });
    fleet.member(1).chassis.process.wait();
    // The spare resets the lost ones once it has stopped waiting for their records.
    let opened: Vec<_> =
        opened.into_iter().filter_map(|(stream, at)| Some((stream.ok()?, at))).collect();
    opened.iter().for_each(|(stream, _)| drop((&*stream).write_all(b"x")));
    let lost = opened.iter().filter(|(stream, _)| (&*stream).read_exact(&mut [0]).is_err());
    (opened.len(), lost.map(|&(_, at)| killed - at).collect())
}

pub(crate) fn run() {
    println!("\nFailover with BFD at 100 ms x 3, and {CONNECTIONS} connections in each mode");
    println!("Lost / pause in ms / longest wait of one message in ms");
    print_table(["event", "gre", "nat"], n_plus_one().into_iter().chain(ecmp()));
    println!("\nThe same on a flat pair, with no routing daemon");
    print_table(["event", "l2", "nat"], flat_pair());

    let (mut fleet, mut opened, mut ages) = (Fleet::with_spare(layout()), 0, vec![]);
    for _ in 0..CRASHES {
        let (count, lost) = crash_among_newcomers(&mut fleet);
        opened += count;
        ages.extend(lost);
        fleet.start_again(1);
        fleet.await_order(0, &[1, 3]);
    }
    let oldest = 1e3 * ages.iter().max().map_or(0.0, Duration::as_secs_f64);
    println!(
        "\nIn {CRASHES} crashes, {} of {opened} new connections were lost; the oldest was {oldest:.1} ms old",
        ages.len()
    );
}
