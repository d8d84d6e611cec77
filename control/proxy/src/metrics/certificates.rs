//! When each certificate expires, and how far each order has got.

use std::collections::BTreeMap;

use tenbin_http::Sites;
use tenbin_server::metrics::Families;

use crate::acme::Progress;

pub(super) fn add(all: &mut Families, sites: &Sites, progress: &Progress) {
    let (mut certificates, mut orders) = (BTreeMap::new(), BTreeMap::new());
    let mut note = |site: &str, listener: &str, validity: &tenbin_http::Validity| {
        let span = (validity.not_after, validity.not_before);
        let key = [site, listener, &validity.name].map(String::from);
        // A name may have one for each kind of key.
        certificates.entry(key).and_modify(|other| *other = span.min(*other)).or_insert(span);
    };
    for site in sites.iter() {
        site.certificates().for_each(|(listener, validity)| note(site.name(), listener, validity));
    }
    for (name, report) in progress.iter() {
        let validity = sites.managed.validity(&name.subject.tenant, &name.subject.hostname);
        validity.iter().for_each(|validity| note(&name.site.name, &name.listener, validity));
        let state = if name.refusal.is_some() { "Refused" } else { report.state.reason() };
        orders.insert((&name.site.name, &name.subject.hostname), (state, validity.is_some()));
    }
    for ([site, listener, name], (not_after, not_before)) in certificates {
        let labels = [("site", &*site), ("listener", &listener), ("name", &name)];
        all.add(
            "proxy_certificate_expiry_timestamp_seconds",
            "When it expires.",
            &labels,
            not_after,
        );
        let lifetime = not_after.saturating_sub(not_before);
        all.add(
            "proxy_certificate_lifetime_seconds",
            "How long it was issued for.",
            &labels,
            lifetime,
        );
    }
    for ((site, name), (state, is_renewal)) in orders {
        let labels = [
            ("site", &**site),
            ("name", name),
            ("state", state),
            ("renewal", &is_renewal.to_string()),
        ];
        all.add(
            "proxy_acme_names",
            "Always 1, for each name that is to have a certificate.",
            &labels,
            1,
        );
    }
}
