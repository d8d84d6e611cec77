//! Requests to an issuer. A site's author picks the URLs, so each is checked, and is then reached
//! only at the addresses that were checked.

use std::{
    error::Error,
    net::{SocketAddr, ToSocketAddrs},
    thread,
};

use http::{StatusCode, header};
use http_body_util::{BodyExt, Limited};
use reqwest::{RequestBuilder, redirect::Policy};
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use tenbin_site::{IssuerNetworks, issuer_url, literal_address};
use tokio::{sync::oneshot, time::timeout};
use url::Url;

use super::limits::{CallLimits, PATIENCE, Turn};
use crate::Refusal;

const ANSWER_BYTES: usize = 256 << 10;
const REDIRECTS: usize = 3;

/// A refusal, with words for whoever runs the site. They quote no token and no body.
#[derive(Clone, PartialEq)]
pub(crate) struct Trouble(pub(crate) Refusal, pub(crate) String);

pub(crate) struct Fetcher {
    pub(crate) tls: ClientConfig,
    pub(crate) networks: IssuerNetworks,
    /// It may be anywhere, since the proxy's administrator has named it.
    pub(crate) trusted_host: Option<String>,
    pub(crate) limits: CallLimits,
}

pub(crate) struct Reply {
    url: Url,
    pub(crate) status: StatusCode,
    location: Option<String>,
    pub(crate) body: Vec<u8>,
}

fn trouble(refusal: Refusal, url: &Url, why: impl std::fmt::Display) -> Trouble {
    let path: String = url.path().chars().take(200).collect();
    Trouble(refusal, format!("{}{path} {why}", url.origin().ascii_serialization()))
}

impl Reply {
    pub(crate) fn trouble(&self, refusal: Refusal, why: impl std::fmt::Display) -> Trouble {
        trouble(refusal, &self.url, why)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Trouble> {
        if self.status != StatusCode::OK {
            return Err(self.trouble(Refusal::BAD_ANSWER, format_args!("answers {}", self.status)));
        }
        let unfit = |_| {
            self.trouble(
                Refusal::BAD_ANSWER,
                "answers without the JSON that OpenID Connect asks for",
            )
        };
        serde_json::from_slice(&self.body).map_err(unfit)
    }
}

/// `what` names it in the error.
pub(crate) fn checked_url(what: &str, text: &str) -> Result<Url, Trouble> {
    issuer_url(text).map_err(|why| Trouble(Refusal::BAD_ANSWER, format!("{what} {why}")))
}

/// A lookup can't be cancelled, so it holds its turn itself. It has a thread of its own, since a slow
/// name server could fill a pool that all sites share.
async fn look_up(name: (String, u16), turn: Turn) -> Option<(Vec<SocketAddr>, Turn)> {
    let (sender, found) = oneshot::channel();
    let lookup = move || sender.send(name.to_socket_addrs().ok().map(|all| (all.collect(), turn)));
    thread::Builder::new().name("lookup".into()).spawn(lookup).ok()?;
    found.await.ok()?
}

impl Fetcher {
    /// Only a request with no credentials follows redirects.
    pub(crate) async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, Trouble> {
        let mut reply = self.send(url, |http| http.get(url.clone())).await?;
        for _ in 0..REDIRECTS {
            let location = reply.location.as_ref().filter(|_| reply.status.is_redirection());
            let Some(next) = location.and_then(|to| reply.url.join(to).ok()) else { break };
            let next = checked_url("a redirect of the issuer's", next.as_str())?;
            reply = self.send(&next, |http| http.get(next.clone())).await?;
        }
        reply.json()
    }

    /// `request` must be for the same `url`.
    pub(crate) async fn send(
        &self,
        url: &Url,
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<Reply, Trouble> {
        let exchange = async {
            let (addresses, _turn) = self.resolve(url).await?;
            self.exchange(url, &addresses, request).await.map_err(|error| {
                let first: &dyn Error = &*error;
                let cause = std::iter::successors(Some(first), |&error| error.source()).last();
                trouble(
                    Refusal::UNREACHABLE,
                    url,
                    format_args!("gives no answer: {}", cause.unwrap_or(first)),
                )
            })
        };
        let late = |_| Err(trouble(Refusal::UNREACHABLE, url, "gives no answer in time"));
        timeout(PATIENCE, exchange).await.unwrap_or_else(late)
    }

    async fn resolve(&self, url: &Url) -> Result<(Vec<SocketAddr>, Turn), Trouble> {
        let unknown = || trouble(Refusal::UNREACHABLE, url, "has a name that doesn't resolve");
        let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or_else(unknown)?;
        let turn = self.limits.begin_call().await;
        let (addresses, turn) = match literal_address(url) {
            Some(address) => (vec![SocketAddr::new(address, port)], turn),
            None => look_up((host.into(), port), turn).await.ok_or_else(unknown)?,
        };
        let is_allowed = self.trusted_host.as_deref() == Some(host)
            || addresses.iter().all(|address| self.networks.contains(address.ip()));
        let why = "is at an address that is not public, or is the platform's, and the administrator has not allowed it";
        is_allowed.then_some((addresses, turn)).ok_or_else(|| trouble(Refusal::INSIDE, url, why))
    }

    async fn exchange(
        &self,
        url: &Url,
        addresses: &[SocketAddr],
        request: impl FnOnce(&reqwest::Client) -> RequestBuilder,
    ) -> Result<Reply, Box<dyn Error + Send + Sync>> {
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none());
        let http = http.resolve_to_addrs(url.host_str().unwrap_or_default(), addresses);
        let http = http.user_agent("tenbin").tls_backend_preconfigured(self.tls.clone()).build()?;
        let sent = request(&http).header(header::ACCEPT, "application/json").send().await;
        let (head, body) =
            http::Response::from(sent.map_err(reqwest::Error::without_url)?).into_parts();
        let body = Limited::new(body, ANSWER_BYTES).collect().await?.to_bytes().into();
        let location = head.headers.get(header::LOCATION).and_then(|to| to.to_str().ok());
        Ok(Reply {
            url: url.clone(),
            status: head.status,
            location: location.map(Into::into),
            body,
        })
    }
}
