//! All that is stored for one name, and when its certificate is due. It has no I/O and no clock.

use instant_acme::CertificateIdentifier;
use rustls::{pki_types::CertificateDer, sign::CertifiedKey};
use serde::{Deserialize, Serialize};
use tenbin_api::secrets::{Secret, crypto};
use tenbin_site::{Certificate, Key, acme::Challenge, pem};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::{
    Report, State, Subject,
    allowance::{Charge, DAY, WEEK},
    failure::Backoff,
    store,
};

pub(crate) const KIND: &str = "certificate";
const CHAIN_BYTES: usize = 64 << 10;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) subject: Subject,
    pub(crate) issued: Option<Issued>,
    /// Whoever comes next finishes it, and orders no second certificate.
    pub(crate) order: Option<OpenOrder>,
    /// Whose word the back-off is.
    pub(crate) directory: String,
    pub(crate) backoff: Backoff,
    pub(crate) charges: Vec<Charge>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenOrder {
    pub(crate) account: String,
    pub(crate) url: String,
    pub(crate) key: Key,
    pub(crate) placed_at: u64,
    /// Once every proxy has had it, the authority may ask for it at any moment.
    pub(crate) challenge: Option<Challenge>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Issued {
    pub(crate) directory: String,
    pub(crate) pair: Certificate,
    not_before: u64,
    pub(crate) not_after: u64,
    obtained_at: u64,
    /// How many came before it, each within a day of the next.
    streak: u32,
    pub(crate) advice: Option<Advice>,
}

/// The authority's window, and the moment that was drawn from it.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Advice {
    window: [u64; 2],
    at: u64,
}

impl Record {
    pub(crate) fn name(subject: &Subject) -> String {
        store::name(KIND, subject)
    }

    pub(crate) fn report(&self, state: State) -> Report {
        let certificate = self.issued.as_ref().map(|issued| issued.pair.clone());
        let challenge = self.order.as_ref().and_then(|order| order.challenge.clone());
        Report { certificate, challenge, state }
    }

    /// Drops an order that has stalled, and the back-off of another authority.
    pub(crate) fn forget_stale(&mut self, directory: &str, now: u64) {
        self.order.take_if(|order| order.placed_at + DAY < now);
        if self.directory != directory {
            (self.directory, self.backoff) = (directory.into(), Backoff::default());
        }
    }

    /// Of the last order, unless that has led to the certificate.
    pub(crate) fn fruitless_charge(&mut self) -> Option<&mut Charge> {
        let obtained_at = self.issued.as_ref().map(|issued| issued.obtained_at);
        self.charges.last_mut().filter(|charge| obtained_at < Some(charge.at))
    }

    /// Until then it saves an order, or holds one back, if the name is asked for again.
    pub(crate) fn matters_until(&self) -> u64 {
        let times = self.charges.iter().map(|charge| charge.at + WEEK);
        let times = times.chain(self.issued.as_ref().map(|issued| issued.not_after));
        times.fold(self.backoff.retry_at, u64::max)
    }
}

impl Issued {
    /// Checks that the chain is for this name and key.
    pub(crate) fn new(
        (directory, hostname): (&str, &str),
        (chain, key): (&str, &Key),
        previous: Option<&Self>,
        now: u64,
    ) -> Option<Self> {
        let pair = Certificate::new(pem::certificates(chain), key.0.clone());
        let (all, key) = (
            der(&pair).filter(|_| chain.len() <= CHAIN_BYTES)?,
            Secret::new("", key.0.clone()).key().ok()?,
        );
        let all = CertifiedKey::from_der(all, key, &crypto()).ok()?.cert;
        let (_, leaf) = parse_x509_certificate(all.first()?).ok()?;
        let is_ours = |name: &GeneralName| matches!(name, GeneralName::DNSName(it) if it.eq_ignore_ascii_case(hostname));
        leaf.subject_alternative_name()
            .ok()??
            .value
            .general_names
            .iter()
            .find(|name| is_ours(name))?;
        let not_before = leaf.validity().not_before.timestamp().try_into().ok()?;
        let not_after = leaf.validity().not_after.timestamp().try_into().ok();
        let not_after = not_after.filter(|&end| now.max(not_before) < end)?;
        let streak =
            previous.filter(|old| now < old.obtained_at + DAY).map_or(0, |old| old.streak + 1);
        Some(Self {
            directory: directory.into(),
            pair,
            not_before,
            not_after,
            obtained_at: now,
            streak,
            advice: None,
        })
    }

