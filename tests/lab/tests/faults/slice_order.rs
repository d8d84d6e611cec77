//! The slice that was pushed last wins, whoever has been stopped or restarted since.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::Value;
use tenbin_api::{LabelState::Announced, Written};
use tenbin_lab::{Chassis, Site, wait_until};

use crate::{echoes, holders, site};

/// Slices of different `contents` have different digests.
fn version(site: &Site, contents: u32, generation: u64) -> Value {
    let mut slice = echoes(site);
    slice["instances"][0]["listeners"][0]["idleTimeoutSeconds"] = (100 + contents).into();
    slice["generation"] = generation.into();
    slice
}

fn restart(chassis: &mut Chassis) {
    chassis.stop(SIGKILL);
    chassis.start_again();
}

/// Waits until the `stale` chassis has the newest slice, which the `current` ones must keep.
#[track_caller]
fn assert_spreads(site: &Site, newest: &Written, current: &[u8], stale: u8) {
    let has_it = |number| {
        let label = site.remote(number).label("lab");
        (&label.digest, &label.owner, label.generation)
            == (&newest.digest, &newest.owner, newest.generation)
    };
    wait_until(&format!("chassis {stale} to take the newest slice"), || {
        let has_spread = has_it(stale);
        for &number in current {
            assert!(has_it(number), "chassis {number} went back to an older slice");
        }
        has_spread
    });
}

#[test]
fn a_chassis_that_wakes_up_takes_its_restarted_peers_newer_slice() {
    let site = site();
    let [stale, mut peer] = holders(&site, &version(&site, 1, 0));
    stale.process.signal(SIGSTOP);
    let newest = site.remote(2).put(&version(&site, 2, 0));
    restart(&mut peer);
    stale.process.signal(SIGCONT);
    assert_spreads(&site, &newest, &[2], 1);
}

#[test]
fn the_newer_slice_wins_after_both_holders_have_restarted() {
    let site = site();
    let [mut peer, mut stale] = holders(&site, &version(&site, 1, 0));
    stale.stop(SIGKILL);
    let newest = site.remote(1).put(&version(&site, 2, 0));
    restart(&mut peer);
    stale.start_again();
    assert_spreads(&site, &newest, &[1], 2);
}

#[test]
fn a_restored_generation_holds_and_reaches_the_chassis_that_missed_it() {
    let site = site();
    let [mut first, _second, mut third] = holders(&site, &version(&site, 6, 6));
    third.stop(SIGKILL);
    let [_, restored] = [1, 2].map(|number| site.remote(number).take_over(&version(&site, 5, 5)));
    // Stopped first, so that the third can't have caught up long before this one returns.
    first.stop(SIGKILL);
    third.start_again();
    first.start_again();
    assert_spreads(&site, &restored, &[1, 2], 3);
    for number in 1..=3 {
        assert_eq!(site.remote(number).label_when("lab", Announced).generation, 5);
    }
}

#[test]
fn a_copy_that_is_on_its_way_does_not_undo_a_change_of_owner() {
    let site = site();
    let owned = |owner: &str, contents| {
        let mut slice = version(&site, contents, 1);
        slice["owner"] = owner.into();
        slice
    };
    let mut all = holders::<2>(&site, &owned("first", 1));
    // With nobody to vouch for their slices, they copy from each other at once.
    all.iter_mut().for_each(|chassis| chassis.stop(SIGKILL));
    all.iter_mut().for_each(Chassis::start_again);
    for chassis in &all {
        chassis.metrics_when("flow sync", |metrics| metrics.total("sync_peer_in_sync") == 1);
    }

    // The streams stay, but lb01's request for the slice can't connect.
    let syn = format!("ip saddr {} tcp flags == syn drop", Site::address(1));
    all[1].host.filter("input", &syn);
    site.remote(2).take_over(&owned("second", 2));
    wait_until("lb01 to ask", || !all[0].host.sh("ss -Htn state syn-sent").is_empty());
    let adopted = site.remote(1).take_over(&owned("third", 1));
    all[1].host.unfilter();
    assert_spreads(&site, &adopted, &[1], 2);
}
