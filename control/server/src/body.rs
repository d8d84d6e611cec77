//! Bounded bodies in, and large ones out.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use tenbin_api::Problem;
use tenbin_slice::{Invalid, Syntax, Warning, decode_text, limits};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{http::SILENCE, unblocked};

const BODY_TIME: Duration = Duration::from_secs(60);
/// Until a body is past this it needs no room, so neither do small ones wait nor slow ones hold any.
const SMALL_BYTES: usize = 256 << 10;
/// So little JSON is read sooner than another thread wakes.
const QUICK_BYTES: usize = 16 << 10;
const MOST_WARNINGS: usize = 20;
/// Bytes of the large bodies that are being read, or whose change has yet to be made.
static ROOM: Semaphore = Semaphore::const_new(192 << 20);

/// For answers that may run to megabytes.
pub async fn large_json(value: impl Serialize + Send + 'static) -> Response {
    unblocked(move || Json(value).into_response()).await
}

/// The digests of `If-Match`, or `None` if any will do. A weak tag matches nothing.
pub fn if_match(headers: &HeaderMap) -> Option<Vec<String>> {
    headers.get(header::IF_MATCH)?;
    let lists = headers.get_all(header::IF_MATCH).iter().filter_map(|list| list.to_str().ok());
    let tags: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    (!tags.contains(&"*")).then(|| tags.iter().map(|tag| tag.trim_matches('"').into()).collect())
}

/// The body, and its share of the room for bodies.
pub async fn parse<T: DeserializeOwned + Send + 'static>(
    request: Request,
) -> Result<(T, Option<SemaphorePermit<'static>>), Problem> {
    parse_with_warnings(request, |_| vec![]).await.map(|((body, _), room)| (body, room))
}

/// The same with the first few of what `warnings` finds in YAML.
pub async fn parse_with_warnings<T: DeserializeOwned + Send + 'static>(
    request: Request,
    warnings: fn(&str) -> Vec<Warning>,
) -> Result<((T, Vec<String>), Option<SemaphorePermit<'static>>), Problem> {
    let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let syntax =
        if kind.is_some_and(|kind| kind.contains("json")) { Syntax::Json } else { Syntax::Yaml };
    let (bytes, room) = timeout(BODY_TIME, read(request.into_body())).await.map_err(too_slow)??;
    let is_quick = matches!(syntax, Syntax::Json) && bytes.len() <= QUICK_BYTES;
    let parse = move || {
        let text = decode_text(&bytes)?;
        let body = syntax.parse(&text)?;
        let found = if syntax == Syntax::Yaml { warnings(&text) } else { vec![] };
        Ok::<_, Invalid>((
            body,
            found.iter().take(MOST_WARNINGS).map(ToString::to_string).collect(),
        ))
    };
    Ok((if is_quick { parse() } else { unblocked(parse).await }?, room))
}

fn too_slow(_: tokio::time::error::Elapsed) -> Problem {
    Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")
}

async fn read(body: Body) -> Result<(Vec<u8>, Option<SemaphorePermit<'static>>), Problem> {
    let limit = limits::SLICE_BYTES;
    let within_limit = |len: u64| {
        u32::try_from(len).ok().filter(|_| len <= limit).ok_or_else(|| {
            let detail = format_args!("the body is past the limit of {} MiB", limit >> 20);
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
        })
    };
    let most = within_limit(body.size_hint().exact().unwrap_or(limit))?;
    let (mut pieces, mut bytes, mut room) = (body.into_data_stream(), vec![], None);
    while let Some(piece) = timeout(SILENCE, pieces.next()).await.map_err(too_slow)? {
        let piece = piece.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?;
        within_limit((bytes.len() + piece.len()) as u64)?;
        bytes.extend_from_slice(&piece);
        // All at once: bodies that each held a part could wait for each other.
        if room.is_none() && bytes.len() > SMALL_BYTES {
            room = ROOM.acquire_many(most).await.ok();
        }
    }
    drop(room.as_mut().map(|room| room.split(most as usize - bytes.len())));
    Ok((bytes, room))
}
