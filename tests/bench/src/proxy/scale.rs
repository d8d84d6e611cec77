//! Ten thousand sites, and changes to one of them under load.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tenbin_api::Condition;
use tenbin_site::{Patch, Site, Sites};

use super::{
    Bench, CASES, ROUNDS, backend,
    contenders::{Contender, HTTP},
    load::{self, Load},
    rounds,
};
use crate::report::{percentile, print_table, spread};

const SITES: usize = 10_000;
const RULES: usize = 10;
const CHANGES: usize = 200;

/// A `version` shows in each of its answers.
fn site(number: usize, version: Option<usize>) -> Arc<Site> {
    let header =
        version.map(|version| json!({"set": [{"name": "version", "value": version.to_string()}]}));
    let filters = Vec::from_iter(
        header.map(|set| json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": set})),
    );
    let prefixes = ["/small".into(), "/large".into()]
        .into_iter()
        .chain((2..RULES).map(|n| format!("/other/{n}")));
    let rules = prefixes.map(|prefix: String| {
        json!({"matches": [{"path": {"value": prefix}}], "filters": filters, "backends": [{"endpoints": [backend::address(number)]}]})
    });
    let site = json!({
        "name": format!("tenant{number}/web"),
        "listeners": [{"name": "http", "port": HTTP, "protocol": "HTTP", "hostname": format!("site{number}.example")}],
        "routes": [{"name": "web", "rules": Vec::from_iter(rules)}],
    });
    serde_json::from_value(site).expect("a site")
}

pub(super) fn sites(count: usize) -> Sites {
    Sites { sites: (0..count).map(|number| site(number, None)).collect(), ..Sites::default() }
}

/// One site with the endpoints of them all, and so as many connections.
fn wide_site() -> Sites {
    let (mut site, endpoints) = (site(0, None), Vec::from_iter((0..SITES).map(backend::address)));
    let backend = |some| serde_json::from_value(json!({"endpoints": some})).expect("a backend");
    Arc::make_mut(&mut site).routes[0].rules[0].backends =
        endpoints.chunks(SITES / 4).map(backend).collect();
    Sites { sites: vec![site], ..Sites::default() }
}

/// A row for each case, with its rate over `one`'s; and the least rate by the clock. A case's
/// requests are for any of so many sites.
async fn compare(
    bench: &Bench<'_>,
    one: &Contender,
    cases: &[(&str, &Contender, usize)],
) -> Result<(Vec<[String; 3]>, f64)> {
    let mut loads = vec![(one, Load::new(bench.folder, one, CASES[0], 1).await?)];
    for &(_, proxy, sites) in cases {
        loads.push((proxy, Load::new(bench.folder, proxy, CASES[0], sites).await?));
    }
    let (rates, slowest) = rounds(&loads).await?;
    let rows = cases.iter().zip(&rates[1..]).map(|((name, ..), own)| {
        let ratios: Vec<_> = (0..ROUNDS).map(|round| own[round] / rates[0][round]).collect();
        [(*name).into(), spread(own, 0), spread(&ratios, 2)]
    });
    Ok((rows.collect(), slowest))
}

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    let (one, wide) = (bench.tenbin(3, &sites(1)).await?, bench.tenbin(4, &wide_site()).await?);
    let (control, _) =
        compare(bench, &one, &[("One site with all their endpoints", &wide, 1)]).await?;
    // The backend may not have file descriptors for both.
    drop(wide);
    let many = bench.tenbin(5, &sites(SITES)).await?;
    let memory = many.process.memory_mib("VmRSS");
    let cases = [
        ("Requests for one", &many, 1),
        ("For any of 100", &many, 100),
        ("For any of them", &many, SITES),
    ];
    let (rows, slowest) = compare(bench, &one, &cases).await?;
    println!("\n{SITES} sites with {} rules, in {memory:.0} MiB", SITES * RULES);
    print_table(["", "requests a CPU second", "of one site's"], rows.into_iter().chain(control));

    let load = Load::new(bench.folder, &many, CASES[0], 100).await?;
    let is_changing = std::cell::Cell::new(true);
    let traffic = async {
        let mut requests = 0;
        while is_changing.get() {
            requests += load.run(Duration::from_millis(200), Some(slowest / 2.0)).await?.len();
        }
        anyhow::Ok(requests)
    };
    let (requests, delays) =
        tokio::join!(traffic, async { (change(bench, &many).await, is_changing.set(false)).0 });
    let (requests, delays) = (requests?, delays?);
    let [median, tail, most] = [50, 99, 100].map(|percent| percentile(&delays, percent) * 1e3);
    println!(
        "A change to one is on disk and answering in {median:.1} ms (p99 {tail:.1}, at most {most:.1} of {CHANGES})"
    );
    println!("None of the {requests} requests beside them failed");
    Ok(())
}

/// The seconds from sending each patch to an answer that shows it.
async fn change(bench: &Bench<'_>, tenbin: &Contender) -> Result<Vec<f64>> {
    let (api, mut socket) = (bench.api(tenbin)?, load::connect(tenbin.address(HTTP)).await?);
    let (mut delays, mut head) = (vec![], vec![]);
    for version in 0..CHANGES {
        let patch = Patch { upsert: vec![site(1, Some(version))], ..Patch::default() };
        let sent = Instant::now();
        api.patch(&patch, &Condition::default()).await?;
        load::get_http1(&mut socket, &mut head, 1, "/small", None).await?;
        delays.push(sent.elapsed().as_secs_f64());
        let shows = String::from_utf8_lossy(&head).contains(&format!("version: {version}\r"));
        ensure!(shows, "a change was acknowledged before it was live");
    }
    Ok(delays)
}
