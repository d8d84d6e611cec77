//! A call of `grpc.health.v1.Health/Check`.

use std::pin::pin;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::{Either, select};
use h2::client::SendRequest;
use http::{HeaderMap, Request, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Failure, Progress};
use crate::health::{probe::Probe, verdict::Outcome};

const HEADER_BYTES: u32 = 16 << 10;
/// Today's answer has seven.
const MESSAGE_BYTES: usize = 1024;
/// Protobuf's keys of `HealthCheckRequest.service` and `HealthCheckResponse.status`.
const SERVICE_KEY: u8 = 0x0a;
const STATUS_KEY: u64 = 0x08;
const SERVING: u64 = 1;

impl From<h2::Error> for Failure {
    fn from(error: h2::Error) -> Self {
        // Not the error's own text, which has the backend's debug data.
        match (error.reason(), error.is_remote(), error.into_io()) {
            (.., Some(error)) => error.into(),
            (Some(reason), true, _) => Self(format!("the server sent HTTP/2's {reason:?}").into()),
            _ => "the answer is not HTTP/2".into(),
        }
    }
}

pub(super) async fn ask(
    probe: &Probe,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    progress: &Progress,
) -> Result<(), Failure> {
    let mut builder = h2::client::Builder::new();
    builder.enable_push(false).max_header_list_size(HEADER_BYTES);
    let (client, connection) = builder.handshake(stream).await?;
    let decided = pin!(async {
        progress.decide(call(probe, client).await.unwrap_or_else(Outcome::from));
    });
    // The connection ends with a GOAWAY once the call has, and the call with the connection.
    match select(decided, connection).await {
        Either::Left(((), connection)) => Ok(connection.await?),
        Either::Right((_, decided)) => {
            decided.await;
            Ok(())
        }
    }
}

async fn call(probe: &Probe, mut client: SendRequest<Bytes>) -> Result<Outcome, Failure> {
    let scheme = if probe.check.uses_tls() { "https" } else { "http" };
    let uri = format!("{scheme}://{}/grpc.health.v1.Health/Check", probe.authority());
    let request = Request::post(uri)
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", "tenbin")
        .body(())
        .or(Err("`host` is not an authority"))?;
    let (response, mut sender) = client.send_request(request, false)?;
    sender.send_data(encode_request(&probe.check.service), true)?;

    let (head, mut body) = response.await?.into_parts();
    if head.status != StatusCode::OK {
        return Err(Failure(format!("HTTP {}", head.status.as_u16()).into()));
    }
    let mut message = vec![];
    while let Some(piece) = body.data().await {
        message.extend(piece?);
        if message.len() > MESSAGE_BYTES {
            return Err("the answer is too long for a gRPC health status".into());
        }
    }
    // An error may come with no body, and then its trailers are the headers.
    check_call_status(&body.trailers().await?.unwrap_or(head.headers))?;
    Ok(match decode_status(&message).ok_or("the answer is not a gRPC health status")? {
        SERVING => Outcome::Passed("gRPC SERVING".into()),
        2 => Outcome::Failed("gRPC NOT_SERVING".into()),
        3 => Outcome::Failed("gRPC SERVICE_UNKNOWN".into()),
        _ => Outcome::Failed("gRPC UNKNOWN".into()),
    })
}

fn check_call_status(trailers: &HeaderMap) -> Result<(), Failure> {
    let code = trailers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse::<u8>().ok());
    match code.ok_or("the answer is not gRPC")? {
        0 => Ok(()),
        5 => Err("gRPC NOT_FOUND: the server doesn't know the service".into()),
        12 => Err("gRPC UNIMPLEMENTED: the server has no health service".into()),
        code => Err(Failure(format!("gRPC status {code}").into())),
    }
}

fn encode_request(service: &str) -> Bytes {
    let (mut message, mut len) = (vec![SERVICE_KEY], service.len());
    while len >= 0x80 {
        message.push(len.to_le_bytes()[0] | 0x80);
        len >>= 7;
    }
    message.push(len.to_le_bytes()[0]);
    message.extend(service.as_bytes());
    // A byte that says "not compressed", and four for the length.
    let mut framed = vec![];
    framed.put_uint(message.len() as u64, 5);
    framed.extend(message);
    framed.into()
}

fn decode_status(mut bytes: &[u8]) -> Option<u64> {
    (bytes.try_get_uint(5).ok()? == bytes.len() as u64).then_some(())?;
    let mut status = 0;
    while !bytes.is_empty() {
        let key = varint(&mut bytes)?;
        // Fields that a later version adds are skipped, by their wire type.
        let len = match key & 7 {
            0 if key == STATUS_KEY => varint(&mut bytes).map(|value| status = value).map(|()| 0)?,
            0 => varint(&mut bytes).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut bytes)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        bytes = bytes.get(len..)?;
    }
    Some(status)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let (digits, rest) = bytes.split_at(bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1);
    *bytes = rest;
    Some(digits.iter().rev().fold(0, |value, digit| value << 7 | u64::from(digit & 0x7f)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn messages_are_framed_protobuf() {
        assert_eq!(encode_request("ab"), b"\0\0\0\0\x04\x0a\x02ab"[..]);
        assert!(encode_request(&"a".repeat(300)).starts_with(b"\0\0\0\x01\x2f\x0a\xac\x02a"));
        for (bytes, status) in [
            (&b"\0\0\0\0\x02\x08\x01"[..], Some(1)),
            (b"\0\0\0\0\0", Some(0)),
            (b"\0\0\0\0\x09\x08\x02\x12\x02\x08\x01\x18\x81\x01", Some(2)),
            (b"\x01\0\0\0\x02\x08\x01", None),
            (b"\0\0\0\0\x03\x08\x01", None),
            (b"\0\0\0\0\x02\x12\x05", None),
            (b"", None),
        ] {
            assert_eq!(decode_status(bytes), status, "{bytes:?}");
        }
    }

    #[tokio::test]
    async fn only_a_call_that_succeeds_with_serving_passes() {
        for (status, code, reason) in [(2, 0, "gRPC NOT_SERVING"), (1, 14, "gRPC status 14")] {
            let (ours, theirs) = tokio::io::duplex(4096);
            let server = async {
                let mut server = h2::server::handshake(theirs).await.unwrap();
                let (_request, mut responder) = server.accept().await.unwrap().unwrap();
                let mut body = responder.send_response(Default::default(), false).unwrap();
                body.send_data(vec![0, 0, 0, 0, 2, 8, status].into(), false).unwrap();
                let mut trailers = HeaderMap::new();
                trailers.insert("grpc-status", code.into());
                trailers.insert("grpc-message", "the backend's text".try_into().unwrap());
                body.send_trailers(trailers).unwrap();
                server.accept().await;
            };
            let (probe, progress) =
                (Probe::example(json!({"protocol": "GRPC"})), Progress::default());
            let _ = tokio::join!(ask(&probe, ours, &progress), server);
            assert!(matches!(progress.take_outcome(), Some(Outcome::Failed(r)) if r == reason));
        }
    }
}
