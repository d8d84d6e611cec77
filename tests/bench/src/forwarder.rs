//! The contenders, as black boxes on a zero-copy memif port. Each is frozen outside its windows.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tenbin_lab::{
    Chassis, Folder, Host, Process, Settings, listener,
    plan::{Family::V4, RACK},
    slice,
};
use tenbin_packets::{ETHERNET_LEN, PORT_MAC, ROUTER_MAC, Seen};

use crate::{
    Cpus,
    memif::{Link, Listener},
    traffic::{self, FRAME_LEN, PORT},
};

const BACKENDS: std::ops::Range<u8> = 11..111;
pub(crate) const MAC: &str = "02:00:00:00:00:aa";
const GRE_OVERHEAD: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    SwapMacs,
    Gre,
}

pub(crate) struct Forwarder {
    pub(crate) link: Link,
    work: Work,
    process: Process,
    /// The backend that each sampled flow first went to.
    pins: HashMap<SocketAddr, IpAddr>,
    _surroundings: (Host, Folder),
}

/// A folder with a memif socket in it, and the device that connects to it.
pub(crate) fn port() -> Result<(Folder, Listener, String)> {
    let folder = Folder::default();
    let path = folder.path().join("memif");
    let device = format!(
        "net_memif0,role=client,rsize=10,zero-copy=yes,mac={MAC},socket-abstract=no,socket={}",
        path.display()
    );
    Ok((folder, Listener::bind(&path)?, device))
}

/// One listener for the generator's packets.
pub(crate) fn balancing(mode: &str) -> serde_json::Value {
    let mut udp = listener("UDP", PORT, mode, BACKENDS.map(|number| RACK.host(V4, number)));
    udp["idleTimeoutSeconds"] = 3600.into();
    slice([udp])
}

impl Forwarder {
    /// As shipped: polling, on huge pages, with its counters and a flow table of the default size.
    pub(crate) fn tenbind(cpus: Cpus) -> Result<Self> {
        let (folder, socket, device) = port()?;
        let host = Chassis::host_with_known_gateways(MAC);
        let settings = Settings {
            cpus: vec![cpus.forwarder],
            huge_pages: true,
            idle: "poll",
            flows: 2_000_000,
            ..Settings::new(1, &device)
        };
        let chassis = Chassis::start(host, settings.write(folder.path(), &balancing("gre")));
        let link = Link::accept(&socket).with_context(|| chassis.process.log())?;
        let Chassis { process, host, .. } = chassis;
        Ok(Self::frozen(link, Work::Gre, process, (host, folder)))
    }

    /// The port's own limit.
    pub(crate) fn testpmd(cpus: Cpus) -> Result<Self> {
        let ((folder, socket, device), host) = (port()?, Host::default());
        let mut testpmd = host.command("dpdk-testpmd");
        testpmd.arg(format!("--lcores=0@{},1@{}", cpus.generator, cpus.forwarder));
        testpmd.args([
            "--in-memory",
            "--single-file-segments",
            "--no-pci",
            "--no-telemetry",
            "--vdev",
            &device,
            "--",
        ]);
        testpmd.args([
            "--forward-mode=macswap",
            "--burst=64",
            "--mbcache=512",
            "--total-num-mbufs=16384",
        ]);
        // With a period for statistics it doesn't wait for a key.
        testpmd.args(["--no-flush-rx", "--stats-period=3600"]);
        let process = Process::start(&mut testpmd, &folder.path().join("testpmd.log"));
        let link = Link::accept(&socket).with_context(|| process.log())?;
        Ok(Self::frozen(link, Work::SwapMacs, process, (host, folder)))
    }

    fn frozen(link: Link, work: Work, process: Process, surroundings: (Host, Folder)) -> Self {
        process.signal(Signal::SIGSTOP);
        Self { link, work, process, pins: HashMap::new(), _surroundings: surroundings }
    }

    pub(crate) fn running<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.process.signal(Signal::SIGCONT);
        let result = work(self);
        self.process.signal(Signal::SIGSTOP);
        result
    }

    /// No packet of another length counts.
    pub(crate) fn frame_len(&self) -> usize {
        FRAME_LEN + if self.work == Work::Gre { GRE_OVERHEAD } else { 0 }
    }

    /// Panics if a sampled packet is wrong in any way, since then no figure can be trusted.
    pub(crate) fn verify(&mut self, frame: &[u8]) {
        let seen = Seen::new(frame);
        assert_eq!(frame[..12], [ROUTER_MAC, PORT_MAC].concat(), "MAC addresses");
        assert_eq!(
            seen.ip.bytes,
            traffic::packet_from(seen.ip.source())[ETHERNET_LEN..],
            "the packet changed"
        );
        if self.work == Work::Gre {
            let backend = seen.addressee();
            assert_eq!(seen.tunnel.as_ref().map(|tunnel| tunnel.mode), Some("gre"));
            assert!(
                BACKENDS.into_iter().any(|number| RACK.host(V4, number) == backend),
                "not a backend"
            );
            assert_eq!(
                *self.pins.entry(seen.ip.source()).or_insert(backend),
                backend,
                "a flow moved"
            );
        }
    }
}
