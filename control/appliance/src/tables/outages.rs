//! The VIPs with `withdrawWhenDown` that no backend can serve. A VIP is judged again only when one
//! of its instances or verdicts changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use rpds::HashTrieMapSync;
use tenbin_forward::{Health, Service};
use tenbin_slice::{Changes, Forwarding, Instance};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Cause {
    NoBackends,
    Down,
    Unprobed,
    /// The announcer's own: this chassis reaches the backends, and would not get their replies.
    PreferredHolder,
}

impl Cause {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::NoBackends => "no backend that can serve it has any weight",
            Self::Down => "every backend is down or drained",
            Self::Unprobed => "awaiting the first health probes",
            Self::PreferredHolder => "the holder that gets its nat replies finds no backend up",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outage {
    /// The first, if several share the VIP.
    pub(crate) instance: Arc<str>,
    pub(crate) cause: Cause,
}

/// It keeps its `Arc` while it stays the same.
pub(crate) type OutagesByVip = Arc<BTreeMap<IpAddr, Outage>>;

/// Of one label. A clone costs nothing.
#[derive(Clone, Default)]
pub(crate) struct Outages {
    /// Each VIP's instances that have `withdrawWhenDown`.
    watched: HashTrieMapSync<IpAddr, Vec<Arc<Instance>>>,
    pub(crate) by_vip: OutagesByVip,
}

/// What a VIP is judged by.
pub(super) struct Evidence<'a> {
    /// How many of the label's instances have each VIP.
    pub(super) users: &'a BTreeMap<IpAddr, usize>,
    /// `None` where the listener has no check.
    pub(super) health: &'a dyn Fn(&Service, SocketAddr) -> Option<Health>,
}

impl Outages {
    /// `was_there` says whether the label had a VIP before these changes.
    pub(super) fn apply(
        &mut self,
        Changes { removed, added }: &Changes,
        was_there: impl Fn(IpAddr) -> bool,
        evidence: &Evidence,
    ) {
        let mut concerned = BTreeSet::new();
        for (list, is_added) in [(removed, false), (added, true)] {
            for instance in list {
                for &vip in &instance.addresses {
                    if instance.withdraw_when_down {
                        self.set_watched(vip, instance, is_added);
                    }
                    if instance.withdraw_when_down || self.watched.contains_key(&vip) {
                        concerned.insert(vip);
                    }
                }
            }
        }
        concerned.into_iter().for_each(|vip| self.judge(vip, was_there(vip), evidence));
    }

    fn set_watched(&mut self, vip: IpAddr, instance: &Arc<Instance>, is_watched: bool) {
        if !self.watched.contains_key(&vip) {
            self.watched.insert_mut(vip, vec![]);
        }
        let Some(all) = self.watched.get_mut(&vip) else { return };
        let place = all.binary_search_by(|other| other.name.cmp(&instance.name));
        match (place, is_watched) {
            (Ok(index), true) => all[index] = instance.clone(),
            (Ok(index), false) => drop(all.remove(index)),
            (Err(index), true) => all.insert(index, instance.clone()),
            (Err(_), false) => {}
        }
        if all.is_empty() {
            self.watched.remove_mut(&vip);
        }
    }

    /// For VIPs whose verdicts have changed, of any label.
    pub(super) fn follow_health(&mut self, vips: &BTreeSet<IpAddr>, evidence: &Evidence) {
        if self.watched.is_empty() {
            return;
        }
        for &vip in vips {
            if self.watched.contains_key(&vip) {
                self.judge(vip, true, evidence);
            }
        }
    }

    /// A route is for a whole address, so every instance there must have asked.
    fn instances(&self, vip: IpAddr, users: &BTreeMap<IpAddr, usize>) -> Option<&[Arc<Instance>]> {
        self.watched.get(&vip).map(Vec::as_slice).filter(|all| users.get(&vip) == Some(&all.len()))
    }

    /// The instance to name for a VIP that may be withdrawn and has a `nat` listener.
    pub(crate) fn nat_instance(
        &self,
        vip: IpAddr,
        users: &BTreeMap<IpAddr, usize>,
    ) -> Option<&str> {
        let has_nat = |instance: &&Arc<Instance>| {
            instance.listeners.iter().any(|listener| listener.forwarding == Forwarding::Nat)
        };
        self.instances(vip, users)?.iter().find(has_nat).map(|instance| &*instance.name)
    }

    fn judge(&mut self, vip: IpAddr, was_there: bool, evidence: &Evidence) {
        let old = self.by_vip.get(&vip);
        let new = self.instances(vip, evidence.users).and_then(|instances| {
            let cause = match best_health(vip, instances, evidence) {
                Some(Health::Up) => return None,
                // A push that replaces every backend must not send the clients to another site.
                Some(Health::Unprobed) if was_there && old.is_none() => return None,
                Some(Health::Unprobed) => Cause::Unprobed,
                Some(Health::Down) => Cause::Down,
                None => Cause::NoBackends,
            };
            Some(Outage { instance: instances[0].name.as_str().into(), cause })
        });
        if old != new.as_ref() {
            let by_vip = Arc::make_mut(&mut self.by_vip);
            match new {
                Some(outage) => by_vip.insert(vip, outage),
                None => by_vip.remove(&vip),
            };
        }
    }
}

