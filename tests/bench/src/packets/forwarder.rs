//! The contenders, as black boxes on a zero-copy memif port.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tenbin_api::Client;
use tenbin_lab::{
    Chassis, Folder, Host, Process, Remote, Settings, binary,
    plan::{CHASSIS, FAMILIES, Family, GATEWAY, LAN},
};

use super::mixed;
use crate::{
    Cpus,
    fields::Field,
    memif::{Link, Listener, MAC, SLOTS},
    traffic::{Mode, Pattern, Traffic},
};

/// Entries in `tenbind`'s flow table.
pub(super) const DEFAULT_TABLE: u32 = 2_000_000;

const FLOW_LOG: &str = "[flow_log]\nfile = '/dev/null'\n";

/// The default, unless the flows need more.
fn tables_for(traffic: &Traffic) -> [u32; 2] {
    let flows = if traffic.mode == Mode::Nat { traffic.flows / 4 * 5 } else { traffic.flows };
    traffic
        .entries_a_flow()
        .map(|each| if each == 0 { 1000 } else { (each * flows).max(DEFAULT_TABLE) })
}

fn entries_for(family: Family, entries: u32) -> [u32; 2] {
    FAMILIES.map(|each| if each == family { entries } else { 1000 })
}

/// The port's own VLAN has the gateways.
fn vlan_settings([clients, own]: [u16; 2]) -> String {
    let other = format!("[[ports.vlans]]\nid = {clients}\ninterface = 'clients'\naddresses = []");
    format!("vlan = {own}\n{}", if clients == own { "" } else { &other })
}

pub(super) enum Program {
    Tenbin(Chassis),
    Other { process: Process, _host: Host },
}

pub(super) struct Forwarder {
    pub(super) link: Link,
    pub(super) program: Program,
    _folder: Folder,
}

pub(super) fn api_of(chassis: &Chassis) -> Result<Remote<'_>> {
    Ok(Remote::new(&chassis.host, Client::local(&chassis.state_folder().join("api.sock"))?))
}

impl Program {
    pub(super) fn chassis(&self) -> Result<&Chassis> {
        let Self::Tenbin(chassis) = self else { bail!("the forwarder is not tenbind") };
        Ok(chassis)
    }

    pub(super) fn process(&self) -> &Process {
        match self {
            Self::Tenbin(Chassis { process, .. }) | Self::Other { process, .. } => process,
        }
    }
}

impl Forwarder {
    fn start(launch: impl FnOnce(&Path, &Listener) -> Result<Program>) -> Result<Self> {
        let folder = Folder::default();
        let socket = Listener::bind(folder.path())?;
        let program = launch(folder.path(), &socket)?;
        let link = Link::accept(&socket).with_context(|| program.process().log())?;
        Ok(Self { link, program, _folder: folder })
    }

    /// `build` is another program than the one beside the benchmark.
    pub(super) fn tenbind(build: Option<&Path>, cpus: Cpus, traffic: &Traffic) -> Result<Self> {
        let (entries, slice) = match traffic.pattern {
            Pattern::Mixed => ([DEFAULT_TABLE; 2], mixed::slice(*traffic)),
            _ => (tables_for(traffic), traffic.slice()),
        };
        let log = if traffic.has(Field::FlowLog) { FLOW_LOG } else { "" };
        Self::start_tenbind(
            build,
            cpus,
            (entries, traffic.vlans),
            vec![traffic.label() + log],
            &[slice],
        )
    }

    pub(super) fn tenbind_with(
        cpus: Cpus,
        (family, entries): (Family, u32),
        labels: Vec<String>,
        slices: &[Value],
    ) -> Result<Self> {
        Self::start_tenbind(None, cpus, (entries_for(family, entries), None), labels, slices)
    }

