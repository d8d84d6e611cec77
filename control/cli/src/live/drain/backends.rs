//! Takes hosts out of every listener on every listed chassis, and puts them back.

use std::{
    collections::BTreeSet,
    io::Write,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use tenbin_api::{
    BackendStatus, Client, Drain, Error, Health, ListenerQuery, ListenerStatus, Status, features,
};
use tenbin_slice::Prefix;

use crate::{
    consent::Consent,
    fleet::{Answers, Fleet, require},
    listener::title,
    output::{Output, first_few, plain, table},
};

const POLL: Duration = Duration::from_millis(500);

pub(super) struct Hosts(BTreeSet<IpAddr>);

/// What one chassis has of one host.
struct Use {
    address: IpAddr,
    listeners: Vec<ListenerStatus>,
}

impl Use {
    fn backends(&self) -> impl Iterator<Item = &BackendStatus> {
        let all = self.listeners.iter().flat_map(|listener| listener.backends.iter().flatten());
        all.filter(|backend| backend.place.address == self.address)
    }

    fn open_flows(&self) -> u64 {
        self.backends().map(|backend| backend.counts.flows).sum()
    }
}

type Uses<'a> = Answers<'a, (Status, Vec<Use>)>;

fn all<'a>(uses: &'a Uses) -> impl Iterator<Item = &'a Use> {
    uses.good.iter().flat_map(|answer| &answer.value.1)
}

impl Hosts {
    pub(super) fn new(addresses: &[IpAddr]) -> Self {
        Self(addresses.iter().map(IpAddr::to_canonical).collect())
    }

    async fn uses(&self, client: &Client) -> Result<Vec<Use>, Error> {
        let mut uses = vec![];
        for &address in &self.0 {
            let query =
                ListenerQuery { backend: Some(Prefix(address.into())), ..Default::default() };
            uses.push(Use { address, listeners: client.backends(&query).await? });
        }
        Ok(uses)
    }