/// Of the backends that may get the VIP's new flows. `whenAllDown` is left out: it is a last resort,
/// and another site is a better one.
fn best_health(vip: IpAddr, instances: &[Arc<Instance>], evidence: &Evidence) -> Option<Health> {
    let mut best = None;
    for listener in instances.iter().flat_map(|instance| &instance.listeners) {
        let service = Service::new(vip, listener);
        for backend in listener.backends_for(vip).filter(|backend| backend.weight > 0) {
            match (evidence.health)(&service, listener.endpoint_of(backend)) {
                None | Some(Health::Up) => return Some(Health::Up),
                Some(health) => best = Some(health.min(best.unwrap_or(health))),
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, net::Ipv4Addr};

    use serde_json::{Value, json};

    use super::*;

    /// One label, whose checked backends all have the same health.
    #[derive(Default)]
    struct Label {
        outages: Outages,
        users: BTreeMap<IpAddr, usize>,
        lookups: Cell<usize>,
    }

    impl Label {
        fn with_evidence(&mut self, health: Health, act: impl FnOnce(&mut Outages, &Evidence)) {
            let health = |service: &Service, _| {
                self.lookups.set(self.lookups.get() + 1);
                (service.port == 80).then_some(health)
            };
            act(&mut self.outages, &Evidence { users: &self.users, health: &health });
        }

        fn push(&mut self, removed: &[Arc<Instance>], added: &[Arc<Instance>], health: Health) {
            let before = self.users.clone();
            for vip in removed.iter().flat_map(|instance| &instance.addresses) {
                self.users.entry(*vip).and_modify(|users| *users -= 1);
            }
            for vip in added.iter().flat_map(|instance| &instance.addresses) {
                *self.users.entry(*vip).or_default() += 1;
            }
            let changes = Changes { removed: removed.into(), added: added.into() };
            self.with_evidence(health, |outages, evidence| {
                outages.apply(&changes, |vip| before.contains_key(&vip), evidence)
            });
        }

        fn probe(&mut self, health: Health) {
            let vips = [VIP.parse().unwrap()].into();
            self.with_evidence(health, |outages, evidence| outages.follow_health(&vips, evidence));
        }

        fn causes(&self) -> Vec<Cause> {
            self.outages.by_vip.values().map(|outage| outage.cause).collect()
        }
    }

    const VIP: &str = "192.0.2.1";

    /// Only port 80 has a check. `fields` are the listener's.
    fn instance(name: &str, vips: &[&str], fields: Value) -> Arc<Instance> {
        let mut listener =
            json!({"protocol": "TCP", "port": 80, "backends": [{"address": "198.51.100.1"}]});
        listener.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let instance = json!({
            "name": name, "addresses": vips, "listeners": [listener], "withdrawWhenDown": name != "plain",
        });
        serde_json::from_value(instance).unwrap()
    }

    #[test]
    fn each_vip_is_judged_by_the_backends_that_may_get_its_new_flows() {
        use {Cause::*, Health::Up};
        let one = |weight, backup| json!([{"address": "198.51.100.1", "weight": weight, "backup": backup}]);
        for (fields, health, causes) in [
            (json!({}), Up, &[NoBackends][..]),
            (json!({}), Health::Down, &[Down, NoBackends]),
            (json!({"forwarding": "gre"}), Up, &[]),
            (json!({"translateFamily": true, "backends": one(1, true)}), Up, &[]),
            (json!({"forwarding": "gre", "port": 81}), Health::Down, &[]),
            (json!({"forwarding": "gre", "backends": one(0, false)}), Up, &[NoBackends; 2]),
        ] {
            let mut label = Label::default();
            label.push(&[], &[instance("a", &[VIP, "2001:db8::1"], fields.clone())], health);
            assert_eq!(label.causes(), causes, "{fields}");
        }
    }

    #[test]
    fn unprobed_backends_neither_bring_a_vip_nor_take_it_away() {
        let (mut label, all) = (Label::default(), [instance("a", &[VIP], json!({}))]);
        label.push(&[], &all, Health::Unprobed);
        assert_eq!(label.causes(), [Cause::Unprobed]);
        label.probe(Health::Up);
        label.push(&all, &all, Health::Unprobed);
        assert_eq!(label.causes(), []);
        label.probe(Health::Down);
        label.push(&all, &all, Health::Unprobed);
        assert_eq!(label.causes(), [Cause::Unprobed]);
        label.push(&all, &[], Health::Down);
        assert!(label.causes().is_empty() && label.outages.watched.is_empty());
    }

    #[test]
    fn a_shared_vip_goes_only_if_every_instance_asks_for_that_and_is_down() {
        let mut label = Label::default();
        label.push(&[], &[instance("a", &[VIP], json!({}))], Health::Down);
        for (name, fields, is_withdrawn) in [
            ("plain", json!({"protocol": "UDP"}), false),
            ("up", json!({"port": 81}), false),
            ("down", json!({"protocol": "UDP"}), true),
        ] {
            let other = [instance(name, &[VIP], fields)];
            label.push(&[], &other, Health::Down);
            assert_eq!(label.causes().len(), usize::from(is_withdrawn), "{name}");
            label.push(&other, &[], Health::Down);
            assert_eq!(label.causes(), [Cause::Down]);
        }
    }

    #[test]
    fn a_verdict_among_ten_thousand_instances_costs_one_lookup() {
        let vip = |n: u32| Ipv4Addr::from_bits(0xc612_0000 + n).to_string();
        let all = (0..10_000).map(vip).chain([VIP.into()]);
        let all: Vec<_> = all.map(|vip| instance(&vip, &[&vip], json!({}))).collect();
        let mut label = Label::default();
        label.push(&[], &all, Health::Up);
        let (before, _) = (label.outages.by_vip.clone(), label.lookups.take());
        label.probe(Health::Up);
        assert!(Arc::ptr_eq(&before, &label.outages.by_vip));
        label.probe(Health::Down);
        assert_eq!((label.lookups.get(), label.causes()), (2, vec![Cause::Down]));
    }
}
