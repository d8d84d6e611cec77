//! An HTTP/2 connection to a backend. Each request that uses it holds a reference to it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use tenbin_site::{Scheme, limits::HEAD_BYTES};
use tokio::{
    sync::oneshot,
    task::spawn_local,
    time::{Instant, timeout},
};

use super::endpoint::IDLE_TIME;
use crate::{
    failure::Failure,
    http2::{Code, Driver, Session, Settings, Stream},
    message::RequestHead,
    wire::Wire,
};

const MOST_STREAMS: u32 = 100;
/// For a backend that acknowledges or reads nothing. Clients may always give up before a timeout shows it.
const DEAF_TIME: Duration = Duration::from_secs(30);
/// For its last frames.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Multiplexed {
    session: Rc<RefCell<Session>>,
    /// Dropping it closes the connection.
    _in_use: oneshot::Sender<()>,
    is_retired: Cell<bool>,
    idle_since: Cell<Option<Instant>>,
}

impl Multiplexed {
    /// It waits for the backend's settings, so as not to open more streams than that takes.
    pub(super) async fn handshake(wire: Wire) -> Result<Rc<Self>, Failure> {
        wire.give_up_after(DEAF_TIME);
        let settings =
            Settings { is_server: false, streams: MOST_STREAMS, head_bytes: HEAD_BYTES as usize };
        let (mut driver, (_in_use, unused)) = (Driver::new(wire, settings), oneshot::channel());
        let session = driver.session.clone();
        poll_fn(|cx| match driver.poll(cx) {
            Poll::Ready(_) => Poll::Ready(Err(Failure::NOT_HTTP2)),
            Poll::Pending if session.borrow().has_begun() => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        spawn_local(async move {
            let code = tokio::select! {
                biased;
                Err(code) = poll_fn(|cx| driver.poll(cx)) => code,
                _ = unused => Code::NO_ERROR,
            };
            let mut wire = driver.close(code);
            let _ = timeout(CLOSING_TIME, poll_fn(|cx| wire.poll_shutdown(cx))).await;
        });
        Ok(Self { session, _in_use, is_retired: false.into(), idle_since: None.into() }.into())
    }

    fn stream_limit(&self) -> usize {
        if self.is_retired.get() { 0 } else { self.session.borrow().stream_limit() }
    }

    /// For one that the endpoint holds, and that has no other holders than its requests.
    pub(super) fn has_room(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) <= self.stream_limit()
    }

    /// It gets no more streams.
    pub(super) fn retire(&self) {
        self.is_retired.set(true);
    }

    pub(super) fn open(&self, head: &RequestHead, scheme: Scheme) -> Option<Stream> {
        self.idle_since.set(None);
        let id = self.session.borrow_mut().open(head, scheme)?;
        Some(Stream::new(self.session.clone(), id))
    }

    /// Whether to keep it.
    pub(super) fn sweep(self: &Rc<Self>, now: Instant) -> bool {
        let since = (Rc::strong_count(self) == 1).then(|| self.idle_since.get().unwrap_or(now));
        self.idle_since.set(since);
        self.stream_limit() > 0 && since.is_none_or(|since| now < since + IDLE_TIME)
    }
}
