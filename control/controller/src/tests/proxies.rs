//! The proxies and the Secrets of a [`Sim`].

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Instant};

use rcgen::{CertifiedKey, generate_simple_self_signed};
use serde_json::{Value, json};
use tenbin_api::{Problem, proxy::Written};
use tenbin_site::{Digest, Site};

use super::{Sim, locate};
use crate::{
    fleet::{AppliedSites, Desired, PoolContents},
    index::{Material, Name, Reading},
    state::Update,
};

#[derive(Default)]
pub(super) struct Proxy {
    pub(super) sites: BTreeMap<String, Arc<Site>>,
    pub(super) is_down: bool,
    /// It answers, and its pushes have yet to arrive.
    pub(super) is_slow: bool,
    /// The name of a site that it won't take.
    pub(super) refuses: Option<&'static str>,
    /// How many sites it has been sent.
    pub(super) received: usize,
    pub(super) owner: Option<String>,
    pub(super) generation: u64,
}

impl Proxy {
    fn written(&self) -> Written {
        let digest = Digest::of_all(self.sites.values().map(|site| site.digest()));
        Written { digest, owner: self.owner.clone(), generation: self.generation }
    }

    fn take(&mut self, desired: &Desired<PoolContents>, applied: &mut AppliedSites) {
        let mut patch = applied.patch_towards(&desired.contents, Instant::now());
        patch.validate().unwrap();
        if let Some(index) = patch.upsert.iter().position(|site| Some(&*site.name) == self.refuses)
        {
            let field = Some(format!("upsert[{index}].limits"));
            let problem =
                Problem { field, ..Problem::new(422.try_into().unwrap(), "unknown field") };
            assert!(applied.leave_out((&mut patch, &desired.contents), &problem, Instant::now()));
        }
        applied.apply(&patch, &desired.contents);
        self.received += patch.upsert.len();
        self.sites.retain(|name, _| !patch.remove.contains(name));
        self.sites.extend(patch.upsert.into_iter().map(|site| (site.name.clone(), site)));
        (self.owner, self.generation) = (Some(desired.owner.clone()), desired.generation);
    }
}

pub(super) fn proxy_address(number: u8) -> IpAddr {
    [198, 51, 100, number].into()
}

/// A certificate, and its key.
pub(super) fn pair() -> (String, String) {
    let CertifiedKey { cert, signing_key } =
        generate_simple_self_signed(["a.example".into()]).unwrap();
    (cert.pem(), signing_key.serialize_pem())
}

impl Sim {
    /// One chassis, and proxies 1 and 2 in the pool `p` of the class `app`. The Gateway `a` has HTTP
    /// port 80, with the route `a` to the Service `x`.
    pub(super) fn application() -> Self {
        let mut sim = Self::new(&[&[(1, 100)]]);
        sim.class("app", &[1]);
        let pool = json!({"group": "tenbin.example", "kind": "ProxyPool", "name": "p"});
        sim.spec("GatewayClass", "app", json!({"parametersRef": pool}));
        sim.store("Secret", "tenbin-system/tenbin-proxy", json!({}));
        sim.pool(&[1, 2]);
        sim.listeners("a", json!([{"name": "web", "protocol": "HTTP", "port": 80}]));
        sim.service("n/x", 0, 2);
        sim.http_route("n/a", json!([{"backendRefs": [{"name": "x", "port": 80}]}]));
        sim.settle();
        sim
    }

    pub(super) fn pool(&mut self, numbers: &[u8]) {
        let addresses: Vec<_> = numbers.iter().map(|&number| proxy_address(number)).collect();
        self.spec("ProxyPool", "p", json!({"addresses": addresses}));
    }

    /// Of a Gateway of the class `app`, in namespace `n`.
    pub(super) fn listeners(&mut self, gateway: &str, listeners: Value) {
        let spec = json!({"gatewayClassName": "app", "listeners": listeners});
        self.spec("Gateway", &format!("n/{gateway}"), spec);
    }

    /// On the Gateway `a`.
    pub(super) fn http_route(&mut self, name: &str, rules: Value) {
        let parents = json!([{"namespace": "n", "name": "a"}]);
        self.spec("HTTPRoute", name, json!({"parentRefs": parents, "rules": rules}));
    }

    pub(super) fn name(kind: &str, name: &str) -> Name {
        let (kind, key) = locate(kind, name);
        Name { kind, key }
    }

    /// A Secret or a ConfigMap.
    pub(super) fn store(&mut self, kind: &str, name: &str, data: Value) {
        let name = Self::name(kind, name);
        let material = Material::new(&name, &serde_json::from_value(data).unwrap());
        self.named.insert(name, Reading::Found(material.into()));
    }

    pub(super) fn proxy(&mut self, number: u8) -> &mut Proxy {
        self.proxies.entry(proxy_address(number)).or_default()
    }

    /// Of the Gateway `a` on proxy 1, once all has settled.
    #[track_caller]
    pub(super) fn site(&mut self) -> Value {
        self.settle();
        json!(self.proxy(1).sites.get("n/a"))
    }

    /// Each proxy's number and weight on a Gateway's first listener, once all has settled.
    #[track_caller]
    pub(super) fn weights(&mut self, gateway: &str) -> Vec<(u8, u32)> {
        self.settle();
        let backends = self.instances(gateway).remove(0).1.listeners.remove(0).backends;
        let number = |address| (0..=u8::MAX).find(|&n| proxy_address(n) == address).unwrap();
        backends.iter().map(|backend| (number(backend.address), backend.weight)).collect()
    }

    pub(super) fn programmed(&self, gateway: &str) -> String {
        self.condition("Gateway", &format!("n/{gateway}"), "Programmed")
    }

    pub(super) fn read_named(&mut self) -> bool {
        let mut has_news = false;
        for name in self.engine.state().named.needed.clone().keys() {
            let before = self.engine.state().named.get(name).cloned();
            let reading = self.named.get(name).cloned().unwrap_or(Reading::Missing);
            self.engine.update(Update::Read(name.clone(), reading));
            has_news |= self.engine.state().named.get(name) != before.as_ref();
        }
        has_news
    }

    pub(super) fn sync_proxies(&mut self) -> bool {
        let (state, mut reports) = (self.engine.state(), vec![]);
        for (pool, desired) in &state.proxies.desired {
            for &address in
                state.proxies.pools.get(pool).iter().flat_map(|pool| pool.members.keys())
            {
                let (place, proxy) =
                    ((pool.clone(), address), self.proxies.entry(address).or_default());
                let old = state.proxies.applied.get(&place);
                let mut applied = old.cloned().unwrap_or_default();
                let is_foreign = state.index.ledger().is_foreign_proxy(pool, &proxy.written());
                applied.trouble = (proxy.is_down || is_foreign).then(|| "no".into());
                if !proxy.is_down {
                    let digests =
                        proxy.sites.iter().map(|(name, site)| (name.clone(), site.digest()));
                    applied.sites = Some(Arc::new(digests.collect()));
                    let may_push = proxy.owner.is_some() || state.proxies.has_every_site;
                    if may_push && !is_foreign && !proxy.is_slow {
                        proxy.take(desired, &mut applied);
                    }
                    applied.written = Some(proxy.written());
                }
                reports.extend((old != Some(&applied)).then_some(Update::Pushed(place, applied)));
            }
        }
        let has_news = !reports.is_empty();
        reports.into_iter().for_each(|report| self.engine.update(report));
        has_news
    }
}
