//! One version of all the sites. A change builds the next, sharing every site that it leaves alone.

use std::{fmt, sync::Arc};

use foldhash::{HashMap, HashSet};
use tenbin_route::{Fault, Table};
use tenbin_site::{Digest, Invalid, Patch, limits};
use tenbin_slice::require;

use crate::{Managed, Site};

type ByName = rpds::RedBlackTreeMapSync<Arc<str>, Arc<Site>>;

pub struct Sites {
    pub owner: Option<String>,
    pub generation: u64,
    pub digest: Digest,
    pub table: Table<Site>,
    pub managed: Arc<Managed>,
    lists: Lists,
    // With this a change need not read every site, each a miss in the CPU's cache.
    digests: Vec<Digest>,
}

/// All the sites, and those few that something must be done about.
#[derive(Clone, Default)]
struct Lists {
    all: ByName,
    faulty: ByName,
    guarded: ByName,
    challenged: ByName,
    ordering: ByName,
}

impl Lists {
    /// Those that it belongs in.
    fn of(&mut self, site: &Site) -> impl Iterator<Item = &mut ByName> {
        let document = &site.router.site;
        let lists = [
            (&mut self.all, true),
            (&mut self.faulty, !site.router.faults.is_empty()),
            (&mut self.guarded, site.guard.is_some()),
            (&mut self.challenged, !document.challenges.is_empty()),
            (&mut self.ordering, document.listeners.iter().any(|listener| listener.acme)),
        ];
        lists.into_iter().filter_map(|(list, belongs)| belongs.then_some(list))
    }
}

impl Default for Sites {
    fn default() -> Self {
        let (owner, generation, table, managed, lists, digests) = Default::default();
        Self { owner, generation, digest: Digest::of_all([]), table, managed, lists, digests }
    }
}

impl Sites {
    /// By name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Site>> {
        self.lists.all.values()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Site>> {
        self.lists.all.get(name)
    }

    /// Those that have faults, by name.
    pub fn faulty(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.lists.faulty.values()
    }

    /// Those with an `identity`.
    pub fn guarded(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.lists.guarded.values()
    }

    pub(crate) fn challenged(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.lists.challenged.values()
    }

    /// Those with a listener that has `acme`.
    pub fn ordering(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.lists.ordering.values()
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.faulty().flat_map(|site| &site.router.faults)
    }

    /// Keys and all.
    pub fn document(&self) -> tenbin_site::Sites {
        let sites = self.iter().map(|site| site.router.site.clone()).collect();
        let (owner, generation) = (self.owner.clone(), self.generation);
        tenbin_site::Sites { owner, generation, sites, ..Default::default() }
    }

    /// Takes a valid document.
    pub fn replaced(&self, document: &tenbin_site::Sites) -> Result<Self, Invalid> {
        let stamp = (&document.owner, document.generation);
        self.changed(Self::default(), "sites", &document.sites, stamp)
    }

    /// Takes a valid patch.
    pub fn patched(&self, patch: &Patch) -> Result<Self, Invalid> {
        let names = patch.remove.iter().chain(patch.upsert.iter().map(|site| &site.name));
        let others = self.without(&Vec::from_iter(names.filter_map(|name| self.get(name))));
        self.changed(others, "upsert", &patch.upsert, (&patch.owner, patch.generation))
    }

    /// With no stamp and no digest.
    fn without(&self, sites: &[&Arc<Site>]) -> Self {
        let mut lists = self.lists.clone();
        for site in sites {
            lists.of(site).for_each(|list| _ = list.remove_mut(site.name()));
        }
        let gone: HashSet<_> = sites.iter().map(|site| site.digest).collect();
        let digests = self.digests.iter().filter(|one| !gone.contains(one)).copied().collect();
        Self { table: self.table.without(sites), lists, digests, ..Self::default() }
    }

