//! A listener, in words.

use std::fmt::Display;

use tenbin_api::ListenerSettings;
use tenbin_slice::{Affinity, Balance, Forwarding, PerSource, Protocol, ProxyProtocol, Quic};

/// Such as `TCP 192.0.2.10:30000-30999`. `vip` has the first port.
pub(crate) fn title(protocol: Protocol, vip: impl Display, settings: &ListenerSettings) -> String {
    let rest = settings.ports.map_or(String::new(), |[_, last]| format!("-{last}"));
    format!("{protocol} {vip}{rest}")
}

pub(crate) fn mode(forwarding: Forwarding, header: Option<ProxyProtocol>) -> String {
    header.map_or(forwarding.to_string(), |version| format!("{forwarding} with PROXY {version}"))
}

/// Each that is set, but for the ports, in a few words.
pub(crate) fn settings(all: &ListenerSettings) -> Vec<String> {
    let PerSource { max_flows, new_flows_per_second } = all.per_source.unwrap_or_default();
    let flag = |is_set: bool, name: &str| is_set.then(|| name.into());
    let described = [
        (all.balance != Balance::Maglev).then(|| all.balance.to_string()),
        (all.affinity != Affinity::Flow).then(|| format!("{} affinity", all.affinity)),
        all.slow_start_seconds.map(|seconds| format!("slow start of {seconds} s")),
        (all.denied_prefixes > 0).then(|| format!("{} prefix(es) denied", all.denied_prefixes)),
        max_flows.map(|flows| format!("{flows} flow(s) per source")),
        new_flows_per_second.map(|rate| format!("{rate} new flow(s) a second per source")),
        flag(all.preserve_source, "preserveSource"),
        flag(all.translate_family, "translateFamily"),
        all.quic.map(|Quic { server_id_length }| {
            format!("QUIC server IDs of {server_id_length} byte(s)")
        }),
        flag(all.withdraw_when_down, "withdrawWhenDown"),
    ];
    described.into_iter().flatten().collect()
}
