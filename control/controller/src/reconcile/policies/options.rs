//! What the policies say for one Gateway or Service.

use serde_json::{Value, json};
use tenbin_slice::{Instance, Listener, Prefix, Protocol, Slice, Syntax};

use crate::{
    fleet::Label,
    kinds::{Family, PolicyRules, PolicySettings},
    reconcile::proxied::{self, PROBE_HOST},
};

pub(crate) struct Options {
    pub(crate) replicas: usize,
    pub(crate) families: Option<Vec<Family>>,
    pub(crate) uses_node_ports: bool,
    tcp: Result<Listener, String>,
    udp: Result<Listener, String>,
    proxied: Result<Listener, String>,
    /// Whether they are for a Gateway with ports that lead to proxies.
    pub(crate) has_proxies: bool,
}

impl Options {
    /// The first of `levels` to set a field decides it.
    pub(super) fn new(levels: &[&PolicySettings]) -> Self {
        let own = || levels.iter().filter_map(|level| level.tenbin.as_ref());
        let proxy_protocol =
            own().find_map(|level| level.proxy_protocol.as_deref()).filter(|name| *name != "none");
        let mut health_check = own().find_map(|level| level.health_check.clone());
        // The two may come from different policies, and neither is wrong by itself.
        if let (None, Some(Value::Object(check))) = (proxy_protocol, &mut health_check) {
            check.remove("proxyHeader");
        }
        let mut fields = json!({
            "port": 1,
            "backends": [],
            "forwarding": own().find_map(|level| level.forwarding.as_ref()),
            "affinity": own().find_map(|level| level.affinity.as_ref()),
            "allowedSources": own().find_map(|level| level.allowed_sources.as_ref()),
            "idleTimeoutSeconds": own().find_map(|level| level.idle_timeout_seconds),
            "healthCheck": health_check,
            "proxyProtocol": proxy_protocol,
        });
        fields.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
        let listener = |fields: &Value| match levels.iter().find_map(|level| level.unknown_field())
        {
            Some(name) => Err(unknown_field(name)),
            None => validated(&fields.to_string()),
        };
        let [tcp, udp] = [Protocol::Tcp, Protocol::Udp].map(|protocol| {
            fields["protocol"] = json!(protocol);
            listener(&fields).and_then(|listener| match proxied::is_proxied(&listener) {
                true => Err(format!("healthCheck.host: {PROBE_HOST} is reserved")),
                false => Ok(listener),
            })
        });
        proxied::settings().into_iter().for_each(|(name, value)| fields[name] = value);
        let replicas = levels.iter().find_map(|level| level.network.as_ref()?.replicas);
        Self {
            replicas: replicas.and_then(|count| count.try_into().ok()).unwrap_or(1),
            families: own().find_map(|level| level.families.clone()),
            uses_node_ports: own().find_map(|level| level.backends.as_deref()) == Some("nodePorts"),
            tcp,
            udp,
            proxied: listener(&fields),
            has_proxies: false,
        }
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
        template.as_ref().map(|t| Listener { port, ..t.clone() }).map_err(String::as_str)
    }

    fn templates(&self) -> impl Iterator<Item = &Listener> {
        [&self.tcp, &self.udp]
            .into_iter()
            .chain(self.has_proxies.then_some(&self.proxied))
            .flatten()
    }

    /// Why this label's chassis can't all take them.
    pub(crate) fn missing_feature(&self, label: &Label) -> Option<String> {
        self.templates().find_map(|l| label.missing_feature(l))
    }

    /// `None` if they allow all, or fit no listener.
    pub(crate) fn allowed_sources(&self) -> Option<&Vec<Prefix>> {
        self.templates().next()?.allowed_sources.as_ref()
    }
}

/// Why no listener at all could use a policy. Either part may be used without the other.
pub(super) fn validation_error(rules: &PolicyRules) -> Option<String> {
    if let Some(name) = rules.unknown.keys().next() {
        return Some(unknown_field(name));
    }
    let (enforced, default) = (rules.r#override.as_ref(), rules.default.as_ref());
    [[enforced, None], [default, None], [enforced, default]].into_iter().find_map(|levels| {
        let Options { tcp, udp, .. } =
            Options::new(&levels.into_iter().flatten().collect::<Vec<_>>());
        udp.or(tcp).err()
    })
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
    let (name, addresses) = ("any".into(), vec![[192, 0, 2, 1].into()]);
    let instance =
        Instance { name, addresses, listeners: vec![listener.clone()], withdraw_when_down: false };
    let outcome = Slice { instances: vec![instance.into()], ..Slice::empty("any") }.validate();
    outcome.map(|()| listener).map_err(|e| e.to_string().replace("instances[0].listeners[0].", ""))
}