    /// `list` is the field that has the `new` sites.
    fn changed(
        &self,
        Self { table, mut lists, mut digests, .. }: Self,
        list: &str,
        new: &[Arc<tenbin_site::Site>],
        (owner, generation): (&Option<String>, u64),
    ) -> Result<Self, Invalid> {
        let (count, most) = (lists.all.size() + new.len(), limits::SITES);
        require!(count <= most, list, "{count} sites would be past the limit of {most}");
        let prepare = |document: &Arc<tenbin_site::Site>| match self.lists.all.get(&*document.name)
        {
            Some(same) if same.router.site == *document => same.clone(),
            previous => Site::new(document, previous.map(Arc::as_ref), &self.managed).into(),
        };
        let prepared: Vec<_> = new.iter().map(prepare).collect();
        // The new ones come last, so a conflict is blamed on one of them.
        let table = table.with(&prepared).map_err(|conflict| {
            let places: HashMap<_, _> = new.iter().zip(0..).map(|(s, at)| (&s.name, at)).collect();
            let field =
                format!("{list}[{}].listeners[{}]", places[&conflict.site], conflict.listener);
            Invalid::new(field, conflict.reason)
        })?;
        for site in prepared {
            lists.of(&site).for_each(|list| list.insert_mut(site.name().clone(), site.clone()));
            digests.push(site.digest);
        }
        let (digest, managed) = (Digest::of_all(digests.iter().copied()), self.managed.clone());
        Ok(Self { owner: owner.clone(), generation, digest, table, managed, lists, digests })
    }
}

impl fmt::Display for Sites {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sites = || self.iter().map(|site| &site.router.site);
        let listeners: usize = sites().map(|site| site.listeners.len()).sum();
        let rules: usize =
            sites().flat_map(|site| &site.routes).map(|route| route.rules.len()).sum();
        write!(
            f,
            "sites: {}, listeners: {listeners}, rules: {rules}, digest: {}",
            sites().len(),
            self.digest
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;

    use super::*;

    const HOSTS: [Option<&str>; 4] = [None, Some("a.x"), Some("b.x"), Some("*.x")];

    fn random_site(name: usize, random: &mut StdRng) -> serde_json::Value {
        let mut below = |count| random.random_range(0..count);
        let listeners = [0, 1].map(|index| {
            let (port, hostname) = (1 + index + 2 * below(2), HOSTS[below(4)]);
            let protocol = ["HTTP", "HTTPS", "TLS"][below(3)];
            // They can't be used, which is a fault.
            let certificates =
                (protocol == "HTTPS").then(|| json!([{"certificate": "x", "key": "x"}]));
            json!({
                "name": format!("l{index}"), "port": port, "hostname": hostname,
                "protocol": protocol, "certificates": certificates,
            })
        });
        let addresses = [json!(null), json!(["192.0.2.1"]), json!(["192.0.2.1", "192.0.2.2"])];
        json!({"name": format!("s{name}"), "addresses": addresses[below(3)], "listeners": listeners})
    }

    /// All that can be asked of them.
    fn answers(sites: &Sites) -> String {
        let destinations =
            (1..=3).flat_map(|host| (1..=4).map(move |port| ([192, 0, 2, host], port)));
        let ports = destinations.map(|to| {
            let port = sites.table.port(to.into())?;
            let listener = |host| port.listener(host).map(|one| (one.site.digest, one.index));
            let listeners = ["", "a.x", "b.x", "c.x"].map(listener);
            Some((
                port.is_tls,
                port.has_streams,
                port.sole_site().map(|site| site.digest),
                listeners,
            ))
        });
        let faults = sites.faults().map(|fault| (&fault.site, &fault.part));
        format!("{sites} {:?} {:?}", Vec::from_iter(ports), Vec::from_iter(faults))
    }

    #[test]
    fn a_patch_gives_what_a_whole_document_would_and_leaves_the_last_version_alone() {
        let (mut random, mut sites, mut taken) = (StdRng::seed_from_u64(1), Sites::default(), 0);
        for _ in 0..3000 {
            let (name, step) = (random.random_range(0..6), random.random_range(1..9));
            let (upsert, remove) =
                (random_site(name, &mut random), format!("s{}", (name + step) % 9));
            let patch: Patch =
                serde_json::from_value(json!({"upsert": [upsert], "remove": [remove]})).unwrap();
            let (mut whole, before) = (sites.document(), answers(&sites));
            whole.sites.retain(|site| site.name != remove && site.name != patch.upsert[0].name);
            whole.sites.extend(patch.upsert.clone());

            let (patched, rebuilt) = (sites.patched(&patch), Sites::default().replaced(&whole));
            assert_eq!(patched.as_ref().ok().map(answers), rebuilt.as_ref().ok().map(answers));
            assert_eq!(answers(&sites), before);
            if let Ok(patched) = patched {
                (sites, taken) = (patched, taken + 1);
            }
        }
        assert!((500..2500).contains(&taken), "{taken}");
    }
}
