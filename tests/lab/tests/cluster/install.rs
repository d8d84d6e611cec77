//! What an administrator installs: the roles, the chart and the image.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use serde_json::{Value, json};
use tenbin_lab::{
    Host, Process, Site, binary,
    cluster::{Cluster, Platform, Proxy, Store, manifests::*},
    output_of, project, unpacked, wait_until,
};

use crate::{one_chassis, one_label, serve};

#[test]
fn an_editor_may_apply_the_example_and_a_viewer_may_only_look() {
    let platform = one_chassis();
    let cluster = &platform.cluster;
    let _manager = cluster.start_controller_manager("clusterrole-aggregation");
    for (user, role) in [("editor", "edit"), ("viewer", "view")] {
        cluster.run(&format!("create rolebinding {user} --clusterrole={role} --user={user}"));
    }
    let may = |user: &str, act: &str| {
        cluster.kubectl(&format!("auth can-i {act} --as={user}")).output().unwrap().status.success()
    };
    wait_until("the roles", || may("editor", "create services") && may("editor", "get services"));

    fs::write(platform.fleet.site.path("gateway.yaml"), Cluster::example("gateway")).unwrap();
    platform.apply(service("shop", &[11]));
    cluster.run("apply --as=editor -f gateway.yaml");
    platform.vips("shop");
    cluster.run(
        "get --as=viewer gateway,tcproute,udproute,referencegrant,gatewaypolicy,gatewayinstance",
    );
    for (user, act) in [
        ("viewer", "create gateways"),
        ("editor", "create gateways -n other"),
        ("editor", "delete gatewayinstances"),
        ("editor", "patch cycloudgatewaypolicies --subresource=status"),
    ] {
        assert!(!may(user, act), "{user} may {act}");
    }
}

#[test]
fn kubernetes_may_clean_up_after_a_gateway_and_a_namespace() {
    let mut platform = one_chassis();
    platform.apply([gateway("a", &[("TCP", 7)]), gateway("other/b", &[("TCP", 7)])]);
    ["a", "-n other b"].iter().for_each(|name| drop(platform.vips(name)));
    platform.stop_controller();
    let cluster = &platform.cluster;
    let _manager = cluster.start_controller_manager("garbagecollector,namespace");
    cluster.run("delete gateway a");
    cluster.run("delete namespace other --timeout=60s");
    cluster.get_when("gatewayinstances -A", |all| all["items"] == json!([]));
}

/// By kind and name.
fn objects_of(command: &mut Command) -> BTreeMap<String, Value> {
    let all = serde_saphyr::from_multiple::<Value>(&output_of(command)).unwrap();
    all.into_iter().map(|o| (format!("{} {}", o["kind"], o["metadata"]["name"]), o)).collect()
}

#[test]
fn the_chart_has_what_the_kustomize_files_have() {
    let helm = |arguments: &str| {
        let mut helm = Command::new(unpacked("kubernetes/helm"));
        helm.args(arguments.split(' ')).arg(project("conf/kubernetes"));
        helm
    };
    output_of(&mut helm("lint --strict"));
    let mut chart = objects_of(&mut helm("template -n tenbin-system tenbin"));
    for crd in chart.values_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
        let annotations = crd["metadata"].as_object_mut().unwrap().remove("annotations");
        assert_eq!(annotations, Some(json!({"helm.sh/resource-policy": "keep"})));
    }
    let mut kustomize = Command::new(unpacked("kubernetes/kubectl"));
    let mut files = objects_of(kustomize.arg("kustomize").arg(project("conf/kubernetes")));
    files.remove(r#""Namespace" "tenbin-system""#).unwrap();
    assert!(chart.keys().eq(files.keys()), "{:?}", chart.keys());
    chart.iter().for_each(|(name, object)| assert_eq!(*object, files[name], "{name}"));

    let version = output_of(Command::new(binary("tenbin-controller")).arg("--version"));
    let tag = version.replace(' ', ":");
    assert!(json!(files).to_string().contains(&tag), "the image is not {tag}");
    let misspelt = helm("template --set zoen=a.example tenbin").output().unwrap();
    assert!(String::from_utf8(misspelt.stderr).unwrap().contains("zoen"));
}

fn image_of(bundle: &Path) -> Value {
    serde_json::from_slice(&fs::read(bundle.join("config.json")).unwrap()).unwrap()
}

/// Runs what follows as the image's user, in its root.
fn container_on(host: &Host, bundle: &Path) -> Command {
    let (user, mut pod) = (image_of(bundle)["process"]["user"].take(), host.command("unshare"));
    // A change of user clears the signal that would end it with this test. So `timeout` is the
    // namespace's first process, and stays root.
    pod.args(["--pid", "--fork", "--kill-child"]);
    let proc = bundle.join("rootfs/proc");
    fs::create_dir_all(&proc).unwrap();
    pod.arg(format!("--mount-proc={}", proc.display())).args(["timeout", "1h", "chroot"]);
    pod.arg(format!("--userspec={}:{}", user["uid"], user["gid"])).arg(bundle.join("rootfs"));
    pod
}

