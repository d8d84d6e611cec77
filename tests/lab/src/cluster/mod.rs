//! A real kube-apiserver and etcd on the operator's host, with the shipped manifests.

mod controller;
pub mod manifests;
mod platform;
mod proxy;
mod store;
mod wiki;

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

pub use self::{
    controller::{DNS, SECONDARY, ZONE},
    platform::{Platform, addresses_of},
    proxy::Proxy,
    store::{Download, Store, WebSocket},
    wiki::Wiki,
};
use crate::{Host, Process, Site, binary, output_of, project, unpacked, wait_for, wait_until};

pub struct Cluster {
    pub host: Host,
    folder: PathBuf,
    servers: Vec<Process>,
}

impl Cluster {
    /// With Tenbin installed, and the Secret for the site's chassis.
    pub fn new(site: &Site) -> Self {
        let cluster = Self::bare(site);
        cluster.install();
        cluster
    }

    /// With only Gateway API's CRDs.
    pub fn bare(site: &Site) -> Self {
        let mut cluster =
            Self { host: site.operator.clone(), folder: site.lab.folder().into(), servers: vec![] };
        site.authority.issue(&site.path("apiserver"), "127.0.0.1");
        fs::write(site.path("tokens.csv"), "admin-token,admin,admin,system:masters\n")
            .expect("a file");
        cluster.write_kubeconfig("admin", "admin-token");
        cluster.start_servers();
        cluster
    }

    fn write_kubeconfig(&self, user: &str, token: &str) {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": self.folder.join("ca.pem")}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        });
        fs::write(self.folder.join(format!("{user}.kubeconfig")), config.to_string())
            .expect("a file");
    }

    /// Starts the servers on an empty etcd, and installs Tenbin.
    pub fn start_blank(&mut self) {
        self.start_servers();
        self.install();
    }

