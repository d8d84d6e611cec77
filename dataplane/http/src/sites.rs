//! One version of all the sites. A change builds the next, sharing every site that it leaves alone.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use tenbin_route::{Fault, Table};
use tenbin_site::{Digest, Invalid, Patch, limits};
use tenbin_slice::require;

use crate::Site;

pub struct Sites {
    pub owner: Option<String>,
    pub generation: u64,
    pub digest: Digest,
    pub table: Table<Site>,
    by_name: BTreeMap<Arc<str>, Arc<Site>>,
}

impl Default for Sites {
    fn default() -> Self {
        let (digest, table) = (Digest::of_all([]), Table::default());
        Self { owner: None, generation: 0, digest, table, by_name: BTreeMap::new() }
    }
}

impl Sites {
    /// By name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Site>> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Site>> {
        self.by_name.get(name)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.iter().flat_map(|site| &site.router.faults)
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
        self.changed(BTreeMap::new(), "sites", &document.sites, stamp)
    }

    /// Takes a valid patch.
    pub fn patched(&self, patch: &Patch) -> Result<Self, Invalid> {
        let mut others = self.by_name.clone();
        for name in patch.remove.iter().chain(patch.upsert.iter().map(|site| &site.name)) {
            others.remove(name.as_str());
        }
        self.changed(others, "upsert", &patch.upsert, (&patch.owner, patch.generation))
    }

    /// `list` is the field that has the `new` sites.
    fn changed(
        &self,
        mut by_name: BTreeMap<Arc<str>, Arc<Site>>,
        list: &str,
        new: &[Arc<tenbin_site::Site>],
        (owner, generation): (&Option<String>, u64),
    ) -> Result<Self, Invalid> {
        let (count, most) = (by_name.len() + new.len(), limits::SITES);
        require!(count <= most, list, "{count} sites would be past the limit of {most}");
        let prepare = |document: &Arc<tenbin_site::Site>| match self.by_name.get(&*document.name) {
            Some(same) if same.router.site == *document => same.clone(),
            previous => Site::new(document, previous.map(Arc::as_ref)).into(),
        };
        let prepared: Vec<_> = new.iter().map(prepare).collect();
        // The new ones come last, so a conflict is blamed on one of them.
        let table = Table::new(by_name.values().chain(&prepared)).map_err(|conflict| {
            let places: HashMap<_, _> = new.iter().zip(0..).map(|(s, at)| (&s.name, at)).collect();
            let field =
                format!("{list}[{}].listeners[{}]", places[&conflict.site], conflict.listener);
            Invalid::new(field, conflict.reason)
        })?;
        by_name.extend(prepared.into_iter().map(|site| (site.name().clone(), site)));
        let digest = Digest::of_all(by_name.values().map(|site| site.digest));
        Ok(Self { owner: owner.clone(), generation, digest, table, by_name })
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
