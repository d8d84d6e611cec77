//! Records as JSON lines.

use std::{
    fmt::Display,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::{Serialize, Serializer};
use tenbin_server::{WarnOnce, unix_millis};
use tenbin_slice::Protocol;

use super::{
    file::{LogFile, ShortWrite},
    output::Writer,
    record::{Event, Record},
};
use crate::counters::OutputCounters;

/// It changes only if a field goes, or comes to mean something else.
const VERSION: u8 = 1;

/// In UTC and of one width, so that times compare as text.
struct Time(u64);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.0);
        to.collect_str(&humantime::format_rfc3339_millis(time))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FlowLine<'a> {
    version: u8,
    time: Time,
    event: &'static str,
    chassis: &'a str,
    label: &'a str,
    protocol: Protocol,
    client: SocketAddr,
    vip: SocketAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    nat: Option<SocketAddr>,
    backend: SocketAddr,
    start: Time,
    last_seen: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
}

impl<'a> FlowLine<'a> {
    fn new(chassis: &'a str, record: &'a Record) -> Self {
        Self {
            version: VERSION,
            time: Time(record.time),
            event: record.event.into(),
            chassis,
            label: &record.label,
            protocol: record.service.protocol,
            client: record.client,
            vip: record.service.endpoint(),
            nat: record.nat,
            backend: record.backend,
            start: Time(record.start),
            last_seen: Time(record.last_seen),
            reason: if let Event::End(reason) = record.event { Some(reason.into()) } else { None },
        }
    }
}

/// Tells the file's reader that it has a gap.
#[derive(Serialize)]
struct LossLine<'a> {
    version: u8,
    time: Time,
    event: &'static str,
    chassis: &'a str,
    records: u64,
}

fn add_line(text: &mut Vec<u8>, line: &impl Serialize) {
    serde_json::to_writer(&mut *text, line).expect("Linux's clock ends before the year 9999");
    text.push(b'\n');
}

pub(super) struct JsonLines {
    file: LogFile,
    chassis: String,
    text: Vec<u8>,
    counters: OutputCounters,
    /// How many losses have had their line.
    noted_losses: u64,
    log: WarnOnce,
}

impl JsonLines {
    pub(super) fn new(path: PathBuf, chassis: &str, counters: OutputCounters) -> Self {
        Self {
            file: LogFile::new(path),
            chassis: chassis.into(),
            text: vec![],
            noted_losses: counters.lost(),
            counters,
            log: WarnOnce::default(),
        }
    }

    fn warn(&mut self, error: impl Display) {
        self.log.warn(format!("cannot write the flow log {}: {error}", self.file.path.display()));
    }
}

impl Writer for JsonLines {
    fn write(&mut self, records: &[Record]) {
        self.text.clear();
        for record in records {
            add_line(&mut self.text, &FlowLine::new(&self.chassis, record));
        }
        let mut written = records.len();
        if let Err(ShortWrite { whole_lines, error }) = self.file.append(&self.text) {
            written = whole_lines;
            self.warn(error);
        }
        self.counters.records.inc_by(written as u64);
        self.counters.lost_to_errors.inc_by((records.len() - written) as u64);
    }

    fn upkeep(&mut self) {
        self.text.clear();
        let lost = self.counters.lost();
        if lost > self.noted_losses {
            let (time, records) = (Time(unix_millis()), lost - self.noted_losses);
            let line =
                LossLine { version: VERSION, time, event: "lost", chassis: &self.chassis, records };
            add_line(&mut self.text, &line);
        }
        // Even with nothing to write, this lets go of a file that has been rotated.
        match self.file.append(&self.text) {
            Ok(()) => self.noted_losses = lost,
            Err(short) => self.warn(short.error),
        }
        if let Err(error) = self.file.sync() {
            self.warn(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::record::EndReason, *};

    fn line(chassis: &str, record: &Record) -> String {
        let mut text = vec![];
        add_line(&mut text, &FlowLine::new(chassis, record));
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn a_line_is_as_in_the_manual_and_a_name_stays_text() {
        let places =
            ["203.0.113.7:51000", "192.0.2.10:443", "192.0.2.65:40001", "198.51.100.11:8443"];
        let record = Record::example(Event::End(EndReason::Closed), places);
        let documented = line("lb01", &record);
        assert!(include_str!("../../../../docs/flow-log.md").contains(&documented), "{documented}");

        let name = "a\"}\n{\\";
        let odd = line(name, &record);
        assert_eq!(odd.lines().count(), 1);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&odd).unwrap()["chassis"], name);
    }
}
