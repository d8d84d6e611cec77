//! Stands in for the scheduler, a kubelet and its container engine.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde_json::{Deserializer, Value, json};
use tenbin_lab::{Process, Site, cluster::Cluster, wait_until};

use crate::{
    container::{Image, text},
    logs::Logs,
    network::Network,
};

const NODE: &str = "node";
/// Beside the API server.
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 10250);
/// The lab runs Tenbin's own programs. A watch with no timeout could end after half an hour.
const WATCH: &str =
    "/api/v1/pods?watch=true&fieldSelector=metadata.namespace!=tenbin-system&timeoutSeconds=86400";
/// For a Pod whose Secret or ConfigMap is yet to come.
const RETRY: Duration = Duration::from_millis(250);

struct Running {
    process: Process,
    address: IpAddr,
}

/// Pods are known by `NAMESPACE/NAME`.
pub(crate) struct Kubelet<'a> {
    cluster: &'a Cluster,
    folder: PathBuf,
    network: Network,
    logs: Logs,
    events: Receiver<Value>,
    pending: BTreeMap<String, Value>,
    running: BTreeMap<String, Running>,
    _watch: Process,
}

impl<'a> Kubelet<'a> {
    pub(crate) fn new(site: &Site, cluster: &'a Cluster) -> Self {
        let logs = Logs::default();
        logs.serve(site, ADDRESS);
        cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}}));
        let status = json!({"status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": ADDRESS.ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": ADDRESS.port()}},
        }});
        cluster.run(&format!("patch node {NODE} --subresource=status -p {status}"));

        let mut watch = cluster.kubectl(&format!("get --raw {WATCH}"));
        let ((reader, writer), (sender, events)) = (io::pipe().expect("a pipe"), mpsc::channel());
        let _watch = Process::start_unlogged(watch.stdout(writer));
        thread::spawn(move || {
            let stream = Deserializer::from_reader(io::BufReader::new(reader)).into_iter();
            stream.map_while(Result::ok).try_for_each(|event| sender.send(event))
        });
        Self {
            cluster,
            folder: site.path("pods"),
            network: Network::new(&site.lab.router),
            logs,
            events,
            pending: BTreeMap::new(),
            running: BTreeMap::new(),
            _watch,
        }
    }

    /// Waits briefly for news, and does what is due. The Pods end with the thread that calls it.
    pub(crate) fn step(&mut self) {
        let first = self.events.recv_timeout(RETRY);
        assert_ne!(first, Err(RecvTimeoutError::Disconnected), "the watch of Pods has ended");
        for event in first.into_iter().chain(self.events.try_iter()).collect::<Vec<_>>() {
            self.observe(&event);
        }
        for (name, pod) in std::mem::take(&mut self.pending) {
            if self.start(&name, &pod).is_none() {
                self.pending.insert(name, pod);
            }
        }
        for (name, pod) in &mut self.running {
            if let Some(status) = pod.process.exit_status() {
                panic!("{name}: {status}\n{}", self.logs.read(name, None).unwrap_or_default());
            }
        }
    }

    fn observe(&mut self, event: &Value) {
        assert_ne!(event["type"], "ERROR", "{event}");
        let (pod, metadata) = (&event["object"], &event["object"]["metadata"]);
        let name = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        if event["type"] == "ADDED" {
            self.pending.insert(name, pod.clone());
        } else if event["type"] == "DELETED" || !metadata["deletionTimestamp"].is_null() {
            self.pending.remove(&name);
            if self.running.remove(&name).is_some() {
                fs::remove_dir_all(self.folder.join(&name)).expect("to remove the Pod's files");
                self.tell(pod, "delete pod --force --ignore-not-found --wait=false");
            }
        }
    }

    /// `None` if it has to wait for a volume.
    fn start(&mut self, name: &str, pod: &Value) -> Option<()> {
        let (image, root) = (Image::of(pod), self.folder.join(name));
        image.prepare(self.cluster, pod, &root)?;
        let (host, address) =
            self.network.attach(|address| self.running.values().any(|pod| pod.address == address));
        let (mut command, log) = (image.command(&host, pod, &root), self.logs.open(name));
        command.stdout(log.try_clone().expect("a second handle")).stderr(log);
        let mut process = Process::start_unlogged(&mut command);
        wait_until(&format!("{name} to listen"), || {
            process.exit_status().is_some() || !host.sh("ss -Hltun").is_empty()
        });
        self.running.insert(name.into(), Running { process, address });

        self.bind(pod);
        let status = json!({"status": {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
        }});
        self.tell(pod, &format!("patch pod --subresource=status -p {status}"));
        Some(())
    }

    fn bind(&self, pod: &Value) {
        let metadata = &pod["metadata"];
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding", "target": {"name": NODE},
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        });
        let file = self.folder.join("binding.json");
        fs::write(&file, binding.to_string()).expect("a file");
        run_unless_gone(self.cluster.kubectl("create --validate=false -f").arg(file));
    }

    /// Runs kubectl's `arguments` on a Pod.
    fn tell(&self, pod: &Value, arguments: &str) {
        let [namespace, name] = ["namespace", "name"].map(|key| text(&pod["metadata"][key]));
        run_unless_gone(self.cluster.kubectl(arguments).args([name, "-n", namespace]));
    }
}

/// A short test can delete its Pod, or its namespace, before the Pod has started.
fn run_unless_gone(kubectl: &mut Command) {
    let output = kubectl.output().expect("kubectl");
    let error = String::from_utf8_lossy(&output.stderr);
    let is_gone =
        ["not found", "being deleted", "being terminated"].iter().any(|why| error.contains(why));
    assert!(output.status.success() || is_gone, "{kubectl:?}: {error}");
}