/// Does a kubelet's work for one Pod of the proxies' Deployment, which is not ready until it has sites.
fn start_proxy_pod(platform: &Platform, bundle: &Path) -> Proxy {
    let (site, cluster) = (&platform.fleet.site, &platform.cluster);
    let mut pod = cluster.get("deployment tenbin-proxy -n edge")["spec"]["template"]["spec"].take();
    let container = pod["containers"][0].take();
    let [config, api, state] = [0, 1, 2].map(|volume| {
        let path = container["volumeMounts"][volume]["mountPath"].as_str().unwrap();
        let folder = bundle.join(format!("rootfs{path}"));
        fs::create_dir_all(&folder).map(|()| folder).unwrap()
    });
    let file = cluster.get("configmap tenbin-proxy -n edge")["data"]["proxy.toml"].take();
    fs::write(config.join("proxy.toml"), file.as_str().unwrap()).unwrap();
    for (from, to) in
        [("proxy-api.pem", "tls.crt"), ("proxy-api.key", "tls.key"), ("token", "token")]
    {
        fs::copy(site.path(from), api.join(to)).unwrap();
    }
    output_of(Command::new("chmod").args(["-R", "a+rX"]).args([config, api]));
    output_of(Command::new("chmod").arg("777").arg(state));

    let host = platform.add_proxy_host(1);
    let mut command = container_on(&host, bundle);
    command
        .args(container["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    command.env(container["env"][0]["name"].as_str().unwrap(), "pod");
    let process = Process::start(&mut command, &site.path("proxy-pod.log"));
    let url = format!(
        "127.0.0.1:{}{}",
        container["ports"][2]["containerPort"], container["readinessProbe"]["httpGet"]["path"]
    );
    let answers =
        |code| host.sh(&format!("curl -so /dev/null -w '%{{http_code}}' {url} || true")) == code;
    wait_until("the Pod to be unready", || answers("503"));

    let mut slice = endpoints("edge/tenbin-proxy", "", &[]);
    slice["endpoints"] =
        json!([{"addresses": [Proxy::address(1)], "conditions": {"ready": false}}]);
    platform.apply([slice]);
    let pool = json!({"spec": {"addresses": null, "serviceRef": {"name": "tenbin-proxy"}}});
    cluster.run(&format!("patch proxypool shared --type=merge -p {pool}"));
    wait_until("the Pod to be ready", || answers("200"));
    Proxy { process, host }
}

/// Does a kubelet's work for the controller's Deployment, with a root that the user can't write to.
fn start_pod(site: &Site, cluster: &Cluster, namespace: &str, bundle: &Path) -> Process {
    let root = bundle.join("rootfs");
    let account = root.join("var/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(&account).unwrap();
    fs::copy(site.path("ca.pem"), account.join("ca.crt")).unwrap();
    fs::write(account.join("namespace"), namespace).unwrap();
    let token = cluster.run(&format!("create token tenbin-controller -n {namespace}"));
    fs::write(account.join("token"), token).unwrap();
    output_of(Command::new("chmod").args(["-R", "a+rX"]).arg(root.join("var")));

    let image = image_of(bundle);
    let deployment = cluster.get(&format!("deployment tenbin-controller -n {namespace}"));
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let words = [&image["process"]["args"], &container["args"]].map(|all| all.as_array().unwrap());
    let mut pod = container_on(&cluster.host, bundle);
    pod.args(words.into_iter().flatten().map(|word| word.as_str().unwrap()));
    pod.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "6443")]);
    pod.env_remove("KUBECONFIG").envs(Cluster::controller_settings(1));
    Process::start(&mut pod, &site.path("pod.log"))
}

#[test]
fn the_chart_installs_and_its_deployments_run_from_the_image_unprivileged() {
    let platform = Platform::installed_by(one_label(), |site| {
        let (archive, bundle) = (site.path("image.tar"), site.path("bundle"));
        output_of(
            Command::new(project("scripts/image")).arg(binary("tenbin-controller")).arg(&archive),
        );
        let unpack = "mkdir image; tar -xf image.tar -C image; umoci unpack --image image:$(umoci list --layout image) bundle";
        output_of(Command::new("sh").args(["-ec", unpack]).current_dir(site.lab.folder()));

        let cluster = Cluster::bare(site);
        let install = "install tenbin -n edge --create-namespace --set defaultServiceClass=network";
        let proxy =
            format!(r#"--set-json=proxy={{"enabled":true,"chassis":{}}}"#, Proxy::senders());
        output_of(cluster.helm(install).arg(proxy).arg(project("conf/kubernetes")));
        cluster.await_crds();
        cluster.give_credentials("edge");
        (start_pod(site, &cluster, "edge", &bundle), cluster)
    });
    let cluster = &platform.cluster;
    let [mut classless, slice] = service("s11", &[11]);
    classless["spec"]["type"] = "LoadBalancer".into();
    platform.apply([classless, slice]);
    let vip = serve(&platform, "a");
    assert_eq!(cluster.await_addresses("a.default", 1), [vip]);
    platform.await_backends("TCP", (platform.ingress("s11")[0], 7), &[Some(11)]);

    let child = |id: &str| fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let id = child(child(&platform.controller.id().to_string()).trim());
    let status = fs::read_to_string(format!("/proc/{}/status", id.trim())).unwrap();
    assert!(
        status.contains("Uid:\t65534\t") && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );

    platform.add_application_class("edge");
    let _proxy = start_proxy_pod(&platform, &platform.fleet.site.path("bundle"));
    assert_eq!(Store::open(&platform).client_seen(platform.fleet.lab()), "203.0.113.10");

    // Or every Gateway's VIP would be forgotten.
    output_of(&mut cluster.helm("uninstall tenbin -n edge"));
    assert_eq!(cluster.get("addressclaims")["items"].as_array().unwrap().len(), 3);
}
