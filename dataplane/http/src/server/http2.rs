//! An HTTP/2 client's streams, each in a task of its own.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream,
    server::{Builder, Connection, SendResponse},
};
use tokio::{task::spawn_local, time::Instant};

use super::Client;
use crate::{
    Event, Phase,
    body::{Broken, Nothing, Sink, Source},
    exchange::{self, Departure, Downstream},
    http2::{Cork, Receiver, SEND_BYTES, STREAM_WINDOW, Sender, head},
    message::ResponseHead,
    timer::Timer,
    wire::Wire,
};

const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// A connection is closed once it has given up on so many streams at once, if that is most of them.
const HASTY_RESETS: u64 = 500;

/// What a connection's tasks share.
struct Streams {
    client: Client,
    opened: Cell<u64>,
    active: Cell<u32>,
    hasty: Cell<u64>,
    is_retired: Cell<bool>,
}

struct Server {
    connection: Connection<Cork, Bytes>,
    cork: Cork,
    streams: Rc<Streams>,
    has_said_goodbye: bool,
}

pub(super) async fn serve(client: Client, wire: Wire, mut timer: Timer) {
    let (cork, limits, mut builder) = (Cork::new(wire), client.limits.get(), Builder::new());
    builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    builder.max_concurrent_streams(limits.streams).max_send_buffer_size(SEND_BYTES);
    builder.max_pending_accept_reset_streams(limits.streams as usize);
    // `h2` counts more for each field than we do, and its own refusal can't say why.
    builder.max_header_list_size(u32::try_from(2 * limits.head_bytes).unwrap_or(u32::MAX));
    let mut handshake = builder.handshake(cork.clone());
    let poll = |cx: &mut Context| {
        let shaken = Pin::new(&mut handshake).poll(cx).map_err(|_| None);
        cork.uncork(cx).or(Err(None))?;
        shaken
    };
    let shaken = client.connection.wait(&mut timer, Instant::now() + limits.head, poll).await;
    drop(handshake);
    let Ok(connection) = shaken else { return };

    let (opened, active, hasty, is_retired) = Default::default();
    let streams = Rc::new(Streams { client, opened, active, hasty, is_retired });
    let mut server = Server {
        connection,
        cork: cork.clone(),
        streams: streams.clone(),
        has_said_goodbye: false,
    };
    poll_fn(|cx| server.poll(cx, &mut timer)).await;
    drop(server);
    if let Some(mut wire) = cork.into_wire() {
        streams.client.connection.linger(&mut wire).await;
    }
}

impl Server {
    fn poll(&mut self, cx: &mut Context, timer: &mut Timer) -> Poll<()> {
        let streams = self.streams.clone();
        let (entry, limits) = (&streams.client.connection.entry, streams.client.limits.get());
        loop {
            match self.connection.poll_accept(cx) {
                Poll::Ready(Some(Ok((request, respond)))) => {
                    streams.opened.set(streams.opened.get() + 1);
                    streams.active.set(streams.active.get() + 1);
                    entry.idle_since.set(None);
                    spawn_local(serve_stream(streams.clone(), request, respond));
                    continue;
                }
                Poll::Ready(Some(Err(error))) if error.is_library() => return self.cut_off(),
                Poll::Ready(_) => return Poll::Ready(()),
                Poll::Pending => {}
            }
            let (opened, hasty) = (streams.opened.get(), streams.hasty.get());
            if hasty >= HASTY_RESETS && 2 * hasty > opened {
                let _ = self.close(cx, Reason::ENHANCE_YOUR_CALM);
                return self.cut_off();
            }
            if entry.is_shed.get() && streams.active.get() == 0 {
                return self.close(cx, Reason::NO_ERROR);
            }
            let is_settled = opened > 0 && !self.has_said_goodbye;
            let patience = if is_settled { limits.keep_alive } else { limits.head };
            let is_idle = entry
                .idle_since
                .get()
                .is_some_and(|since| timer.poll_until(cx, since + patience).is_ready());
            let is_leaving = streams.is_retired.get()
                || streams.client.connection.worker.phase.get() > Phase::Serving;
            match is_settled {
                false if is_idle => return self.close(cx, Reason::NO_ERROR),
                true if is_idle || is_leaving => {
                    self.connection.graceful_shutdown();
                    self.has_said_goodbye = true;
                    entry.idle_since.set(entry.idle_since.get().map(|_| Instant::now()));
                }
                _ if self.cork.uncork(cx).is_err() => return Poll::Ready(()),
                _ => return Poll::Pending,
            }
        }
    }

    fn close(&mut self, cx: &mut Context, reason: Reason) -> Poll<()> {
        self.connection.abrupt_shutdown(reason);
        let _ = self.connection.poll_closed(cx);
        Poll::Ready(())
    }

    /// Counts a client that broke the protocol or abused it.
    fn cut_off(&self) -> Poll<()> {
        let client = &self.streams.client;
        let (worker, site) = (&client.connection.worker, client.listener(None).0);
        let route = site.as_ref().map_or(&worker.proxy.nowhere, |site| &site.router.unrouted);
        worker.note(route, Event::Closed("http2"));
        Poll::Ready(())
    }
}

fn serve_stream(
    streams: Rc<Streams>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
) -> impl Future<Output = ()> {
    let mut head = head::read_request(&request);
    let is_empty = head.as_ref().is_ok_and(|head| head.length.is_empty);
    let receiver = Receiver::new(request.into_body(), is_empty);
    let mut stream =
        Stream { streams: streams.clone(), receiver, respond, sender: None, nothing: Nothing };
    // Boxed, since spawning moves a future several times.
    Box::pin(async move {
        let timers = &streams.client.connection.worker.timers;
        let mut timer = timers.take();
        let was_hasty = exchange::serve(&streams.client, &mut stream, &mut head, &mut timer).await;
        timers.give_back(timer);
        streams.hasty.set(streams.hasty.get() + u64::from(was_hasty));
    })
}

struct Stream {
    streams: Rc<Streams>,
    receiver: Receiver,
    respond: SendResponse<Bytes>,
    /// Once the final head has gone.
    sender: Option<Sender>,
    nothing: Nothing,
}

impl Downstream for Stream {
    fn source(&mut self) -> &mut dyn Source {
        &mut self.receiver
    }

    fn send_head(&mut self, head: &ResponseHead) -> Result<(), Broken> {
        let (response, is_empty) = (head::write_response(head), head.length.is_empty);
        if response.status().is_informational() {
            return Ok(self.respond.send_informational(response)?);
        }
        self.sender = Some(Sender::new(self.respond.send_response(response, is_empty)?, is_empty));
        Ok(())
    }

    fn sink(&mut self) -> &mut dyn Sink {
        match &mut self.sender {
            Some(sender) => sender,
            None => &mut self.nothing,
        }
    }

    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure> {
        match &mut self.sender {
            Some(sender) => sender.stream.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        }
        .map(|_| Departure::Gone)
    }

    fn abort(&mut self) {
        self.respond.send_reset(Reason::INTERNAL_ERROR);
    }

    fn retire(&mut self) {
        self.streams.is_retired.set(true);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let (streams, entry) = (&self.streams, &self.streams.client.connection.entry);
        streams.active.set(streams.active.get() - 1);
        if streams.active.get() == 0 {
            entry.idle_since.set(Some(Instant::now()));
        }
        entry.wake();
    }
}
