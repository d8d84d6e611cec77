//! How long a peer takes to copy a million flows, and what that costs the workers.

use std::time::{Duration, Instant};

use anyhow::Result;
use tenbin_lab::{Chassis, Options, Site, wait_until};

use crate::{
    forwarder::{self, balancing},
    memif::Link,
    report::print_table,
    traffic::{FRAME_LEN, Template},
};

const FLOWS: u64 = 1_000_000;
/// Longer than it takes to prove a flow.
const ROUND: Duration = Duration::from_millis(1100);

fn start(site: &Site, number: u8, mode: &str) -> Result<(Chassis, Link)> {
    let (_folder, socket, device) = forwarder::port()?;
    let mut settings = site.settings(number, &[]);
    (settings.ports[0].0, settings.labels, settings.flows) = (device, None, 2_200_000);
    let host = Chassis::host_with_known_gateways(forwarder::MAC);
    site.connect(&host, number);
    let chassis = Chassis::start(host, settings.write(&site.folder_of(number), &balancing(mode)));
    Ok((chassis, Link::accept(&socket)?))
}

fn send_every_flow(link: &mut Link) {
    let (template, mut flows) = (Template::new(), 0..FLOWS);
    while !flows.is_empty() {
        link.receive(|_| {});
        link.send::<FRAME_LEN>(64, || template.packet(flows.next().unwrap_or(0)));
    }
}

fn measure(mode: &str) -> Result<[String; 5]> {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let ((_sender, mut link), (receiver, _link)) = (start(&site, 1, mode)?, start(&site, 2, mode)?);
    for _ in 0..2 {
        send_every_flow(&mut link);
        std::thread::sleep(ROUND);
    }
    let busy = || {
        [1, 2].map(|n| {
            site.remote(n)
                .call(async |api| api.traffic(&Default::default()).await)
                .expect("counters")
                .busy_seconds[0]
        })
    };
    let (before, start) = (busy(), Instant::now());
    let peer = Site::address(1);
    receiver.edit("[api]", &format!("[sync]\npeers = ['{peer}']\nca = '../ca.pem'\n[api]"));
    wait_until("the bulk copy", || receiver.metrics().total("sync_bulk_copies_total") == 1);
    let (seconds, after) = (start.elapsed().as_secs_f64(), busy());
    let [sending, receiving] =
        [0, 1].map(|n| format!("{:.1}%", 100.0 * (after[n] - before[n]) / seconds));
    Ok([
        mode.into(),
        receiver.metrics().total("listener_flows").to_string(),
        format!("{seconds:.2}"),
        sending,
        receiving,
    ])
}

pub(crate) fn run() -> Result<()> {
    println!("\nA bulk copy between two chassis of one worker each");
    print_table(
        ["mode", "flows", "seconds", "sender's worker", "receiver's worker"],
        [measure("gre")?, measure("nat")?],
    );
    Ok(())
}
