//! What the policies say for one Gateway or Service.

use serde_json::Value;
use tenbin_slice::{Backend, Instance, Listener, Prefix, Protocol, Slice, Syntax};

use super::{
    fields::{Fields, Levels},
    lists::{self, Range},
};
use crate::{
    fleet::Label,
    kinds::{Family, PolicyRules, PolicySettings},
    reconcile::proxied::{self, PROBE_HOST},
};

pub(crate) struct Options {
    pub(crate) replicas: usize,
    pub(crate) families: Option<Vec<Family>>,
    pub(crate) uses_node_ports: bool,
    pub(crate) withdraws_when_down: bool,
    pub(crate) backup_services: Vec<String>,
    /// As few as will do, in order.
    pub(crate) denied_sources: Vec<Prefix>,
    ranges: Vec<Range>,
    tcp: Result<Listener, String>,
    udp: Result<Listener, String>,
    proxied: Result<Listener, String>,
    /// Whether they are for a Gateway with ports that lead to proxies.
    pub(crate) has_proxies: bool,
}

impl Options {
    /// The first level to set a field decides it, and that is a class's override if there is one.
    pub(super) fn new(enforced: Option<&PolicySettings>, others: &[&PolicySettings]) -> Self {
        let all: Vec<_> = enforced.into_iter().chain(others.iter().copied()).collect();
        let (levels, node_ports) = (Levels(&all), Levels(&all).node_ports());
        let mut error =
            all.iter().find_map(|level| level.unknown_field()).map(|n| unknown_field(n));
        // To replace a tenant's list would let in those whom the tenant has shut out.
        let [always, further] = [enforced.as_slice(), others]
            .map(|levels| or_note(Levels(levels).first(lists::denied_sources), &mut error));
        let denied_sources = lists::union(&always, &further);
        let backup_services = or_note(levels.first(lists::backup_services), &mut error);
        let (rank, ranges) = levels.ranked(lists::port_ranges).unzip();
        let mut ranges = or_note(ranges, &mut error);
        ranges.retain(|range| {
            range.port < range.end_port && node_ports.is_none_or(|by| rank <= Some(by))
        });

        let listener = |fields: Result<Value, String>| {
            let listener = validated(&error.clone().map_or(fields, Err)?.to_string())?;
            Ok(Listener { denied_sources: denied_sources.clone(), ..listener })
        };
        let [tcp, udp] = [Protocol::Tcp, Protocol::Udp].map(|protocol| {
            let direct = listener(Fields::for_backends(levels, protocol));
            direct.and_then(|listener| match proxied::is_proxied(&listener) {
                true => Err(format!("healthCheck.host: {PROBE_HOST} is reserved")),
                false => Ok(listener),
            })
        });
        let replicas = all.iter().find_map(|level| level.network.as_ref()?.replicas);
        Self {
            replicas: replicas.and_then(|count| count.try_into().ok()).unwrap_or(1),
            families: levels.first(|level| level.families.clone()),
            uses_node_ports: node_ports.is_some(),
            withdraws_when_down: levels.first(|level| level.withdraw_when_down) == Some(true),
            backup_services,
            ranges,
            tcp,
            udp,
            proxied: listener(Ok(Fields::for_proxies(levels))),
            denied_sources,
            has_proxies: false,
        }
    }

    /// For a listener that leads straight to its backends.
    pub(crate) fn end_port(&self, protocol: Protocol, port: u16) -> Option<u16> {
        let fits =
            |range: &&Range| range.port == port && range.protocol.is_none_or(|p| p == protocol);
        self.ranges.iter().find(fits).map(|range| range.end_port)
    }

    /// With no backends yet.
    pub(crate) fn listener(
        &self,
        protocol: Protocol,
        port: u16,
        is_proxied: bool,
    ) -> Result<Listener, &str> {
        let template = match protocol {
            _ if is_proxied => &self.proxied,
            Protocol::Tcp => &self.tcp,
            Protocol::Udp => &self.udp,
        };
        let end_port = self.end_port(protocol, port).filter(|_| !is_proxied);
        if end_port.is_some() && self.uses_node_ports {
            return Err("portRanges: a node port is one port, so it needs `backends: endpoints`");
        }
        template.as_ref().map(|t| Listener { port, end_port, ..t.clone() }).map_err(String::as_str)
    }

