//! A Gateway's listeners, and after them those of its ListenerSets.

use std::{collections::HashMap, ops::RangeInclusive};

use tenbin_site::limits::LISTENERS;
use tenbin_slice::Protocol;

use super::{GatewayListener, selects, tls};
use crate::{
    index::{Kind, Link, Parent, Unknown},
    kinds::{
        Fault, PolicySettings,
        gateway_api::{Gateway, Listener, ListenerSet},
    },
    names::{Owner, key_of},
    reconcile::{acme::requests::PORT, class, policies::InForce},
    state::View,
};

/// Each port is a listener on every VIP, of the 65,536 that a chassis has for all tenants.
pub(crate) const MOST_PORTS: usize = 256;
/// Each other namespace may have this part of the listeners, and of the ports.
const GUESTS_SHARE: usize = 8;

pub(crate) struct Merged<'a> {
    /// In their order of precedence.
    pub(crate) listeners: Vec<GatewayListener<'a>>,
    /// Those that the Gateway allows, the oldest first.
    pub(crate) sets: Vec<&'a ListenerSet>,
    /// Why some of the listeners of its own namespace can't be told. Another tenant's are left out.
    pub(crate) doubt: Option<Unknown>,
    /// The listeners that hold each port, by whether it is UDP's.
    taken: HashMap<(i64, bool), Vec<&'a Listener>>,
    /// Those that its policy gives the Gateway's own listeners, with whether each is UDP's.
    ranges: Vec<(RangeInclusive<i64>, bool)>,
    /// How many listeners each other namespace has, and how many ports it has opened.
    guests: HashMap<String, (usize, usize)>,
    admitted: usize,
    /// Some listener of the Gateway's own namespace asks for certificates.
    owner_wants_acme: bool,
}

pub(crate) fn allows_set(view: &View, gateway: &Gateway, namespace: &str) -> bool {
    let rule = &gateway.spec.allowed_listeners.namespaces;
    selects(view, (rule, "None"), &key_of(gateway).0, namespace)
}

fn socket(listener: &Listener) -> (i64, bool) {
    (listener.port, listener.protocol == "UDP")
}

/// Why no connection could be told to be for just one of the two.
fn conflict(one: &Listener, other: &Listener) -> Option<Fault> {
    let port = one.port;
    match (&*one.protocol, &*other.protocol) {
        _ if socket(one) != socket(other) => None,
        ("HTTP", "HTTP") | ("HTTPS" | "TLS", "HTTPS" | "TLS") => (one.hostname == other.hostname)
            .then(|| {
                ("HostnameConflict", format!("another listener has port {port} and its hostname"))
            }),
        _ => Some(("ProtocolConflict", format!("another listener has port {port}"))),
    }
}

impl<'a> Merged<'a> {
    /// As its class takes them.
    pub(crate) fn of(view: &View<'a>, gateway: &'a Gateway) -> Self {
        Self::new(view, gateway, class::pool_of(view, &gateway.spec.gateway_class_name).is_some())
    }

    pub(crate) fn new(view: &View<'a>, gateway: &'a Gateway, has_proxies: bool) -> Self {
        let own = Parent::gateway(key_of(gateway));
        let link = Link::Parent(own.clone());
        let own_sets = view
            .readable::<ListenerSet>(&link)
            .filter(|set| key_of(*set).0 == own.key.0 && allows_set(view, gateway, &own.key.0));
        let mut own_listeners =
            gateway.spec.listeners.iter().chain(own_sets.flat_map(|set| &set.spec.listeners));
        let mut merged = Self {
            owner_wants_acme: own_listeners.any(|listener| listener.tls.wants_acme()),
            listeners: vec![],
            sets: vec![],
            doubt: None,
            taken: HashMap::new(),
            ranges: vec![],
            guests: HashMap::new(),
            admitted: 0,
        };
        merged.add(&own, &gateway.spec.listeners, has_proxies, false);
        let sets = view.linked(Kind::ListenerSet, &link).iter();
        let mut sets: Vec<_> = sets.filter(|set| allows_set(view, gateway, &set.key.0)).collect();
        sets.sort_by_key(|entry| entry.age());
        if !sets.is_empty() {
            merged.reserve_ranges(view, gateway);
        }
        for entry in sets {
            match entry.object::<ListenerSet>() {
                Ok(set) => {
                    let parent = Parent { kind: entry.kind, key: entry.key.clone() };
                    merged.add(&parent, &set.spec.listeners, has_proxies, entry.key.0 != own.key.0);
                    merged.sets.push(set);
                }
                Err(doubt) if entry.key.0 == own.key.0 => merged.doubt = Some(doubt),
                Err(_) => {}
            }
        }
        let doubt = tls::resolve(view, gateway, &mut merged.listeners);
        Self { doubt: merged.doubt.take().or(doubt), ..merged }
    }

