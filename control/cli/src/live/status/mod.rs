//! `tenbin status`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;
use tenbin_api::{Family, LabelState, LabelStatus, Status};

use super::pool;
use crate::{
    fleet::Fleet,
    output::{Output, short, table},
};

/// For each holder of a label. `--json` has all that the chassis lists.
const MOST_WITHDRAWN_VIPS: usize = 20;

type Holders<'a> = Vec<(&'a str, &'a LabelStatus)>;

#[derive(Serialize)]
struct Finding<'a> {
    /// `None` for one about ports or proxies.
    label: Option<&'a str>,
    kind: &'static str,
    message: String,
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

fn differ<T: Ord>(holders: &Holders, value: impl Fn(&LabelStatus) -> T) -> bool {
    holders.iter().map(|(_, label)| value(label)).collect::<BTreeSet<_>>().len() > 1
}

/// Those that answer ARP or NDP for it.
fn answerers(label: &LabelStatus) -> BTreeSet<&str> {
    label.families.iter().filter_map(|family| family.answered_by.as_deref()).collect()
}

fn port_findings<'a>(status: &'a Status) -> impl Iterator<Item = Finding<'a>> {
    let devices =
        status.ports.iter().flat_map(|port| port.devices.iter().map(move |it| (port, it)));
    devices.filter(|(_, device)| !device.up).map(|(port, device)| Finding {
        label: None,
        kind: if port.bond { "bondMemberDown" } else { "portDown" },
        message: format!(
            "{} of {} on {}: {}",
            device.name, port.interface, status.name, device.reason
        ),
    })
}

/// Only a whole fleet's answers can tell how many holders a label has.
fn findings<'a>(label: &'a str, holders: &Holders, is_fleet: bool) -> Vec<Finding<'a>> {
    let set = |all: &mut dyn Iterator<Item = String>| all.collect::<BTreeSet<_>>();
    let ready: Vec<_> = holders.iter().filter(|(_, l)| l.state == LabelState::Announced).collect();
    let is_in_use = holders.iter().any(|(_, label)| label.state != LabelState::Empty);
    let tie = holders.windows(2).find(|pair| {
        pair[0].1.preference == pair[1].1.preference
            && pair.iter().any(|(_, l)| !l.nat_addresses.is_empty() && answerers(l).is_empty())
    });
    let answering = |family| {
        let answers = |(name, l): &&(&str, &LabelStatus)| {
            l.family(family).is_some_and(|it| it.answered_by.as_deref() == Some(name))
        };
        Vec::from_iter(holders.iter().filter(answers).map(|&(name, _)| name))
    };
    let rivals = Family::ALL.map(answering).into_iter().find(|names| names.len() > 1);
    let rivals = rivals.map(|names| {
        format!("{} all answer for it, and don't hear each other", names.join(" and "))
    });
    let spare = match ready[..] {
        [] => "no chassis is ready for it".into(),
        [(only, _), ..] => format!("it has no spare: only {only} is ready"),
    };
    let tie = tie.map(|pair| {
        let (first, second, preference) = (pair[0].0, pair[1].0, pair[0].1.preference);
        format!("{first} and {second} share preference {preference}, which nat can't take")
    });
    let found = [
        (
            "digestsDiffer",
            differ(holders, |l| l.digest.clone()).then(|| "its holders' digests differ".into()),
        ),
        (
            "natAddressesDiffer",
            differ(holders, |l| set(&mut l.nat_addresses.iter().map(ToString::to_string)))
                .then(|| "its holders' NAT addresses differ, so nat flows can't fail over".into()),
        ),
        (
            "vipRangesDiffer",
            differ(holders, |l| set(&mut l.vip_ranges.iter().map(ToString::to_string)))
                .then(|| "its holders' VIP ranges differ".into()),
        ),
        ("noSpare", (is_fleet && is_in_use && ready.len() < 2).then_some(spare)),
        ("natTie", tie),
        ("severalAnswer", rivals),
    ];
    // A holder with no ready peer at all is covered by `noSpare`.
    let unready = ready.iter().filter(|_| !is_fleet || ready.len() > 1).map(|(chassis, label)| {
        let spare = label.spare.as_ref().filter(|spare| !spare.ready);
        (
            "spareNotReady",
            spare.map(|spare| format!("the spare of {chassis} is not ready: {}", spare.reason)),
        )
    });
    found
        .into_iter()
        .chain(unready)
        .filter_map(|(kind, message)| Some(Finding { label: Some(label), kind, message: message? }))
        .collect()
}

pub(crate) async fn run(fleet: &Fleet, out: &mut Output) -> Result<()> {
    let (chassis, proxies) = fleet.statuses().await;
    let (statuses, pool) = (chassis.values(), proxies.values());
    let labels = by_label(&statuses);
    let findings: Vec<_> = (labels.iter())
        .flat_map(|(label, all)| findings(label, all, chassis.count() > 1))
        .chain(statuses.iter().flat_map(|status| port_findings(status)))
        .chain(pool::findings(&pool).map(|(kind, message)| Finding { label: None, kind, message }))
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
        out.warnings(findings.iter().map(|Finding { label, message, .. }| {
            label.map_or(message.clone(), |label| format!("{label}: {message}"))
        }))?;
    }
    match (chassis.finish(), proxies.finish()) {
        (Err(chassis), Err(proxies)) => bail!("{chassis}\n{proxies}"),
        (chassis, proxies) => chassis.and(proxies),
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
