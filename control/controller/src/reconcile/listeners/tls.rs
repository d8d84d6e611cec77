//! The certificates of the listeners that terminate TLS, and the authorities of their clients.

use std::collections::HashMap;

use tenbin_site::{Certificate, hostname, limits::SITE_BYTES};

use super::GatewayListener;
use crate::{
    index::{Kind, Unknown},
    kinds::{
        Fault,
        gateway_api::{Gateway, Listener},
    },
    names::key_of,
    reconcile::{acme, certificates},
    state::View,
};

/// The rest of a site is for its routes.
const MOST_BYTES: usize = SITE_BYTES / 2;
/// For the ListenerSets of each other namespace.
const MOST_BYTES_OF_A_GUEST: usize = MOST_BYTES / 8;

#[derive(Default)]
pub(crate) struct Termination<'a> {
    pub(crate) certificates: Vec<&'a Certificate>,
    /// If it asks the platform for certificates.
    pub(crate) acme: Option<Vec<acme::Name<'a>>>,
    /// Empty unless clients are asked for a certificate.
    pub(crate) client_authorities: Vec<&'a String>,
    pub(super) unresolved: Option<Fault>,
    /// Why the listener is not accepted.
    pub(super) refusal: Option<Fault>,
    /// Why it is accepted and can't be served.
    pub(super) unusable: Option<String>,
    /// Another listener that terminates TLS on its port has some of its hosts.
    pub(super) overlaps: bool,
}

impl<'a> Termination<'a> {
    fn new(
        view: &View<'a>,
        gateway: &Gateway,
        listener: &GatewayListener<'a>,
        names: Option<&mut acme::Names<'_, 'a>>,
    ) -> Result<Self, Unknown> {
        let (spec, from) = (listener.spec, (listener.parent.kind, &*listener.parent.key.0));
        let own =
            certificates::pairs(view, from, &spec.tls.certificate_refs, "InvalidCertificateRef");
        let clients = gateway.spec.tls.frontend.on(spec.port).filter(|_| spec.protocol == "HTTPS");
        let references = clients.map_or(&[][..], |clients| &clients.ca_certificate_refs);
        let from = (Kind::Gateway, &*key_of(gateway).0);
        let authorities =
            certificates::authorities(view, from, references, "InvalidCACertificateKind");
        let acme = names.filter(|_| spec.tls.wants_acme()).map(|names| names.of(gateway, listener));
        let (mut own, authorities, acme) = (own?, authorities?, acme.transpose()?);
        // The platform's come first, so that a tenant can move to them with no gap.
        let issued = acme.iter().flatten().filter_map(|name| name.report?.certificate.as_ref());
        own.all.splice(..0, issued);
        own.fault = own.fault.or(spec.tls.odd_option().map(|why| ("InvalidCertificateRef", why)));
        if own.all.is_empty() && acme.is_none() {
            own.fault.get_or_insert(("InvalidCertificateRef", "it has no certificateRefs".into()));
        }
        let awaited =
            || format!("it has no certificate yet; the condition {} says why", acme::CONDITION);
        let no_authority =
            || ("NoValidCACertificate", "it has no authority for its clients".into());
        Ok(Self {
            refusal: (clients.is_some() && authorities.all.is_empty()).then(no_authority),
            unusable: own
                .all
                .is_empty()
                .then(|| own.fault.clone().map_or_else(awaited, |(_, why)| why)),
            unresolved: own.fault.or(authorities.fault),
            certificates: own.all,
            acme,
            client_authorities: authorities.all,
            overlaps: false,
        })
    }

    fn bytes(&self) -> usize {
        let pairs = self.certificates.iter();
        let pairs =
            pairs.flat_map(|pair| pair.certificate.iter().chain(pair.key.iter().map(|key| &key.0)));
        pairs.chain(self.client_authorities.iter().copied()).map(String::len).sum()
    }
}

fn overlap(one: &Listener, other: &Listener) -> bool {
    let hosts = || one.hostname.as_ref().zip(other.hostname.as_ref());
    one.port == other.port
        && !std::ptr::eq(one, other)
        && hosts().is_none_or(|(one, other)| hostname::overlap(one, other))
}

/// Returns why that can't be done for some listener of the Gateway's own namespace.
pub(super) fn resolve<'a>(
    view: &View<'a>,
    gateway: &Gateway,
    listeners: &mut [GatewayListener<'a>],
) -> Option<Unknown> {
    let terminates = |listener: &&mut GatewayListener| {
        listener.fault().is_none()
            && ["HTTPS", "TLS"].contains(&&*listener.spec.protocol)
            && !listener.is_passthrough()
    };
    let wants_acme = listeners.iter().any(|listener| listener.spec.tls.wants_acme());
    let mut names = wants_acme.then(|| acme::Names::new(view, gateway, listeners));
    let listeners: Vec<_> = listeners.iter_mut().filter(terminates).collect();
    let specs: Vec<_> = listeners.iter().map(|listener| listener.spec).collect();
    let (mut doubt, mut total, mut by_namespace) = (None, 0, HashMap::<_, usize>::new());
    let (own_namespace, _) = key_of(gateway);
    for listener in listeners {
        let is_guest = listener.parent.key.0 != own_namespace;
        let mut tls = Termination::new(view, gateway, listener, names.as_mut()).unwrap_or_else(
            |Unknown(why)| {
                doubt = doubt.take().or((!is_guest).then(|| Unknown(why.clone())));
                let unresolved = Some(("Unresolved", why.clone()));
                Termination { unresolved, unusable: Some(why), ..Termination::default() }
            },
        );
        let (bytes, used) =
            (tls.bytes(), by_namespace.entry(listener.parent.key.0.clone()).or_default());
        if total + bytes > MOST_BYTES || (is_guest && *used + bytes > MOST_BYTES_OF_A_GUEST) {
            tls.unusable = Some(format!(
                "the certificates are past the limit of {} MiB for a Gateway, or {} MiB for each other namespace",
                MOST_BYTES >> 20,
                MOST_BYTES_OF_A_GUEST >> 20
            ));
        } else {
            (total, *used) = (total + bytes, *used + bytes);
        }
        tls.overlaps = specs.iter().any(|other| overlap(listener.spec, other));
        listener.tls = tls;
    }
    doubt
}
