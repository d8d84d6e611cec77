//! What an administrator installs: the roles, the chart and the image.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use serde_json::{Value, json};
use tenbin_lab::{
    Process, Site, binary,
    cluster::{Cluster, Platform, manifests::*},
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

    let image: Value =
        serde_json::from_slice(&fs::read(bundle.join("config.json")).unwrap()).unwrap();
    let deployment = cluster.get(&format!("deployment tenbin-controller -n {namespace}"));
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let words = [&image["process"]["args"], &container["args"]].map(|all| all.as_array().unwrap());
    let user = &image["process"]["user"];
    let mut pod = cluster.host.command("unshare");
    // A change of user would clear the signal that ends it with this test.
    pod.args(["--pid", "--fork", "--kill-child", "chroot"]);
    pod.arg(format!("--userspec={}:{}", user["uid"], user["gid"])).arg(&root);
    pod.args(words.into_iter().flatten().map(|word| word.as_str().unwrap()));
    pod.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "6443")]);
    pod.env_remove("KUBECONFIG").envs(Cluster::controller_settings(1));
    Process::start(&mut pod, &site.path("pod.log"))
}

#[test]
fn the_chart_installs_and_its_deployment_runs_from_the_image_unprivileged() {
    let platform = Platform::installed_by(one_label(), |site| {
        let (archive, bundle) = (site.path("image.tar"), site.path("bundle"));
        output_of(
            Command::new(project("scripts/image")).arg(binary("tenbin-controller")).arg(&archive),
        );
        let unpack = "mkdir image; tar -xf image.tar -C image; umoci unpack --image image:$(umoci list --layout image) bundle";
        output_of(Command::new("sh").args(["-ec", unpack]).current_dir(site.lab.folder()));

        let cluster = Cluster::bare(site);
        let install = "install tenbin -n edge --create-namespace --set defaultServiceClass=network";
        output_of(cluster.helm(install).arg(project("conf/kubernetes")));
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

    let id = fs::read_to_string(format!("/proc/{0}/task/{0}/children", platform.controller.id()));
    let status = fs::read_to_string(format!("/proc/{}/status", id.unwrap().trim())).unwrap();
    assert!(
        status.contains("Uid:\t65534\t") && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );

    // Or every Gateway's VIP would be forgotten.
    output_of(&mut cluster.helm("uninstall tenbin -n edge"));
    assert_eq!(cluster.get("addressclaims")["items"].as_array().unwrap().len(), 2);
}
