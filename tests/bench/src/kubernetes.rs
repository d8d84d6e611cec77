//! The controller with a thousand Gateways, against a real API server and real chassis.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::{Value, json};
use tenbin_lab::{
    cluster::{Cluster, Platform, manifests::*},
    fleet::Layout,
    plan::{Family::V4, NAT},
    wait_until,
};

use crate::report::{percentile, print_table};

const GATEWAYS: u64 = 1000;
const CHANGES: u64 = 300;
const QUIET: Duration = Duration::from_secs(10);
/// The chassis that holds every label.
const SPARE: u8 = 3;

/// The documentation ranges are too small, so these are from the benchmarking range (RFC 2544).
fn label(number: u8, preference: u16) -> String {
    format!(
        "[[labels]]\nname = 'dataplane{number}'\npreference = {preference}\n\
         vip_ranges = ['198.18.{}.0/22']\nnat_addresses = ['{}']\n",
        4 * number,
        NAT.host(V4, number)
    )
}

fn start() -> Platform {
    let holdings = [(1..=2, 200), (3..=4, 200), (1..=4, 100)];
    let holdings = holdings.map(|(labels, rank)| labels.map(|n| label(n, rank)).collect()).into();
    let platform = Platform::new(Layout { holdings, ..Layout::n_plus_one() });
    let fleet = Cluster::example("fleet");
    let reference =
        |n| format!("      - {{kind: CycloudNetworkDataplaneTarget, name: target0{n}}}\n");
    platform.cluster.apply(
        fleet
            .replace("target0", "target1")
            .replace("dataplane1", "dataplane3")
            .replace("dataplane2", "dataplane4"),
    );
    let more = reference(1).replace("t01", "t11") + &reference(2).replace("t02", "t12");
    platform.cluster.apply(fleet + &more);
    for target in ["01", "02", "11", "12"] {
        platform.expect(&format!("dataplanetarget target{target}"), "", &["Ready=True/Ready"]);
    }
    platform
}

/// From sending an EndpointSlice's change until the chassis that has the traffic forwards with it.
fn time_changes(platform: &Platform) -> Result<Vec<f64>> {
    let site = &platform.fleet.site;
    let _ = Arc::unwrap_or_clone(tenbin_api::secrets::crypto()).install_default();
    let ca = reqwest::Certificate::from_pem(&fs::read(site.path("ca.pem"))?)?;
    // A connection is served by the runtime that opened it, and each remote has its own.
    let client = || reqwest::Client::builder().no_proxy().tls_certs_only([ca.clone()]).build();
    let clients = [client()?, client()?];
    let instances = platform.cluster.get("gatewayinstances");
    let (remotes, instances) = ([1, 2].map(|n| site.remote(n)), &instances["items"]);
    let change = |round: u64| {
        let instance = &instances[usize::try_from(round * 3)?];
        let label = instance["spec"]["tenbin"]["label"].as_str().unwrap_or_default();
        let gateway = &instance["metadata"]["ownerReferences"][0]["name"];
        let url = format!(
            "https://127.0.0.1:6443/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/{}",
            gateway.as_str().unwrap_or_default()
        );
        let patch = json!({"endpoints": endpoints("", "", &[12, 13])["endpoints"]});
        let leader = usize::from(label > "dataplane2");
        let http = &clients[leader];
        remotes[leader].call(async |api| {
            let digest =
                async || anyhow::Ok(api.status().await?.label(label).map(|l| l.digest.clone()));
            let (before, start) = (digest().await?, Instant::now());
            let request = http
                .patch(url)
                .timeout(tenbin_lab::PATIENCE)
                .bearer_auth("admin-token")
                .body(patch.to_string());
            request
                .header("content-type", "application/merge-patch+json")
                .send()
                .await?
                .error_for_status()?;
            while digest().await? == before {
                anyhow::ensure!(start.elapsed() < tenbin_lab::PATIENCE, "a change never arrived");
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(start.elapsed().as_secs_f64() * 1e3)
        })
    };
    (0..CHANGES).map(change).collect()
}

pub(crate) fn run() -> Result<()> {
    println!("\nThe controller: {GATEWAYS} Gateways on 4 Targets, each with a route and a Service");
    let platform = start();
    let names = || (0..GATEWAYS).map(|number| format!("g{number}"));
    platform.apply(names().flat_map(|name| service(&name, &[11, 12])));
    let (start, cluster) = (Instant::now(), &platform.cluster);
    platform.apply(names().flat_map(|name| echo_gateway(&name, &name)));
    let applied = start.elapsed();
    wait_until("every Gateway", || {
        cluster.metrics().sum("controller_gateways", &[("programmed", "true")]) == GATEWAYS
    });
    let programmed = start.elapsed();
    let status = platform.fleet.site.remote(SPARE).status();
    let spread: Value = status.labels.iter().map(|label| label.instances).collect();

    let writes = || {
        let metrics = cluster.metrics();
        metrics.total("controller_writes_total") + metrics.total("controller_pushes_total")
    };
    let writes_in = |time| {
        let before = writes();
        std::thread::sleep(time);
        writes() - before
    };
    wait_until("the last statuses", || writes_in(Duration::from_secs(1)) == 0);
    let changes = time_changes(&platform)?;
    wait_until("the last statuses", || writes_in(Duration::from_secs(1)) == 0);

    let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
    let rows = [
        ("kubectl has applied the Gateways and routes after", seconds(applied)),
        ("all are Programmed after", seconds(programmed)),
        ("instances on each Target", spread.to_string()),
        ("endpoint change to chassis, median", format!("{:.0} ms", percentile(&changes, 50))),
        (
            "endpoint change to chassis, 99th percentile",
            format!("{:.0} ms", percentile(&changes, 99)),
        ),
        ("writes and pushes in 10 quiet seconds", writes_in(QUIET).to_string()),
        ("peak memory", format!("{:.0} MiB", platform.controller.memory_mib("VmHWM"))),
    ];
    print_table(["", ""], rows.map(|(name, value)| [name.into(), value]));
    Ok(())
}
