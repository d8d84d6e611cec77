//! A log that can't be written stops nothing.

use std::{fs::File, io, process::Stdio};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;
use tenbin_api::Condition;
use tenbin_lab::{Chassis, PATIENCE, Process, Site, binary, plan::Family::V4, wait_until};

use crate::{alone, echoes, serve};

fn logging_to(log: impl Into<Stdio>) -> (Site, Chassis) {
    let (site, mut chassis) = alone();
    chassis.stop(SIGKILL);
    let mut tenbind = chassis.host.command(binary("tenbind"));
    chassis.process =
        Process::start_unlogged(tenbind.arg("--config").arg(&chassis.config).stderr(log));
    wait_until("tenbind to start", || {
        assert_eq!(chassis.process.exit_status(), None, "tenbind ended");
        chassis.get("/readyz").is_some()
    });
    (site, chassis)
}

/// Each refused push is worth a line.
fn assert_goes_on_and_counts(site: &Site, mut chassis: Chassis) {
    let stray = json!({"upsert": [{"name": "a", "addresses": ["203.0.113.1"], "listeners": []}]});
    let (stray, remote) = (serde_json::from_value(stray).unwrap(), site.remote(1));
    let lost = || chassis.metrics().values("log_lines_lost_total", &[]);
    let before = lost();
    wait_until("lines to be lost", || {
        remote.call(async |api| {
            for _ in 0..500 {
                let condition = Condition::default();
                let answer = tokio::time::timeout(PATIENCE, api.patch("lab", &stray, &condition));
                let refusal = answer.await.expect("the API to answer").unwrap_err();
                assert_eq!(refusal.status(), Some(422), "{refusal}");
            }
        });
        lost() > before
    });
    serve(site, &echoes(site), &[1]);
    site.lab.connect(V4);
    chassis.stop(SIGTERM);
}

#[test]
fn the_log_is_a_closed_pipe() {
    let (reader, writer) = io::pipe().unwrap();
    let (site, chassis) = logging_to(writer);
    drop(reader);
    assert_goes_on_and_counts(&site, chassis);
}

#[test]
fn the_log_is_on_a_full_disk() {
    let (site, chassis) = logging_to(File::options().write(true).open("/dev/full").unwrap());
    assert_goes_on_and_counts(&site, chassis);
}

#[test]
fn the_log_is_a_pipe_that_nobody_reads() {
    let (_reader, writer) = io::pipe().unwrap();
    let (site, chassis) = logging_to(writer);
    assert_goes_on_and_counts(&site, chassis);
}
