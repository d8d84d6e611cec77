//! What is missing changes nothing on a chassis, unless somebody meant it to go.

use std::net::IpAddr;

use serde_json::json;
use tenbin_lab::{
    cluster::{Cluster, DNS, Platform, manifests::*},
    crowd::Crowd,
    fleet::LABELS,
    output_of, project, wait_until,
};

use crate::{ANCESTOR, Bystander, PARENT, on_chassis, one_chassis, serve};

/// Gateways `b` and `c` in service, on VIPs that a fresh placement would not give them.
struct InService {
    vips: [IpAddr; 2],
    crowd: Crowd,
    changes: usize,
}

/// How often the chassis's log shows a push with another digest than the one before.
fn changes_on_chassis(platform: &Platform) -> usize {
    let log = platform.fleet.chassis(1).process.log();
    let pushes = log.lines().filter(|line| line.contains("pushed"));
    let mut digests: Vec<_> =
        pushes.filter_map(|l| l.split(' ').find(|w| w.starts_with("digest="))).collect();
    digests.dedup();
    digests.len()
}

impl InService {
    fn start(platform: &Platform) -> Self {
        let [c, b] = ["c", "b"].map(|name| serve(platform, name));
        let crowd = Crowd::open(&platform.fleet.lab().client, &[b, c], 7, 20);
        let changes = changes_on_chassis(platform);
        assert!(changes > 1);
        Self { vips: [b, c], crowd, changes }
    }

    #[track_caller]
    fn assert_untouched(&self, platform: &Platform) {
        assert_eq!((self.crowd.roll_call().lost, changes_on_chassis(platform)), (0, self.changes));
        let names = ["b.default", "c.default"].map(|name| platform.cluster.resolve(DNS, name));
        assert_eq!(names.concat(), self.vips);
    }
}

fn await_count(cluster: &Cluster, kind: &str, count: usize) {
    cluster.get_when(kind, |all| all["items"].as_array().is_some_and(|all| all.len() == count));
}

fn install_crds(cluster: &Cluster) {
    output_of(cluster.kubectl("apply -f").arg(project("conf/kubernetes/crds.yaml")));
    cluster.await_crds();
}

#[test]
fn deleting_every_instance_changes_nothing_on_a_chassis() {
    let platform = one_chassis();
    let (cluster, service) = (&platform.cluster, InService::start(&platform));
    let deletes = |kind| cluster.kubectl(&format!("delete {kind} --all")).output().unwrap();
    let refusals = ["gatewayinstances", "addressclaims"].map(|kind| {
        let dry_run = cluster.kubectl(&format!("delete {kind} --all --dry-run=server")).output();
        String::from_utf8(dry_run.unwrap().stderr).unwrap().contains("only tenbin-controller")
    });

    let generation = || platform.fleet.site.remote(1).label(LABELS[0]).generation;
    let before = generation();
    cluster.run("delete validatingadmissionpolicybinding tenbin-controller-only");
    for kind in ["gatewayinstances", "addressclaims"] {
        wait_until("the admission policy to go", || deletes(kind).status.success());
        await_count(cluster, kind, 2);
        platform.expect("gatewayinstance b-0", "", &["Synced=True/Synced"]);
        service.assert_untouched(&platform);
    }
    assert_eq!((refusals, generation()), ([true; 2], before));
}

#[test]
fn deleting_the_controllers_own_crds_changes_nothing_on_a_chassis() {
    const CRDS: [&str; 2] =
        ["gatewayinstances.network.loadbalancing.cycloud.jp", "addressclaims.tenbin.example"];
    let mut platform = one_chassis();
    let service = InService::start(&platform);
    for crd in CRDS {
        platform.cluster.run(&format!("delete crd {crd}"));
        service.assert_untouched(&platform);
        install_crds(&platform.cluster);
        await_count(&platform.cluster, crd, 2);
        service.assert_untouched(&platform);
    }

    // Now only the chassis knows.
    platform.stop_controller();
    platform.cluster.run(&format!("delete crd {}", CRDS.join(" ")));
    platform.controller = platform.cluster.start_controller(1);
    let waiting = platform.expect("gateway b", "", &["Programmed=False/Pending"]);
    assert!(waiting["status"].to_string().contains("AddressClaim"), "{waiting}");
    service.assert_untouched(&platform);
    install_crds(&platform.cluster);
    assert_eq!(["b", "c"].map(|name| platform.vips(name)[0]), service.vips);
    service.assert_untouched(&platform);
}

#[test]
fn deleting_the_crd_of_policies_opens_no_gateway() {
    let mut platform = one_chassis();
    let guard = policy("a", json!({"tenbin": {"allowedSources": ["203.0.113.0/25"]}}));
    platform.apply([guard.clone()]);
    let (_, bystander) = (serve(&platform, "a"), Bystander::new(&platform));
    let before = on_chassis(&platform, "default/a/0");

    platform.cluster.run("delete crd cycloudgatewaypolicies.loadbalancing.cycloud.jp");
    bystander.assert_follows_endpoints(&platform);
    platform.restart_controller("");
    install_crds(&platform.cluster);
    platform.expect("gateway a", "", &["Programmed=False/Invalid"]);
    bystander.assert_follows_endpoints(&platform);
    assert_eq!(on_chassis(&platform, "default/a/0"), before);

    platform.apply([guard]);
    platform.expect("gatewaypolicy a", ANCESTOR, &["Accepted=True/Accepted"]);
    platform.vips("a");
    platform.cluster.run("delete gatewaypolicy a");
    wait_until("it to open", || on_chassis(&platform, "default/a/0") != before);
}

#[test]
fn a_kind_that_is_not_installed_is_taken_up_when_it_appears() {
    let mut platform = one_chassis();
    platform.stop_controller();
    let kinds =
        ["udproutes", "referencegrants"].map(|kind| format!("{kind}.gateway.networking.k8s.io"));
    platform.cluster.run(&format!("delete crd {}", kinds.join(" ")));
    platform.controller = platform.cluster.start_controller(1);
    let vip = serve(&platform, "a");
    assert_eq!(platform.cluster.ask_controller("/readyz"), "ready\n200");

    platform.cluster.install_gateway_api();
    platform.cluster.await_crds();
    let udp = route("UDP", "a", json!({"name": "a"}), to("s12"));
    platform.apply([gateway("a", &[("TCP", 7), ("UDP", 7)]), udp]);
    platform.expect("udproute a", PARENT, &["Accepted=True/Accepted"]);
    platform.await_backends("UDP", (vip, 7), &[Some(12)]);
}
