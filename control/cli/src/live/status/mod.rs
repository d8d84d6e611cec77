//! `tenbin status`.

mod finding;
mod labels;
pub(super) mod pool;
mod servers;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Result, bail};
use serde_json::json;
use tenbin_api::{LabelState, LabelStatus, Status};

use self::finding::{Finding, Kind};
use crate::{
    fleet::Fleet,
    output::{Output, fail_on_warnings, short, table},
};

/// For each holder of a label. `--json` has all that the chassis lists.
const MOST_WITHDRAWN_VIPS: usize = 20;

type Holders<'a> = Vec<(&'a str, &'a LabelStatus)>;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// Leave out warnings of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',', hide_possible_values = true)]
    ignore: Vec<Kind>,
}

/// Each label's holders, the most preferred first.
fn by_label<'a>(statuses: &[&'a Status]) -> BTreeMap<&'a str, Holders<'a>> {
    let mut labels = BTreeMap::<_, Holders>::new();
    for status in statuses {
        status
            .labels
            .iter()
            .for_each(|l| labels.entry(l.name.as_str()).or_default().push((&status.name, l)));
    }
    labels
        .values_mut()
        .for_each(|all| all.sort_by_key(|&(name, l)| (std::cmp::Reverse(l.preference), name)));
    labels
}

/// Those that answer ARP or NDP for it.
fn answerers(label: &LabelStatus) -> BTreeSet<&str> {
    label.families.iter().filter_map(|family| family.answered_by.as_deref()).collect()
}

pub(crate) async fn run(arguments: &Arguments, fleet: &Fleet, out: &mut Output) -> Result<()> {
    let (chassis, proxies) = fleet.statuses().await;
    let (statuses, pool) = (chassis.values(), proxies.values());
    let labels = by_label(&statuses);
    let credentials = (statuses.iter().map(|it| (&it.name, &it.credentials)))
        .chain(pool.iter().map(|it| (&it.name, &it.credentials)));
    let of_servers = (statuses.iter().flat_map(|status| servers::ports(status)))
        .chain(servers::drained_backends(&statuses))
        .chain(credentials.flat_map(|(name, it)| servers::credentials(name, it.as_ref())))
        .chain(pool::findings(&pool));
    let findings: Vec<_> = (labels.iter())
        .flat_map(|(label, all)| labels::findings(label, all, chassis.count() > 1))
        .chain(of_servers.map(Finding::from))
        .filter(|finding| !arguments.ignore.contains(&finding.kind))
        .collect();
    if out.wants_json {
        let (chassis, proxies) = (chassis.to_json("status"), proxies.to_json("status"));
        out.json(&json!({"chassis": chassis, "proxies": proxies, "findings": findings}))?;
    } else {
        if !statuses.is_empty() {
            show_labels(&statuses, out)?;
            show_withdrawn_vips(&labels, out)?;
            show_peers(&statuses, out)?;
            show_bonds(&statuses, out)?;
        }
        if !pool.is_empty() {
            writeln!(out, "{}{}", if statuses.is_empty() { "" } else { "\n" }, pool::table(&pool))?;
        }
        out.warnings(&findings)?;
    }
    match (chassis.finish(), proxies.finish()) {
        (Err(chassis), Err(proxies)) => bail!("{chassis}\n{proxies}"),
        (chassis, proxies) => {
            chassis.and(proxies).and(fail_on_warnings(arguments.strict, findings.len()))
        }
    }
}

fn remark(label: &LabelStatus) -> String {
    let reason = (label.state != LabelState::Announced).then(|| label.reason.clone());
    let names = Vec::from_iter(answerers(label)).join(" and ");
    let answered = (!names.is_empty()).then(|| format!("answered by {names}"));
    let withdrawn = match label.withdrawn_vip_count {
        0 => None,
        1 => Some("1 VIP withdrawn".into()),
        count => Some(format!("{count} VIPs withdrawn")),
    };
    Vec::from_iter(reason.into_iter().chain(answered).chain(withdrawn)).join("; ")
}

pub(super) fn show_labels(statuses: &[&Status], out: &mut Output) -> Result<()> {
    let held = by_label(statuses).into_values().flatten().map(|(chassis, label)| {
        [
            label.name.clone(),
            chassis.into(),
            label.preference.to_string(),
            label.state.to_string(),
            label.instances.to_string(),
            label.generation.to_string(),
            short(&label.digest),
            remark(label),
        ]
    });
    let idle = statuses.iter().filter(|status| status.labels.is_empty()).map(|status| {
        ["-", &status.name, "", "", "", "", "", "it holds no label"].map(String::from)
    });
    let header =
        ["LABEL", "CHASSIS", "PREFERENCE", "STATE", "INSTANCES", "GENERATION", "DIGEST", ""];
    Ok(writeln!(out, "{}", table(header, &[2, 4, 5], held.chain(idle)))?)
}

fn show_withdrawn_vips(labels: &BTreeMap<&str, Holders>, out: &mut Output) -> Result<()> {
    let mut rows = vec![];
    for &(chassis, label) in labels.values().flatten() {
        let row =
            |vip: &str, instance, why| [vip, &label.name, chassis, instance, why].map(String::from);
        let shown = label.withdrawn_vips.iter().take(MOST_WITHDRAWN_VIPS);
        let more = label.withdrawn_vip_count.saturating_sub(shown.len());
        rows.extend(shown.map(|vip| row(&vip.address.to_string(), &vip.instance, &vip.reason)));
        rows.extend((more > 0).then(|| row(&format!("{more} more"), "", "")));
    }
    if !rows.is_empty() {
        let header = ["WITHDRAWN VIP", "LABEL", "CHASSIS", "INSTANCE", ""];
        writeln!(out, "\n{}", table(header, &[], rows))?;
    }
    Ok(())
}

fn show_peers(statuses: &[&Status], out: &mut Output) -> Result<()> {
    let links =
        statuses.iter().flat_map(|status| status.peers.iter().map(move |peer| (status, peer)));
    let rows: Vec<_> = links
        .map(|(status, peer)| {
            let lag = peer.lag_millis.map_or("-".into(), |lag| format!("{lag} ms"));
            [
                status.name.clone(),
                peer.name.clone().unwrap_or(peer.url.clone()),
                lag,
                peer.reason.clone(),
            ]
        })
        .collect();
    if !rows.is_empty() {
        writeln!(out, "\n{}", table(["CHASSIS", "FLOWS FROM", "LAG", ""], &[2], rows))?;
    }
    Ok(())
}

fn show_bonds(statuses: &[&Status], out: &mut Output) -> Result<()> {
    let mut rows = vec![];
    for status in statuses {
        for port in status.ports.iter().filter(|port| port.bond) {
            rows.extend(port.devices.iter().map(|member| {
                let partner = member.lacp_partner.as_deref().unwrap_or("-");
                [&status.name, &port.interface, &member.name, partner, &member.reason]
                    .map(String::from)
            }));
        }
    }
    if !rows.is_empty() {
        writeln!(out, "\n{}", table(["CHASSIS", "BOND", "MEMBER", "PARTNER", ""], &[], rows))?;
    }
    Ok(())
}
