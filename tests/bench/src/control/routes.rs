//! What routes on the management link cost a chassis that has few listeners.

use std::{
    fs,
    net::Ipv4Addr,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use nix::{time::clock_getcpuclockid, unistd::Pid};
use rand::{SeedableRng, rngs::SmallRng};
use tenbin_api::LabelState;
use tenbin_lab::{Chassis, Host, Site, output_of};

use super::{slice, start, timed};
use crate::report::print_table;

const LISTENERS: u32 = 10;
const ROUTES: u32 = 200_000;
/// The chassis may still be catching up after the last route.
const AFTERMATH: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_millis(20);
const ROWS: [&str; 4] =
    ["seconds", "longest /healthz, ms", "longest /metrics, ms", "CPU time of the process, s"];

/// Commands for `ip`, one for each of some host routes on the management link.
pub(super) struct Batch(PathBuf);

impl Batch {
    pub(super) fn new(site: &Site, verb: &str, routes: u32) -> Self {
        // The benchmarking range is too small too.
        let address = |number| Ipv4Addr::from(u32::from(Ipv4Addr::new(10, 0, 0, 0)) + number);
        let lines = (0..routes).map(|n| format!("route {verb} {} dev management\n", address(n)));
        let path = site.path(format!("{verb}-routes"));
        fs::write(&path, lines.collect::<String>()).expect("to write the routes");
        Self(path)
    }

    pub(super) fn apply(&self, host: &Host) {
        output_of(host.command("ip").arg("-batch").arg(&self.0));
    }
}

fn cpu_seconds(chassis: &Chassis) -> f64 {
    let process = Pid::from_raw(chassis.process.id().cast_signed());
    let used = clock_getcpuclockid(process).and_then(|clock| clock.now());
    Duration::from(used.expect("its CPU time")).as_secs_f64()
}

fn measure(chassis: &Chassis, work: impl FnOnce() + Send) -> [f64; ROWS.len()] {
    let (began, used) = (Instant::now(), cpu_seconds(chassis));
    let [health, metrics] = thread::scope(|scope| {
        let work = scope.spawn(|| {
            work();
            thread::sleep(AFTERMATH);
        });
        let longest_answer = |path| {
            let answers = (0..).take_while(|_| !work.is_finished()).map(|_| {
                thread::sleep(POLL_PAUSE);
                1e3 * timed(|| chassis.get(path).expect("an answer")).0
            });
            answers.fold(0.0, f64::max)
        };
        thread::scope(|scope| {
            let polls =
                ["/healthz", "/metrics"].map(|path| scope.spawn(move || longest_answer(path)));
            polls.map(|poll| poll.join().expect("answers"))
        })
    });
    [began.elapsed().as_secs_f64(), health, metrics, cpu_seconds(chassis) - used]
}

pub(super) fn run() {
    let (site, chassis) = start();
    let (remote, batch) = (site.remote(1), Batch::new(&site, "add", ROUTES));
    remote.put(&slice(LISTENERS, &mut SmallRng::seed_from_u64(1)));
    remote.label_when("a", LabelState::Announced);
    let (quiet, flooded) =
        (measure(&chassis, || {}), measure(&chassis, || batch.apply(&chassis.host)));

    println!(
        "\nAt {LISTENERS} listeners, while routes are added on the management link and for {AFTERMATH:?} more"
    );
    let rows = ROWS.iter().zip(quiet).zip(flooded).map(|((name, quiet), flooded)| {
        [name.to_string(), format!("{quiet:.2}"), format!("{flooded:.2}")]
    });
    print_table(["routes", "none", "200,000"], rows);
}
