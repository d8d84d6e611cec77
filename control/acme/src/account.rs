//! The account at each authority, and the back-off that holds for all its names.

use std::{collections::HashMap, sync::Arc};

use instant_acme::{Account, AccountCredentials, ExternalAccountKey, NewAccount};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenbin_site::unix_seconds;
use tokio::sync::Mutex;
use tracing::{info, warn};

use crate::{
    Authority, Store,
    failure::{Backoff, Cause, Failure},
    order::NONCE_TRIES,
    request::{StateUntil, unstored},
    store,
    transport::{Transport, call},
};

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    directory: String,
    /// Its URL and its key.
    credentials: Option<Value>,
    contacts: Vec<String>,
    backoff: Backoff,
    /// Digests of the settings that the back-off is for. With none, it is for all.
    failed_settings: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) authority: Arc<Authority>,
    pub(crate) account: Account,
    pub(crate) caa_identities: Arc<[String]>,
}

#[derive(Default)]
struct Slot {
    /// `None` until it has been read.
    record: Option<Record>,
    is_unsaved: bool,
    connections: Vec<Connection>,
}

#[derive(Default)]
pub(crate) struct Accounts(Mutex<HashMap<String, Arc<Mutex<Slot>>>>);

fn name(authority: &Authority) -> String {
    let external = authority.external_account.as_ref().map(|it| &it.key_id);
    store::name("account", (&authority.directory, external))
}

/// Of all that the administrator could correct.
fn digest(authority: &Authority) -> String {
    let key = authority.external_account.as_ref().map(|it| &it.key.0);
    store::name("settings", (&authority.ca, &authority.contact, key))
}

impl Accounts {
    async fn slot(&self, authority: &Authority) -> Arc<Mutex<Slot>> {
        self.0.lock().await.entry(name(authority)).or_default().clone()
    }

    /// It registers if it must.
    pub(crate) async fn connect(
        &self,
        store: &impl Store,
        authority: &Arc<Authority>,
    ) -> Result<Connection, StateUntil> {
        let (slot, name) = (self.slot(authority).await, name(authority));
        let slot = &mut *slot.lock().await;
        let record = match &mut slot.record {
            Some(record) => record,
            none => {
                none.insert(store::load(store, &name).await.map_err(unstored)?.unwrap_or_default())
            }
        };
        let failed = &record.failed_settings;
        let must_wait = failed.is_empty() || failed.contains(&digest(authority));
        let mut outcome = record.backoff.state(unix_seconds()).filter(|_| must_wait).map(Err);
        outcome = outcome.or_else(|| {
            slot.connections.iter().find(|it| it.authority == *authority).cloned().map(Ok)
        });
        let outcome = match outcome {
            Some(known) => known,
            None => {
                let before = json!(record);
                let opened = record.open(authority).await;
                slot.is_unsaved |= json!(record) != before;
                // Two pools may name one authority in different words, and a pool's words change.
                slot.connections.truncate(8);
                opened.inspect(|new| slot.connections.insert(0, new.clone()))
            }
        };
        slot.save(store, &name).await.map_err(unstored)?;
        outcome
    }

    /// For a failure that is not one name's own.
    pub(crate) async fn note(
        &self,
        store: &impl Store,
        connection: &Connection,
        failure: &Failure,
    ) {
        let (slot, now) = (self.slot(&connection.authority).await, unix_seconds());
        let slot = &mut *slot.lock().await;
        let is_current =
            slot.connections.iter().any(|it| it.account.id() == connection.account.id());
        let Some(record) = slot.record.as_mut().filter(|_| is_current) else { return };
        if failure.cause == Cause::NoAccount {
            (record.credentials, slot.connections) = (None, vec![]);
        } else if failure.is_for_all && failure.retry_after.is_some() {
            (record.backoff, record.failed_settings) = Default::default();
            record.backoff.note(failure, now);
        } else {
            return;
        }
        slot.is_unsaved = true;
        // The next to connect tries again, and says why if it can't.
        let _ = slot.save(store, &name(&connection.authority)).await;
    }
}

impl Slot {
    /// An external account's key may be good for one account only, so that is never let go.
    async fn save(&mut self, store: &impl Store, name: &str) -> anyhow::Result<()> {
        let Some(record) = self.record.as_ref().filter(|_| self.is_unsaved) else { return Ok(()) };
        let saved = store::save(store, name, record).await;
        if saved.is_err() {
            // The next write is then for the version that is there.
            let _ = store.get(name).await;
        }
        self.is_unsaved = saved.is_err();
        saved
    }
}

impl Record {
    async fn open(&mut self, authority: &Arc<Authority>) -> Result<Connection, StateUntil> {
        let mut opened = self.try_open(authority).await;
        for _ in 1..NONCE_TRIES {
            if opened.as_ref().is_err_and(|failure| failure.cause == Cause::BadNonce) {
                opened = self.try_open(authority).await;
            }
        }
        let now = unix_seconds();
        match opened {
            Ok(_) => (self.backoff, self.failed_settings) = Default::default(),
            Err(ref failure) => {
                warn!(
                    directory = authority.directory,
                    why = failure.why,
                    "cannot use the authority"
                );
                if !self.failed_settings.contains(&digest(authority)) {
                    self.failed_settings.truncate(8);
                    self.failed_settings.insert(0, digest(authority));
                    self.backoff = Backoff::default();
                }
                let why =
                    format!("there is no account at {} yet: {}", authority.directory, failure.why);
                let why = if self.credentials.is_some() { failure.why.clone() } else { why };
                // It may be mended at the authority, so even a refusal is soon tried again.
                self.backoff.note(&Failure { cause: Cause::Outage, why, ..*failure }, now);
            }
        }
        opened.map_err(|_| self.backoff.state(now).unwrap_or_default())
    }

    async fn try_open(&mut self, authority: &Arc<Authority>) -> Result<Connection, Failure> {
        let (transport, contacts) = (Transport::new(authority)?, authority.contacts());
        let contact: Vec<_> = contacts.iter().map(String::as_str).collect();
        let directory = call(transport.get_json(&authority.directory)).await?;
        let identities = directory["meta"]["caaIdentities"].as_array().into_iter().flatten();
        let caa_identities = identities.filter_map(|it| it.as_str().map(Into::into)).collect();
        let builder = Account::builder_with_http(Box::new(transport));
        let account = match &self.credentials {
            Some(stored) => {
                let credentials = serde_json::from_str::<AccountCredentials>(&stored.to_string());
                let credentials = credentials
                    .map_err(|_| Failure::new(Cause::Store, "the account's record is damaged"))?;
                call(builder.from_credentials(credentials)).await?
            }
            None => {
                let new = NewAccount {
                    contact: &contact,
                    terms_of_service_agreed: true,
                    only_return_existing: false,
                };
                let external = authority.external_account.as_ref();
                let external = external.map(|it| {
                    ExternalAccountKey::new(it.key_id.clone(), &it.key_bytes().unwrap_or_default())
                });
                let created = builder.create(&new, authority.directory.clone(), external.as_ref());
                let (account, credentials) = call(created).await?;
                info!(account = account.id(), "registered with the authority");
                (self.credentials, self.contacts) = (Some(json!(credentials)), contacts.clone());
                self.directory.clone_from(&authority.directory);
                account
            }
        };
        // No certificate depends on it, so a failure waits for the next start.
        if self.contacts != contacts && call(account.update_contacts(&contact)).await.is_ok() {
            self.contacts = contacts;
        }
        Ok(Connection { authority: authority.clone(), account, caa_identities })
    }
}
