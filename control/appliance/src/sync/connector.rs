//! Clients for the peers, with the credentials that the files have now.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use tenbin_api::{Client, secrets::Secret};
use tenbin_server::{Certificate, Usage, WarnOnce, unblocked};

use crate::config::Chassis;

/// A client certificate that was fit for use.
struct Identity {
    path: PathBuf,
    certificate: Certificate,
    files: (Secret, Secret),
}

#[derive(Clone, Default)]
pub(super) struct Connector(Arc<Mutex<(Option<Identity>, WarnOnce)>>);

impl Connector {
    /// The files are read on another thread.
    pub(super) async fn client_for(&self, chassis: Arc<Chassis>, url: String) -> Result<Client> {
        let this = self.clone();
        unblocked(move || {
            let settings = chassis.sync.as_ref().context("flow sync is off")?;
            let mut credentials = settings.credentials()?;
            if let Some((path, files)) = settings.certificate.clone().zip(credentials.identity) {
                let certificate = Certificate::read(&files.0.certificates()?)?;
                credentials.identity = Some(this.choose(Identity { path, certificate, files }));
            } else {
                credentials.identity = None;
            }
            Ok(Client::new(&url, &credentials)?)
        })
        .await
    }

    /// The new one, unless the peers would refuse it and still take the last.
    fn choose(&self, new: Identity) -> (Secret, Secret) {
        let (last, log) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let usable =
            |old: &&Identity| old.path == new.path && old.certificate.check_dates().is_ok();
        if let Some(old) = last.as_ref().filter(usable)
            && let Err(why) = new.certificate.check_replaces(&old.certificate, Usage::Client)
        {
            log.warn(format!("flow sync keeps its old certificate: {}: {why}", new.path.display()));
            return old.files.clone();
        }
        last.insert(new).files.clone()
    }
}
