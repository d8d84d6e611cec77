//! The second story: a chassis dies under open connections.

use nix::sys::signal::Signal;
use tenbin_lab::{
    BIG_FILE, Process,
    crowd::Crowd,
    fleet::{ECHO_PORTS, Fleet, Layout},
    listener, output_of,
    plan::{FAMILIES, Family::V4},
    wait_until,
};

const CONNECTIONS: u32 = 500;
const DOWNLOADS: usize = 3;

fn show_status(fleet: &Fleet, chassis: &[u8]) {
    let status = output_of(fleet.site.tenbin(chassis).arg("status"));
    status.lines().for_each(|line| println!("   {line}"));
}

fn push(fleet: &Fleet, backends: usize) {
    let mut slice = fleet.slice(0, backends);
    let servers = fleet.lab().backends[..backends].iter();
    let web = listener("TCP", 80, "nat", servers.flat_map(|b| FAMILIES.map(|f| b.address(f))));
    slice["instances"][0]["listeners"].as_array_mut().expect("a list").push(web);
    fleet.push(&slice, &[1, 3]);
}

pub(crate) fn run() {
    println!("\n4. Three chassis behind a router, with BIRD. lb03 is the spare.\n");
    let mut fleet = Fleet::with_spare(Layout { has_quick_bfd: true, ..Layout::n_plus_one() });
    push(&fleet, 2);
    show_status(&fleet, &[1, 2, 3]);

    let lab = fleet.lab();
    let crowds =
        ECHO_PORTS.map(|(_, port)| Crowd::open(&lab.client, &Fleet::vips(0), port, CONNECTIONS));
    let copies: [_; DOWNLOADS] = std::array::from_fn(|n| lab.folder().join(format!("download{n}")));
    let downloads = copies.each_ref().map(|copy| {
        let mut curl = lab.curl_into(V4, BIG_FILE, copy);
        Process::start(curl.args(["--limit-rate", "8M"]), &copy.with_extension("log"))
    });
    wait_until("the downloads to get going", || {
        copies.iter().all(|copy| copy.metadata().is_ok_and(|file| file.len() > 10_000_000))
    });
    push(&fleet, 3);
    crowds.iter().for_each(|crowd| assert_eq!(crowd.roll_call().lost, 0));
    println!(
        "\n   Connections and {} MB downloads are open through lb01.",
        BIG_FILE.len / 1_000_000
    );
    println!("   A backend has been added since, so the hash alone would misplace them.");

    println!("\n5. lb01 is killed with SIGKILL.\n");
    fleet.stop(1, Signal::SIGKILL);
    fleet.await_routes(0, &[3]);
    println!("   {:<16} {:>5} {:>5} {:>8}", "", "OPEN", "LOST", "PAUSE");
    for ((mode, _), crowd) in ECHO_PORTS.iter().zip(&crowds) {
        let (name, report) = (format!("{mode} connections"), crowd.roll_call());
        println!(
            "   {name:<16} {CONNECTIONS:>5} {:>5} {:>5} ms",
            report.lost,
            report.pause.as_millis()
        );
    }
    let finished = downloads
        .into_iter()
        .zip(&copies)
        .filter_map(|(mut curl, copy)| curl.wait().success().then_some(copy));
    let intact = finished.map(|copy| fleet.lab().verify_copy(BIG_FILE, copy)).count();
    println!("   {:<16} {DOWNLOADS:>5} {:>5}\n", "nat downloads", DOWNLOADS - intact);
    show_status(&fleet, &[2, 3]);
}
