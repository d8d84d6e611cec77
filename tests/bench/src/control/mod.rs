//! The control side at 1,000 and at 10,000 listeners.

mod busy;
mod routes;
mod tls_probes;

use std::{
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::SmallRng, seq::index::sample};
use serde_json::{Value, json};
use tenbin_api::{Condition, LabelState};
use tenbin_lab::{Chassis, Options, Remote, Site, listener, plan::Family::V4};

use crate::report::{percentile, print_table};

const SIZES: [u32; 2] = [1000, 10_000];
const BACKENDS_EACH: usize = 10;
const PATCHES: u32 = 1500;
const PROBE_WINDOW: Duration = Duration::from_secs(10);
const ROWS: [&str; 10] = [
    "first push, s",
    "change to one instance, median ms",
    "change to one instance, 99th percentile ms",
    "scrape, s",
    "scrape, MB",
    "peak memory of the process, MiB",
    "probes a second",
    "% of a core in all but the worker: with no probes",
    "% of a core in all but the worker: added by probes",
    "% of the worker's time, with probes",
];

/// The documentation ranges are too small, so these are from the benchmarking range (RFC 2544).
fn vip(number: u32) -> Ipv4Addr {
    (u32::from(Ipv4Addr::new(198, 18, 0, 1)) + number).into()
}

fn backend(number: usize) -> Ipv4Addr {
    (u32::from(Ipv4Addr::new(198, 19, 0, 1)) + u32::try_from(number).expect("a small number"))
        .into()
}

/// No two listeners have the same backends, so none shares its Maglev table.
fn instance(number: u32, size: u32, random: &mut SmallRng) -> Value {
    let backends =
        sample(random, size as usize, BACKENDS_EACH).into_iter().map(|n| backend(n).into());
    let listeners = [listener("TCP", 80, "nat", backends)];
    json!({"name": format!("tenant-{number}/web/0"), "addresses": [vip(number)], "listeners": listeners})
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let (start, result) = (Instant::now(), work());
    (start.elapsed().as_secs_f64(), result)
}

fn percent_outside_workers(chassis: &Chassis) -> f64 {
    let (window, used) = timed(|| {
        let start = chassis.seconds_outside_workers();
        std::thread::sleep(PROBE_WINDOW);
        chassis.seconds_outside_workers() - start
    });
    100.0 * used / window
}

fn start() -> (Site, Chassis) {
    let site = Site::new(Options { backends: 1, ..Options::new(1, &["nat"]) });
    let server = &site.lab.backends[0];
    server.host.sh("ip route add local 198.19.0.0/16 dev lo");
    site.lab.router.sh(&format!("ip route add 198.19.0.0/16 via {}", server.address(V4)));
    let label =
        "[[labels]]\nname = 'a'\nvip_ranges = ['198.18.0.0/16']\nnat_addresses = ['192.0.2.65']\n";
    let chassis = site.start(&site.settings(1, &[label.into()]));
    chassis.wait_until_ready();
    (site, chassis)
}

fn slice(size: u32, random: &mut SmallRng) -> Value {
    json!({"label": "a", "instances": (0..size).map(|n| instance(n, size, random)).collect::<Value>()})
}

/// Changes one instance after another, and returns the milliseconds that each took.
fn change_instances(remote: &Remote, size: u32, random: &mut SmallRng) -> Vec<f64> {
    let change = |round| {
        let patch = json!({"upsert": [instance(round * 7 % size, size, random)]});
        1e3 * timed(|| remote.patch("a", &patch).expect("a patch")).0
    };
    (0..PATCHES).map(change).collect()
}

fn measure(size: u32) -> [f64; ROWS.len()] {
    let (site, chassis) = start();
    let (remote, random) = (site.remote(1), &mut SmallRng::seed_from_u64(1));

    let mut slice = slice(size, random);
    let parsed = serde_json::from_value(slice.clone()).expect("a slice");
    let (first_push, written) =
        timed(|| remote.call(async |api| api.put(&parsed, &Condition::default()).await));
    written.expect("the first push");
    let changes = change_instances(&remote, size, random);
    let mut scrapes = [(); 5].map(|()| timed(|| chassis.metrics().0.len()));
    scrapes.sort_by(|a, b| a.0.total_cmp(&b.0));

    let idle = percent_outside_workers(&chassis);
    // Every backend is in some listener, but for a few in a hundred thousand.
    for instance in slice["instances"].as_array_mut().expect("a list") {
        instance["listeners"][0]["healthCheck"] = json!({"intervalMillis": 2000});
    }
    remote.put(&slice);
    remote.label_when("a", LabelState::Announced);
    let all_up = || !chassis.metrics().values("backend_up", &[]).contains(&0);
    tenbin_lab::wait_until("every backend to be up", all_up);
    let counts = || {
        let busy = remote.busy_seconds();
        (Instant::now(), chassis.metrics().total("health_attempts_total") as f64, busy)
    };
    let before = counts();
    let probing = percent_outside_workers(&chassis);
    let after = counts();
    assert!(all_up(), "a backend went down, so the probes did not keep up");
    let elapsed = (after.0 - before.0).as_secs_f64();
    [
        first_push,
        percentile(&changes, 50),
        percentile(&changes, 99),
        scrapes[2].0,
        scrapes[2].1 as f64 / 1e6,
        chassis.process.memory_mib("VmHWM"),
        (after.1 - before.1) / elapsed,
        idle,
        probing - idle,
        100.0 * (after.2 - before.2) / elapsed,
    ]
}

pub(crate) fn run() {
    println!(
        "\nThe control side, with {BACKENDS_EACH} backends a listener and as many backends as listeners"
    );
    let [small, large] = SIZES.map(measure);
    let rows = ROWS.iter().zip(small).zip(large).map(|((name, small), large)| {
        [
            name.to_string(),
            format!("{small:.2}"),
            format!("{large:.2}"),
            format!("{:.1}", large / small),
        ]
    });
    print_table(["listeners", "1,000", "10,000", "ratio"], rows);
    busy::run(SIZES[1]);
    routes::run();
    tls_probes::run();
}
