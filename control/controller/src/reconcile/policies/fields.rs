//! A listener's fields, each from the first level of policy that sets it.
//!
//! Two policies that are each right may not go together. The field from the weaker level then gives
//! way, so that a class's default stands in no tenant's way, and no tenant's choice undoes an override.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};
use tenbin_slice::Protocol;

use crate::{
    kinds::{ListenerSettings, PolicySettings},
    reconcile::proxied,
};

/// The strongest first.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a>(pub(super) &'a [&'a PolicySettings]);

impl<'a> Levels<'a> {
    /// With the index of the level that sets it.
    pub(super) fn ranked<T>(
        self,
        field: impl Fn(&'a ListenerSettings) -> Option<T>,
    ) -> Option<(usize, T)> {
        let mut levels = self.0.iter().enumerate();
        levels.find_map(|(rank, level)| Some((rank, field(level.tenbin.as_ref()?)?)))
    }

    pub(super) fn first<T>(self, field: impl Fn(&'a ListenerSettings) -> Option<T>) -> Option<T> {
        self.ranked(field).map(|(_, value)| value)
    }

    /// The level that chooses node ports, unless it is overruled.
    pub(super) fn node_ports(self) -> Option<usize> {
        let (rank, name) = self.ranked(|level| level.backends.as_deref())?;
        (name == "nodePorts").then_some(rank)
    }
}

/// Those that are on, as a slice spells them, each with its level.
#[derive(Default)]
pub(super) struct Fields(BTreeMap<&'static str, (usize, Value)>);

impl Fields {
    /// What concerns the clients alone, and so holds on every port.
    fn common(levels: Levels) -> Self {
        let mut fields = Self::default();
        fields.set("affinity", levels.ranked(|it| it.affinity.as_deref()), "flow");
        fields.set("allowedSources", levels.ranked(|it| it.allowed_sources.as_ref()), ());
        fields.set("idleTimeoutSeconds", levels.ranked(|it| it.idle_timeout_seconds), ());
        let mut limits = Self::default();
        limits.set("maxFlows", levels.ranked(|it| it.per_source.as_ref()?.max_flows), 0);
        let rate = levels.ranked(|it| it.per_source.as_ref()?.new_flows_per_second);
        limits.set("newFlowsPerSecond", rate, 0);
        let rank = limits.0.values().map(|&(rank, _)| rank).min();
        fields.set("perSource", rank.map(|rank| (rank, limits.into_map())), ());
        fields
    }

    /// How a proxy is chosen and reached is the platform's business.
    pub(super) fn for_proxies(levels: Levels) -> Value {
        let mut fields = Self::common(levels).into_listener();
        proxied::settings().into_iter().for_each(|(name, value)| fields[name] = value);
        fields
    }

    /// For a port that leads straight to its backends.
    pub(super) fn for_backends(levels: Levels, protocol: Protocol) -> Result<Value, String> {
        let (mut fields, is_udp) = (Self::common(levels), protocol == Protocol::Udp);
        fields.set("protocol", Some((0, protocol)), ());
        fields.set("forwarding", levels.ranked(|it| it.forwarding.as_deref()), "nat");
        fields.set("proxyProtocol", levels.ranked(|it| it.proxy_protocol.as_deref()), "none");
        fields.set("healthCheck", levels.ranked(|it| it.health_check.as_ref()), ());
        let balance =
            levels.ranked(|it| it.balance.as_deref().filter(|&name| is_udp || name != "perPacket"));
        fields.set("balance", balance, "maglev");
        fields.set("slowStartSeconds", levels.ranked(|it| it.slow_start_seconds), 0);
        fields.set("preserveSource", levels.ranked(|it| it.preserve_source), false);
        fields.set("translateFamily", levels.ranked(|it| it.translate_family), false);
        let quic = levels.ranked(|it| it.quic.as_ref()).filter(|&(rank, quic)| {
            is_udp
                && quic.server_id_length != Some(0)
                && levels.node_ports().is_none_or(|by| rank <= by)
        });
        fields.set("quic", quic, ());

        fields.settle_conflicts();
        fields.drop_what_is_moot();
        if fields.0.contains_key("quic") && levels.node_ports().is_some() {
            return Err("quic: a server ID names a pod, so it needs `backends: endpoints`".into());
        }
        Ok(fields.into_listener())
    }

    /// `off` is what a level says to undo a weaker one's.
    fn set(
        &mut self,
        name: &'static str,
        to: Option<(usize, impl Serialize)>,
        off: impl Serialize,
    ) {
        let to = to.map(|(rank, value)| (rank, json!(value)));
        self.0.extend(to.filter(|(_, value)| *value != json!(off)).map(|to| (name, to)));
    }

    fn is(&self, name: &str, wanted: &str) -> bool {
        self.0.get(name).is_some_and(|(_, value)| value == wanted)
    }

    fn ranks(&self, pair: [&str; 2]) -> Option<[usize; 2]> {
        Some([self.0.get(pair[0])?.0, self.0.get(pair[1])?.0])
    }

    /// Two of one level both stay, for validation to name.
    fn settle_conflicts(&mut self) {
        let mut pairs = vec![["balance", "affinity"], ["preserveSource", "translateFamily"]];
        if self.is("balance", "perPacket") {
            pairs.extend([["balance", "quic"], ["balance", "perSource"]]);
        }
        if self.is("forwarding", "l2") {
            pairs.push(["forwarding", "translateFamily"]);
        }
        // The strongest first, so that a field which loses takes no other with it.
        pairs.sort_by_key(|&pair| self.ranks(pair).map(|[one, other]| one.min(other)));
        for pair in pairs {
            if let Some([one, other]) = self.ranks(pair).filter(|[one, other]| one != other) {
                self.0.remove(pair[usize::from(one < other)]);
            }
        }
    }

    /// What a slice would refuse, though the listener does as it asks without it.
    fn drop_what_is_moot(&mut self) {
        for name in ["preserveSource", "translateFamily"] {
            if self.ranks(["forwarding", name]).is_some_and(|[mode, own]| mode != own) {
                self.0.remove(name);
            }
        }
        // It keeps no flows, and the same policy's timeout may be meant for TCP.
        if self.is("balance", "perPacket") && self.0.contains_key("forwarding") {
            self.0.remove("idleTimeoutSeconds");
        }
        if !self.0.contains_key("proxyProtocol")
            && let Some((_, Value::Object(check))) = self.0.get_mut("healthCheck")
        {
            check.remove("proxyHeader");
        }
    }

    fn into_map(self) -> Map<String, Value> {
        self.0.into_iter().map(|(name, (_, value))| (name.into(), value)).collect()
    }

    /// With any port, and no backends.
    fn into_listener(self) -> Value {
        let mut listener = self.into_map();
        listener.extend([("port".into(), json!(1)), ("backends".into(), json!([]))]);
        listener.into()
    }
}
