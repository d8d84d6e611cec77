//! Keeps one name's certificate current. Each step is on record before it is taken.

use std::{sync::Arc, time::Duration};

use tenbin_site::{acme::Challenge, unix_seconds};
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use crate::{
    CertificateRequest, Report, State, Store, Subject,
    account::Connection,
    advice,
    allowance::{Charge, WEEK},
    dns::Resolver,
    failure::{Backoff, Cause, Failure},
    manager::Shared,
    order::{self, NONCE_TRIES, Publisher},
    record::{Issued, Record},
    request::{StateUntil, unstored},
    store,
};

/// For every proxy to have a challenge.
const PUBLICATION: Duration = Duration::from_secs(60);
/// The clock may jump, or the machine sleep.
const LONGEST_REST: u64 = 600;

pub(crate) struct Renewer<S> {
    shared: Arc<Shared<S>>,
    name: String,
    record: Record,
    /// The store may have another version.
    is_stale: bool,
    request: watch::Receiver<Option<CertificateRequest>>,
    reported: Option<Report>,
    advice_due_at: u64,
    /// Since when DNS has stood in the way.
    blocked_since: Option<u64>,
}

impl<S: Store> Renewer<S> {
    /// With no `record`, it looks in the store first.
    pub(crate) fn new(
        shared: Arc<Shared<S>>,
        (subject, record): (&Subject, Option<Record>),
        request: watch::Receiver<Option<CertificateRequest>>,
    ) -> Self {
        let (name, is_stale) = (Record::name(subject), record.is_none());
        let record =
            record.unwrap_or_else(|| Record { subject: subject.clone(), ..Record::default() });
        Self {
            shared,
            name,
            record,
            is_stale,
            request,
            reported: None,
            advice_due_at: 0,
            blocked_since: None,
        }
    }

    /// Until nobody requests the name, and its record is gone.
    pub(crate) async fn run(mut self) {
        loop {
            let request = self.request.borrow_and_update().clone();
            let stepped = async {
                self.reload().await?;
                match request {
                    Some(request) => self.step(&request).await.map(Some),
                    None => self.retire().await,
                }
            };
            let (state, due) = match stepped.await {
                Ok(Some(state)) => state,
                Ok(None) => return self.report(State::Pending, None),
                Err(error) => {
                    self.is_stale = true;
                    unstored(error)
                }
            };
            self.report(state, None);
            let rest = Duration::from_secs(due.saturating_sub(unix_seconds()).min(LONGEST_REST));
            let _ = timeout(rest, self.request.changed()).await;
        }
    }

    fn report(&mut self, state: State, challenge: Option<Challenge>) {
        let Subject { tenant, hostname } = &self.record.subject;
        let stored = self.record.report(state);
        let report = Report { challenge: challenge.or(stored.challenge), ..stored };
        let old = self.reported.replace(report.clone());
        if old.as_ref() == Some(&report) {
            return;
        }
        match &report.state {
            state if old.is_some_and(|old| old.state == *state) => {}
            State::Pending | State::Ordering | State::Issued { .. } => {}
            state => {
                let (why, record) = (state.to_string(), &self.name);
                warn!(tenant, hostname, why, record, "no certificate is ordered");
            }
        }
        let _ = self.shared.reports.send((self.record.subject.clone(), report));
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        if self.is_stale {
            // What is in memory is then written again, if there is nothing else.
            store::load(&self.shared.store, &self.name)
                .await?
                .into_iter()
                .for_each(|it| self.record = it);
        }
        self.is_stale = false;
        Ok(())
    }

    async fn save(&self) -> anyhow::Result<()> {
        store::save(&self.shared.store, &self.name, &self.record).await
    }

    async fn retire(&mut self) -> anyhow::Result<Option<StateUntil>> {
        let until = self.record.matters_until();
        if unix_seconds() < until {
            return Ok(Some((State::Pending, until)));
        }
        self.shared.store.remove(&self.name).await?;
        (self.record.issued, self.record.order) = (None, None);
        Ok(None)
    }

