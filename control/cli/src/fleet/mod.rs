//! Asking several chassis or proxies at once.

mod answers;

use anyhow::Result;
use futures_util::future::join_all;
use serde::Deserialize;
use tenbin_api::{
    Client, Error, Status,
    proxy::{self, ProxyClient},
};

pub(crate) use self::answers::{Answer, Answers};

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

pub(crate) fn require(status: &Status, feature: &str) -> Result<(), Error> {
    let lacking = || Error::Settings(format!("it must be upgraded, since it lacks `{feature}`"));
    status.has_feature(feature).then_some(()).ok_or_else(lacking)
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
                Ok((name, Some(value))) => answers.add(server, &name, value),
                Ok((_, None)) => answers.has_bystander = true,
                Err(error) => answers.add_failure(server, error),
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
                (Err(error), Kind::Chassis) => chassis.add_failure(server, error),
                (Err(error), Kind::Proxy) => proxies.add_failure(server, error),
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
        self.ask_holders_with_status(label, async |client, _| question(client).await).await
    }

    pub(crate) async fn ask_holders_with_status<T>(
        &self,
        label: Option<&str>,
        question: impl AsyncFn(&Client, Status) -> Result<T, Error>,
    ) -> Result<Answers<'_, T>> {
        let answers = self.ask(async |client, status| {
            match label.is_none_or(|l| status.label(l).is_some()) {
                true => question(client, status).await.map(Some),
                false => Ok(None),
            }
        });
        answers
            .await
            .or_else(|| format!("no listed chassis holds label {:?}", label.unwrap_or_default()))
    }
}
