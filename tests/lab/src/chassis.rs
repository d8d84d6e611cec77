//! A running `tenbind`, and its files.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tenbin_api::Client;

use crate::{
    Host, Metrics, Process, Remote, binary,
    plan::{CHASSIS, GATEWAY, LAN, NAT, Net, VIPS},
    replaced, wait_for, wait_until,
};

pub(crate) const METRICS: &str = "127.0.0.1:9464";
const BETWEEN_MEMBERS: &str = " + ";

/// A chassis file. Each `extra` is TOML that goes at the end of its table.
#[derive(Clone)]
pub struct Settings {
    /// Its host number on each subnet.
    pub number: u8,
    pub cpus: Vec<usize>,
    pub huge_pages: bool,
    pub idle: &'static str,
    /// Each port's device and subnet.
    pub ports: Vec<(String, Net)>,
    /// Flow-table entries for IPv4 and IPv6.
    pub flows: [usize; 2],
    pub nat_addresses: Value,
    pub extra_port: String,
    pub extra_label: String,
    /// In place of the one label, `lab`, that a file owns.
    pub labels: Option<Vec<String>>,
    /// Further tables.
    pub extra: String,
}

/// A label's table. `half` is 0 or 1: which half of the lab's VIPs it has, and which NAT address.
pub fn label(name: &str, half: u8, preference: u16) -> String {
    let [v4, v6] = VIPS.hosts(32 * half);
    format!(
        "[[labels]]\nname = '{name}'\npreference = {preference}\n\
         vip_ranges = ['{v4}/27', '{v6}/123']\nnat_addresses = {}\n",
        json!(NAT.hosts(1 + half))
    )
}

/// One of the files in `conf/`, on `net_af_packet`. Card N becomes the interface `ethN`.
pub fn for_the_lab(example: &str) -> String {
    let cpus = Settings::new(2, "").cpus;
    let dpdk = format!(
        "state_dir = 'state'\n[flows]\nipv4 = 20000\nipv6 = 20000\n\
         [dpdk]\nworkers = {cpus:?}\nhugepages = false\nidle = 'sleep'"
    );
    (0..2).fold(replaced(example, "[dpdk]\nworkers = [2, 3]", &dpdk), |text, n| {
        let device = format!("net_af_packet{n},iface=eth{n},qpairs=2,framecnt=4096");
        text.replace(&format!("0000:3b:00.{n}"), &device)
    })
}

impl Settings {
    pub fn new(workers: usize, device: &str) -> Self {
        let allowed =
            nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).expect("our CPUs");
        let cpus = (0..nix::sched::CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        Self {
            number: CHASSIS,
            cpus: cpus.cycle().take(workers).collect(),
            huge_pages: false,
            idle: "sleep",
            ports: vec![(device.into(), LAN)],
            flows: [20_000; 2],
            nat_addresses: json!(NAT.hosts(1)),
            extra_port: String::new(),
            extra_label: String::new(),
            labels: None,
            extra: String::new(),
        }
    }

    /// On one device, or on a bond of several.
    pub fn on(workers: usize, devices: &[&str]) -> Self {
        Self::new(workers, &devices.join(BETWEEN_MEMBERS))
    }

    /// For a chassis on `net_af_packet`.
    pub fn set_workers(&mut self, workers: usize) {
        let queues = |count: usize| format!("qpairs={count}");
        self.ports[0].0 = self.ports[0].0.replace(&queues(self.cpus.len()), &queues(workers));
        self.cpus = Self::new(workers, "").cpus;
    }

    /// Writes the chassis file and the slice into `folder`, and returns the former's path.
    pub fn write(&self, folder: &Path, slice: &Value) -> PathBuf {
        let Self { number, cpus, huge_pages, idle, flows: [ipv4, ipv6], extra_port, extra, .. } =
            self;
        let file_owned = format!(
            "[[labels]]\nname = 'lab'\nvip_ranges = {}\nnat_addresses = {}\nslice = 'slice.yaml'\n{}\n",
            json!(VIPS.prefixed(0)),
            self.nat_addresses,
            self.extra_label
        );
        let mut text = format!(
            "name = 'lb{:02}'\nstate_dir = 'state'\n\
             [dpdk]\nworkers = {cpus:?}\nhugepages = {huge_pages}\nidle = '{idle}'\n\
             [flows]\nipv4 = {ipv4}\nipv6 = {ipv6}\n\
             [metrics]\nlisten = '{METRICS}'\n{extra}\n{}",
            number + 1 - CHASSIS,
            self.labels.as_ref().map_or(file_owned, |labels| labels.concat())
        );
        for (index, (device, net)) in self.ports.iter().enumerate() {
            let device = match &Vec::from_iter(device.split(BETWEEN_MEMBERS))[..] {
                [device] => format!("device = '{device}'"),
                members => format!("bond = {members:?}"),
            };
            text += &format!(
                "[[ports]]\n{device}\ninterface = 'tenbin{index}'\n\
                 addresses = {}\ngateways = {}\n{extra_port}\n",
                json!(net.prefixed(*number)),
                json!(net.hosts(GATEWAY))
            );
        }
        fs::write(folder.join("slice.yaml"), format!("{slice:#}\n")).expect("to write the slice");
        let path = folder.join("tenbind.toml");
        fs::write(&path, text).expect("to write the chassis file");
        path
    }
}

