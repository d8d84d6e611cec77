//! Talks to one chassis.

use std::{net::SocketAddr, path::Path, time::Duration};

use bytes::Bytes;
use reqwest::{
    ClientBuilder, Method, RequestBuilder, Response, Url,
    header::{AUTHORIZATION, ETAG, FROM, HeaderMap, HeaderValue, IF_MATCH},
    redirect::Policy,
};
use rustls::{ClientConfig, RootCertStore};
use serde::{Serialize, de::DeserializeOwned};
use tenbin_slice::{Patch, Slice};

use crate::{
    CaptureQuery, Drain, ExplainQuery, Explanation, FlowQuery, Flows, ListenerQuery,
    ListenerStatus, Problem, Revision, Status, Traffic, Written,
    secrets::{self, Secret, SecretError},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for the largest push to wait behind another.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Shorter than the chassis's, so that no request goes into a connection as it is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const DRY_RUN: [(&str, bool); 1] = [("dryRun", true)];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error(transparent)]
    Secret(#[from] SecretError),
    /// The request may or may not have been carried out.
    #[error("{0}")]
    Transport(String),
    #[error("{0}")]
    Settings(String),
}

impl From<reqwest::Error> for Error {
    /// The layers above the first cause only say that a request failed.
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        let doing = match (error.is_connect(), error.is_timeout()) {
            (true, _) => "cannot connect",
            (_, true) => "no answer in time",
            _ => "no proper answer",
        };
        Self::Transport(format!("{doing}: {}", causes.last().unwrap_or(&error)))
    }
}

impl Error {
    /// The HTTP status, if the chassis answered.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(problem) => Some(problem.status),
            _ => None,
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    /// The authority that signed the chassis's certificate.
    pub ca: Option<Secret>,
    /// Of several tokens, the first is sent.
    pub token: Option<Secret>,
    /// A certificate and its key.
    pub identity: Option<(Secret, Secret)>,
}

impl Credentials {
    pub fn read(
        ca: &Path,
        token: Option<&Path>,
        identity: Option<(&Path, &Path)>,
    ) -> Result<Self, SecretError> {
        let pair = |(certificate, key)| {
            Ok::<_, SecretError>((Secret::read(certificate)?, Secret::read(key)?))
        };
        let ca = Secret::read(ca)?;
        ca.roots()?;
        Ok(Self {
            ca: Some(ca),
            token: token.map(Secret::read).transpose()?,
            identity: identity.map(pair).transpose()?,
        })
    }
}

/// What must hold for a write to go ahead.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    /// The digest that the slice must have.
    pub if_match: Option<String>,
    /// Overrides another owner and a higher generation.
    pub takeover: bool,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    timeout: Option<Duration>,
    user: Option<HeaderValue>,
    if_pushes: Option<u64>,
}

/// A long answer, in pieces.
pub struct Stream(Response);

impl Stream {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.0.chunk().await?)
    }
}

impl Client {
    /// The URL of a chassis, which may leave out its `https://`.
    pub fn parse_url(text: &str) -> Result<Url, Error> {
        let url =
            if text.contains("://") { text.parse() } else { format!("https://{text}").parse() };
        let is_plain = |url: &Url| url.scheme() == "https" && url.username().is_empty();
        url.ok().filter(is_plain).ok_or_else(|| {
            Error::Settings(format!("{text:?} is not a URL such as https://192.0.2.101"))
        })
    }

    pub fn new(url: &str, credentials: &Credentials) -> Result<Self, Error> {
        Self::connecting(Self::parse_url(url)?, None, credentials)
    }

    /// For a server at `address` whose certificate has `name` instead, as a Pod's does.
    pub fn named(
        name: &str,
        address: SocketAddr,
        credentials: &Credentials,
    ) -> Result<Self, Error> {
        let base = Self::parse_url(&format!("{name}:{}", address.port()))?;
        let no_name = || Error::Settings(format!("{name:?} is not a DNS name"));
        base.domain().ok_or_else(no_name)?;
        Self::connecting(base, Some(address), credentials)
    }

