//! What the daemons' status pages share. A page changes nothing and loads nothing from elsewhere.
//!
//! The daemon searches, sorts and works out rates, so that a browser gets one page of rows at any size.

mod paging;
mod rates;
mod search;
mod view;

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::Query,
    http::header::{
        CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
    },
    routing::get,
};
use serde::Serialize;
use tokio::{sync::Mutex, time::sleep_until};

pub use self::{
    paging::{Excerpt, Page, ROWS},
    rates::Rates,
    search::{Search, Sockets, Term, Text},
    view::{SortKey, View},
};
use crate::unblocked;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; frame-ancestors 'none'";

/// A path, and what is served there.
pub type File = (&'static str, &'static str);

const FILES: &[File] = &[
    ("/", include_str!("assets/index.html")),
    ("/status.css", include_str!("assets/status.css")),
    ("/dom.js", include_str!("assets/dom.js")),
    ("/format.js", include_str!("assets/format.js")),
    ("/frame.js", include_str!("assets/frame.js")),
    ("/freshness.js", include_str!("assets/freshness.js")),
    ("/poll.js", include_str!("assets/poll.js")),
    ("/table.js", include_str!("assets/table.js")),
    ("/ticker.js", include_str!("assets/ticker.js")),
    ("/tiles.js", include_str!("assets/tiles.js")),
    ("/view.js", include_str!("assets/view.js")),
];

/// A daemon's side of its page.
pub trait Source: Send + 'static {
    /// The scripts that draw its snapshots. The page starts with `/status.js`.
    const SCRIPTS: &[File];

    /// It may read everything that the daemon has, and has a thread to itself.
    fn snapshot(&mut self, view: &View) -> impl Serialize + use<Self>;
}

/// The page has no login, so its callers take turns, and the source rests for as long as it has
/// worked. However many they are, they get half a core.
struct Throttled<S> {
    source: S,
    rests_until: Instant,
}

impl<S: Source> Throttled<S> {
    async fn json(this: Arc<Mutex<Self>>, view: View) -> Vec<u8> {
        let mut turn = this.lock_owned().await;
        sleep_until(turn.rests_until.into()).await;
        // The turn goes along, since a caller who hangs up doesn't stop the work.
        unblocked(move || {
            let start = Instant::now();
            let json = serde_json::to_vec(&turn.source.snapshot(&view));
            turn.rests_until = Instant::now() + start.elapsed();
            json.expect("a snapshot's keys are strings")
        })
        .await
    }
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "text/html; charset=utf-8",
    }
}

pub fn routes<S: Source>(source: S) -> Router {
    let source = Arc::new(Mutex::new(Throttled { source, rests_until: Instant::now() }));
    let snapshot = async move |Query(view): Query<View>| {
        let headers = [
            (CONTENT_TYPE, "application/json"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-store"),
            // An anonymous connection has a bounded life, which must not end in the middle of a poll.
            (CONNECTION, "close"),
        ];
        (headers, Throttled::json(source, view).await)
    };
    let mut routes = Router::new().route("/status.json", get(snapshot));
    for &(path, text) in FILES.iter().chain(S::SCRIPTS) {
        let headers = [
            (CONTENT_TYPE, content_type(path)),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(path, get((headers, text)));
    }
    routes
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Says which search it has begun, and ends it when it is told to.
    struct Stepped(mpsc::Sender<String>, mpsc::Receiver<()>);

    impl Source for Stepped {
        const SCRIPTS: &[File] = &[];

        fn snapshot(&mut self, view: &View) -> impl Serialize + use<> {
            self.0.send(view.get("search").into()).unwrap();
            self.1.recv().unwrap()
        }
    }

    #[tokio::test]
    async fn a_caller_who_hangs_up_frees_no_turn_early_and_costs_nothing_while_it_waits() {
        let ((begin, begun), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let source = Throttled { source: Stepped(begin, ended), rests_until: Instant::now() };
        let source = Arc::new(Mutex::new(source));
        let [working, waiting] = ["working", "waiting"].map(|search| {
            tokio::spawn(Throttled::json(source.clone(), View::of(&[("search", search)])))
        });
        let (first, begun) = unblocked(move || (begun.recv().unwrap(), begun)).await;
        for caller in [waiting, working] {
            caller.abort();
            caller.await.unwrap_err();
        }
        assert!(source.try_lock().is_err());

        let before = Instant::now();
        end.send(()).unwrap();
        assert!(source.lock().await.rests_until > before);
        assert_eq!((&*first, begun.try_recv().ok()), ("working", None));
    }
}