    /// Otherwise another tenant's ListenerSet could keep a range from opening.
    fn reserve_ranges(&mut self, view: &View, gateway: &Gateway) {
        let (owner, class) = (Owner::Gateway(key_of(gateway)), &gateway.spec.gateway_class_name);
        let options = InForce::find(view, &owner, class).options(&PolicySettings::default());
        let direct = self.listeners.iter().filter(|listener| !listener.is_proxied());
        self.ranges.extend(direct.filter_map(|listener| {
            let (protocol, port) = listener.port()?;
            let last = options.end_port(protocol, port)?;
            Some((port.into()..=last.into(), protocol == Protocol::Udp))
        }));
    }

    /// One that conflicts with an earlier object's loses. Of the rest, two that conflict both do.
    fn add(&mut self, parent: &Parent, specs: &'a [Listener], has_proxies: bool, is_guest: bool) {
        let keeps_port_80 = is_guest && self.owner_wants_acme;
        let with_earlier = |spec: &Listener| {
            if keeps_port_80 && socket(spec) == (PORT.into(), false) && spec.protocol != "HTTP" {
                let why = format!("the Gateway needs HTTP on port {PORT} for its certificates");
                return Some(("ProtocolConflict", why));
            }
            let (port, is_udp) = socket(spec);
            if self.ranges.iter().any(|it| it.0.contains(&port) && it.1 == is_udp) {
                let why = format!("a listener of the Gateway has a range with port {port}");
                return Some(("ProtocolConflict", why));
            }
            self.taken.get(&socket(spec))?.iter().find_map(|other| conflict(spec, other))
        };
        let specs: Vec<_> = specs.iter().map(|spec| (spec, with_earlier(spec))).collect();
        for &(spec, ref lost) in &specs {
            let mut listener = GatewayListener::new(parent, spec, has_proxies);
            let has_room = self.admit(spec, is_guest.then_some(&parent.key.0));
            if !has_room {
                let message = format!(
                    "the Gateway is at its limit of {LISTENERS} listeners or {MOST_PORTS} ports, or this namespace at an eighth of either"
                );
                listener.refusal.get_or_insert(("TooManyListeners", message));
            } else if listener.is_supported() {
                let mut rivals =
                    specs.iter().filter(|it| it.1.is_none() && !std::ptr::eq(it.0, spec));
                listener.conflict =
                    lost.clone().or_else(|| rivals.find_map(|it| conflict(spec, it.0)));
            }
            // A mistake of the Gateway's own hands its port to no ListenerSet.
            if listener.fault().is_none() || !listener.is_of_set() {
                self.taken.entry(socket(spec)).or_default().push(spec);
            }
            self.listeners.push(listener);
        }
    }

    /// Counts it, if there is room.
    fn admit(&mut self, spec: &Listener, guest: Option<&String>) -> bool {
        let opens = usize::from(!self.taken.contains_key(&socket(spec)));
        let mut has_room = self.admitted < LISTENERS && self.taken.len() + opens <= MOST_PORTS;
        if let Some((listeners, ports)) = guest.map(|it| self.guests.entry(it.clone()).or_default())
        {
            has_room &= *listeners < LISTENERS / GUESTS_SHARE
                && *ports + opens <= MOST_PORTS / GUESTS_SHARE;
            if has_room {
                (*listeners, *ports) = (*listeners + 1, *ports + opens);
            }
        }
        self.admitted += usize::from(has_room);
        has_room
    }

    /// The Gateway's own.
    pub(crate) fn own(&self) -> &[GatewayListener<'a>] {
        &self.listeners[..self.listeners.partition_point(|listener| !listener.is_of_set())]
    }

    /// Each set, with its listeners.
    pub(crate) fn by_set(&self) -> impl Iterator<Item = (&'a ListenerSet, &[GatewayListener<'a>])> {
        let mut rest = &self.listeners[self.own().len()..];
        self.sets
            .iter()
            .filter_map(move |&set| Some((set, rest.split_off(..set.spec.listeners.len())?)))
    }
}
