//! An HTTP/1.1 request, and its answer to the end that RFC 9112, section 6.3, gives it.

use std::{io::ErrorKind, time::Instant};

use httparse::Status;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Take,
};

use super::{ANSWER_BYTES, Failure, Progress, pattern::Pattern};
use crate::health::{probe::Probe, verdict::Outcome};

/// The rest of a longer line is skipped. Those that matter here are short.
const LINE_BYTES: usize = 256;
const BUFFER_BYTES: usize = 4096;
const NOT_HTTP: &str = "the answer is not HTTP";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Length(u64),
    Chunked,
    UntilClosed,
}

pub(super) async fn ask(
    probe: &Probe,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    progress: &Progress,
) -> Result<(), Failure> {
    let (check, host) = (&probe.check, probe.authority());
    let path = check.path.as_deref().unwrap_or("/");
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: tenbin\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;

    let mut answer = Answer(BufReader::with_capacity(BUFFER_BYTES, stream.take(ANSWER_BYTES)));
    let (status, framing) = answer.head(progress).await?;
    let reason = format!("HTTP {status}");
    if check.passes_status(status) {
        progress.awaits("end of the body");
        let mut pattern = Pattern::of(check);
        let read = match framing {
            // Such a body is whole wherever it ends, and some servers leave closing to the client.
            Framing::UntilClosed => answer.find(&mut pattern).await,
            _ => answer.body(framing, |piece| pattern.feed(piece)).await,
        };
        match read {
            Err(failure) if !answer.is_at_bound() => return Err(failure),
            _ if pattern.is_found() => progress.decide(Outcome::Passed(reason.into())),
            _ => {
                return Err(Failure(
                    format!("{reason}, but the body lacks what is expected").into(),
                ));
            }
        }
        if framing != Framing::UntilClosed {
            return Ok(());
        }
    } else {
        progress.decide(Outcome::Failed(reason.into()));
    }
    // The verdict is in, and time must be left to close in order.
    progress.until(Instant::now() + probe.timeout() / 2, answer.body(framing, |_| ())).await;
    Ok(())
}

struct Answer<S>(BufReader<Take<S>>);

impl<S: AsyncRead + Unpin> Answer<S> {
    fn is_at_bound(&self) -> bool {
        self.0.get_ref().limit() == 0 && self.0.buffer().is_empty()
    }

    /// Empty at the end.
    async fn fill(&mut self) -> Result<&[u8], Failure> {
        match self.0.fill_buf().await {
            // Many servers close without TLS's `close_notify`.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(&[]),
            filled => Ok(filled?),
        }
    }

    /// Without the white space at its end. `None` if the answer ends first.
    async fn line(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        let mut line = vec![];
        loop {
            let bytes = self.fill().await?;
            let end = memchr::memchr(b'\n', bytes);
            let len = end.map_or(bytes.len(), |end| end + 1);
            line.extend(&bytes[..len.min(LINE_BYTES - line.len())]);
            self.0.consume(len);
            if end.is_some() || len == 0 {
                line.truncate(line.trim_ascii_end().len());
                return Ok(end.map(|_| line));
            }
        }
    }

    /// Of the final answer, after any such as 103 Early Hints.
    async fn head(&mut self, progress: &Progress) -> Result<(u16, Framing), Failure> {
        loop {
            // Another protocol's greeting may never end its line.
            match self.fill().await?.first() {
                None => return Err("closed without an HTTP status".into()),
                Some(b'H' | b'\r' | b'\n') => progress.awaits("end of the headers"),
                Some(_) => return Err(NOT_HTTP.into()),
            }
            let mut line = self.header_line().await?;
            if line.is_empty() {
                continue;
            }
            line.extend(b"\r\n");
            let mut response = httparse::Response::new(&mut []);
            let status = response.parse(&line).ok().and(response.code).ok_or(NOT_HTTP)?;
            let framing = self.headers().await?;
            match status {
                ..200 => {}
                204 | 304 => return Ok((status, Framing::Length(0))),
                _ => return Ok((status, framing)),
            }
        }
    }

    async fn header_line(&mut self) -> Result<Vec<u8>, Failure> {
        self.line().await?.ok_or_else(|| match self.is_at_bound() {
            true => Failure(format!("the headers are over {} KiB", ANSWER_BYTES >> 10).into()),
            false => "closed before the end of the headers".into(),
        })
    }

    async fn headers(&mut self) -> Result<Framing, Failure> {
        let (mut by_length, mut by_coding) = (None, None);
        loop {
            let line = self.header_line().await?;
            let line = String::from_utf8_lossy(&line).to_ascii_lowercase();
            match line.split_once(':') {
                Some(("content-length", value)) => {
                    by_length = value.trim().parse().ok().map(Framing::Length);
                }
                Some(("transfer-encoding", codings)) if codings.ends_with("chunked") => {
                    by_coding = Some(Framing::Chunked);
                }
                Some(("transfer-encoding", _)) => by_coding = Some(Framing::UntilClosed),
                None if line.is_empty() => {
                    return Ok(by_coding.or(by_length).unwrap_or(Framing::UntilClosed));
                }
                _ => {}
            }
        }
    }