    async fn survey<'a>(&self, fleet: &'a Fleet) -> Result<Uses<'a>> {
        let uses = fleet.ask_holders_with_status(None, async |client, status| {
            require(&status, features::DRAIN_BACKENDS)?;
            Ok((status, self.uses(client).await?))
        });
        uses.await
    }

    /// The listeners that only these hosts can serve, in words.
    fn stranded(&self, uses: &Uses) -> Option<String> {
        let is_left = |backend: &BackendStatus| {
            let is_out = backend.drained || self.0.contains(&backend.place.address);
            backend.weight > 0 && backend.health != Health::Down && !is_out
        };
        let listeners = all(uses).flat_map(|it| &it.listeners);
        let stranded =
            listeners.filter(|listener| !listener.backends.iter().flatten().any(is_left));
        let titles = stranded
            .map(|it| format!("{} of {}", title(it.protocol, it.vip, &it.settings), it.instance));
        let titles = Vec::from_iter(BTreeSet::from_iter(titles));
        (!titles.is_empty())
            .then(|| format!("no healthy backend is left for {}", first_few(&titles, "")))
    }

    fn unknown(&self, uses: &Uses) -> impl Iterator<Item = String> {
        let known = BTreeSet::from_iter(
            all(uses).filter(|it| !it.listeners.is_empty()).map(|it| it.address),
        );
        let unknown = self.0.iter().filter(move |address| !known.contains(address));
        unknown.map(|address| format!("no listener has a backend at {address}"))
    }

    async fn set<'a>(&self, before: Uses<'a>, drained: bool) -> Result<Uses<'a>> {
        let drain = Drain { backends: Some(self.0.iter().copied().collect()), ..Drain::default() };
        let after = before.then(async |client, _| {
            let status =
                if drained { client.drain(&drain).await } else { client.undrain(&drain).await };
            Ok((status?, self.uses(client).await?))
        });
        after.await.or_else(String::new)
    }

    /// `wait` has how long it may take, if that is limited.
    pub(super) async fn drain(
        &self,
        fleet: &Fleet,
        consent: Consent,
        wait: Option<Option<Duration>>,
        out: &mut Output,
    ) -> Result<()> {
        let (start, before) = (Instant::now(), self.survey(fleet).await?);
        let stranded = self.stranded(&before);
        stranded.iter().try_for_each(|harm| consent.ask(&format!("after this, {harm}")))?;
        let after = self.set(before, true).await?;
        let missed = unlisted(&after)
            .map(|peer| format!("{peer} was not told, and may go on sending new flows there"));
        let warnings =
            Vec::from_iter(stranded.into_iter().chain(self.unknown(&after)).chain(missed));
        show(&after, &warnings, out)?;
        match wait {
            Some(limit) => self.await_flows(after, limit.map(|limit| start + limit)).await,
            None => after.finish(),
        }
    }

    pub(super) async fn undrain(&self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let before = self.survey(fleet).await?;
        let drained = before.good.iter().flat_map(|it| &it.value.0.drained_backends);
        let drained = BTreeSet::from_iter(drained.map(|backend| backend.address));
        let mut warnings =
            Vec::from_iter(self.0.difference(&drained).map(|it| format!("{it} was not drained")));
        let after = self.set(before, false).await?;
        warnings.extend(
            unlisted(&after)
                .map(|peer| format!("{peer} was not told, and may still have it drained")),
        );
        show(&after, &warnings, out)?;
        after.finish()
    }

    /// A chassis that fails is not waited for, and makes the result an error.
    async fn await_flows(&self, mut uses: Uses<'_>, deadline: Option<Instant>) -> Result<()> {
        let mut told = None;
        loop {
            if !all(&uses).flat_map(Use::backends).all(|backend| backend.drained) {
                return Err(uses.error("somebody has undrained it meanwhile".into()));
            }
            // Holders have copies of each other's flows.
            let of_each =
                uses.good.iter().map(|it| it.value.1.iter().map(Use::open_flows).sum::<u64>());
            let open = of_each.max().unwrap_or(0);
            if open == 0 {
                let names = Vec::from_iter(uses.good.iter().map(|it| plain(&it.name)));
                eprintln!("No flow is open on {}.", names.join(", "));
                return uses.finish();
            }
            if deadline.is_some_and(|at| Instant::now() >= at) {
                return Err(uses.error(format!(
                    "a chassis still has {open} open flow(s) after --timeout; the drain stays, and `tenbin flows --backend` lists them"
                )));
            }
            if told.is_none_or(|at: Instant| at.elapsed() > 20 * POLL) {
                uses.errors().iter().for_each(|it| eprintln!("Not waiting for {}", plain(it)));
                eprintln!(
                    "Waiting for flows to end: the busiest chassis has {open}. Ctrl-C leaves the drain in place."
                );
                told = Some(Instant::now());
            }
            tokio::time::sleep(POLL).await;
            uses =
                uses.then(async |client, (status, _)| Ok((status, self.uses(client).await?))).await;
            uses = uses.or_else(String::new)?;
        }
    }
}

/// The peers of those that answered, which did not themselves.
fn unlisted(uses: &Uses) -> impl Iterator<Item = String> {
    let peers = uses.good.iter().flat_map(|answer| &answer.value.0.peers);
    let names = peers.map(|peer| peer.name.as_ref().unwrap_or(&peer.url));
    let is_told =
        |name: &String| uses.good.iter().any(|it| it.name == *name || it.server.address == *name);
    BTreeSet::from_iter(names.filter(|name| !is_told(name)).cloned()).into_iter()
}

fn show(uses: &Uses, warnings: &[String], out: &mut Output) -> Result<()> {
    if out.wants_json {
        return out
            .json(&uses.to_json_by(|(status, _)| json!({"status": status, "warnings": warnings})));
    }
    let rows = uses.good.iter().flat_map(|answer| {
        let (status, uses) = &answer.value;
        uses.iter().map(|it| {
            let is_drained =
                status.drained_backends.iter().any(|backend| backend.address == it.address);
            [
                plain(&answer.name),
                it.address.to_string(),
                if is_drained { "drained" } else { "in service" }.into(),
                it.listeners.len().to_string(),
                it.open_flows().to_string(),
            ]
        })
    });
    writeln!(
        out,
        "{}",
        table(["CHASSIS", "BACKEND", "STATE", "LISTENERS", "FLOWS"], &[3, 4], rows)
    )?;
    out.warnings(warnings)
}