pub struct Chassis {
    pub process: Process,
    pub host: Host,
    pub config: PathBuf,
}

impl Chassis {
    /// A host for a port on which nothing answers ARP: its tap is there already, with the port's
    /// address and with permanent entries for the gateways.
    pub fn host_with_known_gateways(port_mac: &str) -> Host {
        let host = Host::default();
        host.sh(&format!(
            "ip tuntap add tenbin0 mode tap multi_queue; ip link set tenbin0 address {port_mac} up"
        ));
        for gateway in LAN.hosts(GATEWAY) {
            host.sh(&format!(
                "ip neighbour add {gateway} lladdr 02:00:00:00:00:bb dev tenbin0 nud permanent"
            ));
        }
        host
    }

    /// Returns once the ports have started; see [`wait_until_ready`](Self::wait_until_ready).
    pub fn start(host: Host, config: PathBuf) -> Self {
        Self::start_as(&binary("tenbind"), host, config)
    }

    /// The same with another build of `tenbind`.
    pub fn start_as(program: &Path, host: Host, config: PathBuf) -> Self {
        let process = Self::launch(&host, program, &config);
        let mut chassis = Self { process, host, config };
        chassis.wait_until_started();
        chassis
    }

    fn launch(host: &Host, program: &Path, config: &Path) -> Process {
        let mut tenbind = host.command(program);
        Process::start(tenbind.arg("--config").arg(config), &config.with_extension("log"))
    }

    fn wait_until_started(&mut self) {
        wait_until("tenbind to start", || {
            assert_eq!(self.process.exit_status(), None, "tenbind ended");
            self.get("/healthz").is_some()
        });
    }

    /// Returns once the process has ended.
    pub fn stop(&mut self, signal: Signal) {
        self.process.signal(signal);
        let status = self.process.wait();
        assert!(status.success() || signal == Signal::SIGKILL, "tenbind ended with {status}");
    }

    /// After it has ended.
    pub fn start_again(&mut self) {
        self.start_again_as(&binary("tenbind"));
    }

    /// The same with another build of `tenbind`.
    pub fn start_again_as(&mut self, program: &Path) {
        self.process = Self::launch(&self.host, program, &self.config);
        self.wait_until_started();
    }

    pub fn state_folder(&self) -> PathBuf {
        self.config.with_file_name("state")
    }

    /// Over its Unix socket.
    pub fn local_api(&self) -> Remote<'_> {
        Remote::new(
            &self.host,
            Client::local(&self.state_folder().join("api.sock")).expect("a client"),
        )
    }

    /// Changes the chassis file, and returns whether a reload took it.
    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) -> bool {
        let text = fs::read_to_string(&self.config).expect("the chassis file");
        assert!(text.contains(from), "no {from:?} in {text}");
        fs::write(&self.config, text.replacen(from, to, 1)).expect("to write the chassis file");
        self.reload()
    }

    pub fn wait_until_ready(&self) {
        wait_until("tenbind to be ready", || self.get("/readyz").is_some());
    }

    /// The body of a successful answer from the metrics listener.
    pub fn get(&self, path: &str) -> Option<String> {
        let mut stream = self.host.enter(|| TcpStream::connect(METRICS)).ok()?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        head.starts_with("HTTP/1.0 200").then(|| body.into())
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics").expect("a scrape"))
    }

    /// Scrapes until the metrics are as wanted, and returns them.
    #[track_caller]
    pub fn metrics_when(&self, what: &str, holds: impl Fn(&Metrics) -> bool) -> Metrics {
        wait_for(what, || Some(self.metrics()).filter(&holds))
    }

    /// The CPU time of its other threads.
    pub fn seconds_outside_workers(&self) -> f64 {
        self.cpu_seconds(false)
    }

    pub fn seconds_in_workers(&self) -> f64 {
        self.cpu_seconds(true)
    }

    fn cpu_seconds(&self, of_workers: bool) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()))
            .expect("its threads")
            .flatten();
        let nanoseconds = threads.filter_map(|thread| {
            let read = |name| fs::read_to_string(thread.path().join(name)).ok();
            read("comm").filter(|name| name.starts_with("worker") == of_workers)?;
            read("schedstat")?.split(' ').next()?.parse::<f64>().ok()
        });
        nanoseconds.sum::<f64>() / 1e9
    }

    pub fn slice_path(&self) -> PathBuf {
        self.config.with_file_name("slice.yaml")
    }

    /// Sends SIGHUP, and returns whether the files were taken, once every worker uses them.
    pub fn reload(&self) -> bool {
        let before = self.metrics();
        self.process.signal(Signal::SIGHUP);
        let after = self.metrics_when("the reload", |now| {
            now.total("reloads_total") > before.total("reloads_total")
                && now.total("tables_freed_total") == now.total("table_swaps_total")
        });
        let applied = |metrics: &Metrics| metrics.sum("reloads_total", &[("result", "applied")]);
        applied(&after) > applied(&before)
    }

    pub fn apply(&self, slice: &Value) {
        fs::write(self.slice_path(), format!("{slice:#}\n")).expect("to write the slice");
        assert!(self.reload(), "the slice was refused");
    }
}
