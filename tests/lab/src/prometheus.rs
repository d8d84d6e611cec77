//! A real Prometheus beside a chassis or a controller, with the shipped alert rules.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{Chassis, Host, Process, chassis::METRICS, unpacked, wait_for};

const ADDRESS: &str = "127.0.0.1:9090";

pub struct Prometheus {
    host: Host,
    _process: Process,
}

impl Prometheus {
    pub fn start(chassis: &Chassis, folder: &Path) -> Self {
        Self::scraping(&chassis.host, METRICS, folder)
    }

    pub fn scraping(host: &Host, target: &str, folder: &Path) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [crate::project("conf/prometheus/alerts.yml")],
            "scrape_configs": [{"job_name": "tenbin", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(folder.join("prometheus.yml"), config.to_string()).expect("to write its file");
        let mut prometheus = host.command(unpacked("usr/bin/prometheus"));
        prometheus.current_dir(folder).arg(format!("--web.listen-address={ADDRESS}"));
        prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        let _process = Process::start(&mut prometheus, &folder.join("prometheus.log"));
        Self { host: host.clone(), _process }
    }

    /// Waits until a series of the query is as wanted, and returns it.
    #[track_caller]
    pub fn series(&self, query: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(query, || {
            let mut curl = self.host.command("curl");
            curl.args(["--silent", &format!("http://{ADDRESS}/api/v1/query")]);
            let output = curl.args(["--data-urlencode", &format!("query={query}")]).output();
            let answer: Value = serde_json::from_slice(&output.expect("curl").stdout).ok()?;
            assert_ne!(answer["errorType"], "bad_data", "{query}: {answer}");
            answer["data"]["result"].as_array()?.iter().find(|series| is_wanted(series)).cloned()
        })
    }
}
