//! `[acme]` in the proxy's file.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tenbin_acme::{Allowance, Authority, ExternalAccount};
use tenbin_site::Key;

const FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    directory: String,
    contact: Option<String>,
    ca: Option<PathBuf>,
    eab_key_id: Option<String>,
    eab_key_file: Option<PathBuf>,
    #[serde(default)]
    resolvers: Vec<String>,
    #[serde(default)]
    addresses: BTreeSet<IpAddr>,
    orders_per_day: Option<u32>,
}

/// The same, with its files read.
#[derive(Clone)]
pub(crate) struct Source {
    pub(super) authority: Arc<Authority>,
    /// That lead here through NAT, and so to every site.
    pub(super) addresses: BTreeSet<IpAddr>,
    /// Why no challenge could be answered.
    pub(crate) obstacle: Option<&'static str>,
}

impl Settings {
    pub(crate) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.ca.iter_mut().chain(&mut self.eab_key_file)
    }

    pub(crate) fn read(&self, takes_port_80: bool) -> Result<Source> {
        let read = |field: &'static str, path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| tenbin_slice::read_text(path, FILE_BYTES).context(field))
                .transpose()
        };
        let key = read("acme.eab_key_file", &self.eab_key_file)?;
        ensure!(
            key.is_some() == self.eab_key_id.is_some(),
            "acme: eab_key_id and eab_key_file go together"
        );
        let resolvers = self.resolvers.iter().map(|text| tenbin_acme::resolver(text));
        let resolvers: Result<Vec<SocketAddr>, _> = resolvers.collect();
        let usual = Allowance::default();
        let authority = Authority {
            directory: self.directory.clone(),
            contact: self.contact.clone(),
            ca: read("acme.ca", &self.ca)?,
            external_account: self
                .eab_key_id
                .clone()
                .zip(key)
                .map(|(key_id, key)| ExternalAccount { key_id, key: Key(key) }),
            resolvers: resolvers.map_err(|error| error.under("acme"))?,
            allowance: Allowance {
                orders_per_day: self.orders_per_day.unwrap_or(usual.orders_per_day),
                ..usual
            },
        };
        authority.validate().map_err(|error| error.under("acme"))?;
        let obstacle = (!takes_port_80 && self.addresses.is_empty()).then_some(
            "an authority sends its challenges to port 80, which no [[listen]] has; if NAT leads from there to another port, list the outer address in [acme] addresses",
        );
        Ok(Source { authority: authority.into(), addresses: self.addresses.clone(), obstacle })
    }
}