    /// As shipped: polling, on huge pages, and with its counters.
    fn start_tenbind(
        build: Option<&Path>,
        cpus: Cpus,
        (entries, vlans): ([u32; 2], Option<[u16; 2]>),
        labels: Vec<String>,
        slices: &[Value],
    ) -> Result<Self> {
        let forwarder = Self::start(|folder, socket| {
            let settings = Settings {
                cpus: vec![cpus.forwarder],
                huge_pages: true,
                idle: "poll",
                flows: entries.map(|entries| entries as usize),
                labels: Some(labels),
                extra_port: vlans.map_or(String::new(), vlan_settings),
                ..Settings::new(1, &socket.device())
            };
            let config = settings.write(folder, &Value::Null);
            let program = build.map_or_else(|| binary("tenbind"), Path::to_owned);
            let chassis =
                Chassis::start_as(&program, Chassis::host_with_known_gateways(MAC), config);
            for slice in slices {
                api_of(&chassis)?.put(slice);
            }
            Ok(Program::Tenbin(chassis))
        })?;
        forwarder.program.chassis()?.wait_until_ready();
        Ok(forwarder)
    }

    /// The port's own limit, with `tenbind`'s burst and cache sizes.
    pub(super) fn testpmd(cpus: Cpus) -> Result<Self> {
        Self::start(|folder, socket| {
            let host = Host::default();
            let mut testpmd = host.command("dpdk-testpmd");
            testpmd.arg(format!("--lcores=0@{},1@{}", cpus.generator, cpus.forwarder));
            testpmd.args(["--vdev", &socket.device()]);
            // With a period for statistics it doesn't wait for a key.
            let flags = "--in-memory --single-file-segments --no-pci --no-telemetry -- \
                         --forward-mode=macswap --burst=64 --mbcache=512 --total-num-mbufs=16384 \
                         --no-flush-rx --stats-period=3600";
            let process =
                Process::start(testpmd.args(flags.split(' ')), &folder.join("testpmd.log"));
            Ok(Program::Other { process, _host: host })
        })
    }

    /// One worker beside the main thread, with its heap on huge pages and a bucket of four entries
    /// for each flow. The VIP has no port, which spares VPP a lookup that `tenbind` makes.
    pub(super) fn vpp(binary: &Path, cpus: Cpus, traffic: &Traffic) -> Result<Self> {
        Self::start(|folder, socket| {
            let [own, gateway] = [CHASSIS, GATEWAY].map(|number| LAN.host(Family::V4, number));
            let (vip, buckets) = (traffic.vip(0), traffic.flows.next_power_of_two());
            let backends: Vec<_> = traffic.backends().map(|backend| backend.to_string()).collect();
            let commands = format!(
                "create memif socket id 1 filename {}
                 create interface memif id 0 socket-id 1 ring-size {SLOTS} hw-addr {MAC} slave
                 set interface ip address memif1/0 {own}/25
                 set ip neighbor memif1/0 {gateway} 02:00:00:00:00:bb static
                 ip route add 0.0.0.0/0 via {gateway} memif1/0
                 lb conf ip4-src-address {own} buckets {buckets} timeout 3600
                 lb vip {vip}/32 encap gre4 new_len 16384
                 lb as {vip}/32 {}
                 set interface state memif1/0 up\n",
                socket.path.display(),
                backends.join(" ")
            );
            let Cpus { generator, forwarder } = cpus;
            let startup = format!(
                "unix {{ nodaemon runtime-dir {0} startup-config {0}/commands }}
                 api-segment {{ prefix tenbin-bench }}
                 cpu {{ main-core {generator} corelist-workers {forwarder} }}
                 memory {{ main-heap-size 512M main-heap-page-size default-hugepage }}
                 buffers {{ buffers-per-numa 16384 page-size default-hugepage }}
                 plugins {{
                     plugin default {{ disable }}
                     plugin lb_plugin.so {{ enable }}
                     plugin memif_plugin.so {{ enable }}
                 }}\n",
                folder.display()
            );
            fs::write(folder.join("commands"), commands)?;
            fs::write(folder.join("startup.conf"), startup)?;
            // VPP leaves files in /dev/shm, so it gets one of its own.
            let (host, script) = (Host::default(), r#"mount -t tmpfs none /dev/shm && exec "$@""#);
            let mut vpp = host.command("unshare");
            vpp.args(["--mount", "sh", "-c", script, "sh"]).arg(binary);
            let process = Process::start(
                vpp.arg("-c").arg(folder.join("startup.conf")),
                &folder.join("vpp.log"),
            );
            Ok(Program::Other { process, _host: host })
        })
    }
}