    async fn body(&mut self, framing: Framing, mut take: impl FnMut(&[u8])) -> Result<(), Failure> {
        let is_whole = match framing {
            Framing::Length(len) => self.bytes(len, &mut take).await?,
            Framing::Chunked => self.chunks(&mut take).await?,
            Framing::UntilClosed => self.bytes(u64::MAX, &mut take).await.map(|_| true)?,
        };
        is_whole.then_some(()).ok_or("closed before the end of the body".into())
    }

    /// Reads until it is found, or the answer ends.
    async fn find(&mut self, pattern: &mut Pattern) -> Result<(), Failure> {
        while !pattern.is_found()
            && let bytes @ [_, ..] = self.fill().await?
        {
            pattern.feed(bytes);
            let len = bytes.len();
            self.0.consume(len);
        }
        Ok(())
    }

    /// Returns whether they all came.
    async fn bytes(
        &mut self,
        mut left: u64,
        take: &mut impl FnMut(&[u8]),
    ) -> Result<bool, Failure> {
        while left > 0 {
            let bytes = self.fill().await?;
            let len = bytes.len().min(left.try_into().unwrap_or(usize::MAX));
            if len == 0 {
                return Ok(false);
            }
            take(&bytes[..len]);
            self.0.consume(len);
            left -= len as u64;
        }
        Ok(true)
    }

    /// Returns whether the last one came. Trailers are left to be read while closing.
    async fn chunks(&mut self, take: &mut impl FnMut(&[u8])) -> Result<bool, Failure> {
        while let Some(mut line) = self.line().await? {
            line.extend(b"\r\n");
            // The library takes a line without digits for the last chunk.
            let size =
                httparse::parse_chunk_size(&line).ok().filter(|_| line[0].is_ascii_hexdigit());
            let Some(Status::Complete((_, len))) = size else {
                return Err("the body has a malformed chunk".into());
            };
            if len == 0 {
                return Ok(true);
            }
            self.bytes(len, take).await?;
            self.line().await?;
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;

    /// `+` or `-`, and the reason. It must be the same however the answer is cut up.
    fn judge(answer: &str, expect: &str) -> String {
        let probe = Probe::example(json!({"protocol": "HTTP", "expect": expect}));
        let judge_cut = |at: usize| {
            let ((first, rest), progress) = (answer.as_bytes().split_at(at), Progress::default());
            let stream = tokio::io::join(first.chain(rest), tokio::io::sink());
            let result = ask(&probe, stream, &progress).now_or_never().unwrap();
            result.unwrap_or_else(|failure| progress.decide(failure));
            match progress.take_outcome().unwrap() {
                Outcome::Passed(reason) => format!("+{reason}"),
                Outcome::Failed(reason) | Outcome::NotTried(reason) => format!("-{reason}"),
            }
        };
        (1..answer.len().min(100)).for_each(|at| assert_eq!(judge_cut(at), judge_cut(0), "{at}"));
        judge_cut(0)
    }

    #[test]
    fn an_answer_must_be_whole_within_the_bound() {
        let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
        let chunked = |rest: &str| ok(&format!("Transfer-Encoding: gzip, Chunked\r\n\r\n{rest}"));
        let (long, cut) = ("x".repeat(70_000), "-closed before the end of the body");
        let lacks = "-HTTP 200, but the body lacks what is expected";
        for (answer, expect, verdict) in [
            ("".into(), "", "-closed without an HTTP status"),
            ("SSH-2.0".into(), "", "-the answer is not HTTP"),
            ("Hello\n".into(), "", "-the answer is not HTTP"),
            ("HTTP/1.0 200\n\n".into(), "", "+HTTP 200"),
            ("HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n".into(), "", "+HTTP 304"),
            ("HTTP/1.1 500 \x1b\r\n\r\n".into(), "", "-the answer is not HTTP"),
            ("HTTP/1.1 503 No\r\nContent-Length: 9\r\n\r\nup".into(), "up", "-HTTP 503"),
            (format!("HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n{}", ok("\r\n")), "", "+HTTP 200"),
            (ok("A: b\r\n"), "", "-closed before the end of the headers"),
            (ok(&format!("A: {}\r\n\r\n", &long[..9000])), "", "+HTTP 200"),
            (ok(&format!("A: {long}\r\n\r\n")), "", "-the headers are over 64 KiB"),
            (ok("content-length:3\r\n\r\nup"), "up", cut),
            (ok("Content-Length: 2\r\n\r\nnoup"), "up", lacks),
            (ok("A: up\r\n\r\ndown"), "up", lacks),
            (ok("\r\nall is up"), "is up", "+HTTP 200"),
            (ok(&format!("Content-Length: 70002\r\n\r\nup{long}")), "up", "+HTTP 200"),
            (ok(&format!("Content-Length: 70002\r\n\r\n{long}up")), "up", lacks),
            (chunked("1;a=b\r\nu\r\n1\r\np\r\n0\r\n\r\n"), "up", "+HTTP 200"),
            (chunked("2\r\nup\r\n"), "", cut),
            (chunked("up\r\n"), "", "-the body has a malformed chunk"),
            (chunked("\r\n"), "", "-the body has a malformed chunk"),
        ] {
            assert_eq!(judge(&answer, expect), verdict, "{answer:.80}");
        }
    }
}
