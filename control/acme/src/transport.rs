//! HTTP for `instant-acme`, with bounds, and with the `Retry-After` that its errors leave out.

use std::{
    cell::Cell,
    error::Error as _,
    pin::Pin,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::RETRY_AFTER};
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use reqwest::redirect::Policy;
use rustls::ClientConfig;
use tenbin_api::secrets::crypto;

use crate::{
    Authority,
    failure::{Cause, Failure},
};

const PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_BYTES: usize = 1 << 20;
/// For renewal information that comes without one (RFC 9773, 4.3.3).
const USUAL_RETRY_AFTER: HeaderValue = HeaderValue::from_static("21600");

/// Of the last answer.
#[derive(Clone, Copy, Default)]
struct Head {
    status: u16,
    retry_after: Option<u64>,
}

tokio::task_local! {
    static LAST: Cell<Head>;
}

#[derive(Clone)]
pub(crate) struct Transport(reqwest::Client);

fn seconds(retry_after: &HeaderValue) -> Option<u64> {
    let text = retry_after.to_str().ok()?.trim();
    let from_now =
        |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default().as_secs();
    text.parse().ok().or_else(|| httpdate::parse_http_date(text).ok().map(from_now))
}

impl Transport {
    pub(crate) fn new(authority: &Authority) -> Result<Self, Failure> {
        let unusable = |why: String| Failure::new(Cause::Outage, why);
        let tls =
            ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let tls = tls.expect("the provider has the default versions");
        let tls =
            tls.with_root_certificates(authority.roots().map_err(unusable)?).with_no_client_auth();
        let http =
            reqwest::Client::builder().https_only(true).redirect(Policy::none()).timeout(PATIENCE);
        http.tls_backend_preconfigured(tls).build().map(Self).map_err(|e| unusable(e.to_string()))
    }

    async fn send(
        self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Result<BytesResponse, Box<dyn std::error::Error + Send + Sync>> {
        let (mut head, body) = request.into_parts();
        let agent = concat!("tenbin/", env!("CARGO_PKG_VERSION"), " instant-acme");
        head.headers.insert(http::header::USER_AGENT, HeaderValue::from_static(agent));
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let (mut parts, body) =
            Response::from(self.0.execute(request.try_into()?).await?).into_parts();
        let retry_after = parts.headers.get(RETRY_AFTER).and_then(seconds);
        let _ = LAST.try_with(|last| last.set(Head { status: parts.status.as_u16(), retry_after }));
        // The library would overflow on a huge one.
        let bounded = retry_after.map(|seconds| seconds.min(u32::MAX.into()).into());
        parts.headers.insert(RETRY_AFTER, bounded.unwrap_or(USUAL_RETRY_AFTER));
        Ok(BytesResponse {
            parts,
            body: Box::new(Limited::new(body, ANSWER_BYTES).collect().await?.to_bytes()),
        })
    }

    pub(crate) async fn get_json(&self, url: &str) -> Result<serde_json::Value, Error> {
        let mut answer = self.request(Request::get(url).body(BodyWrapper::default())?).await?;
        Ok(serde_json::from_slice(&answer.body.into_bytes().await.map_err(Error::Other)?)?)
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let _ = LAST.try_with(Cell::take);
        let sent = self.clone().send(request);
        Box::pin(async { sent.await.map_err(Error::Other) })
    }
}

/// Runs one of the library's calls. It also returns the last answer's `Retry-After`.
pub(crate) async fn timed<T>(
    call: impl Future<Output = Result<T, Error>>,
) -> Result<(T, Option<u64>), Failure> {
    let call = async { (call.await, LAST.with(Cell::get)) };
    let (outcome, Head { status, retry_after }) = LAST.scope(Cell::default(), call).await;
    let failure = match outcome {
        Ok(value) => return Ok((value, retry_after)),
        Err(Error::Api(problem)) => Failure::of_problem(&problem, status),
        Err(_) if status >= 400 => {
            Failure::new(Cause::Outage, format_args!("the authority answers with status {status}"))
        }
        Err(error) => {
            let cause = std::iter::successors(error.source(), |&error| error.source()).last();
            let cause = cause.unwrap_or(&error);
            Failure::new(
                Cause::Outage,
                format_args!("the authority gives no proper answer: {cause}"),
            )
        }
    };
    Err(Failure { retry_after, is_for_all: status == 503, ..failure })
}

pub(crate) async fn call<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Failure> {
    timed(call).await.map(|(value, _)| value)
}
