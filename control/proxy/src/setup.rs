//! Puts the proxy's file to work, at the start and on SIGHUP: all of it, or none.

use std::{
    sync::{Arc, atomic::AtomicU64},
    thread::JoinHandle,
};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tenbin_http::{Capacity, Listen, Proxy, Sites};
use tenbin_server::{Authenticator, Credentials};
use tracing::warn;

use crate::{
    access_log, acme,
    config::{self, Config},
    store::Store,
};

/// However many files may be open, since each takes memory too.
const MOST: Capacity = Capacity { connections: 200_000, requests: 50_000 };

/// What the file names, read and checked.
pub(crate) struct Inputs {
    pub(crate) authenticator: Option<Authenticator>,
    pub(crate) sites: Option<Sites>,
    acme: Option<acme::Source>,
}

impl Inputs {
    /// Sites that are among the `current` ones are not prepared again.
    pub(crate) fn read(config: &Config, current: &Sites) -> Result<Self> {
        let read = |path: &std::path::PathBuf| {
            let document = tenbin_site::Sites::read(path)?;
            current.replaced(&document).context(path.display().to_string())
        };
        let authenticator = config.api.as_ref().map(Authenticator::read).transpose()?;
        let acme = config.acme.as_ref().map(|acme| acme.read(config.takes_port(80))).transpose()?;
        Ok(Self { authenticator, acme, sites: config.sites.as_ref().map(read).transpose()? })
    }

    /// For each port that has listeners and that no connection can come to, and for ACME's.
    pub(crate) fn warnings(&self, config: &Config) -> Vec<String> {
        let listeners =
            self.sites.iter().flat_map(Sites::iter).flat_map(|site| &site.router.site.listeners);
        let ports: std::collections::BTreeSet<_> =
            listeners.map(|listener| listener.port).collect();
        let unheard = ports.into_iter().filter(|&port| !config.takes_port(port));
        let unheard = unheard
            .map(|port| format!("a site has a listener on port {port}, which no [[listen]] has"));
        unheard.chain(self.acme.iter().flat_map(|acme| acme.obstacle).map(Into::into)).collect()
    }
}

pub(crate) struct Setup {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) threads: usize,
    pub(crate) lost_lines: Arc<AtomicU64>,
    /// The access log's writer.
    pub(crate) writer: Option<JoinHandle<()>>,
}

impl Setup {
    /// It blocks. All that can fail comes before any change.
    pub(crate) fn apply(
        &mut self,
        config: &Config,
        store: &Store,
        in_force: Option<&Credentials>,
    ) -> Result<Option<Authenticator>> {
        let inputs = Inputs::read(config, &self.proxy.sites())?;
        in_force.map_or(Ok(()), |old| old.check(inputs.authenticator.as_ref()))?;
        let capacity = capacity(config, self.threads);
        let listens = self.listens(config)?;
        let (sender, writer) = access_log::start(&config.access_log, &self.lost_lines)?.unzip();
        inputs.warnings(config).iter().for_each(|warning| warn!("{warning}"));
        inputs.sites.into_iter().for_each(|sites| store.publish(sites));
        store.acme.send_replace(inputs.acme);
        self.proxy.configure(listens, capacity, sender);
        self.writer = writer;
        Ok(inputs.authenticator)
    }

    /// An address that stays keeps its sockets.
    fn listens(&self, config: &Config) -> Result<Vec<Listen>> {
        let open = self.proxy.listens();
        let listen =
            |(index, config::Listen { address, proxy_protocol_from }): (usize, &config::Listen)| {
                let has_own_ipv4 = config.lists_ipv4(address.port());
                let mut listen = match open.iter().find(|listen| listen.address == *address) {
                    Some(listen) => listen.clone(),
                    None => Listen::bind(*address, self.threads, has_own_ipv4, &open)
                        .with_context(|| format!("listen[{index}]: cannot listen on {address}"))?,
                };
                listen.proxy_protocol_from = proxy_protocol_from.as_deref().map(Arc::from);
                Ok(listen)
            };
        config.listen.iter().enumerate().map(listen).collect()
    }
}

/// As far as it goes.
pub(crate) fn raise_limit_on_files() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Of the files that may be open, two thirds are for clients, and a third for the connections that
/// their requests make.
fn capacity(config: &Config, threads: usize) -> Capacity {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // The API's callers, and each worker's sockets, pipes and runtime.
    let own = 256 + threads as u64 * (40 + 2 * config.listen.len() as u64);
    let third = u32::try_from((files - own.min(files / 4)) / 3).unwrap_or(u32::MAX);
    Capacity {
        connections: config
            .limits
            .connections
            .unwrap_or(third.saturating_mul(2).min(MOST.connections)),
        requests: config.limits.requests.unwrap_or(third.min(MOST.requests)),
    }
}
