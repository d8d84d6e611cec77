//! A rule and its backends, ready for use.

use std::net::SocketAddr;

use tenbin_site::{self as site, BackendProtocol, BackendTls, Timeouts};

use crate::filters::Filters;

pub(crate) struct Rule {
    /// Its name, or else its place from 0.
    pub(crate) name: Box<str>,
    pub(crate) filters: Option<Box<Filters>>,
    pub(crate) timeouts: Timeouts,
    pub(crate) backends: Box<[Backend]>,
    total_weight: u64,
}

pub struct Backend {
    pub endpoints: Box<[SocketAddr]>,
    pub protocol: Option<BackendProtocol>,
    /// A place in [`Router::backend_tls`](crate::Router::backend_tls).
    pub tls: Option<usize>,
    pub(crate) weight: u32,
    is_invalid: bool,
    pub(crate) filters: Option<Box<Filters>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoBackend {
    /// The rule has none, or the share fell to an invalid one.
    Invalid,
    NoEndpoints,
}

/// A site's different settings for TLS to backends.
#[derive(Default)]
pub(crate) struct TlsSettings<'a>(foldhash::HashMap<&'a BackendTls, usize>);

impl<'a> TlsSettings<'a> {
    fn place(&mut self, tls: &'a BackendTls) -> usize {
        let next = self.0.len();
        *self.0.entry(tls).or_insert(next)
    }

    pub(crate) fn into_list(self) -> Vec<BackendTls> {
        let mut list: Vec<_> = self.0.into_iter().collect();
        list.sort_unstable_by_key(|&(_, place)| place);
        list.into_iter().map(|(tls, _)| tls.clone()).collect()
    }
}

impl Rule {
    pub(crate) fn new<'a>(place: usize, from: &'a site::Rule, tls: &mut TlsSettings<'a>) -> Self {
        Self {
            name: from.name.clone().unwrap_or_else(|| place.to_string()).into(),
            filters: Filters::new(&from.filters, tls),
            timeouts: from.timeouts,
            backends: from.backends.iter().map(|backend| Backend::new(backend, tls)).collect(),
            total_weight: from.backends.iter().map(|backend| u64::from(backend.weight)).sum(),
        }
    }

    /// By weight, for any `random` number.
    #[inline]
    pub(crate) fn pick(&self, random: u64) -> Option<&Backend> {
        let mut rest = random.checked_rem(self.total_weight)?;
        self.backends.iter().find(|backend| {
            let is_it = rest < backend.weight.into();
            rest = rest.wrapping_sub(backend.weight.into());
            is_it
        })
    }
}

impl Backend {
    pub(crate) fn new<'a>(from: &'a site::Backend, tls: &mut TlsSettings<'a>) -> Self {
        Self {
            endpoints: from.endpoints.as_slice().into(),
            protocol: from.protocol,
            tls: from.tls.as_deref().map(|settings| tls.place(settings)),
            weight: from.weight,
            is_invalid: from.invalid,
            filters: Filters::new(&from.filters, tls),
        }
    }

    /// A copy without its filters.
    pub(crate) fn bare(&self) -> Self {
        Self { endpoints: self.endpoints.clone(), filters: None, ..*self }
    }

    pub(crate) fn usable(backend: Option<&Self>) -> Result<&Self, NoBackend> {
        match backend.filter(|backend| !backend.is_invalid) {
            None => Err(NoBackend::Invalid),
            Some(backend) if backend.endpoints.is_empty() => Err(NoBackend::NoEndpoints),
            Some(backend) => Ok(backend),
        }
    }
}