    fn start_servers(&mut self) {
        self.stop();
        let _ = fs::remove_dir_all(self.folder.join("etcd"));
        let secrets =
            json!({"level": "Metadata", "resources": [{"resources": ["secrets", "configmaps"]}]});
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [secrets]});
        fs::write(self.folder.join("audit.json"), audit.to_string()).expect("a file");
        let etcd = "--data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
                    --listen-peer-urls=http://127.0.0.1:2380";
        // WatchList needs a later etcd. With it on, a watch from the latest state fails at once.
        let apiserver = "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --tls-cert-file=apiserver.pem --tls-private-key-file=apiserver.key --endpoint-reconciler-type=none \
             --service-account-issuer=https://127.0.0.1:6443 --service-account-key-file=apiserver.pem \
             --service-account-signing-key-file=apiserver.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-cluster-ip-range=10.96.0.0/16,2001:db8:96::/112 --disable-admission-plugins=ServiceAccount \
             --feature-gates=WatchList=false --audit-policy-file=audit.json --audit-log-path=audit.log";
        for (name, flags) in [("etcd", etcd), ("kube-apiserver", apiserver)] {
            let mut server = self.host.command(unpacked(&format!("kubernetes/{name}")));
            server.current_dir(&self.folder).args(flags.split_whitespace());
            self.servers
                .push(Process::start(&mut server, &self.folder.join(format!("{name}.log"))));
        }
        wait_until("the API server", || {
            assert!(self.servers.iter_mut().all(|server| server.exit_status().is_none()));
            self.kubectl("get --raw /readyz").output().is_ok_and(|o| o.status.success())
        });
        self.install_gateway_api();
    }

    pub fn install_gateway_api(&self) {
        match std::env::var_os("GATEWAY_API_CRDS") {
            Some(folders) => std::env::split_paths(&folders).for_each(|folder| {
                output_of(self.kubectl("apply --server-side -f").arg(folder));
            }),
            None => self.apply(output_of(
                Command::new(binary("tenbin-controller")).args(["crds", "--gateway-api"]),
            )),
        }
    }

    /// Adds stand-ins for the kinds of Gateway API that `GATEWAY_API_CRDS` has left out.
    pub fn install_application_kinds(&self) {
        let installed = self.run("get crd -o name");
        let all =
            output_of(Command::new(binary("tenbin-controller")).args(["crds", "--gateway-api"]));
        let is_missing = |crd: &&str| {
            let name = crd.lines().find_map(|line| line.strip_prefix("  name: "));
            name.is_some_and(|name| !installed.contains(&format!("/{name}")))
        };
        all.split("---\n").filter(is_missing).for_each(|crd| self.apply(crd));
        self.await_crds();
    }

    fn install(&self) {
        output_of(self.kubectl("apply -k").arg(project("conf/kubernetes")));
        self.await_crds();
        self.give_credentials("tenbin-system");
    }

    pub fn await_crds(&self) {
        self.run("wait --for=condition=Established --timeout=60s crd --all");
    }

    /// Makes the chassis's Secret, and the kubeconfig of the controllers in this namespace.
    pub fn give_credentials(&self, namespace: &str) {
        self.run(&format!(
            "create secret generic tenbin-chassis -n {namespace} --from-file=ca.crt=ca.pem --from-file=token"
        ));
        let token = self.run(&format!("create token tenbin-controller -n {namespace}"));
        self.write_kubeconfig("controller", &token);
    }

    /// Runs these of Kubernetes' own controllers, each under its own service account.
    pub fn start_controller_manager(&self, controllers: &str) -> Process {
        let mut manager = self.host.command(unpacked("kubernetes/kube-controller-manager"));
        manager.current_dir(&self.folder).arg(format!("--controllers={controllers}"));
        manager.args(["--kubeconfig=admin.kubeconfig", "--leader-elect=false", "--secure-port=0"]);
        manager.arg("--use-service-account-credentials");
        Process::start(&mut manager, &self.folder.join("kube-controller-manager.log"))
    }

    /// `arguments` are split at spaces.
    pub fn helm(&self, arguments: &str) -> Command {
        let mut helm = self.host.command(unpacked("kubernetes/helm"));
        helm.current_dir(&self.folder).env("HOME", &self.folder);
        helm.arg("--kubeconfig=admin.kubeconfig").args(arguments.split(' '));
        helm
    }

    pub fn stop(&mut self) {
        self.servers.clear();
    }

    /// `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut kubectl = self.host.command(unpacked("kubernetes/kubectl"));
        kubectl
            .current_dir(&self.folder)
            .args(["--kubeconfig=admin.kubeconfig", "--cache-dir=kubectl"]);
        kubectl.args(arguments.split(' '));
        kubectl
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        output_of(&mut self.kubectl(arguments))
    }

    #[track_caller]
    pub fn apply(&self, manifests: impl ToString) {
        self.try_apply(manifests).unwrap_or_else(|why| panic!("{why}"));
    }

    pub fn try_apply(&self, manifests: impl ToString) -> Result<(), String> {
        let mut kubectl =
            self.kubectl("apply --server-side --force-conflicts --validate=false -f -");
        let mut child = kubectl
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .expect("kubectl");
        child
            .stdin
            .take()
            .expect("a pipe")
            .write_all(manifests.to_string().as_bytes())
            .expect("to write");
        let output = child.wait_with_output().expect("kubectl");
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
    }

    /// One of `conf/kubernetes/examples`.
    pub fn example(name: &str) -> String {
        fs::read_to_string(project(&format!("conf/kubernetes/examples/{name}.yaml")))
            .expect("the example")
    }

    /// `object` is what `kubectl get` takes.
    pub fn get(&self, object: &str) -> Value {
        let output = self.kubectl(&format!("get -o json {object}")).output().expect("kubectl");
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn get_when(&self, object: &str, holds: impl Fn(&Value) -> bool) -> Value {
        scopeguard::defer_on_unwind! { eprintln!("--- {object}: {}", self.get(object)["status"]); }
        wait_for(object, || Some(self.get(object)).filter(&holds))
    }
}