    fn templates(&self) -> impl Iterator<Item = &Listener> {
        [&self.tcp, &self.udp]
            .into_iter()
            .chain(self.has_proxies.then_some(&self.proxied))
            .flatten()
    }

    /// Why this label's chassis can't all take them.
    pub(crate) fn missing_feature(&self, label: &Label) -> Option<String> {
        let end_port = self.ranges.first().map(|range| range.end_port);
        let ranged = self.templates().next().filter(|_| end_port.is_some());
        let ranged = ranged.map(|listener| Listener { end_port, ..listener.clone() });
        let missing = self.templates().chain(&ranged).find_map(|it| label.missing_feature(it));
        missing.or_else(|| self.missing_instance_feature(label))
    }

    /// The same, of those that no listener's settings show.
    pub(crate) fn missing_instance_feature(&self, label: &Label) -> Option<String> {
        let backup = Backend { backup: true, ..Backend::new([192, 0, 2, 2].into(), None, 1) };
        let with_backup = self.templates().next().filter(|_| !self.backup_services.is_empty());
        let listeners = with_backup.map(|it| Listener { backends: vec![backup], ..it.clone() });
        let withdraw_when_down = self.withdraws_when_down;
        label.missing_feature_in(&Instance { withdraw_when_down, ..any_instance(listeners) })
    }

    /// `None` if they allow all, or fit no listener.
    pub(crate) fn allowed_sources(&self) -> Option<&Vec<Prefix>> {
        self.templates().next()?.allowed_sources.as_ref()
    }
}

/// The list, or none if it is unset or wrong. Keeps the first error.
fn or_note<T>(list: Option<Result<Vec<T>, String>>, error: &mut Option<String>) -> Vec<T> {
    list.transpose().map_err(|why| error.get_or_insert(why)).ok().flatten().unwrap_or_default()
}

/// Why no listener at all could use a policy. Either part may be used without the other.
pub(super) fn validation_error(rules: &PolicyRules, is_on_a_class: bool) -> Option<String> {
    if let Some(name) = rules.unknown.keys().next() {
        return Some(unknown_field(name));
    }
    let (enforced, default) = (rules.r#override.as_ref(), rules.default.as_ref());
    let mut settings = enforced.into_iter().chain(default).flat_map(|level| &level.tenbin);
    if !is_on_a_class && settings.any(|level| level.preserve_source == Some(true)) {
        let why = "preserveSource: only the platform may turn it on, in a policy that names \
                   GatewayClasses alone; for the client's address, use proxyProtocol";
        return Some(why.into());
    }
    [[enforced, None], [default, None], [enforced, default]].into_iter().find_map(|levels| {
        let Options { tcp, udp, .. } =
            Options::new(None, &levels.into_iter().flatten().collect::<Vec<_>>());
        udp.or(tcp).err()
    })
}

fn any_instance(listener: Option<Listener>) -> Instance {
    let (name, addresses) = ("any".into(), vec![[192, 0, 2, 1].into()]);
    Instance { name, addresses, listeners: Vec::from_iter(listener), withdraw_when_down: false }
}

fn unknown_field(name: &str) -> String {
    format!("{name}: this release has no such field")
}

fn validated(listener: &str) -> Result<Listener, String> {
    let listener: Listener = Syntax::Json.parse(listener).map_err(|error| {
        // It would be a position in JSON that the user never saw.
        let error = error.to_string();
        error.rsplit_once(" at line ").map_or(&*error, |(reason, _)| reason).to_owned()
    })?;
    let instance = any_instance(Some(listener.clone()));
    let outcome = Slice { instances: vec![instance.into()], ..Slice::empty("any") }.validate();
    outcome.map(|()| listener).map_err(|e| e.to_string().replace("instances[0].listeners[0].", ""))
}
