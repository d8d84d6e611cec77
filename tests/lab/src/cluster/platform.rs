//! A cluster, its controller and a fleet, as a tenant sees them.

use std::{
    collections::BTreeSet,
    io::Read,
    net::{IpAddr, SocketAddr, TcpStream, UdpSocket},
    sync::LazyLock,
    thread::available_parallelism,
    time::Duration,
};

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};
use tokio::{
    runtime,
    sync::{Semaphore, SemaphorePermit},
};

use super::Cluster;
use crate::{
    Process, Site,
    fleet::{Fleet, Layout},
    plan::Family::V4,
    wait_until,
};

/// With `conf/kubernetes/examples/fleet.yaml` applied.
pub struct Platform {
    pub controller: Process,
    pub cluster: Cluster,
    pub fleet: Fleet,
    _turn: SemaphorePermit<'static>,
}

/// Many more API servers than cores would starve each other's leases.
fn await_turn() -> SemaphorePermit<'static> {
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));
    let runtime = runtime::Builder::new_current_thread().build().expect("a runtime");
    runtime.block_on(TURNS.acquire()).expect("an open semaphore")
}

impl Platform {
    pub fn new(layout: Layout) -> Self {
        Self::installed_by(layout, |site| {
            let cluster = Cluster::new(site);
            (cluster.start_controller(1), cluster)
        })
    }

    /// `install` returns the controller that it has started, and its cluster.
    pub fn installed_by(layout: Layout, install: impl FnOnce(&Site) -> (Process, Cluster)) -> Self {
        let _turn = await_turn();
        let fleet = Fleet::new(layout);
        let (controller, cluster) = install(&fleet.site);
        cluster.apply(Cluster::example("fleet"));
        Self { controller, cluster, fleet, _turn }
    }

    pub fn stop_controller(&mut self) {
        self.controller.signal(SIGTERM);
        self.controller.wait();
    }

    pub fn restart_controller(&mut self, flags: &str) {
        self.stop_controller();
        self.controller = self.cluster.start_controller_with(1, flags);
    }

    #[track_caller]
    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        self.cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": objects.into_iter().collect::<Value>()}));
    }

    /// Waits until the conditions at a place in an object's status are current and include these,
    /// each written `Type=Status/Reason`.
    #[track_caller]
    pub fn expect(&self, object: &str, place: &str, wanted: &[&str]) -> Value {
        self.cluster.get_when(object, |found| {
            let conditions =
                found["status"].pointer(&format!("{place}/conditions")).and_then(Value::as_array);
            let current = conditions
                .into_iter()
                .flatten()
                .filter(|c| c["observedGeneration"] == found["metadata"]["generation"]);
            let written: Vec<_> = current
                .map(|c| format!("{}={}/{}", c["type"], c["status"], c["reason"]).replace('"', ""))
                .collect();
            wanted.iter().all(|wanted| written.iter().any(|condition| condition == wanted))
        })
    }

    /// Waits until a Gateway is programmed, and returns its VIPs.
    #[track_caller]
    pub fn vips(&self, gateway: &str) -> Vec<IpAddr> {
        addresses_of(&self.expect(
            &format!("gateway {gateway}"),
            "",
            &["Programmed=True/Programmed"],
        ))
    }

    /// Waits until a Service is programmed, and returns its VIPs.
    #[track_caller]
    pub fn ingress(&self, service: &str) -> Vec<IpAddr> {
        let programmed = "tenbin.example/Programmed=True/Programmed";
        let found = self.expect(&format!("service {service}"), "", &[programmed]);
        let ingress = found["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        ingress.filter_map(|ingress| ingress["ip"].as_str()?.parse().ok()).collect()
    }

    /// Makes a backend the Node `nodeNUMBER`, whose node port 30007 leads to its echo server, and
    /// 30080 to its web server.
    pub fn add_node(&self, number: u8) {
        let mut backends = self.fleet.lab().backends.iter();
        let node = backends.find(|backend| backend.number == number).expect("the backend");
        for (node_port, port) in [(30007, 7), (30080, 8080)] {
            node.host.filter("prerouting", &format!("tcp dport {node_port} tcp dport set {port}"));
            node.host.filter("output", &format!("tcp sport {port} tcp sport set {node_port}"));
        }
        let name = format!("node{number}");
        self.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})]);
        let status = json!({"status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": node.address(V4)}],
        }});
        self.cluster.run(&format!("patch node {name} --subresource=status -p {status}"));
    }

    pub fn await_targets(&self) {
        for target in ["target01", "target02"] {
            self.expect(&format!("dataplanetarget {target}"), "", &["Ready=True/Ready"]);
        }
    }

    /// The number of the backend that a new flow reaches.
    pub fn backend_of(&self, protocol: &str, to: SocketAddr) -> Option<u8> {
        let (mut greeting, patience) = ([0], Duration::from_secs(3));
        let ask = || {
            if protocol == "TCP" {
                let mut stream = TcpStream::connect_timeout(&to, patience)?;
                return stream
                    .set_read_timeout(Some(patience))
                    .and_then(|()| stream.read_exact(&mut greeting));
            }
            let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
            // Connected, so that a refusal is heard.
            socket.connect(to).and_then(|()| socket.set_read_timeout(Some(patience)))?;
            socket.send(b"?")?;
            socket.recv(&mut greeting).map(drop)
        };
        self.fleet.lab().client.enter(ask).ok().map(|()| greeting[0])
    }

    /// Waits until new flows reach exactly these backends; `None` is a refusal.
    #[track_caller]
    pub fn await_backends(
        &self,
        protocol: &str,
        to: impl Into<SocketAddr> + Copy,
        wanted: &[Option<u8>],
    ) {
        let tries = if wanted == [None] { 2 } else { 12 * wanted.len() };
        wait_until(&format!("{protocol} {} to reach {wanted:?}", to.into()), || {
            let reached = (0..tries)
                .map(|_| Some(self.backend_of(protocol, to.into())).filter(|b| wanted.contains(b)));
            reached
                .collect::<Option<BTreeSet<_>>>()
                .is_some_and(|reached| reached.len() == wanted.len())
        });
    }
}

pub fn addresses_of(gateway: &Value) -> Vec<IpAddr> {
    let addresses = gateway["status"]["addresses"].as_array().into_iter().flatten();
    let mut vips: Vec<_> =
        addresses.filter_map(|address| address["value"].as_str()?.parse().ok()).collect();
    vips.sort();
    vips
}
