//! What a ProxyPool says of its two managed services.

use tenbin_acme::{Allowance, Authority, ExternalAccount};
use tenbin_site::{Invalid, IssuerNetworks, Key};
use tenbin_slice::Prefix;

use crate::{
    index::{Kind, Name},
    kinds::{AcmeSpec, SignInSpec},
};

#[derive(Clone, PartialEq)]
pub(crate) struct AcmeSettings {
    /// Its external account is yet to be read.
    authority: Authority,
    pub(crate) external_account: Option<Name>,
    /// Where its requests come from, if that is known.
    pub(crate) sources: Vec<Prefix>,
}

fn prefixes(field: &str, list: &[String]) -> Result<Vec<Prefix>, Invalid> {
    list.iter().map(|text| text.parse().map_err(|why: String| Invalid::new(field, why))).collect()
}

impl AcmeSettings {
    /// `namespace` is the controller's.
    pub(super) fn new(spec: &AcmeSpec, namespace: &str) -> Result<Self, Invalid> {
        let usual = Allowance::default();
        let authority = Authority {
            directory: spec.directory.clone(),
            contact: spec.contact.clone(),
            ca: spec.ca.clone(),
            external_account: None,
            resolvers: spec
                .resolvers
                .iter()
                .map(|text| tenbin_acme::resolver(text))
                .collect::<Result<_, _>>()?,
            allowance: Allowance {
                orders_per_day: spec.orders_per_day.unwrap_or(usual.orders_per_day),
                shared_orders_per_week: spec
                    .zone_orders_per_week
                    .unwrap_or(usual.shared_orders_per_week),
            },
        };
        authority.validate()?;
        let secret =
            |name: &String| Name { kind: Kind::Secret, key: (namespace.into(), name.clone()) };
        let external_account = spec.external_account_secret_name.as_ref().map(secret);
        Ok(Self {
            authority,
            external_account,
            sources: prefixes("validatesFrom", &spec.validates_from)?,
        })
    }

    pub(crate) fn unbound(&self) -> &Authority {
        &self.authority
    }

    pub(crate) fn bound_to(&self, (key_id, key): (&Key, &Key)) -> Result<Authority, Invalid> {
        let account = ExternalAccount { key_id: key_id.0.clone(), key: key.clone() };
        let authority = Authority { external_account: Some(account), ..self.authority.clone() };
        authority.validate().map(|()| authority)
    }
}

pub(super) fn issuer_networks(spec: &SignInSpec) -> Result<IssuerNetworks, Invalid> {
    Ok(IssuerNetworks {
        allowed: prefixes("allowedIssuerNetworks", &spec.allowed_issuer_networks)?,
        denied: prefixes("deniedIssuerNetworks", &spec.denied_issuer_networks)?,
    })
}
