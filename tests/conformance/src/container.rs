//! A Pod's one container, as a process.

use std::{fs, path::Path, process::Command};

use serde_json::Value;
use tenbin_lab::{Host, cluster::Cluster};

const ECHO: &str = "echo-basic";

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} in a Pod is not text"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) enum Image {
    /// The suite's own server, which is static, and so runs with the Pod's folder as its root.
    Echo,
    /// dnsmasq stands in, and unlike the suite's Corefile it forwards nothing.
    CoreDns,
}

impl Image {
    pub(crate) fn of(pod: &Value) -> Self {
        let [container] = list(&pod["spec"]["containers"]) else {
            panic!("{} has several containers", pod["metadata"]["name"]);
        };
        let image = text(&container["image"]);
        match image.rsplit('/').next().and_then(|last| last.split(':').next()) {
            Some(ECHO) => Self::Echo,
            Some("coredns") => Self::CoreDns,
            _ => panic!("nothing stands in for the image {image}"),
        }
    }

    /// Fills `root` with the container's files. `None` until its Secrets and ConfigMaps exist.
    pub(crate) fn prepare(&self, cluster: &Cluster, pod: &Value, root: &Path) -> Option<()> {
        fs::create_dir_all(root).expect("a folder");
        let Self::Echo = self else { return Some(()) };
        for mount in list(&pod["spec"]["containers"][0]["volumeMounts"]) {
            let mut volumes = list(&pod["spec"]["volumes"]).iter();
            let volume = volumes.find(|volume| volume["name"] == mount["name"]).expect("a volume");
            let folder = root.join(text(&mount["mountPath"]).trim_start_matches('/'));
            write_volume(cluster, text(&pod["metadata"]["namespace"]), volume, &folder)?;
        }
        fs::copy(crate::built(ECHO), root.join(ECHO)).expect("to copy the echo server");
        Some(())
    }

    pub(crate) fn command(&self, host: &Host, pod: &Value, root: &Path) -> Command {
        let variables = list(&pod["spec"]["containers"][0]["env"]).iter().map(|variable| {
            let field = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str();
            let value = field.map_or(&variable["value"], |field| {
                field.split('.').fold(pod, |object, key| &object[key])
            });
            (text(&variable["name"]), text(value))
        });
        let (program, arguments) = match self {
            Self::Echo => ("unshare", format!("--root=. /{ECHO}")),
            Self::CoreDns => (
                "dnsmasq",
                "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/foo.bar.com/ \
                 --host-record=foo.bar.com,192.0.2.1"
                    .into(),
            ),
        };
        let mut command = host.command(program);
        command.args(arguments.split(' ')).envs(variables).current_dir(root);
        command
    }
}

fn write_volume(cluster: &Cluster, namespace: &str, volume: &Value, folder: &Path) -> Option<()> {
    let (kind, source, name, decode) = match volume.get("secret") {
        Some(secret) => ("secret", secret, "secretName", "| base64decode"),
        None => ("configmap", &volume["configMap"], "name", ""),
    };
    fs::create_dir_all(folder).expect("a folder");
    for item in source["items"].as_array().expect("a volume that lists its items") {
        let mut get =
            cluster.kubectl(&format!("get {kind} {} -n {namespace}", text(&source[name])));
        get.arg(format!("--template={{{{index .data {} {decode}}}}}", item["key"]));
        let output = Some(get.output().expect("kubectl")).filter(|got| got.status.success())?;
        fs::write(folder.join(text(&item["path"])), output.stdout).expect("a file");
    }
    Some(())
}
