//! How long a peer takes to copy a million flows, and what that costs the workers.

use std::time::{Duration, Instant};

use anyhow::Result;
use tenbin_lab::{Chassis, HugePages, Options, Site, wait_until};

use crate::{
    memif::{Link, Listener, MAC},
    report::print_table,
    template::Template,
    traffic::{Mode, Traffic},
};

const FLOWS: u32 = 1_000_000;
/// Longer than it takes to prove a flow.
const ROUND: Duration = Duration::from_millis(1100);

fn start(site: &Site, number: u8, traffic: &Traffic) -> Result<(Chassis, Link)> {
    let (folder, mut settings) =
        (site.folder_of(number), site.settings(number, &[traffic.label()]));
    let socket = Listener::bind(&folder)?;
    (settings.ports[0].0, settings.flows) = (socket.device(), [2_200_000, 1000]);
    // Zero-copy memif needs them.
    settings.huge_pages = true;
    let host = Chassis::host_with_known_gateways(MAC);
    site.connect(&host, number);
    let chassis = Chassis::start(host, settings.write(&folder, &serde_json::Value::Null));
    let link = Link::accept(&socket)?;
    site.remote(number).put(&traffic.slice());
    chassis.wait_until_ready();
    Ok((chassis, link))
}

fn measure(name: &str, mode: Mode) -> Result<[String; 5]> {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let traffic = Traffic { mode, ..Traffic::gre(FLOWS) };
    let ((_sender, mut link), (receiver, _link)) =
        (start(&site, 1, &traffic)?, start(&site, 2, &traffic)?);
    let template = Template::new(traffic);
    for _ in 0..2 {
        link.pass_through(
            FLOWS,
            |flow, head| template.write(traffic.ends(flow), head),
            |frame| traffic.could_return(frame.len()),
        );
        std::thread::sleep(ROUND);
    }
    let busy = || [1, 2].map(|n| site.remote(n).busy_seconds());
    let (before, start) = (busy(), Instant::now());
    let peer = Site::address(1);
    receiver.edit("[api]", &format!("[sync]\npeers = ['{peer}']\nca = '../ca.pem'\n[api]"));
    wait_until("the bulk copy", || receiver.metrics().total("sync_bulk_copies_total") == 1);
    let (seconds, after) = (start.elapsed().as_secs_f64(), busy());
    let [sending, receiving] =
        [0, 1].map(|n| format!("{:.1}%", 100.0 * (after[n] - before[n]) / seconds));
    Ok([
        name.into(),
        receiver.metrics().total("listener_flows").to_string(),
        format!("{seconds:.2}"),
        sending,
        receiving,
    ])
}

pub(crate) fn run() -> Result<()> {
    let _pages = HugePages::reserve(256);
    println!("\nA bulk copy between two chassis of one worker each");
    print_table(
        ["mode", "flows", "seconds", "sender's worker", "receiver's worker"],
        [measure("gre", Mode::Gre)?, measure("nat", Mode::Nat)?],
    );
    Ok(())
}
