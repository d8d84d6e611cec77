//! The proxy as its own ACME client, for the listeners that have `acme`.

mod folder;
mod names;
mod settings;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use tenbin_acme::{Addresses, CertificateRequest, CertificateRequests, Manager, Report, Subject};
use tenbin_http::{Managed, Proxy};
use tenbin_server::Supervisor;
use tokio::sync::{mpsc, watch};
use tracing::warn;

use self::folder::Folder;
pub(crate) use self::{
    names::{Name, names},
    settings::{Settings, Source},
};

/// Each name that the sites want, and how far it has got.
pub(crate) type Progress = Arc<Vec<(Name, Report)>>;

struct Client {
    proxy: Arc<Proxy>,
    managed: Arc<Managed>,
    reports: HashMap<Subject, Report>,
    requests: watch::Sender<CertificateRequests>,
    progress: watch::Sender<Progress>,
}

/// The stored certificates are in service when it returns. `source` also changes with the sites.
pub(crate) async fn start(
    supervisor: &Supervisor,
    proxy: &Arc<Proxy>,
    state_dir: &Path,
    mut source: watch::Receiver<Option<Source>>,
) -> Result<watch::Receiver<Progress>> {
    let folder = state_dir.join("acme");
    let manager = Manager::open(Folder(folder.clone()))
        .await
        .with_context(|| folder.display().to_string())?;
    let (managed, (reports, requests, progress)) =
        (proxy.sites().managed.clone(), Default::default());
    let mut client = Client { proxy: proxy.clone(), managed, reports, requests, progress };
    manager.stored().for_each(|(subject, report)| client.install(subject, report));
    let ((sender, mut reports), progress) =
        (mpsc::unbounded_channel(), client.progress.subscribe());
    supervisor.spawn("the ACME client", manager.run(client.requests.subscribe(), sender));
    supervisor.spawn("the certificates", async move {
        loop {
            client.publish(source.borrow_and_update().as_ref());
            let mut batch = vec![];
            tokio::select! {
                changed = source.changed() => changed?,
                1.. = reports.recv_many(&mut batch, usize::MAX) => {}
            }
            batch.into_iter().for_each(|(subject, report)| client.install(subject, report));
        }
    });
    Ok(progress)
}

impl Client {
    fn install(&mut self, subject: Subject, report: Report) {
        let (Subject { tenant, hostname }, old) = (&subject, self.reports.remove(&subject));
        if old.and_then(|old| old.certificate) != report.certificate
            && let Err(why) =
                self.managed.set_certificate(tenant, hostname, report.certificate.as_ref())
        {
            warn!(tenant, hostname, why, "a stored certificate can't be used");
        }
        self.managed.set_challenge(tenant, hostname, report.challenge.clone());
        self.reports.extend((report != Report::default()).then_some((subject, report)));
    }

    fn publish(&self, source: Option<&Source>) {
        let (names, mut requests) = (names(&self.proxy.sites(), source.is_some()), BTreeMap::new());
        for (name, source) in
            names.iter().filter(|it| it.refusal.is_none()).filter_map(|it| Some((it, source?)))
        {
            let challenge = self.reports.get(&name.subject).and_then(|it| it.challenge.as_ref());
            let request =
                requests.entry(name.subject.clone()).or_insert_with(|| CertificateRequest {
                    authority: source.authority.clone(),
                    payer: name.subject.tenant.clone(),
                    is_shared: false,
                    addresses: Addresses {
                        listed: source.addresses.clone(),
                        has_this_machine: false,
                    },
                    obstacle: source.obstacle.map(Into::into),
                    published: challenge.map(|challenge| challenge.token.clone()),
                });
            let own: Option<BTreeSet<_>> = name
                .site
                .addresses
                .as_ref()
                .map(|all| all.iter().map(IpAddr::to_canonical).collect());
            request.addresses.has_this_machine |= own.is_none();
            request.addresses.listed.extend(own.unwrap_or_default());
        }
        self.requests
            .send_if_modified(|old| (**old != requests).then(|| *old = requests.into()).is_some());
        let with_report = |name: Name| {
            let report = self.reports.get(&name.subject).cloned().unwrap_or_default();
            (name, report)
        };
        self.progress.send_replace(Arc::new(names.into_iter().map(with_report).collect()));
    }
}
