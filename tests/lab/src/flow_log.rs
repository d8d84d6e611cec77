//! A chassis's flow log, as its operator reads it.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{Chassis, documented, output_of, wait_for};

pub struct FlowLog(pub PathBuf);

impl FlowLog {
    /// At a path as the chassis file would have it.
    pub fn of(chassis: &Chassis, file: &str) -> Self {
        Self(chassis.config.with_file_name(file))
    }

    /// Panics at a whole line that is not JSON.
    pub fn records(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    /// Waits for a client's first record of this kind.
    #[track_caller]
    pub fn record(&self, event: &str, client: SocketAddr) -> Value {
        wait_for(&format!("{event} of {client} in {}", self.0.display()), || {
            let mut records = self.records().into_iter();
            records.find(|it| it["event"] == event && it["client"] == client.to_string())
        })
    }

    /// The clients that the manual's query finds, for the NAT port of `record` at a time.
    pub fn holders(files: &[&Path], record: &Value, at: &str) -> Vec<String> {
        let query = documented("flow-log.md", "jq ");
        let (_, query) = query.split_once('\n').expect("a line of variables, and the query");
        let mut shell = Command::new("sh");
        shell.args(["-c", &query.replace("/var/log/tenbin/flows.jsonl*", "\"$@\""), "-"]);
        shell.args(files).env("nat", record["nat"].as_str().expect("a NAT port")).env("at", at);
        let found = output_of(&mut shell);
        let found = found.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
        let found = found.filter(|it| it["backend"] == record["backend"]);
        found.map(|it| it["client"].as_str().expect("a client").into()).collect()
    }
}
