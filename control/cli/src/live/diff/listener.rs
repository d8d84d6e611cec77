//! How two versions of a listener differ on one VIP, a line for each difference.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use serde_json::{Value, json};
use tenbin_slice::{Backend, Balance, Forwarding, Listener, Prefix, Protocol};

use super::changes::pairs;
use crate::output::first_few;

const OFF_UNLESS_SET: [&str; 9] = [
    "allowedSources",
    "endPort",
    "healthCheck",
    "maxFlows",
    "maxSegmentSize",
    "perSource",
    "proxyProtocol",
    "quic",
    "slowStartSeconds",
];

pub(super) fn details(vip: IpAddr, both: [&Listener; 2]) -> Vec<String> {
    let backends = both.map(|listener| {
        BTreeMap::from_iter(listener.backends_for(vip).map(|b| (listener.endpoint_of(b), *b)))
    });
    let warnings = warnings(both, &backends).map(|warning| format!("! {warning}"));
    backend_lines(&backends)
        .chain(option_lines(both))
        .chain(denial_lines(both))
        .chain(warnings)
        .collect()
}

fn backend_lines([was, is]: &[BTreeMap<SocketAddr, Backend>; 2]) -> impl Iterator<Item = String> {
    pairs(was, is).filter_map(|(endpoint, sides)| match sides {
        [None, Some(Backend { weight, backup, server_id, .. })] => {
            let id = server_id.map_or(String::new(), |id| format!(", serverId {id}"));
            Some(format!(
                "+ backend {endpoint}, weight {weight}{}{id}",
                if *backup { ", backup" } else { "" }
            ))
        }
        [Some(_), None] => Some(format!("- backend {endpoint}, which loses its flows")),
        [Some(old), Some(new)] if old != new => {
            let [was, is] = [old, new].map(|Backend { weight, backup, server_id, .. }| {
                let id = server_id.map_or("none".into(), |id| id.to_string());
                [weight.to_string(), backup.to_string(), id]
            });
            let fields = ["weight", "backup", "serverId"].into_iter().zip(was.iter().zip(&is));
            let changed = fields.filter(|(_, (was, is))| was != is);
            let changed: Vec<_> =
                changed.map(|(field, (was, is))| format!("{field} {was} -> {is}")).collect();
            Some(format!("~ backend {endpoint}: {}", changed.join(", ")))
        }
        _ => None,
    })
}

fn option_lines(both: [&Listener; 2]) -> Vec<String> {
    let [before, after] = both.map(|listener| {
        let options = Listener { backends: vec![], denied_sources: vec![], ..listener.clone() };
        let Value::Object(fields) = json!(options) else { unreachable!("a listener is a struct") };
        BTreeMap::from_iter(fields)
    });
    let line = |(field, values): (&String, [Option<&Value>; 2])| {
        let unset = if OFF_UNLESS_SET.contains(&field.as_str()) { "none" } else { "the default" };
        let [was, is] = values.map(|value| value.map_or(unset.into(), Value::to_string));
        format!("~ {field}: {was} -> {is}")
    };
    pairs(&before, &after).filter(|(_, [was, is])| was != is).map(line).collect()
}

/// The lists may have hundreds of thousands of entries.
fn denial_lines(both: [&Listener; 2]) -> impl Iterator<Item = String> {
    let [was, is] = both.map(|listener| &listener.denied_sources);
    let [added, removed] = [Prefix::difference(is, was), Prefix::difference(was, is)];
    let added = (!added.is_empty())
        .then(|| format!("+ deniedSources {}, whose open flows end", first_few(&added, "")));
    let removed =
        (!removed.is_empty()).then(|| format!("- deniedSources {}", first_few(&removed, "")));
    added.into_iter().chain(removed)
}

fn warnings(
    [old, new]: [&Listener; 2],
    [was, is]: &[BTreeMap<SocketAddr, Backend>; 2],
) -> impl Iterator<Item = &'static str> {
    let ends_flows = !old.keeps_flows_as(new);
    // A drained backend's TCP connections keep the setting that they opened with.
    let is_affected = |(endpoint, backend): (_, &Backend)| {
        was.contains_key(endpoint) && (backend.weight > 0 || new.protocol == Protocol::Udp)
    };
    let changes_header = old.proxy_protocol != new.proxy_protocol && is.iter().any(is_affected);
    let has_new_id = |(endpoint, backend): (_, &Backend)| {
        was.get(endpoint)
            .is_some_and(|old| old.server_id.is_some() && old.server_id != backend.server_id)
    };
    let by_load =
        |it: &Listener| it.balance == Balance::LeastFlows && it.forwarding != Forwarding::Nat;
    let has_weight = |all: &BTreeMap<_, Backend>| all.values().any(|backend| backend.weight > 0);
    let warnings = [
        (has_weight(was) && !has_weight(is), "no backend is left to take its new flows"),
        (
            old.health_check.is_some() && new.health_check.is_none(),
            "its backends are no longer checked",
        ),
        (ends_flows, "all its open flows end"),
        (
            !ends_flows && new.ports().end() < old.ports().end(),
            "flows on the ports that it loses end",
        ),
        (changes_header, "backends that stay must change whether they expect a PROXY header"),
        (
            new.preserve_source && !old.preserve_source,
            "its backends' replies must be routed through the chassis",
        ),
        (is.iter().any(has_new_id), "QUIC connections with an old server ID can't change address"),
        (
            by_load(new) && !by_load(old),
            "a failover will break the flows that the spare has no copy of",
        ),
    ];
    warnings.into_iter().filter_map(|(holds, warning)| holds.then_some(warning))
}
