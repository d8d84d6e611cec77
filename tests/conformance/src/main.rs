//! Runs Gateway API's conformance suite in the lab. `scripts/conformance` builds and runs it.

mod container;
mod kubelet;
mod logs;
mod network;
mod suite;

use std::{fs, path::PathBuf, process::ExitCode};

use clap::Parser;
use tenbin_lab::{
    Site,
    cluster::{Cluster, Platform},
    fleet::Layout,
    plan::{CLIENT, CLIENTS, GATEWAY},
    project,
};

use crate::{
    kubelet::Kubelet,
    suite::{REPORT, Verdicts},
};

const CLASS: &str = "application";
const CONTROLLERS: &str = "deployment,replicaset,endpointslice,garbagecollector,namespace";

/// Runs Gateway API's conformance suite against the controller, chassis and proxies, in network
/// namespaces. The logs and the report go to target/conformance/results.
#[derive(Parser)]
#[command(name = "scripts/conformance")]
struct Arguments {
    /// Run only these tests, such as HTTPRouteWeight, and write no report
    tests: Vec<String>,
    /// More of the suite's own flags, such as --debug
    #[arg(last = true)]
    flags: Vec<String>,
}

/// One of the Go programs that the script has built.
fn built(name: &str) -> PathBuf {
    project("target/conformance").join(name)
}

fn output(name: &str) -> PathBuf {
    built("results").join(name)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    println!("Starting three chassis with BIRD, two proxies, Kubernetes and tenbin-controller...");
    let mut platform = Platform::installed_by(Layout::n_plus_one(), |site| {
        let cluster = Cluster::new(site);
        (cluster.start_controller_with(1, "--dns-listen 127.0.0.1:53"), cluster)
    });
    let mut proxies = platform.with_proxies(2);
    let (site, cluster) = (&platform.fleet.site, &platform.cluster);
    let _manager = cluster.start_controller_manager(CONTROLLERS);
    let mut kubelet = Kubelet::new(site, cluster);
    make_operator_the_client(site);
    platform.await_targets();
    // The suite reads the class's features once, without waiting for them.
    platform.expect(&format!("gatewayclass {CLASS}"), "", &["Accepted=True/Accepted"]);

    let (status, verdicts) = suite::run(site, CLASS, &arguments, || kubelet.step());
    keep_results(site);
    summarize(&verdicts);
    // Its peer would hide a daemon's crash from the suite.
    let chassis = platform.fleet.members.iter_mut().map(|member| &mut member.chassis.process);
    let proxies = proxies.iter_mut().map(|proxy| &mut proxy.process);
    for daemon in chassis.chain(proxies).chain([&mut platform.controller]) {
        assert_eq!(daemon.exit_status(), None, "a daemon has ended");
    }
    if !status.success() {
        println!("The suite failed. Its report counts a failed parallel test as passed.");
        return status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into();
    }
    let has_passed = |test: &&String| verdicts.get(*test).is_some_and(|verdict| verdict == "PASS");
    if let Some(test) = arguments.tests.iter().find(|test| !has_passed(test)) {
        println!(
            "{test} did not run: the suite has no such test, or the class lacks its features."
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The suite needs both the API server and the VIPs.
fn make_operator_the_client(site: &Site) {
    site.lab.client.sh(&format!("ip link set eth0 name uplink netns {}", site.operator.path()));
    let addresses = CLIENTS.assign(CLIENT, "uplink") + &CLIENTS.route(None, GATEWAY);
    site.operator.sh(&format!("ip link set uplink up\n{addresses}"));
}

/// Copies the report and the logs out of the lab's folder, and out of each daemon's in it.
fn keep_results(site: &Site) {
    let entries = |folder: &PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let top = site.lab.folder().to_owned();
    let paths: Vec<_> = entries(&top).map(|entry| entry.path()).collect();
    let below = paths.iter().flat_map(entries).map(|entry| entry.path());
    for path in paths.iter().cloned().chain(below) {
        let name =
            path.strip_prefix(&top).expect("a path below").to_string_lossy().replace('/', "-");
        if name == REPORT || name.ends_with(".log") {
            // Not `fs::copy`, which would keep the report for root alone.
            fs::write(output(&name), fs::read(&path).expect("to read")).expect("to write");
        }
    }
}

fn summarize(verdicts: &Verdicts) {
    let with = |wanted: &str| -> Vec<_> {
        verdicts.iter().filter(|(_, v)| *v == wanted).map(|(test, _)| test.as_str()).collect()
    };
    let [passed, failed, skipped] = ["PASS", "FAIL", "SKIP"].map(with);
    println!("\n{} passed, {} failed, {} skipped.", passed.len(), failed.len(), skipped.len());
    failed.iter().for_each(|test| println!("FAIL {test}"));
    println!("The results are in target/conformance/results.");
}
