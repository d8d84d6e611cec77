//! What a proxy gets or makes for itself, and no document has: ACME's certificates and challenges,
//! and the keys of sessions. Every version of the sites shares it.

use std::{net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
use tenbin_site::{Certificate, KeyRing, acme::Challenge};

use crate::tls::{ServerCertificate, Validity};

type Map<K, V> = ArcSwap<rpds::HashTrieMapSync<K, V>>;

#[derive(Default)]
pub struct Managed {
    pub session_keys: ArcSwap<KeyRing>,
    /// By [`key`].
    certificates: Map<String, Arc<ServerCertificate>>,
    /// The same.
    challenges: Map<String, Challenge>,
}

impl std::fmt::Debug for Managed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Managed")
    }
}

/// Sites share certificates if their names agree up to the first slash, as those of a namespace do.
pub fn tenant(site: &str) -> &str {
    site.split('/').next().unwrap_or(site)
}

fn key(tenant: &str, hostname: &str) -> String {
    format!("{tenant}/{hostname}")
}

fn set<V: Clone>(map: &Map<String, V>, key: &String, value: Option<V>) {
    map.rcu(|old| {
        value.clone().map_or_else(|| old.remove(key), |value| old.insert(key.clone(), value))
    });
}

impl Managed {
    /// With an error, the last one stays.
    pub fn set_certificate(
        &self,
        tenant: &str,
        hostname: &str,
        pair: Option<&Certificate>,
    ) -> Result<(), String> {
        let pair = pair.map(ServerCertificate::new).transpose()?;
        set(&self.certificates, &key(tenant, hostname), pair.map(Arc::new));
        Ok(())
    }

    pub(crate) fn certificate(
        &self,
        tenant: &str,
        hostname: &str,
    ) -> Option<Arc<ServerCertificate>> {
        self.certificates.load().get(&key(tenant, hostname)).cloned()
    }

    pub fn validity(&self, tenant: &str, hostname: &str) -> Option<Validity> {
        self.certificate(tenant, hostname)?.validity.clone()
    }

    pub fn set_challenge(&self, tenant: &str, hostname: &str, challenge: Option<Challenge>) {
        set(&self.challenges, &key(tenant, hostname), challenge);
    }
}

impl crate::Sites {
    /// Of the challenges that are to be answered at an address, the first that `is_it`.
    pub(crate) fn challenge(
        &self,
        at: IpAddr,
        is_it: impl Fn(&Challenge) -> bool,
    ) -> Option<Challenge> {
        let sites = self.challenged().map(|site| &site.router.site);
        let there = sites.filter(|site| {
            site.addresses.as_ref().is_none_or(|own| own.iter().any(|it| it.to_canonical() == at))
        });
        let own = self.managed.challenges.load();
        there.flat_map(|site| &site.challenges).chain(own.values()).find(|it| is_it(it)).cloned()
    }
}
