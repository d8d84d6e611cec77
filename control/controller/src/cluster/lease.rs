//! Leader election. It only saves work: the ledger and the claims are what keep two leaders safe.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::debug;

use crate::settings::Settings;

const NAME: &str = "tenbin-controller";

pub(crate) struct Election {
    api: Api<Lease>,
    identity: String,
    seconds: u16,
    /// The Lease's version, and since when we have seen it. Others' clocks are never trusted.
    seen: (Option<String>, Instant),
}

impl Election {
    pub(crate) fn new(client: Client, settings: &Settings) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let (api, identity) = (
            Api::namespaced(client, &settings.namespace),
            format!("{host}_{:08x}", rand::random::<u32>()),
        );
        Self { api, identity, seconds: settings.lease_seconds, seen: (None, Instant::now()) }
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    async fn try_to_hold(&mut self) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
        if self.seen.0 != lease.metadata.resource_version {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if holder.is_some_and(|holder| *holder != self.identity)
            && self.seen.1.elapsed() < self.duration()
        {
            return Ok(false);
        }
        lease.metadata.name = Some(NAME.into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.seconds.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }

    pub(crate) async fn acquire(&mut self) {
        loop {
            match timeout_at(Instant::now() + self.duration(), self.try_to_hold()).await {
                Ok(Ok(true)) => return,
                outcome => debug!(?outcome, "not the leader"),
            }
            sleep(self.duration() / 10).await;
        }
    }

    /// Returns well before anyone else may take over, if the Lease can't be renewed.
    pub(crate) async fn hold(&mut self) {
        let margin = self.duration() * 2 / 3;
        let mut deadline = Instant::now() + margin;
        loop {
            sleep(self.duration() / 5).await;
            let began = Instant::now();
            match timeout_at(deadline, self.try_to_hold()).await {
                Ok(Ok(true)) => deadline = began + margin,
                Ok(Err(_)) if Instant::now() < deadline => {}
                _ => return,
            }
        }
    }

    /// So that the next leader need not wait.
    pub(crate) async fn release(&self) -> kube::Result<()> {
        let mut lease = self.api.get(NAME).await?;
        if lease.spec.as_mut().and_then(|spec| spec.holder_identity.take()).as_ref()
            == Some(&self.identity)
        {
            self.api.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
