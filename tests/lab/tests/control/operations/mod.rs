//! An operator's ordinary jobs, with the command line, on a fleet of three.

mod backends;
mod certificates;
mod history;
mod procedures;
mod pushes;
mod races;
mod settings;

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tenbin_lab::{Chassis, Options, Site, binary, label, plan::VIP, wait_until};

use crate::{cli::json_of, instance};

const ALL: &[u8] = &[1, 2, 3];

/// Three holders of `lab`, of which the first has the traffic.
struct Fleet {
    chassis: [Chassis; 3],
    site: Site,
}

impl Fleet {
    /// With no flow sync, so that no chassis mends what the command line leaves.
    fn apart(backends: u8) -> Self {
        Self::start(backends, "")
    }

    fn in_sync(backends: u8) -> Self {
        let peers = [1, 2, 3].map(Site::url);
        let fleet =
            Self::start(backends, &format!("[sync]\npeers = {peers:?}\nca = '../ca.pem'\n"));
        fleet.chassis.iter().for_each(|it| {
            drop(it.metrics_when("flow sync", |m| m.total("sync_peer_in_sync") == 2))
        });
        fleet
    }

    fn start(backends: u8, extra: &str) -> Self {
        let site = Site::new(Options { backends, ..Options::new(1, &["nat"]) });
        let chassis = [1, 2, 3].map(|number| {
            let mut settings =
                site.settings(number, &[label("lab", 0, 400 - 100 * u16::from(number))]);
            settings.extra += extra;
            site.start(&settings)
        });
        chassis.iter().for_each(Chassis::wait_until_ready);
        Self { chassis, site }
    }

    fn tenbin(&self, chassis: &[u8], arguments: &str) -> Command {
        let mut tenbin = self.site.tenbin(chassis);
        tenbin.args(arguments.split(' ')).env("USER", "alice").env_remove("SUDO_USER");
        tenbin
    }

    /// Returns its digest.
    fn save(&self, name: &str, slice: &Value) -> String {
        fs::write(self.site.path(name), slice.to_string()).unwrap();
        json_of(&mut self.tenbin(ALL, &format!("check {name}")))["digest"].as_str().unwrap().into()
    }

    fn digests(&self) -> [String; 3] {
        [1, 2, 3].map(|number| self.site.remote(number).label("lab").digest)
    }

    /// The messages of one kind in `tenbin status`.
    fn findings(&self, chassis: &[u8], kind: &str) -> Vec<String> {
        let output = self.tenbin(chassis, "status --json").output().unwrap().stdout;
        let status: Value = serde_json::from_slice(&output).unwrap();
        let found = status["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == kind);
        found.map(|it| it["message"].as_str().unwrap().into()).collect()
    }

    /// A line of shell that has `tenbin`, for all three.
    fn shell(&self, program: &str, arguments: &[&str]) -> Command {
        let (mut shell, tenbin) = (self.site.operator.command(program), self.site.tenbin(ALL));
        let path = format!(
            "{}:{}",
            binary("tenbin").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        shell
            .envs(tenbin.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env("PATH", path);
        shell.current_dir(self.site.lab.folder()).args(arguments);
        shell
    }

    /// Whether the command succeeded, and what the terminal showed.
    fn at_a_terminal(&self, command: &str, typed: &str) -> (bool, String) {
        let mut script =
            self.shell("script", &["--quiet", "--return", "--command", command, "/dev/null"]);
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut keys = script.stdin.take().unwrap();
        keys.write_all(typed.as_bytes()).unwrap();
        let output = script.wait_with_output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    fn await_log(&self, chassis: usize, parts: &[&str]) {
        wait_until(&format!("{parts:?} in the log"), || {
            self.chassis[chassis - 1]
                .process
                .log()
                .lines()
                .any(|line| parts.iter().all(|part| line.contains(part)))
        });
    }
}

/// An instance on the lab's VIP for each port, all with this backend.
fn web(ports: std::ops::Range<u16>, backend: u8) -> Value {
    let instances = ports.map(|port| instance(&format!("web/{port}"), VIP, port, backend));
    json!({"label": "lab", "instances": Vec::from_iter(instances)})
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "no {parts:?} in {text}");
}