    /// Its certificate, if that is from this authority.
    fn current(&self, request: &CertificateRequest) -> Option<&Issued> {
        self.record.issued.as_ref().filter(|issued| issued.directory == request.authority.directory)
    }

    /// `None` if it is due.
    fn unless_due(&self, request: &CertificateRequest) -> Option<StateUntil> {
        let (issued, now) = (self.current(request)?, unix_seconds());
        let (expires_at, renews_at) = (issued.not_after, issued.renews_at());
        let state = (State::Issued { expires_at, renews_at }, renews_at.min(self.advice_due_at));
        (now < renews_at && self.record.order.is_none()).then_some(state)
    }

    async fn step(&mut self, request: &CertificateRequest) -> anyhow::Result<StateUntil> {
        self.record.forget_stale(&request.authority.directory, unix_seconds());
        if let Some(state) = self.record.backoff.state(unix_seconds()) {
            return Ok(state);
        }
        if let Some((state, _)) =
            self.unless_due(request).filter(|_| self.advice_due_at <= unix_seconds())
        {
            self.report(state, None);
            self.seek_advice(request).await?;
        }
        if let Some(state) = self.unless_due(request) {
            return Ok(state);
        }
        if let Some(why) = &request.obstacle {
            return Ok((State::Waiting(why.clone()), u64::MAX));
        }
        if let Err(state) = self.prepare(request).await {
            return Ok(state);
        }
        let shared = self.shared.clone();
        let _turn = shared.orders.take(&request.payer).await;
        // The wait may have been long: DNS may have changed, or the authority asked for a pause.
        if self.request.has_changed().unwrap_or(true) {
            return Ok((State::Ordering, 0));
        }
        match self.prepare(request).await {
            Ok(connection) => self.attempt(request, &connection).await,
            Err(state) => Ok(state),
        }
    }

    /// All that would make an order fail, as far as it can be known.
    async fn prepare(&mut self, request: &CertificateRequest) -> Result<Connection, StateUntil> {
        let (hostname, now) = (&self.record.subject.hostname, unix_seconds());
        let waited = now.saturating_sub(*self.blocked_since.get_or_insert(now));
        let blocked = |state| (state, unix_seconds() + (waited / 4).clamp(1, 60));
        let Shared { lookups, accounts, store, .. } = &*self.shared;
        let resolver = || Resolver::new(&request.authority.resolvers).map_err(blocked);
        let turn = lookups.take(&request.payer).await;
        resolver()?.check_addresses(hostname, &request.addresses).await.map_err(blocked)?;
        drop(turn);
        let connection = accounts.connect(store, &request.authority).await?;
        let _turn = lookups.take(&request.payer).await;
        resolver()?.check_caa(hostname, &connection.caa_identities).await.map_err(blocked)?;
        self.blocked_since = None;
        Ok(connection)
    }

    async fn attempt(
        &mut self,
        request: &CertificateRequest,
        connection: &Connection,
    ) -> anyhow::Result<StateUntil> {
        self.record.order.take_if(|order| order.account != connection.account.id());
        let mut tries = 0;
        let failure = loop {
            tries += 1;
            match self.order(request, connection).await {
                Ok(state) => return Ok(state),
                Err(failure) if failure.cause == Cause::BadNonce && tries < NONCE_TRIES => {}
                Err(failure) => break failure,
            }
        };
        anyhow::ensure!(failure.cause != Cause::Store, failure.why);
        if matches!(failure.cause, Cause::Refusal | Cause::NoAccount) {
            self.record.order = None;
            if let Some(charge) = self.record.fruitless_charge() {
                self.shared.usage.refund_week(charge);
            }
        }
        self.record.backoff.note(&failure, unix_seconds());
        self.shared.accounts.note(&self.shared.store, connection, &failure).await;
        self.save().await?;
        Ok(self.record.backoff.state(unix_seconds()).unwrap_or((State::Ordering, 0)))
    }

