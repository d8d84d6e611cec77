//! Asking several chassis or proxies at once.

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenbin_api::{
    Client, Error, Status,
    proxy::{self, ProxyClient},
};

use crate::output::short;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Kind {
    Chassis,
    Proxy,
}

pub(crate) struct Server {
    /// As the user wrote it.
    pub(crate) address: String,
    /// Only its answer tells what it is.
    pub(crate) listed_as: Kind,
    pub(crate) client: Client,
}

pub(crate) struct Fleet(pub(crate) Vec<Server>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is the status of neither a chassis nor a proxy")]
enum AnyStatus {
    Chassis(Status),
    Proxy(proxy::Status),
}

pub(crate) struct Answer<'a, T> {
    pub(crate) server: &'a Server,
    /// Its own name for itself.
    pub(crate) name: String,
    pub(crate) value: T,
}

pub(crate) struct Answers<'a, T> {
    kind: Kind,
    pub(crate) good: Vec<Answer<'a, T>>,
    /// Each address with its error.
    failed: Vec<(&'a str, Error)>,
}

impl Fleet {
    /// `question` gives the name with the answer.
    async fn ask_each<T>(
        &self,
        kind: Kind,
        question: impl AsyncFn(&Client, AnyStatus) -> Result<(String, Option<T>), Error>,
    ) -> Answers<'_, T> {
        let asked =
            self.0.iter().map(async |s| question(&s.client, s.client.status_as().await?).await);
        let mut answers = Answers::new(kind);
        for (server, answer) in self.0.iter().zip(join_all(asked).await) {
            match answer {
                Ok((name, value)) => value.into_iter().for_each(|v| answers.add(server, &name, v)),
                Err(error) => answers.failed.push((&server.address, error)),
            }
        }
        answers
    }

    /// The chassis's and the proxies', however they were listed.
    pub(crate) async fn statuses(&self) -> (Answers<'_, Status>, Answers<'_, proxy::Status>) {
        let (mut chassis, mut proxies) = (Answers::new(Kind::Chassis), Answers::new(Kind::Proxy));
        let asked = self.0.iter().map(|server| server.client.status_as());
        for (server, status) in self.0.iter().zip(join_all(asked).await) {
            match (status, server.listed_as) {
                (Ok(AnyStatus::Chassis(s)), _) => chassis.add(server, &s.name.clone(), s),
                (Ok(AnyStatus::Proxy(s)), _) => proxies.add(server, &s.name.clone(), s),
                (Err(error), Kind::Chassis) => chassis.failed.push((&server.address, error)),
                (Err(error), Kind::Proxy) => proxies.failed.push((&server.address, error)),
            }
        }
        (chassis, proxies)
    }

    /// `question` gives `None` for a chassis that it does not concern.
    pub(crate) async fn ask<T>(
        &self,
        question: impl AsyncFn(&Client, Status) -> Result<Option<T>, Error>,
    ) -> Answers<'_, T> {
        let asked = self.ask_each(Kind::Chassis, async |client, status| match status {
            AnyStatus::Chassis(status) => {
                Ok((status.name.clone(), question(client, status).await?))
            }
            AnyStatus::Proxy(_) => Err(Error::Settings("it is a proxy, not a chassis".into())),
        });
        asked.await
    }

    pub(crate) async fn ask_proxies<T>(
        &self,
        question: impl AsyncFn(ProxyClient, proxy::Status) -> Result<T, Error>,
    ) -> Result<Answers<'_, T>> {
        let asked = self.ask_each(Kind::Proxy, async |client, status| match status {
            AnyStatus::Proxy(status) => Ok((
                status.name.clone(),
                Some(question(ProxyClient(client.clone()), status).await?),
            )),
            AnyStatus::Chassis(_) => {
                Err(Error::Settings("it is a chassis; name a proxy with --proxy".into()))
            }
        });
        asked.await.or_else(|| "no proxy is listed".into())
    }

    /// Asks those that hold the label, or all if none is given.
    pub(crate) async fn ask_holders<T>(
        &self,
        label: Option<&str>,
        question: impl AsyncFn(&Client) -> Result<T, Error>,
    ) -> Result<Answers<'_, T>> {
        let answers = self.ask(async |client, status| {
            match label.is_none_or(|l| status.label(l).is_some()) {
                true => question(client).await.map(Some),
                false => Ok(None),
            }
        });
        answers
            .await
            .or_else(|| format!("no listed chassis holds label {:?}", label.unwrap_or_default()))
    }
}

impl<'a, T> Answers<'a, T> {
    fn new(kind: Kind) -> Self {
        Self { kind, good: vec![], failed: vec![] }
    }

    fn add(&mut self, server: &'a Server, name: &str, value: T) {
        self.good.push(Answer { server, name: name.into(), value });
    }

    /// How many were asked.
    pub(crate) fn count(&self) -> usize {
        self.good.len() + self.failed.len()
    }

    pub(crate) fn values(&self) -> Vec<&T> {
        self.good.iter().map(|answer| &answer.value).collect()
    }

    /// Fails at once if there is nothing to show: with the errors, or else with `nothing`.
    pub(crate) fn or_else(self, nothing: impl FnOnce() -> String) -> Result<Self> {
        if self.good.is_empty() {
            self.finish()?;
            bail!(nothing());
        }
        Ok(self)
    }

    /// Call this after showing the good answers.
    pub(crate) fn finish(&self) -> Result<()> {
        let errors: Vec<_> =
            self.failed.iter().map(|(address, error)| format!("{address}: {error}")).collect();
        ensure!(errors.is_empty(), errors.join("\n"));
        Ok(())
    }

    /// One object for each chassis or proxy, with either `key` or `error`.
    pub(crate) fn to_json(&self, key: &str) -> Value
    where
        T: Serialize,
    {
        let good = self.good.iter().map(
            |a| json!({"address": a.server.address, self.kind.to_string(): a.name, key: a.value}),
        );
        let failed = self
            .failed
            .iter()
            .map(|(address, e)| json!({"address": address, "error": e.to_string()}));
        good.chain(failed).collect()
    }
}

impl<T> Answers<'_, (T, String)> {
    /// Of documents with their digests, the one that all have. There must be a good answer.
    pub(crate) fn agreed(&self, what: &str) -> Result<&T> {
        let (document, digest) = &self.good[0].value;
        let digests: Vec<_> =
            self.good.iter().map(|a| format!("{} has {}", a.name, short(&a.value.1))).collect();
        ensure!(
            self.good.iter().all(|answer| answer.value.1 == *digest),
            "the {what} differ, so ask one {}: {}",
            self.kind,
            digests.join(", ")
        );
        Ok(document)
    }
}
