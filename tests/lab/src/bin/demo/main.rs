//! Shows Tenbin at work in the lab. `scripts/demo` builds and runs it.

mod failover;
mod kubernetes;

use std::collections::BTreeMap;

use clap::Parser;
use serde_json::Value;
use tenbin_lab::{
    BIG_FILE, Chassis, Lab, Options, Process, binary, listener,
    plan::{FAMILIES, Family::V4, VIP, VIPS},
    slice, wait_for, wait_until,
};

/// Runs Tenbin between a client and its servers in network namespaces, and then kills a chassis.
#[derive(Parser)]
#[command(name = "scripts/demo")]
struct Arguments {
    /// Leave the first lab running until Ctrl-C, and print commands to try
    #[arg(long)]
    keep: bool,
    /// Tell the tenant's story instead, with a real API server
    #[arg(long, conflicts_with = "keep")]
    kubernetes: bool,
}

fn main() {
    let arguments = Arguments::parse();
    if arguments.kubernetes {
        return kubernetes::run();
    }
    println!("Starting a client, routers, three web servers, a DNS server and tenbind...");
    let mut lab = Lab::new(Options { backends: 4, ..Options::new(2, &["gre"]) });
    lab.backends[3].start_dns();
    let chassis = lab.start_chassis(&demo_slice(&lab, None));
    let vip = VIPS.host(V4, VIP);

    println!("\n1. curl http://{vip}/, 120 times. The weights are 1, 1 and 2; the mode is gre.");
    show_spread(&lab);
    println!("   The servers see the client's own address, {}.", lab.whoami(V4).1);

    println!("\n2. dig through nat, over IPv4 and IPv6.");
    for family in FAMILIES {
        println!("   @{:<12} answered by {}", VIPS.host(family, VIP).to_string(), lab.dig(family));
    }

    drain_during_download(&lab, &chassis);

    let metrics = chassis.metrics();
    let [forwarded, dropped] =
        ["forwarded_packets_total", "dropped_packets_total"].map(|m| metrics.total(m));
    println!("\ntenbind forwarded {forwarded} packets and dropped {dropped}.");
    if arguments.keep {
        chassis.apply(&demo_slice(&lab, None));
        suggest_commands(&lab, &chassis);
        loop {
            std::thread::park();
        }
    }
    drop((chassis, lab));
    failover::run();
    println!("\nRemoving the lab.");
}

fn demo_slice(lab: &Lab, drained: Option<usize>) -> Value {
    let mut web = listener("TCP", 80, "gre", lab.backends[..3].iter().map(|b| b.address(V4)));
    web["backends"][2]["weight"] = 2.into();
    if let Some(index) = drained {
        web["backends"][index]["weight"] = 0.into();
    }
    slice([web, listener("UDP", 53, "nat", FAMILIES.map(|family| lab.backends[3].address(family)))])
}

fn show_spread(lab: &Lab) {
    let mut counts: BTreeMap<_, _> =
        lab.backends[..3].iter().map(|b| (format!("backend{}", b.number), 0)).collect();
    (0..120).for_each(|_| *counts.entry(lab.whoami(V4).0).or_default() += 1);
    for (backend, count) in counts {
        println!("   {backend} {count:>4} {}", "#".repeat(count / 2));
    }
}

fn drain_during_download(lab: &Lab, chassis: &Chassis) {
    println!("\n3. A slow download of {} MB begins.", BIG_FILE.len / 1_000_000);
    let flows = || {
        chassis
            .metrics()
            .values("backend_new_flows_total", &[("port", "80"), ("vip", "192.0.2.10")])
    };
    let (before, copy) = (flows(), lab.folder().join("download"));
    let mut curl = lab.curl_into(V4, BIG_FILE, &copy);
    curl.args(["--limit-rate", "15M"]);
    let mut download = Process::start(&mut curl, &lab.folder().join("curl.log"));
    let serving =
        wait_for("the download", || flows().iter().zip(&before).position(|(now, was)| now > was));
    let name = format!("backend{}", lab.backends[serving].number);

    let megabytes = || copy.metadata().map_or(0, |file| file.len()) / 1_000_000;
    wait_until("the download to get going", || megabytes() >= 10);
    chassis.apply(&demo_slice(lab, Some(serving)));
    let done = megabytes();
    println!("   It comes from {name}, which is drained at {done} MB: weight 0, then SIGHUP.");
    println!("   New requests now go to the others:");
    show_spread(lab);
    assert!(download.wait().success(), "the download failed");
    lab.verify_copy(BIG_FILE, &copy);
    println!("   The download finished from {name}, with every byte right.");
}

fn suggest_commands(lab: &Lab, chassis: &Chassis) {
    let sudo = if std::env::var_os("SUDO_USER").is_some() { "sudo " } else { "" };
    let [client, lb] =
        [&lab.client, &chassis.host].map(|host| format!("{sudo}nsenter --net={}", host.path()));
    let (vip, slice) = (VIPS.host(V4, VIP), chassis.slice_path());
    let (slice, tenbin) = (slice.display(), binary("tenbin"));
    println!(
        "\nThe lab runs until Ctrl-C. In another terminal, try:\n\n  \
         {client} curl http://{vip}/\n  \
         {client} dig @{vip} +short TXT whoami.example\n  \
         {lb} curl -s 127.0.0.1:9464/metrics\n  \
         {sudo}{} explain --slice {slice} tcp 203.0.113.10:40000 {vip}:80\n  \
         {sudo}editor {slice} && {sudo}kill -HUP {}\n",
        tenbin.display(),
        chassis.process.id()
    );
}
