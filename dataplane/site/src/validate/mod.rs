//! What makes a document unfit as a whole.
//!
//! A certificate or a regular expression that can't be used is not among it: that fails only its
//! listener or its route, when the site is put to work.

mod filter;
mod identity;
mod rule;
mod site;

use std::{collections::HashSet, fmt::Display, hash::Hash, sync::Arc};

use tenbin_slice::require;

use crate::{Invalid, Patch, Site, Sites, document::VERSION, hostname, limits};

impl Sites {
    /// Whether two sites claim the same listener shows only when they are indexed.
    pub fn validate(&self) -> Result<(), Invalid> {
        let version = self.version;
        require!(version == VERSION, "version", "is {version}, and this release reads {VERSION}");
        check_sites(&self.owner, "sites", &self.sites)
    }
}

impl Patch {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_sites(&self.owner, "upsert", &self.upsert)?;
        let upserted: HashSet<_> = self.upsert.iter().map(|site| &site.name).collect();
        each("remove", &self.remove, limits::SITES, |name| {
            require!(!upserted.contains(name), "", "{name:?} is also in upsert");
            Ok(())
        })
    }
}

fn check_sites(owner: &Option<String>, list: &str, sites: &[Arc<Site>]) -> Result<(), Invalid> {
    owner.iter().try_for_each(|owner| check_name("owner", owner))?;
    each(list, sites, limits::SITES, |site| site.validate())?;
    unique(list, sites.iter().map(|site| &site.name))
}

/// Checks a list's length, and each of its items.
fn each<T>(
    list: &str,
    items: &[T],
    limit: usize,
    mut check: impl FnMut(&T) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    require!(items.len() <= limit, list, "{} are past the limit of {limit}", items.len());
    let mut items = items.iter().enumerate();
    items.try_for_each(|(index, item)| check(item).map_err(|error| error.within(list, index)))
}

fn unique<T: Eq + Hash + Display + Copy>(
    list: &str,
    items: impl Iterator<Item = T>,
) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    for (index, item) in items.enumerate() {
        require!(seen.insert(item), format_args!("{list}[{index}]"), "\"{item}\" is listed twice");
    }
    Ok(())
}

fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let most = limits::NAME_BYTES;
    require!((1..=most).contains(&name.len()), field, "takes from 1 to {most} bytes");
    require!(!name.contains(char::is_control), field, "{name:?} has a control character");
    Ok(())
}

fn check_hostname(field: &str, name: &str, allows_wildcard: bool) -> Result<(), Invalid> {
    let why_not = if allows_wildcard { hostname::why_not } else { hostname::why_not_precise };
    let wrong = |why| Err(Invalid::new(field, format_args!("{name:?} is not a hostname: {why}")));
    why_not(name).map_or(Ok(()), wrong)
}
