//! A renewer for each name that is requested, or that has a record.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::JoinSet,
    time::sleep,
};
use tracing::warn;

use crate::{
    CertificateRequest, CertificateRequests, Report, State, Store, Subject,
    account::Accounts,
    allowance::Usage,
    fair_limit::FairLimit,
    record::{self, Record},
    renewer::Renewer,
    store,
};

/// After a start, every certificate asks for advice.
const PACE: Duration = Duration::from_millis(100);

pub(crate) struct Shared<S> {
    pub(crate) store: S,
    pub(crate) accounts: Accounts,
    pub(crate) usage: Usage,
    pub(crate) orders: FairLimit,
    pub(crate) lookups: FairLimit,
    pub(crate) reports: mpsc::UnboundedSender<(Subject, Report)>,
    pace: Mutex<()>,
}

impl<S> Shared<S> {
    pub(crate) async fn pace(&self) {
        let _turn = self.pace.lock().await;
        sleep(PACE).await;
    }
}

pub struct Manager<S> {
    store: S,
    records: HashMap<Subject, Record>,
}

impl<S: Store> Manager<S> {
    /// Reads the store, and contacts nobody.
    pub async fn open(store: S) -> Result<Self> {
        let mut records = HashMap::new();
        for (name, text) in store.list().await?.iter().filter(|it| it.0.starts_with(record::KIND)) {
            match store::parse::<Record>(name, text) {
                Ok(record) if Record::name(&record.subject) == *name => {
                    drop(records.insert(record.subject.clone(), record))
                }
                Ok(_) => warn!("the record {name} is under another's name, and is left alone"),
                Err(error) => warn!("{error}"),
            }
        }
        Ok(Self { store, records })
    }

    /// The certificates and challenges that are on record.
    pub fn stored(&self) -> impl Iterator<Item = (Subject, Report)> {
        self.records
            .iter()
            .map(|(subject, record)| (subject.clone(), record.report(State::Pending)))
    }

    /// Until the requests' sender is dropped. A name that is forgotten has the default report last.
    pub async fn run(
        self,
        mut requests: watch::Receiver<CertificateRequests>,
        reports: mpsc::UnboundedSender<(Subject, Report)>,
    ) -> Result<()> {
        let Self { store, mut records } = self;
        let usage = Usage::new(records.values().flat_map(|record| &record.charges));
        let shared = Arc::new(Shared {
            store,
            accounts: Accounts::default(),
            usage,
            orders: FairLimit::new(32, 2),
            lookups: FairLimit::new(64, 4),
            reports,
            pace: Mutex::default(),
        });
        let (mut tasks, mut running) =
            (JoinSet::new(), HashMap::<Subject, watch::Sender<Option<CertificateRequest>>>::new());
        loop {
            let all = requests.borrow_and_update().clone();
            for (subject, sender) in &running {
                let new = all.get(subject);
                if sender.borrow().as_ref() != new {
                    sender.send_replace(new.cloned());
                }
            }
            let stored: Vec<_> = records.keys().cloned().collect();
            for subject in stored.iter().chain(all.keys()) {
                if !running.contains_key(subject) {
                    let (sender, request) = watch::channel(all.get(subject).cloned());
                    let renewer =
                        Renewer::new(shared.clone(), (subject, records.remove(subject)), request);
                    running.insert(subject.clone(), sender);
                    let subject = subject.clone();
                    tasks.spawn(async move { (Box::pin(renewer.run()).await, subject).1 });
                }
            }
            tokio::select! {
                changed = requests.changed() => if changed.is_err() { return Ok(()) },
                Some(ended) = tasks.join_next() => drop(running.remove(&ended?)),
            }
        }
    }
}
