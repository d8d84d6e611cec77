//! The controller with ten thousand Gateways, against a real API server and real chassis.

use std::{
    fs,
    net::Ipv4Addr,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use tenbin_lab::{
    Site,
    cluster::{Cluster, Platform, manifests::*},
    fleet::Layout,
    plan::{Family::V4, NAT},
    wait_until,
};

use crate::report::{percentile, print_table};

const GATEWAYS: u32 = 10_000;
const NAMESPACES: u32 = 100;
/// Requests to the API server at once, while the objects are made.
const CREATORS: u32 = 4;
const CHANGES: u32 = 500;
const QUIET: Duration = Duration::from_secs(10);
/// The chassis that holds every label.
const SPARE: u8 = 3;

/// The documentation ranges are too small, so these are from the benchmarking range (RFC 2544).
fn label(number: u8, preference: u16) -> String {
    format!(
        "[[labels]]\nname = 'dataplane{number}'\npreference = {preference}\n\
         vip_ranges = ['198.18.{}.0/20']\nnat_addresses = ['{}']\n",
        16 * number,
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

/// Straight over HTTPS, since `kubectl` would take most of the machine.
struct ApiServer(reqwest::Client);

impl ApiServer {
    /// A connection is served by the runtime that opened it, so each runtime needs its own.
    fn new(site: &Site) -> Result<Self> {
        let _ = Arc::unwrap_or_clone(tenbin_api::secrets::crypto()).install_default();
        let ca = reqwest::Certificate::from_pem(&fs::read(site.path("ca.pem"))?)?;
        Ok(Self(reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build()?))
    }

    /// Creates an object, or patches it.
    async fn send(&self, method: Method, object: &Value) -> Result<()> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (version, namespace) = (text("/apiVersion"), text("/metadata/namespace"));
        let (root, kind) =
            (if version == "v1" { "api" } else { "apis" }, text("/kind").to_lowercase());
        let (name, media) = match method {
            Method::PATCH => (text("/metadata/name"), "application/merge-patch+json"),
            _ => ("", "application/json"),
        };
        let url = format!(
            "https://127.0.0.1:6443/{root}/{version}/namespaces/{namespace}/{kind}s/{name}"
        );
        let request =
            self.0.request(method, url).timeout(tenbin_lab::PATIENCE).bearer_auth("admin-token");
        request
            .header("content-type", media)
            .body(object.to_string())
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }
}

fn name(number: u32) -> String {
    format!("n{}/g{number}", number % NAMESPACES)
}

/// Two of the three that are a Gateway's own, so that no two share a Maglev table.
fn own_endpoints(number: u32, first: u32) -> Value {
    let address = |n| Ipv4Addr::from(u32::from(Ipv4Addr::new(198, 19, 0, 1)) + 3 * number + n);
    let mut slice = endpoints(&name(number), "", &[]);
    slice["endpoints"] = (first..first + 2).map(|n| json!({"addresses": [address(n)]})).collect();
    slice
}

fn create_all(site: &Site, objects_of: impl Fn(u32) -> [Value; 2] + Sync) -> Result<()> {
    let create = |creator| {
        let (server, own) =
            (ApiServer::new(site)?, (0..GATEWAYS).filter(move |n| n % CREATORS == creator));
        site.remote(1).call(async |_| {
            for object in own.flat_map(&objects_of) {
                server.send(Method::POST, &object).await?;
            }
            Ok(())
        })
    };
    thread::scope(|scope| {
        let creators: Vec<_> =
            (0..CREATORS).map(|creator| scope.spawn(move || create(creator))).collect();
        creators.into_iter().try_for_each(|creator| creator.join().expect("a creator"))
    })
}

/// From sending an EndpointSlice's change until the chassis that has the traffic forwards with it.
fn time_changes(platform: &Platform) -> Result<Vec<f64>> {
    let site = &platform.fleet.site;
    let (remotes, servers) =
        ([1, 2].map(|n| site.remote(n)), [ApiServer::new(site)?, ApiServer::new(site)?]);
    let claims = platform.cluster.get("addressclaims");
    let change = |round: u32| {
        let claim = &claims["items"][usize::try_from(round * (GATEWAYS / CHANGES))?]["spec"];
        let [label, gateway] =
            ["label", "gateway"].map(|field| claim[field].as_str().unwrap_or_default());
        let (slice, leader) =
            (own_endpoints(gateway[1..].parse()?, 1), usize::from(label > "dataplane2"));
        remotes[leader].call(async |api| {
            let digest =
                async || anyhow::Ok(api.status().await?.label(label).map(|l| l.digest.clone()));
            let (before, start) = (digest().await?, Instant::now());
            servers[leader].send(Method::PATCH, &slice).await?;
            while digest().await? == before {
                anyhow::ensure!(start.elapsed() < tenbin_lab::PATIENCE, "a change never arrived");
                thread::sleep(Duration::from_millis(2));
            }
            Ok(start.elapsed().as_secs_f64() * 1e3)
        })
    };
    (0..CHANGES).map(change).collect()
}

/// It may take long, for as long as the count grows.
fn await_programmed(cluster: &Cluster) {
    let programmed = || {
        thread::sleep(Duration::from_millis(500));
        cluster.metrics().sum("controller_gateways", &[("programmed", "true")])
    };
    while let before = programmed()
        && before < GATEWAYS.into()
    {
        wait_until("more Gateways", || programmed() > before);
    }
}

/// Until a new controller has been through every Gateway, and what it writes then but the ledger.
fn time_restart(platform: &mut Platform) -> (Duration, u64) {
    let start = Instant::now();
    platform.restart_controller("");
    let cluster = &platform.cluster;
    wait_until("every Gateway to be looked at", || {
        thread::sleep(Duration::from_millis(200));
        let runs = || {
            cluster
                .metrics()
                .values("controller_planning_seconds_count", &[("reconciler", "gateways")])
        };
        cluster.ask_controller("/readyz").ends_with("200")
            && runs().first() >= Some(&GATEWAYS.into())
    });
    let restarted = start.elapsed();
    thread::sleep(QUIET);
    let metrics = cluster.metrics();
    let of_ledger = metrics.sum("controller_writes_total", &[("kind", "ConfigMap")]);
    (restarted, metrics.total("controller_writes_total") - of_ledger)
}

pub(crate) fn run() -> Result<()> {
    println!("\nThe controller: {GATEWAYS} Gateways on 4 Targets, each with a route and a Service");
    let mut platform = start();
    platform.apply((0..NAMESPACES).map(|number| namespace(&format!("n{number}"))));
    let site = &platform.fleet.site;
    create_all(site, |number| {
        let [service, _] = service(&name(number), &[]);
        [service, own_endpoints(number, 0)]
    })?;
    let start = Instant::now();
    create_all(site, |number| echo_gateway(&name(number), &format!("g{number}")))?;
    let applied = start.elapsed();
    await_programmed(&platform.cluster);
    let programmed = start.elapsed();
    let spread: Value = site.remote(SPARE).status().labels.iter().map(|l| l.instances).collect();

    let writes = |cluster: &Cluster| {
        let metrics = cluster.metrics();
        metrics.total("controller_writes_total") + metrics.total("controller_pushes_total")
    };
    let writes_in = |time| {
        let before = writes(&platform.cluster);
        thread::sleep(time);
        writes(&platform.cluster) - before
    };
    wait_until("the last statuses", || writes_in(Duration::from_secs(1)) == 0);
    let changes = time_changes(&platform)?;
    wait_until("the last statuses", || writes_in(Duration::from_secs(1)) == 0);
    let (quiet, peak) = (writes_in(QUIET), platform.controller.memory_mib("VmHWM"));

    let (restarted, rewritten) = time_restart(&mut platform);
    let peak = peak.max(platform.controller.memory_mib("VmHWM"));

    let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
    let millis = |rank| format!("{:.0} ms", percentile(&changes, rank));
    let rows = [
        ("the Gateways and routes are created after", seconds(applied)),
        ("all are Programmed after", seconds(programmed)),
        ("instances on each Target", spread.to_string()),
        ("endpoint change to chassis, median", millis(50)),
        ("endpoint change to chassis, 99th percentile", millis(99)),
        ("writes and pushes in 10 quiet seconds", quiet.to_string()),
        ("a restarted controller has been through every Gateway after", seconds(restarted)),
        ("writes that it makes, but for the ledger's", rewritten.to_string()),
        ("peak memory", format!("{peak:.0} MiB")),
    ];
    print_table(["", ""], rows.map(|(name, value)| [name.into(), value]));
    Ok(())
}
