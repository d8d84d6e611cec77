//! The manual's procedures for backing up, restoring and removing a chassis.

use std::fs;

use nix::sys::signal::Signal;
use tenbin_api::LabelState;
use tenbin_lab::{Site, documented, output_of, wait_until};

use super::{ALL, Fleet, assert_says, web};

/// Runs a block of the manual on lb01, whose files are in one folder.
fn follow(fleet: &Fleet, words: &str) {
    let commands = documented("operations.md", words)
        .replace("--directory /", "--directory lb01")
        .replace("etc/tenbin", "tenbind.toml api.pem api.key")
        .replace("var/lib/tenbin", "state")
        .replace(
            "tenbind --check",
            &format!(
                "nsenter --net={} tenbind --check --config lb01/tenbind.toml",
                fleet.chassis[0].host.path()
            ),
        );
    output_of(&mut fleet.shell("bash", &["-ec", &commands]));
}

fn lose_and_restore(fleet: &mut Fleet) {
    fleet.chassis[0].stop(Signal::SIGKILL);
    fs::remove_dir_all(fleet.site.path("lb01")).unwrap();
    fleet.site.folder_of(1);
    follow(fleet, "tar --extract");
    fleet.chassis[0].start_again();
}

#[test]
fn a_backup_restores_a_chassis_and_gives_way_to_a_newer_slice() {
    let mut fleet = Fleet::in_sync(0);
    let [old, new] =
        [11, 12].map(|backend| fleet.save(&format!("{backend}.json"), &web(80..81, backend)));
    output_of(&mut fleet.tenbin(ALL, "push 11.json"));
    output_of(&mut fleet.tenbin(ALL, "drain --backend 198.51.100.13"));
    follow(&fleet, "tar --create");
    output_of(&mut fleet.tenbin(ALL, "push 12.json"));
    output_of(&mut fleet.tenbin(ALL, "undrain --backend 198.51.100.13"));

    lose_and_restore(&mut fleet);
    wait_until("the peers' slice", || fleet.digests() == [&*new; 3]);
    assert_eq!(fleet.findings(ALL, "backendDrainsDiffer").len(), 1);

    fleet.chassis[1..].iter_mut().for_each(|peer| peer.stop(Signal::SIGKILL));
    lose_and_restore(&mut fleet);
    assert_eq!(fleet.site.remote(1).label("lab").digest, old);
    assert_says(&output_of(&mut fleet.tenbin(&[1], "history lab")), &["alice"]);
}

#[test]
fn a_chassis_that_is_removed_leaves_no_warning_behind() {
    let mut fleet = Fleet::in_sync(0);
    [11, 12]
        .into_iter()
        .for_each(|backend| drop(fleet.save(&format!("{backend}.json"), &web(80..81, backend))));
    output_of(&mut fleet.tenbin(ALL, "push 11.json"));
    ALL.iter().for_each(|&it| drop(fleet.site.remote(it).label_when("lab", LabelState::Announced)));
    output_of(&mut fleet.tenbin(ALL, &format!("drain --chassis {}", Site::address(1))));
    fleet.chassis[0].stop(Signal::SIGTERM);
    fleet.chassis[1..].iter().for_each(|it| assert!(it.edit(&format!("{:?}, ", Site::url(1)), "")));

    output_of(&mut fleet.tenbin(&[2, 3], "push 12.json --strict"));
    wait_until("no warning", || {
        fleet.tenbin(&[2, 3], "status --strict").output().unwrap().status.success()
    });
}
