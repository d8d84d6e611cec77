//! An HTTP/2 connection to a backend. Each of its streams holds a reference to it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use h2::{
    SendStream,
    client::{Builder, ResponseFuture, SendRequest},
};
use tenbin_site::limits::HEAD_BYTES;
use tokio::{
    sync::oneshot,
    task::spawn_local,
    time::{Instant, sleep},
};

use super::endpoint::IDLE_TIME;
use crate::{
    http2::{Cork, SEND_BYTES, STREAM_WINDOW},
    wire::Wire,
};

const MOST_STREAMS: u32 = 100;
/// For its last frames, once nobody uses it.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Multiplexed {
    sender: RefCell<SendRequest<Bytes>>,
    /// It is closed when the connection has ended.
    alive: oneshot::Sender<()>,
    is_retired: Cell<bool>,
    idle_since: Cell<Option<Instant>>,
}

impl Multiplexed {
    pub(super) async fn handshake(wire: Wire) -> Result<Rc<Self>, h2::Error> {
        let (cork, mut builder) = (Cork::new(wire), Builder::new());
        builder
            .enable_push(false)
            .max_header_list_size(HEAD_BYTES)
            .max_send_buffer_size(SEND_BYTES);
        // Every stream's window fits, so a slow client holds up no other's response.
        builder.initial_connection_window_size(MOST_STREAMS * STREAM_WINDOW);
        builder.initial_window_size(STREAM_WINDOW).initial_max_send_streams(MOST_STREAMS as usize);
        let (sender, mut connection) = builder.handshake(cork.clone()).await?;
        let (alive, unused) = oneshot::channel();
        spawn_local(async move {
            let drive = poll_fn(|cx| match (Pin::new(&mut connection).poll(cx), cork.uncork(cx)) {
                (Poll::Pending, Ok(())) => Poll::Pending,
                _ => Poll::Ready(()),
            });
            let give_up = async {
                let _ = unused.await;
                sleep(CLOSING_TIME).await;
            };
            tokio::select! {
                biased;
                () = drive => {}
                () = give_up => {}
            }
        });
        Ok(Self { sender: sender.into(), alive, is_retired: false.into(), idle_since: None.into() }
            .into())
    }

    fn is_usable(&self) -> bool {
        !self.is_retired.get() && !self.alive.is_closed()
    }

    /// For one that the endpoint holds, and that has no other holders than its streams.
    pub(super) fn has_room(self: &Rc<Self>) -> bool {
        let most = self.sender.borrow().current_max_send_streams().min(MOST_STREAMS as usize);
        self.is_usable() && Rc::strong_count(self) <= most
    }

    /// It gets no more streams.
    pub(super) fn retire(&self) {
        self.is_retired.set(true);
    }

    pub(super) fn open(
        &self,
        request: http::Request<()>,
        is_empty: bool,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        self.idle_since.set(None);
        // One handle takes no request while its last has yet to be sent.
        self.sender.borrow().clone().send_request(request, is_empty).inspect_err(|_| self.retire())
    }

    /// Whether to keep it.
    pub(super) fn sweep(self: &Rc<Self>, now: Instant) -> bool {
        let since = (Rc::strong_count(self) == 1).then(|| self.idle_since.get().unwrap_or(now));
        self.idle_since.set(since);
        self.is_usable() && since.is_none_or(|since| now < since + IDLE_TIME)
    }
}
