//! Announcements: which addresses the chassis asks routers for, and how strongly.

mod bird;
mod departure;
mod standing;
mod table;

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use tenbin_api::{LabelState, LabelStatus};
use tracing::info;

use self::{
    bird::Bird,
    standing::{Situation, Standing},
    table::Announcement,
};
pub(crate) use self::{standing::Company, table::RouteTable};
use crate::{config::Chassis, labels::Held, store::Store, sync::Hub};

/// What the rest of the appliance knows.
pub(crate) struct Facts<'a> {
    /// Why the chassis can't forward.
    pub(crate) fault: Option<String>,
    /// Whether every worker has the latest tables.
    pub(crate) is_settled: bool,
    pub(crate) knows_health: &'a dyn Fn(&str) -> bool,
}

pub(crate) struct Announcer {
    standings: HashMap<String, Standing>,
    /// Each label's state when it was last logged.
    logged: HashMap<String, LabelState>,
    table: RouteTable,
    bird: Option<Bird>,
    confirm_limit: Duration,
    is_stopping: bool,
}

impl Announcer {
    pub(crate) fn new(table: RouteTable) -> Self {
        let (standings, logged) = Default::default();
        Self {
            standings,
            logged,
            table,
            bird: None,
            confirm_limit: Duration::ZERO,
            is_stopping: false,
        }
    }

    pub(crate) fn configure(&mut self, chassis: &Chassis, store: &Store) {
        let mut old = std::mem::take(&mut self.standings);
        for name in chassis.labels.iter().map(|label| &label.name) {
            let new = || Standing::new(store.is_drained(name));
            self.standings.insert(name.clone(), old.remove(name).unwrap_or_else(new));
        }
        self.logged.retain(|name, _| self.standings.contains_key(name));
        self.confirm_limit = chassis.routing.confirm_limit();
        let socket = &chassis.routing.bird_socket;
        if self.bird.as_ref().map(|bird| &bird.socket) != socket.as_ref() {
            // A label that is announced stays so until BIRD has been asked.
            let is_announcing = self.standings.values().any(|standing| standing.rank.is_some());
            let silence = (!is_announcing).then(|| "BIRD has yet to be asked".into());
            self.bird = socket.clone().map(|socket| Bird::follow(socket, silence));
        }
    }

    pub(crate) fn vouch(&mut self, label: &str, vouches: bool) {
        if let Some(standing) = self.standings.get_mut(label).filter(|_| vouches) {
            (standing.is_vouched, standing.pushed_at) = (true, Some(crate::sync::unix_millis()));
        }
    }

    pub(crate) fn is_vouched(&self, label: &str) -> bool {
        self.standings.get(label).is_some_and(|standing| standing.is_vouched)
    }

    /// After a reload, whatever is still here stays.
    pub(crate) fn keep_all(&mut self) {
        self.standings.values_mut().for_each(|standing| standing.is_leaving = self.is_stopping);
    }

    pub(crate) fn review(&mut self, labels: &[Held], facts: &Facts, hub: &Hub) {
        let (silence, now) = (self.bird.as_ref().and_then(Bird::silence), Instant::now());
        let (mut announcements, mut may_move) = (BTreeMap::new(), None);
        for held in labels.iter().filter(|held| held.lacking.is_none()) {
            let (name, settings) = (held.name(), &held.settings);
            let Some(standing) = self.standings.get_mut(name) else { continue };
            let wish = standing.wish(&Situation {
                now,
                preference: settings.preference,
                is_file_owned: settings.slice.is_some(),
                fault: facts.fault.as_deref(),
                silence: silence.as_deref(),
                is_settled: facts.is_settled,
                knows_health: &|| (facts.knows_health)(name),
                company: hub.company(name, held.edition.digest()),
                confirm_limit: self.confirm_limit,
            });
            if wish.rank != standing.rank
                && (wish.is_urgent || *may_move.get_or_insert_with(|| hub.ask_to_move()))
            {
                standing.rank = wish.rank;
            }
            let Some(rank) = standing.rank else { continue };
            // A new address waits until every worker has it.
            let (slice, nat_addresses) = match self.table.get(name) {
                _ if facts.is_settled => {
                    (held.edition.slice().clone(), settings.nat_addresses.clone())
                }
                Some(old) => (old.slice, old.nat_addresses),
                None => continue,
            };
            announcements
                .insert(name.into(), Announcement { slice, nat_addresses, metric: rank.metric() });
        }
        self.table.set(announcements);
        if may_move != Some(false) {
            hub.finish_asking();
        }
        for held in labels {
            let (state, reason) = self.state_of(held);
            if self.logged.get(held.name()) != Some(&state) {
                self.logged.insert(held.name().into(), state);
                info!(label = held.name(), ?reason, "{state}");
            }
        }
    }

    fn state_of(&self, held: &Held) -> (LabelState, String) {
        match (&held.lacking, self.standings.get(held.name()).map(Standing::state)) {
            (None, Some((state, reason))) => {
                let trouble = self.table.trouble_with(held.name()).filter(|_| state.has_routes());
                trouble.map_or((state, reason.into()), |trouble| (LabelState::Withdrawn, trouble))
            }
            (why, _) => (LabelState::Empty, why.clone().unwrap_or_default()),
        }
    }

    pub(crate) fn status_of(&self, held: &Held) -> LabelStatus {
        let (Held { settings, edition, .. }, (state, reason)) = (held, self.state_of(held));
        LabelStatus {
            name: settings.name.clone(),
            preference: settings.preference,
            vip_ranges: settings.vip_ranges.clone(),
            backend_ranges: settings.backend_ranges.clone(),
            nat_addresses: settings.nat_addresses.clone(),
            digest: edition.digest().to_string(),
            owner: edition.slice().owner.clone(),
            generation: edition.slice().generation,
            instances: edition.slice().instances.len(),
            file_owned: settings.slice.is_some(),
            confirmed: self.standings.get(held.name()).is_some_and(|s| s.is_confirmed),
            pushed_at: self.standings.get(held.name()).and_then(|s| s.pushed_at),
            state,
            reason,
        }
    }

    pub(crate) fn routes_written(&self) -> impl Future<Output = ()> + use<> {
        self.table.written()
    }

    /// The last thing before the process ends, however it comes to that.
    pub(crate) async fn withdraw_all(&mut self) {
        self.table.set(BTreeMap::new());
        self.table.written().await;
    }
}
