//! The names in [`Status::features`](crate::Status::features): what a controller or a peer may
//! depend on, and not every release has.

use tenbin_slice::{Affinity, Balance, HealthCheck, Instance, Listener, ProbeProtocol};

/// A listener may have `proxyProtocol`.
pub const PROXY_PROTOCOL: &str = "proxyProtocol";
/// An instance may have `withdrawWhenDown`.
pub const WITHDRAW_WHEN_DOWN: &str = "withdrawWhenDown";
/// A write takes `dryRun`.
pub const DRY_RUN: &str = "dryRun";
/// A label has a history, and its slice takes `revision`.
pub const HISTORY: &str = "history";
/// A drain takes `backends`, and so does a query of listeners take `backend`.
pub const DRAIN_BACKENDS: &str = "drainBackends";

const OTHERS: [&str; 4] = [WITHDRAW_WHEN_DOWN, DRY_RUN, HISTORY, DRAIN_BACKENDS];

type IsUsed = fn(&Listener) -> bool;

const OF_LISTENERS: &[(&str, IsUsed)] = &[
    (PROXY_PROTOCOL, |listener| listener.proxy_protocol.is_some()),
    ("endPort", |listener| listener.end_port.is_some()),
    ("deniedSources", |listener| !listener.denied_sources.is_empty()),
    ("perSource", |listener| listener.per_source.is_some()),
    ("leastFlows", |listener| listener.balance == Balance::LeastFlows),
    ("perPacket", |listener| listener.balance == Balance::PerPacket),
    ("clientAffinity", |listener| listener.affinity == Affinity::Client),
    ("slowStartSeconds", |listener| listener.slow_start_seconds.is_some()),
    ("preserveSource", |listener| listener.preserve_source),
    ("translateFamily", |listener| listener.translate_family),
    ("quic", |listener| listener.quic.is_some()),
    ("backup", |listener| listener.backends.iter().any(|backend| backend.backup)),
    ("httpsCheck", |listener| checks(listener, ProbeProtocol::Https, |_| true)),
    ("grpcCheck", |listener| checks(listener, ProbeProtocol::Grpc, |_| true)),
    ("tcpSendExpect", |listener| {
        checks(listener, ProbeProtocol::Tcp, |c| !c.send.is_empty() || !c.expect.is_empty())
    }),
    ("httpExpect", |listener| checks(listener, ProbeProtocol::Http, |c| !c.expect.is_empty())),
    ("expectReply", |listener| checks(listener, ProbeProtocol::Udp, |c| !c.expect_reply)),
];

/// `service`, `tls`, `verify`, `ca` and `livenessPort` are valid only with a feature that has a name.
fn checks(listener: &Listener, protocol: ProbeProtocol, has: fn(&HealthCheck) -> bool) -> bool {
    listener.health_check.as_ref().is_some_and(|c| c.protocol_for(listener) == protocol && has(c))
}

/// All that this release has.
pub const ALL: &[&str] = &{
    let (mut all, mut index) = ([""; OF_LISTENERS.len() + OTHERS.len()], 0);
    while index < all.len() {
        all[index] = match index.checked_sub(OF_LISTENERS.len()) {
            Some(other) => OTHERS[other],
            None => OF_LISTENERS[index].0,
        };
        index += 1;
    }
    all
};

/// The features that a listener uses.
pub fn used_by(listener: &Listener) -> impl Iterator<Item = &'static str> {
    OF_LISTENERS.iter().filter(|(_, is_used)| is_used(listener)).map(|&(name, _)| name)
}

/// A feature that the listener uses, and that is not among those `offered`.
pub fn lacking(listener: &Listener, offered: &[String]) -> Option<&'static str> {
    first_lacking(used_by(listener), offered)
}

/// The same for an instance and all its listeners.
pub fn lacking_in(instance: &Instance, offered: &[String]) -> Option<&'static str> {
    let own = instance.withdraw_when_down.then_some(WITHDRAW_WHEN_DOWN);
    first_lacking(instance.listeners.iter().flat_map(used_by).chain(own), offered)
}

fn first_lacking(
    mut used: impl Iterator<Item = &'static str>,
    offered: &[String],
) -> Option<&'static str> {
    used.find(|&feature| offered.iter().all(|name| name != feature))
}

#[cfg(test)]
mod tests {
    use tenbin_slice::Syntax;

    use super::*;

    #[test]
    fn a_health_check_needs_a_feature_unless_the_first_release_takes_it() {
        for (protocol, check, needed) in [
            ("TCP", "{}", None),
            ("UDP", "{send: a, expect: b}", None),
            ("TCP", "{protocol: HTTP, host: a}", None),
            ("TCP", "{protocol: HTTPS, verify: true, expect: a}", Some("httpsCheck")),
            ("TCP", "{protocol: GRPC, tls: true}", Some("grpcCheck")),
            ("TCP", "{send: a}", Some("tcpSendExpect")),
            ("UDP", "{protocol: TCP, expect: a}", Some("tcpSendExpect")),
            ("TCP", "{protocol: HTTP, expect: a}", Some("httpExpect")),
            ("UDP", "{expectReply: false}", Some("expectReply")),
        ] {
            let text = format!("protocol: {protocol}\nport: 1\nbackends: []\nhealthCheck: {check}");
            let listener: Listener = Syntax::Yaml.parse(&text).unwrap();
            assert_eq!(lacking(&listener, &[]), needed, "{check}");
        }
    }
}
