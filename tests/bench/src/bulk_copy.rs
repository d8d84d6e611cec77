//! How long a peer takes to copy a million flows, and how fast a worker forwards meanwhile.
//!
//! A busy worker replays a capture in a loop, so it is never idle and no CPU goes to a generator.
//! It has one CPU to itself. All else, of both chassis, shares the other.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use tenbin_forward::{Flow, FlowDetail, Millis, Phase, SeenBy, Service, State};
use tenbin_lab::{
    Chassis, Metrics, Options, PATIENCE, Site,
    plan::{Family::V4, NAT},
};
use tenbin_packets::pcap;
use tenbin_slice::Protocol;
use tenbin_sync::{Beat, Format};

use crate::{
    Cpus,
    report::print_table,
    template::Template,
    traffic::{HEAD_LEN, Mode, PORT, Traffic},
};

const FLOWS: u32 = 1_000_000;
/// Each takes a buffer from the port's pool.
const LOOPED_FLOWS: u32 = 1024;
/// Of DPDK's first pcap port.
const MAC: [u8; 6] = [2, b'p', b'c', b'a', b'p', 0];
/// For the rate with no copy, before it and again after it.
const CALM: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Busy {
    Neither,
    Sender,
    Receiver,
}

/// Established flows, as a clean stop would have saved them.
fn write_flows(path: &Path, traffic: &Traffic) -> Result<()> {
    let backends: Vec<_> = traffic.backends().collect();
    let (phase, witness) = (Phase::Established, SeenBy::Us);
    let state = State { phase, sequence: 0, renew_at: Millis(400_000), witness, guessed: false };
    let service = Service { address: traffic.vip(0), protocol: Protocol::Udp, port: PORT };
    let flows = (0..FLOWS).zip((2000..).flat_map(|port| backends.iter().map(move |&b| (b, port))));
    let flows = flows.map(|(number, (backend, nat_port))| {
        let client = traffic.socket(traffic.ends(number).from);
        let nat = (traffic.mode == Mode::Nat).then(|| SocketAddr::new(NAT.host(V4, 1), nat_port));
        (
            Flow { service, client, backend: (backend, PORT).into(), nat, state },
            FlowDetail::default(),
        )
    });
    let (format, unix_millis) = (Format::Version2, SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
    let mut stream = format.preamble().to_vec();
    format.put_beat(&mut stream, &Beat { unix_millis: unix_millis.try_into()?, ..Beat::default() });
    format.put_flows(&mut stream, "bench", &Vec::from_iter(flows));
    Ok(fs::write(path, stream)?)
}

/// Of flows other than the million.
fn write_capture(path: &Path, traffic: &Traffic, flows: u32) {
    let template = Template::new(*traffic);
    let frame = |flow| {
        let mut head = [0; HEAD_LEN];
        template.write(traffic.ends(FLOWS + flow), &mut head);
        head[..MAC.len()].copy_from_slice(&MAC);
        head
    };
    let frames: Vec<_> = (0..flows).map(frame).collect();
    pcap::write(path, frames.iter().map(|frame| (Duration::ZERO, &frame[..])));
}

fn start(site: &Site, number: u8, traffic: &Traffic, is_busy: bool, cpu: usize) -> Chassis {
    let label = traffic.label() + "slice = 'slice.yaml'\n";
    let (folder, mut settings) = (site.folder_of(number), site.settings(number, &[label]));
    let capture = folder.join("in.pcap");
    write_capture(&capture, traffic, if is_busy { LOOPED_FLOWS } else { 0 });
    settings.ports[0].0 =
        format!("net_pcap0,rx_pcap={},infinite_rx={}", capture.display(), u8::from(is_busy));
    (settings.cpus, settings.flows) = (vec![cpu], [2_500_000, 1000]);
    let host = Chassis::host_with_known_gateways(&MAC.map(|byte| format!("{byte:02x}")).join(":"));
    site.connect(&host, number);
    // As on a real NIC. Else the kernel's work on each small segment would be half of the copy.
    host.sh("ethtool -K management tx on");
    site.operator.sh(&format!("ethtool -K lb{number:02} tx on"));
    let chassis = Chassis::start(host, settings.write(&folder, &traffic.slice()));
    chassis.wait_until_ready();
    chassis
}

/// Moves a process's threads, but for workers, to one CPU.
fn confine(process: u32, cpu: usize) -> Result<()> {
    for thread in fs::read_dir(format!("/proc/{process}/task"))?.flatten() {
        if fs::read_to_string(thread.path().join("comm")).is_ok_and(|n| !n.starts_with("worker")) {
            let (id, mut only) = (thread.file_name().to_string_lossy().parse()?, CpuSet::new());
            only.set(cpu)?;
            // A pool's thread may just have ended.
            let _ = sched_setaffinity(Pid::from_raw(id), &only);
        }
    }
    Ok(())
}

/// The packets that a chassis forwards during `work`, for each second that its worker has its CPU.
fn rate_during(chassis: &Chassis, work: impl FnOnce()) -> f64 {
    let sample =
        || (chassis.metrics().total("forwarded_packets_total"), chassis.seconds_in_workers());
    let (before, start) = sample();
    work();
    let (after, end) = sample();
    (after - before) as f64 / (end - start)
}

/// From the reload that names the peer until the workers have all its flows.
fn copy(receiver: &Chassis) -> Duration {
    let (peer, start) = (Site::address(1), Instant::now());
    receiver.edit("[api]", &format!("[sync]\npeers = ['{peer}']\nca = '../ca.pem'\n[api]"));
    // Scrapes would take much of the CPU that the copy needs.
    while !receiver.process.log().contains("the bulk copy is complete") {
        assert!(start.elapsed() < PATIENCE, "the bulk copy never ended");
        sleep(POLL);
    }
    start.elapsed()
}

fn measure(name: &str, mode: Mode, busy: Busy, cpus: Cpus) -> Result<[String; 6]> {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let (traffic, state) =
        (Traffic { mode, ..Traffic::gre(FLOWS) }, site.folder_of(1).join("state"));
    fs::create_dir(&state)?;
    write_flows(&state.join("flows"), &traffic)?;
    let [sender, receiver] = [(1, Busy::Sender), (2, Busy::Receiver)].map(|(number, role)| {
        // With no traffic the receiver's worker has the most to do.
        let has_own_cpu = busy == role || (busy, role) == (Busy::Neither, Busy::Receiver);
        let cpu = if has_own_cpu { cpus.forwarder } else { cpus.generator };
        start(&site, number, &traffic, busy == role, cpu)
    });
    let has_all = |metrics: &Metrics| metrics.total("listener_flows") >= FLOWS.into();
    sender.metrics_when("the saved flows", has_all);
    let watched = if busy == Busy::Receiver { &receiver } else { &sender };

    let control_seconds = || sender.seconds_outside_workers() + receiver.seconds_outside_workers();
    let (mut time, mut control, mut rates) = (Duration::ZERO, 0.0, [0.0; 3]);
    for chassis in [&sender, &receiver] {
        confine(chassis.process.id(), cpus.generator)?;
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            crate::pin(cpus.generator);
            // The looped flows become established.
            sleep(CALM);
            let calm = || rate_during(watched, || sleep(CALM));
            let copying = || {
                let before = control_seconds();
                time = copy(&receiver);
                control = control_seconds() - before;
            };
            rates = [calm(), rate_during(watched, copying), calm()];
        });
    });
    ensure!(has_all(&receiver.metrics()), "the receiver lacks some of the flows");
    let [before, during, after] = rates;
    let usual = before.midpoint(after);
    let if_busy = |text| if busy == Busy::Neither { String::new() } else { text };
    Ok([
        name.into(),
        format!("{busy:?}").to_lowercase(),
        format!("{:.2}", time.as_secs_f64()),
        format!("{control:.2}"),
        if_busy(format!("{:.1}", usual / 1e6)),
        if_busy(format!("{:.2}", during / usual)),
    ])
}

pub(crate) fn run(cpus: Cpus) -> Result<()> {
    println!("\nA bulk copy of {FLOWS} flows between two chassis of one worker each");
    let rows = [("gre", Mode::Gre), ("nat", Mode::Nat)].into_iter().flat_map(|(name, mode)| {
        [Busy::Neither, Busy::Sender, Busy::Receiver].map(|busy| measure(name, mode, busy, cpus))
    });
    print_table(
        [
            "mode",
            "at full load",
            "seconds",
            "control CPU seconds",
            "usual Mpps",
            "rate meanwhile / usual",
        ],
        rows.collect::<Result<Vec<_>>>()?,
    );
    Ok(())
}
