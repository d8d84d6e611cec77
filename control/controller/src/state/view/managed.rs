//! What a view has of the session keys and of ACME's certificates.

use tenbin_acme::{Report, Subject};
use tenbin_site::KeyRing;

use super::View;
use crate::{
    index::Unknown,
    state::{Need, Unavailable, topic::Topic},
};

impl<'a> View<'a> {
    /// As for an object that is [named](Self::named).
    fn need<T>(
        &self,
        need: Need,
        found: &'a Option<Result<T, Unavailable>>,
    ) -> Result<&'a T, Unknown> {
        self.read(Topic::Managed(need));
        let mut reads = self.reads.borrow_mut();
        reads.needs.push(need);
        reads.is_early |= found.is_none();
        match found {
            Some(Ok(found)) => Ok(found),
            Some(Err(Unavailable { why, is_lasting: true })) => Err(Unknown(why.clone())),
            Some(Err(Unavailable { why, .. })) => {
                Err(reads.failure.insert(Unknown(why.clone())).clone())
            }
            None => Err(Unknown("the controller's Secrets have yet to be read".into())),
        }
    }

    pub(crate) fn session_keys(&self) -> Result<&'a KeyRing, Unknown> {
        self.need(Need::SessionKeys, &self.state.managed.session_keys).map(|keys| &**keys)
    }

    /// `None` for a name that has no record, and has not been looked at.
    pub(crate) fn certificate(&self, subject: &Subject) -> Result<Option<&'a Report>, Unknown> {
        self.need(Need::Certificates, &self.state.managed.certificates)?;
        Ok(self.read(Topic::Certificate(subject)).managed.reports.get(subject))
    }
}
