//! Ten minutes of traffic through three chassis, under random pushes, failures, moves, kills
//! and changes of release.
//!
//! `SOAK_SEED` replays a run's events, and `SOAK_SECONDS` changes its length.

mod footprint;
mod quiet;
mod storm;

use std::time::{Duration, Instant};

use strum::VariantArray;

use crate::storm::{Event, Storm};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|e| panic!("{name}: {e}")))
}

#[test]
fn no_synced_connection_is_lost_and_nothing_leaks() {
    let seed = setting("SOAK_SEED").unwrap_or_else(rand::random);
    let length = Duration::from_secs(setting("SOAK_SECONDS").unwrap_or(600));
    println!("SOAK_SEED={seed}");
    let mut storm = Storm::new(seed);
    // Caches and pools first grow to their working size.
    Event::VARIANTS.iter().for_each(|&event| storm.suffer(event));
    let before = storm.calm_down();

    let start = Instant::now();
    while start.elapsed() < length {
        let event = storm.next_event();
        storm.suffer(event);
    }
    storm.calm_down();
    for (number, before) in (1..).zip(&before) {
        before.assert_is_back(storm.fleet.chassis(number));
    }
    println!("{} connections were opened, and none was lost", storm.opened);
}
