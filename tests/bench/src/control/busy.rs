//! Beats to a peer and changes to one instance, while scrapes and route churn go on.

use std::{
    thread,
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::SmallRng};
use tenbin_api::{Client, LabelState};
use tenbin_lab::PATIENCE;
use tenbin_sync::{Decoder, Frame};

use super::{change_instances, routes::Batch, slice, start};
use crate::report::{percentile, print_table};

const CHURNED_ROUTES: u32 = 500;
/// After adding the routes, and again after deleting them.
const CHURN_PAUSE: Duration = Duration::from_millis(100);

/// Reads the stream as a peer does, up to the first beat after the end.
async fn longest_gap_between_beats(client: &Client, has_ended: impl Fn() -> bool) -> Duration {
    let mut stream = client.sync(tenbin_sync::VERSION, &["a".into()]).await.expect("a stream");
    let (mut decoder, mut last, mut longest) = (Decoder::default(), Instant::now(), Duration::ZERO);
    loop {
        let piece = tokio::time::timeout(PATIENCE, stream.next()).await.expect("a beat in time");
        decoder.feed(&piece.expect("a whole stream").expect("the stream to go on"));
        while let Some(frame) = decoder.next_frame().expect("a valid frame") {
            if let Frame::Beat(_) = frame {
                longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
                if has_ended() {
                    return longest;
                }
            }
        }
    }
}

pub(super) fn run(size: u32) {
    let (site, chassis) = start();
    let (remote, random) = (site.remote(1), &mut SmallRng::seed_from_u64(1));
    remote.put(&slice(size, random));
    remote.label_when("a", LabelState::Announced);
    let churn = ["add", "delete"].map(|verb| Batch::new(&site, verb, CHURNED_ROUTES));
    let (peer, chassis, churn) = (site.remote(1), &chassis, &churn);

    let began = Instant::now();
    let (gap, scrapes, batches, changes) = thread::scope(|scope| {
        let pushes = scope.spawn(|| change_instances(&remote, size, random));
        let has_ended = || pushes.is_finished();
        let (gap, scrapes, batches) = thread::scope(|scope| {
            let rounds = || (0..).take_while(|_| !has_ended());
            let scrapes =
                scope.spawn(move || rounds().inspect(|_| drop(chassis.metrics())).count());
            let apply = |(_, batch): &(_, &Batch)| {
                batch.apply(&chassis.host);
                thread::sleep(CHURN_PAUSE);
            };
            let batches =
                scope.spawn(move || rounds().zip(churn.iter().cycle()).inspect(apply).count());
            let gap = peer.call(async |client| longest_gap_between_beats(client, has_ended).await);
            (gap, scrapes.join().expect("scrapes"), batches.join().expect("route churn"))
        });
        (gap, scrapes, batches, pushes.join().expect("pushes"))
    });
    let seconds = began.elapsed().as_secs_f64();

    println!("\nAt {size} listeners, with pushes, scrapes and route churn on the management link");
    let rows = [
        ("longest gap between beats, ms", 1e3 * gap.as_secs_f64()),
        ("change to one instance, median ms", percentile(&changes, 50)),
        ("change to one instance, 99th percentile ms", percentile(&changes, 99)),
        ("scrapes a second", scrapes as f64 / seconds),
        ("routes added or deleted a second", batches as f64 * f64::from(CHURNED_ROUTES) / seconds),
    ];
    print_table(
        ["", "all at once"],
        rows.map(|(name, value)| [name.into(), format!("{value:.2}")]),
    );
}
