//! `tenbin-proxy` beside HAProxy and nginx, in a namespace of their own. They take turns on one
//! core, while the clients and the backend share the other.

mod backend;
mod contenders;
mod idle;
mod load;
mod scale;
mod sign_in;

use std::{path::Path, time::Duration};

use anyhow::Result;
use tenbin_lab::{Authority, Folder, Host, allow_many_files};

use self::{
    contenders::Contender,
    load::{Case, Load, Protocol},
};
use crate::{
    Cpus, pin,
    report::{percentile, print_table, spread},
};

const WINDOW: Duration = Duration::from_millis(600);
const ROUNDS: usize = 9;

const CASES: [Case; 4] = [
    Case { name: "HTTP/1.1 keep-alive", protocol: Protocol::Http1, clients: 64, path: "/small" },
    Case { name: "HTTP/2 over TLS", protocol: Protocol::Http2, clients: 128, path: "/small" },
    Case {
        name: "Full TLS handshakes",
        protocol: Protocol::Handshakes,
        clients: 16,
        path: "/small",
    },
    Case { name: "1 MiB bodies", protocol: Protocol::Http1, clients: 8, path: "/large" },
];

/// What the contenders are started with.
struct Bench<'a> {
    host: &'a Host,
    folder: &'a Path,
    authority: &'a Authority,
    cpu: usize,
}

pub(crate) fn run(cpus: Cpus) -> Result<()> {
    allow_many_files();
    let (host, folder) = (Host::default(), Folder::default());
    let authority = Authority::new(&folder.path().join("ca.pem"));
    let bench =
        Bench { host: &host, folder: folder.path(), authority: &authority, cpu: cpus.forwarder };
    authority.issue(&bench.folder.join("site"), load::HOST);
    // Every kernel has it. BBR's pacing moves a large body's cost by a third from run to run.
    host.sh("echo reno > /proc/sys/net/ipv4/tcp_congestion_control");
    host.enter(|| {
        pin(cpus.generator);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio::task::LocalSet::new().block_on(&runtime, async {
            backend::start().await?;
            compare(&bench).await?;
            sign_in::run(&bench).await?;
            scale::run(&bench).await?;
            idle::run(&bench).await
        })
    })
}

/// Requests for each second of each one's CPU, in each round, and the least of their rates by the
/// clock. They go in another order each time.
async fn rounds(loads: &[(&Contender, Load)]) -> Result<(Vec<Vec<f64>>, f64)> {
    let (mut rates, mut slowest) = (vec![vec![]; loads.len()], f64::MAX);
    for (_, load) in loads {
        load.run(2 * WINDOW, None).await?;
    }
    for round in 0..ROUNDS {
        for turn in (0..loads.len()).map(|turn| (turn + round) % loads.len()) {
            let (contender, load) = &loads[turn];
            let before = contender.cpu_seconds()?;
            let requests = load.run(WINDOW, None).await?.len() as f64;
            rates[turn].push(requests / (contender.cpu_seconds()? - before));
            slowest = slowest.min(requests / WINDOW.as_secs_f64());
        }
    }
    Ok((rates, slowest))
}

async fn compare(bench: &Bench<'_>) -> Result<()> {
    let all = [bench.tenbin(0, &scale::sites(1)).await?, bench.haproxy(1)?, bench.nginx(2)?];
    let mut rows = vec![];
    for case in CASES {
        let mut loads = vec![];
        for contender in &all {
            loads.push((contender, Load::new(bench.folder, contender, case, 1).await?));
        }
        let (rates, slowest) = rounds(&loads).await?;
        let ratios: Vec<_> =
            (0..ROUNDS).map(|n| rates[0][n] / rates[1][n].max(rates[2][n])).collect();
        for (index, (contender, load)) in loads.iter().enumerate() {
            let latencies = load.run(4 * WINDOW, Some(slowest / 2.0)).await?;
            let [median, tail] =
                [50, 99].map(|p| format!("{:.2}", percentile(&latencies, p) * 1e3));
            let [name, ratio, half] = match index {
                0 => [case.name.into(), spread(&ratios, 2), format!("{:.0}", slowest / 2.0)],
                _ => Default::default(),
            };
            rows.push([
                name,
                contender.name.into(),
                spread(&rates[index], 0),
                ratio,
                half,
                median,
                tail,
            ]);
        }
    }
    println!("\nThe proxy on one core: medians of {ROUNDS} rounds, with their range");
    let ratio = "of the better peer";
    print_table(
        ["", "", "requests a CPU second", ratio, "half load, a second", "p50 ms", "p99 ms"],
        rows,
    );
    Ok(())
}
