//! All of one site's policies, and which of them a request must pass.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use rustls::ClientConfig;
use tenbin_route::{Fault, guards};
use tenbin_site::{Guarded, Identity, Site, issuer_url, unix_seconds};
use tokio::sync::Semaphore;

use crate::{
    Admission, Admissions, Answer, Visit,
    admission::Scope,
    admit::admit,
    client::Client,
    endpoints, fingerprint,
    issuer::{CallLimits, Fetcher, Issuer},
    policy::{Policy, Shared},
    renewals,
    visit::Context,
};

pub enum Verdict {
    /// No policy applies.
    Open,
    /// With the cookies that the response must set.
    Admitted(Rc<Admission>, Vec<String>),
    Answered(Box<Answer>),
}

pub struct Guard {
    /// No other version of any site has it.
    id: u64,
    /// `None` for one that can't be used.
    policies: HashMap<Guarded, Option<Policy>>,
    parties: Parties,
}

/// What outlasts a site's version, by a fingerprint of its settings.
struct Parties {
    issuers: HashMap<[u8; 16], Arc<Issuer>>,
    clients: HashMap<[u8; 16], Arc<Client>>,
    /// The site's, for calls to its issuers and for the renewals that it remembers.
    calls: Arc<Semaphore>,
    renewals: Arc<Semaphore>,
}

/// From the PEM of some authorities, or from none for the machine's own.
type Tls<'a> = &'a dyn Fn(Option<&str>) -> Result<ClientConfig, String>;

impl Parties {
    fn client(
        &mut self,
        site: &Site,
        own: &Identity,
        old: Option<&Self>,
        tls: Tls,
    ) -> Result<Arc<Client>, String> {
        let key = fingerprint((&own.issuer, &own.ca, &site.issuer_networks));
        let issuer = match self.issuers.get(&key).or_else(|| old?.issuers.get(&key)) {
            Some(known) => known.clone(),
            None => {
                let url = issuer_url(&own.issuer)?;
                let fetcher = Fetcher {
                    tls: tls(own.ca.as_deref())?,
                    networks: site.issuer_networks.clone().unwrap_or_default(),
                    trusted_host: url
                        .host_str()
                        .filter(|_| site.issuer_networks.is_none())
                        .map(Into::into),
                    limits: CallLimits::new(self.calls.clone()),
                };
                Issuer::new(&site.name, &own.issuer, fetcher).into()
            }
        };
        self.issuers.insert(key, issuer.clone());
        let key = fingerprint((key, Client::id_of(own)));
        let known = old.and_then(|old| old.clients.get(&key).cloned());
        let new =
            || known.unwrap_or_else(|| Client::new(own, issuer, self.renewals.clone()).into());
        Ok(self.clients.entry(key).or_insert_with(new).clone())
    }
}

impl Guard {
    /// `None` for a site with no `identity`. One that can't be used is a fault, and lets nobody in.
    pub fn new(
        site: &Site,
        previous: Option<&Self>,
        tls: Tls,
        faults: &mut Vec<Fault>,
    ) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        site.identities().next()?;
        let old = previous.map(|guard| &guard.parties);
        let [calls, renewals] = match old {
            Some(old) => [old.calls.clone(), old.renewals.clone()],
            None => [CallLimits::OF_A_SITE, renewals::MOST].map(|most| Semaphore::new(most).into()),
        };
        let mut parties =
            Parties { issuers: HashMap::default(), clients: HashMap::default(), calls, renewals };
        let mut by_cookie = HashMap::<_, Vec<_>>::default();
        site.identities()
            .for_each(|(_, own)| by_cookie.entry(Client::cookie_of(own)).or_default().push(own));
        let shared: HashMap<_, _> = by_cookie
            .into_iter()
            .map(|(cookie, all)| (cookie, Arc::new(Shared::new(&all))))
            .collect();
        let mut policy = |part, own: &Identity| {
            let client = parties.client(site, own, old, tls).map_err(|why| {
                let reason = format!("identity: {why}; it lets nobody in");
                faults.push(Fault { site: site.name.clone(), part: site.describe(part), reason });
            });
            client
                .ok()
                .map(|client| Policy::new(own, client.clone(), shared[&client.cookie].clone()))
        };
        let policies = site
            .identities()
            .map(|(part, own)| (part, if own.invalid { None } else { policy(part, own) }));
        Some(Self { id: NEXT_ID.fetch_add(1, Relaxed), policies: policies.collect(), parties })
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.policies.values().flatten()
    }

    /// Each issuer whose last answer was no good, and why.
    pub fn troubles(&self) -> impl Iterator<Item = (&str, String)> {
        let issuers = self.parties.issuers.values();
        issuers.filter_map(|issuer| Some((&*issuer.name, issuer.trouble.load_full()?.1.clone())))
    }

    /// The outermost first, each with its depth.
    #[inline]
    fn applying(&self, visit: &Visit) -> impl Iterator<Item = (Option<&Policy>, u8)> {
        let parts = guards(visit.listener, visit.found.as_ref()).zip(0..);
        let policies =
            parts.filter_map(|(part, depth)| Some((self.policies.get(&part)?.as_ref(), depth)));
        policies
            .filter(|(policy, _)| !policy.is_some_and(|it| it.open_paths.contains(visit.request)))
    }

    #[inline]
    fn scope(&self, visit: &Visit) -> Scope {
        Scope {
            guard: self.id,
            policies: self.applying(visit).fold(0, |all, (_, depth)| all | 1 << depth),
        }
    }

    /// The verdict, if it takes no cryptography and no waiting.
    #[inline]
    pub fn recall(&self, visit: &Visit, cache: &Admissions) -> Option<Verdict> {
        if visit.is_for_the_proxy() {
            return None;
        }
        let scope = self.scope(visit);
        // A browser sends a preflight with no credentials.
        if scope.policies == 0 || visit.found.is_some_and(|found| found.is_preflight(visit.request))
        {
            return Some(Verdict::Open);
        }
        let admission = cache.get(scope, visit, unix_seconds())?;
        (!(admission.is_by_cookie && visit.is_forged()))
            .then(|| Verdict::Admitted(admission, vec![]))
    }

    /// For a visit that can't be [recalled](Self::recall).
    pub async fn decide(&self, visit: &Visit<'_>, cache: &Admissions) -> Verdict {
        let context = Context::new(visit);
        if visit.is_for_the_proxy() {
            return Verdict::Answered(endpoints::serve(self, &context).await.into());
        }
        let policies: Vec<_> = self.applying(visit).map(|(policy, _)| policy).collect();
        let verdict = admit(&context, &policies).await;
        if let Verdict::Admitted(admission, _) = &verdict {
            cache.insert(self.scope(visit), visit, admission.clone(), context.keys.now);
        }
        verdict
    }
}