    async fn order(
        &mut self,
        request: &CertificateRequest,
        connection: &Connection,
    ) -> Result<StateUntil, Failure> {
        if self.record.order.is_none()
            && let Err(until) = self.place(request, connection).await?
        {
            // An order that the authority did not take may be refunded before then.
            return Ok((State::AllowanceUsed { until }, until.min(unix_seconds() + 60)));
        }
        let (open, hostname) = (
            self.record.order.clone().expect("it was placed"),
            self.record.subject.hostname.clone(),
        );
        self.report(State::Ordering, None);
        let chain = order::finish(&connection.account, (&open, &hostname), self).await?;
        let (names, previous) =
            ((&*request.authority.directory, &*hostname), self.record.issued.as_ref());
        let issued = Issued::new(names, (&chain, &open.key), previous, unix_seconds());
        let unfit = || {
            Failure::new(
                Cause::Refusal,
                "the authority's certificate is not for this name and key, or has expired",
            )
        };
        self.record.issued = Some(issued.ok_or_else(unfit)?);
        (self.record.order, self.record.backoff, self.advice_due_at) =
            (None, Backoff::default(), 0);
        self.save().await?;
        let (tenant, record) = (&self.record.subject.tenant, &self.name);
        info!(tenant, hostname, record, "a certificate was issued");
        Ok(self.unless_due(request).unwrap_or((State::Ordering, unix_seconds() + 1)))
    }

    /// The inner error is when the allowance will have room.
    async fn place(
        &mut self,
        request: &CertificateRequest,
        connection: &Connection,
    ) -> Result<Result<(), u64>, Failure> {
        let now = unix_seconds();
        let renewed = self.current(request).filter(|old| now < old.not_after);
        let replaces = renewed.filter(|old| old.advice.is_some()).and_then(Issued::identifier);
        let is_shared = request.is_shared && renewed.is_none();
        let charge = Charge { payer: request.payer.clone(), at: now, is_shared };
        let charge = (renewed.is_none() || self.record.backoff.refusals > 0).then_some(charge);
        if let Some(Err(until)) =
            charge.as_ref().map(|it| self.shared.usage.take(it, request.authority.allowance))
        {
            return Ok(Err(until));
        }
        self.record.charges.retain(|old| now < old.at + WEEK);
        self.record.charges.extend(charge.clone());
        // This is what the next start finds, if the process ends before the answer is on record.
        let before = self.record.backoff.clone();
        self.record.backoff.note(&Failure::new(Cause::Outage, "an order was cut short"), now);
        let placed = match self.save().await {
            Ok(()) => {
                order::place(&connection.account, &self.record.subject.hostname, replaces).await
            }
            Err(error) => Err(error.into()),
        };
        self.record.backoff = before;
        if let Some(charge) =
            charge.filter(|_| placed.as_ref().is_err_and(|it| it.cause != Cause::Refusal))
        {
            self.shared.usage.refund(&charge);
            self.record.charges.pop();
        }
        self.record.order = Some(placed?);
        Ok(Ok(self.save().await?))
    }

    async fn seek_advice(&mut self, request: &CertificateRequest) -> anyhow::Result<()> {
        let Some(issued) = &mut self.record.issued else { return Ok(()) };
        let window;
        (window, self.advice_due_at) =
            advice::ask(&self.shared, &request.authority, issued.identifier()).await;
        if window.is_some_and(|window| issued.advise(window, rand::random())) {
            self.save().await?;
        }
        Ok(())
    }
}

impl<S: Store> Publisher for Renewer<S> {
    async fn publish(&mut self, challenge: Challenge) -> Result<(), Failure> {
        let token = Some(challenge.token.clone());
        self.report(State::Ordering, Some(challenge.clone()));
        let is_settled = |request: &Option<CertificateRequest>| {
            request.as_ref().is_none_or(|request| request.published == token)
        };
        let is_wanted =
            async { self.request.wait_for(is_settled).await.is_ok_and(|it| it.is_some()) };
        let outage = |why| Err(Failure::new(Cause::Outage, why));
        match timeout(PUBLICATION, is_wanted).await {
            Ok(true) => {}
            Ok(false) => return outage("the name was given up during its order"),
            Err(_) => return outage("not every proxy has taken the challenge"),
        }
        if let Some(order) = &mut self.record.order {
            order.challenge = Some(challenge);
        }
        Ok(self.save().await?)
    }
}