    pub(crate) fn identifier(&self) -> Option<CertificateIdentifier<'static>> {
        Some(CertificateIdentifier::try_from(der(&self.pair)?.first()?).ok()?.into_owned())
    }

    /// Returns whether that is news. A window that ends before it starts is none (RFC 9773, 4.2).
    pub(crate) fn advise(&mut self, window @ [start, end]: [u64; 2], random: u64) -> bool {
        let is_news = start < end && self.advice.is_none_or(|old| old.window != window);
        if is_news {
            self.advice = Some(Advice { window, at: start + random % (end - start) });
        }
        is_news
    }

    /// As advised, or else after two thirds of its life.
    pub(crate) fn renews_at(&self) -> u64 {
        let life = self.not_after - self.not_before;
        let wanted = self.advice.map_or(self.not_after - life / 3, |advice| advice.at);
        // An authority that always says "now" must not get an order each time.
        let least_age = 6_u64.saturating_pow(self.streak).saturating_mul(10);
        let earliest = self.obtained_at + least_age.min((self.not_after - self.obtained_at) / 3);
        // There must be time to try again.
        wanted.min(self.not_after - life / 6).max(earliest)
    }
}

pub(crate) fn expiry(pair: &Certificate) -> Option<u64> {
    let chain = der(pair)?;
    parse_x509_certificate(chain.first()?).ok()?.1.validity().not_after.timestamp().try_into().ok()
}

fn der(pair: &Certificate) -> Option<Vec<CertificateDer<'static>>> {
    Secret::new("", pair.certificate.clone()?).certificates().ok()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    /// 2030-01-01.
    const START: u64 = 1_893_456_000;

    fn six_days(hostname: &str, previous: Option<&Issued>, now: u64) -> Option<Issued> {
        let (mut params, key) =
            (CertificateParams::new(["a.example".into()]).unwrap(), KeyPair::generate().unwrap());
        (params.not_before, params.not_after) =
            (date_time_ymd(2030, 1, 1), date_time_ymd(2030, 1, 7));
        let chain = params.self_signed(&key).unwrap().pem();
        let stranger = Key(KeyPair::generate().unwrap().serialize_pem());
        assert!(Issued::new(("", hostname), (&chain, &stranger), previous, now).is_none());
        Issued::new(("", hostname), (&chain, &Key(key.serialize_pem())), previous, now)
    }

    #[test]
    fn a7_six_days_are_renewed_after_four_or_as_advised_and_never_too_late() {
        let mut issued = six_days("a.example", None, START).unwrap();
        assert_eq!(issued.renews_at(), START + 4 * DAY);
        assert!(issued.advise([START + DAY, START + 2 * DAY], DAY + 7));
        assert!(!issued.advise([START + DAY, START + 2 * DAY], 9), "the moment stands");
        assert!(!issued.advise([START + 2 * DAY, START + DAY], 9));
        assert_eq!(issued.renews_at(), START + DAY + 7);
        assert!(issued.advise([START + 9 * DAY, START + 10 * DAY], 0));
        assert_eq!(issued.renews_at(), START + 5 * DAY);
    }

    #[test]
    fn an_authority_that_always_says_now_gets_six_orders_in_a_day() {
        let (mut now, mut last, mut orders) = (START, None, 0);
        while now < START + DAY {
            let mut issued = six_days("a.example", last.as_ref(), now).unwrap();
            issued.advise([1, 2], 0);
            (now, last, orders) = (issued.renews_at(), Some(issued), orders + 1);
        }
        assert_eq!(orders, 6);
    }

    #[test]
    fn an_order_that_stalls_is_given_up_after_a_day() {
        let (account, url, key) = (String::new(), String::new(), Key(String::new()));
        let order = OpenOrder { account, url, key, placed_at: START, challenge: None };
        let mut record = Record { order: Some(order), ..Record::default() };
        let is_open = [DAY, DAY + 1].map(|age| {
            record.forget_stale("", START + age);
            record.order.is_some()
        });
        assert_eq!(is_open, [true, false]);
    }

    #[test]
    fn a_chain_for_another_name_or_one_that_has_expired_is_not_taken() {
        assert!(six_days("b.example", None, START).is_none());
        assert!(six_days("a.example", None, START + 6 * DAY).is_none());
    }
}