    fn connecting(
        base: Url,
        address: Option<SocketAddr>,
        Credentials { ca, token, identity }: &Credentials,
    ) -> Result<Self, Error> {
        let no_ca = || Error::Settings("needs the CA that signed the chassis's certificate".into());
        let tls = tls(ca.as_ref().ok_or_else(no_ca)?.roots()?, identity.as_ref())?;
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let value = HeaderValue::try_from(format!("Bearer {}", token.tokens()?[0]));
            let mut value = value.expect("a token is visible ASCII");
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let mut http = builder(tls).default_headers(headers);
        if let Some((name, address)) = base.domain().zip(address) {
            http = http.resolve(name, address);
        }
        Ok(Self::with_http(http.build()?, base))
    }

    /// Through the Unix socket of a chassis on this machine.
    pub fn local(socket: &Path) -> Result<Self, Error> {
        let http = builder(tls(RootCertStore::empty(), None)?).unix_socket(socket).build()?;
        Ok(Self::with_http(http, "http://localhost".parse().expect("a valid URL")))
    }

    fn with_http(http: reqwest::Client, base: Url) -> Self {
        Self { http, base, timeout: None, user: None, if_pushes: None }
    }

    /// For each answer that is not a stream, in place of 5 s for a status and 120 s for the rest.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Says who is using the credentials, for the log and the history. Nothing verifies it.
    pub fn with_user(self, user: &str) -> Self {
        Self {
            user: HeaderValue::from_bytes(user.replace(char::is_control, " ").as_bytes()).ok(),
            ..self
        }
    }

    /// Its writes go ahead only while the status would have this number of `pushes`.
    pub fn if_pushes(self, if_pushes: Option<u64>) -> Self {
        Self { if_pushes, ..self }
    }

    fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(TIMEOUT)
    }

    pub(crate) fn status_timeout(&self) -> Duration {
        self.timeout.unwrap_or(STATUS_TIMEOUT)
    }

    pub(crate) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL").pop_if_empty().push("v1").extend(path);
        let user = self.user.clone().map(|user| (FROM, user));
        self.http.request(method, url).headers(user.into_iter().collect())
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: impl Serialize,
    ) -> Result<T, Error> {
        json(self.request(Method::GET, &[path]).query(&query).timeout(self.timeout())).await
    }

    pub async fn status(&self) -> Result<Status, Error> {
        self.status_as().await
    }

    /// The same in a type of the caller's, such as one that also takes a proxy's.
    pub async fn status_as<T: DeserializeOwned>(&self) -> Result<T, Error> {
        json(self.request(Method::GET, &["status"]).timeout(self.status_timeout())).await
    }

    /// With its digest.
    pub async fn slice(&self, label: &str) -> Result<(Slice, String), Error> {
        self.slice_as(label).await
    }

    /// The same in a type of the caller's, such as one that takes the fields of a later release.
    pub async fn slice_as<T: DeserializeOwned>(&self, label: &str) -> Result<(T, String), Error> {
        self.tagged_slice(label, None).await
    }

    /// As it was at a revision, with its digest. The chassis must have the feature `history`.
    pub async fn slice_at(&self, label: &str, revision: u64) -> Result<(Slice, String), Error> {
        self.tagged_slice(label, Some(revision)).await
    }

    async fn tagged_slice<T: DeserializeOwned>(
        &self,
        label: &str,
        revision: Option<u64>,
    ) -> Result<(T, String), Error> {
        let request = self.request(Method::GET, &["labels", label, "slice"]);
        let response =
            send(request.query(&[("revision", revision)]).timeout(self.timeout())).await?;
        let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
        let digest = tag.unwrap_or_default().trim_matches('"').to_owned();
        Ok((response.json().await?, digest))
    }

    /// Newest first.
    pub async fn history(&self, label: &str) -> Result<Vec<Revision>, Error> {
        json(self.request(Method::GET, &["labels", label, "history"]).timeout(self.timeout())).await
    }

    /// Answers as [`put`](Self::put) would, and changes nothing. The chassis must have the feature
    /// `dryRun`.
    pub async fn dry_run(&self, slice: &Slice, condition: &Condition) -> Result<Written, Error> {
        let request = self.write(Method::PUT, &["labels", &slice.label, "slice"], condition);
        json(request.query(&DRY_RUN).json(slice)).await
    }

    pub async fn put(&self, slice: &Slice, condition: &Condition) -> Result<Written, Error> {
        json(self.write(Method::PUT, &["labels", &slice.label, "slice"], condition).json(slice))
            .await
    }

    pub async fn patch(
        &self,
        label: &str,
        patch: &Patch,
        condition: &Condition,
    ) -> Result<Written, Error> {
        json(self.write(Method::PATCH, &["labels", label, "slice"], condition).json(patch)).await
    }

    pub(crate) fn write(
        &self,
        method: Method,
        path: &[&str],
        condition: &Condition,
    ) -> RequestBuilder {
        let request = self.request(method, path).timeout(self.timeout());
        let request = request.query(&[("takeover", condition.takeover.then_some(true))]);
        let request = request.query(&[("ifPushes", self.if_pushes)]);
        match &condition.if_match {
            Some(digest) => request.header(IF_MATCH, format!("\"{digest}\"")),
            None => request,
        }
    }

    /// Returns once the traffic has moved.
    pub async fn drain(&self, drain: &Drain) -> Result<Status, Error> {
        let mut request = self.request(Method::POST, &["drain"]).json(drain);
        if let Some(timeout) = self.timeout {
            request = request.timeout(timeout);
        }
        json(request).await
    }

    pub async fn undrain(&self, drain: &Drain) -> Result<Status, Error> {
        json(self.request(Method::POST, &["undrain"]).json(drain).timeout(self.timeout())).await
    }

    pub async fn backends(&self, query: &ListenerQuery) -> Result<Vec<ListenerStatus>, Error> {
        self.get("backends", query).await
    }

    pub async fn traffic(&self, query: &ListenerQuery) -> Result<Traffic, Error> {
        self.get("traffic", query).await
    }

    pub async fn flows(&self, query: &FlowQuery) -> Result<Flows, Error> {
        self.get("flows", query).await
    }

    pub async fn explain(&self, query: &ExplainQuery) -> Result<Explanation, Error> {
        self.get("explain", query).await
    }

    /// A pcapng file. The capture is running by the time that this returns.
    pub async fn capture(&self, query: &CaptureQuery) -> Result<Stream, Error> {
        send(self.request(Method::GET, &["capture"]).query(query)).await.map(Stream)
    }

    /// The flow-sync stream of these labels, in a version up to `version`.
    pub async fn sync(&self, version: u16, labels: &[String]) -> Result<Stream, Error> {
        let query = [("version", version.to_string()), ("labels", labels.join(","))];
        send(self.request(Method::GET, &["sync"]).query(&query)).await.map(Stream)
    }
}

fn tls(roots: RootCertStore, identity: Option<&(Secret, Secret)>) -> Result<ClientConfig, Error> {
    let config = ClientConfig::builder_with_provider(secrets::crypto())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_root_certificates(roots);
    let Some((certificate, key)) = identity else { return Ok(config.with_no_client_auth()) };
    config
        .with_client_auth_cert(certificate.certificates()?, key.key()?)
        .map_err(|error| Error::Settings(format!("the client's certificate and key: {error}")))
}

/// A token goes to the chassis that was named, and to nothing on the way or beyond.
fn builder(tls: ClientConfig) -> ClientBuilder {
    let builder = reqwest::Client::builder().no_proxy().redirect(Policy::none());
    let builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
    builder.tls_backend_preconfigured(tls)
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let stranger = |_| Problem::new(status, "the answer is not from a Tenbin API");
    Err(response.json().await.unwrap_or_else(stranger).into())
}

pub(crate) async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    Ok(send(request).await?.json().await?)
}
