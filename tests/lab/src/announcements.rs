//! The routes that a chassis has put in its kernel for the routing daemon.

use serde_json::Value;

use crate::{Chassis, Process, wait_until};

impl Chassis {
    /// The metric of each, those of IPv4 first.
    pub fn route_metrics(&self) -> Vec<u64> {
        let routes = self.host.sh("ip -json route show table all proto 179");
        let routes: Vec<Value> = serde_json::from_str(&routes).expect("a list");
        routes.iter().map(|route| route["metric"].as_u64().expect("a metric")).collect()
    }

    #[track_caller]
    pub fn await_route_metrics(&self, metrics: &[u64]) {
        wait_until(&format!("routes at {metrics:?}"), || self.route_metrics() == metrics);
    }

    /// It is listening by the time that this returns.
    pub fn monitor_routes(&self) -> RouteMonitor<'_> {
        let log = self.config.with_file_name("routes.log");
        let process = Process::start(self.host.command("ip").args(["monitor", "route"]), &log);
        let monitor = RouteMonitor { chassis: self, process };
        monitor.catch_up();
        monitor
    }
}

pub struct RouteMonitor<'a> {
    chassis: &'a Chassis,
    process: Process,
}

impl RouteMonitor<'_> {
    /// Events come in order, so all before a marker have been printed once it has.
    fn catch_up(&self) {
        let marker = "blackhole 203.0.113.255 table 99";
        let markers = || self.process.log().matches(marker).count();
        let before = markers();
        wait_until("the monitor", || {
            self.chassis.host.sh(&format!("ip route add {marker}; ip route del {marker}"));
            markers() > before
        });
    }

    /// A line for each announcement that has come or gone so far.
    pub fn changes(&self) -> Vec<String> {
        self.catch_up();
        let log = self.process.log();
        log.lines().filter(|line| line.contains("proto 179")).map(String::from).collect()
    }
}
