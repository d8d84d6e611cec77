//! The released `tenbind` beside today's.

use std::{fs, path::PathBuf};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;
use tenbin_api::LabelState;
use tenbin_lab::{
    Site, binary,
    crowd::Crowd,
    fleet::{ECHO_PORTS, Fleet, LABELS, Layout},
    output_of,
    plan::{Family::V4, VIPS},
    released_binary, wait_until,
};

use self::Build::{Current, Released};
use crate::{assert_none_lost, pinned_crowds, with_newcomers};

#[derive(Clone, Copy)]
enum Build {
    Released,
    Current,
}

impl Build {
    fn program(self, name: &str) -> PathBuf {
        match self {
            Released => released_binary(name),
            Current => binary(name),
        }
    }

    fn start(self, fleet: &mut Fleet, number: u8) {
        fleet.member(number).chassis.start_again_as(&self.program("tenbind"));
    }

    /// As a new machine, with nothing in its state folder.
    fn start_blank(self, fleet: &mut Fleet, number: u8) {
        fs::remove_dir_all(fleet.chassis(number).state_folder()).unwrap();
        self.start(fleet, number);
    }

    /// This build's command line, for one chassis.
    fn run(self, site: &Site, number: u8, command: &str) {
        let mut tenbin = site.operator.command(self.program("tenbin"));
        tenbin.current_dir(site.lab.folder()).args(["--ca", "ca.pem", "--token-file", "token"]);
        output_of(tenbin.args(["--chassis", &Site::url(number), command]));
    }
}

fn fleet_of(builds: &[Build], layout: Layout) -> Fleet {
    let mut fleet = Fleet::new(layout);
    for (number, build) in (1..).zip(builds) {
        fleet.stop(number, SIGKILL);
        build.start_blank(&mut fleet, number);
    }
    fleet
}

fn open(fleet: &Fleet) -> [Crowd; 2] {
    ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 100))
}

fn work_together(active: Build, spare: Build) {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
    let mut fleet = fleet_of(&[active, spare], Layout { holdings, ..Layout::n_plus_one() });

    // The spare is never pushed to: it copies its first slice, and then a newer one.
    fleet.push(&fleet.slice(0, 2), &[1]);
    // A push vouches for a slice only once BGP is up again after the restart.
    fleet.await_holders(&Fleet::vips(0), &[1, 2]);
    fleet.push(&fleet.slice(0, 2), &[1]);
    fleet.await_order(0, &[1, 2]);
    let mut crowds = pinned_crowds(&fleet, 0, &[1], 200);
    let digest = fleet.site.remote(1).label(LABELS[0]).digest;
    wait_until("the newer slice", || fleet.site.remote(2).label(LABELS[0]).digest == digest);
    fleet.await_order(0, &[1, 2]);

    let todays = if matches!(active, Current) { 1 } else { 2 };
    assert_eq!(fleet.chassis(todays).metrics().total("sync_version"), 1);

    // Each build's command line talks to the other's chassis.
    spare.run(&fleet.site, 1, "drain");
    fleet.await_routes(0, &[2]);
    crowds.extend(open(&fleet));
    assert_none_lost(&crowds, "the drain");
    spare.run(&fleet.site, 1, "undrain");
    fleet.await_order(0, &[1, 2]);
    crowds.extend(open(&fleet));
    assert_none_lost(&crowds, "the undrain");

    fleet.await_sync(2, 1);
    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[2]);
    crowds.extend(open(&fleet));
    assert_none_lost(&crowds, "the crash");
    active.start_blank(&mut fleet, 1);
    fleet.await_order(0, &[1, 2]);
    assert_eq!(fleet.site.remote(1).label(LABELS[0]).digest, digest);
    assert_none_lost(&crowds, "the replacement");
}

#[test]
fn todays_chassis_is_a_spare_for_a_released_one() {
    work_together(Released, Current);
}

#[test]
fn a_released_chassis_is_a_spare_for_todays() {
    work_together(Current, Released);
}

#[test]
fn a_fleet_is_upgraded_in_turn_and_one_chassis_is_rolled_back() {
    let mut fleet = fleet_of(&[Released; 3], Layout::n_plus_one());
    let (orders, mut crowds) = ([(0, [1, 3]), (1, [2, 3])], vec![]);
    orders.iter().for_each(|(half, holders)| fleet.push(&fleet.slice(*half, 2), holders));
    for (half, holders) in &orders {
        fleet.await_order(*half, holders);
        crowds.extend(pinned_crowds(&fleet, *half, holders, 200));
    }
    with_newcomers(&fleet.lab().client.clone(), || {
        let steps = [(1, Current), (3, Current), (2, Current), (1, Released)];
        for (generation, (number, build)) in (4..).zip(steps) {
            fleet.stop(number, SIGTERM);
            build.start(&mut fleet, number);
            orders.iter().for_each(|(half, holders)| fleet.await_order(*half, holders));
            // So that each build has written the state folder that the next one opens.
            for (half, holders) in &orders {
                let mut slice = fleet.slice(*half, 3);
                slice["generation"] = generation.into();
                fleet.push(&slice, holders);
            }
            assert_none_lost(&crowds, &format!("the restart of chassis {number}"));
        }
    });
}

/// No peer can make up for what one build fails to read of the other's state folder.
#[test]
fn a_lone_chassis_keeps_its_slice_drain_and_flows_through_an_upgrade_and_back() {
    let holdings = vec![vec![Layout::holding(0, 100)]];
    let layout = Layout { holdings, has_sync: false, ..Layout::n_plus_one() };
    let mut fleet = fleet_of(&[Released], layout);
    fleet.push(&fleet.slice(0, 2), &[1]);
    fleet.await_order(0, &[1]);
    let mut crowds = pinned_crowds(&fleet, 0, &[1], 100);
    for (generation, build) in [(4, Current), (5, Released)] {
        let added =
            json!({"name": "added", "addresses": [VIPS.host(V4, generation)], "listeners": []});
        let patch = json!({"generation": generation, "upsert": [added]});
        let written = fleet.site.remote(1).patch(LABELS[0], &patch).unwrap();
        output_of(fleet.site.tenbin(&[1]).args(["drain", "--force"]));
        fleet.stop(1, SIGTERM);

        build.start(&mut fleet, 1);
        let found = fleet.site.remote(1).label_when(LABELS[0], LabelState::Draining);
        assert_eq!((found.digest, found.generation), (written.digest, written.generation));
        fleet.await_routes(0, &[1]);
        build.run(&fleet.site, 1, "undrain");
        crowds.extend(open(&fleet));
        assert_none_lost(&crowds, "the restart");
    }
}

#[test]
fn a_dry_run_says_that_a_released_chassis_was_not_asked() {
    let holdings = vec![vec![Layout::holding(0, 100)]];
    let fleet = fleet_of(&[Released], Layout { holdings, has_sync: false, ..Layout::n_plus_one() });
    fleet.push(&fleet.slice(0, 2), &[1]);
    let digest = || fleet.site.remote(1).label(LABELS[0]).digest;
    let (before, empty) = (digest(), json!({"label": LABELS[0], "instances": []}));
    fs::write(fleet.site.path("empty.json"), empty.to_string()).unwrap();
    for format in [None, Some("--json")] {
        let mut push = fleet.site.tenbin(&[1]);
        let output = push.args(["push", "empty.json", "--dry-run"]).args(format).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && said.contains("was not asked"), "{said}");
    }
    assert_eq!(digest(), before);
}
