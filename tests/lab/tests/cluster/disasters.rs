//! The loss of the leader, of the API server, and of the whole cluster.

use std::{collections::BTreeSet, fs, thread};

use nix::sys::signal::Signal::SIGKILL;
use tenbin_lab::{
    Process,
    cluster::{Cluster, DNS, Platform, SECONDARY, ZONE, addresses_of, manifests::*},
    crowd::Crowd,
    fleet::{LABELS, Layout},
    unpacked, wait_until,
};

#[test]
fn the_leader_is_killed_in_the_middle_of_a_hundred_creations() {
    let roomy = |half: u8| {
        format!(
            "[[labels]]\nname = '{}'\nvip_ranges = ['2001:db8::{half}:0/112']\n",
            LABELS[usize::from(half)]
        )
    };
    let platform = Platform::new(Layout {
        holdings: vec![vec![roomy(0)], vec![roomy(1)]],
        has_sync: false,
        ..Layout::n_plus_one()
    });
    let cluster = &platform.cluster;
    platform.await_targets();
    let _follower = cluster.start_controller(2);
    let instances = || {
        [1, 2]
            .map(|n: u8| platform.fleet.site.remote(n).label(LABELS[usize::from(n) - 1]).instances)
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            platform.apply((0..100).map(|number| gateway(&format!("g{number}"), &[("TCP", 7)])))
        });
        wait_until("a few instances", || instances()[0] >= 5);
        platform.controller.signal(SIGKILL);
        assert!(instances()[0] < 50, "it was killed too late");
    });

    let all = cluster.get_when("gateways", |all| {
        all["items"].as_array().unwrap().iter().all(|g| !addresses_of(g).is_empty())
    });
    let vips: BTreeSet<_> =
        all["items"].as_array().unwrap().iter().flat_map(addresses_of).collect();
    wait_until("every instance", || instances() == [50, 50]);
    let count = |kind| cluster.get(kind)["items"].as_array().unwrap().len();
    assert_eq!([vips.len(), count("addressclaims"), count("gatewayinstances")], [100; 3]);
}

fn start_secondary(platform: &Platform) -> Process {
    let (folder, (address, port)) = (platform.fleet.lab().folder(), SECONDARY);
    let config = format!(
        "server:\n ip-address: {address}@{port}\n username: \"\"\n chroot: \"\"\n database: \"\"\n server-count: 1\n zonesdir: \"{0}\"\n \
         pidfile: \"\"\n xfrdfile: \"\"\n zonelistfile: \"{0}/zones\"\n xfrdir: \"{0}\"\nremote-control:\n control-enable: no\n\
         zone:\n name: {ZONE}\n allow-notify: 127.0.0.1 NOKEY\n request-xfr: 127.0.0.1@{DNS} NOKEY\n",
        folder.display()
    );
    fs::write(folder.join("nsd.conf"), config).unwrap();
    // It forks, and a PID namespace of its own ends its children with it.
    let mut nsd = platform.cluster.host.command("unshare");
    nsd.args(["--pid", "--fork", "--kill-child"]).arg(unpacked("usr/sbin/nsd")).args(["-d", "-c"]);
    Process::start(nsd.arg(folder.join("nsd.conf")), &folder.join("nsd.log"))
}

#[test]
fn a_lost_cluster_takes_neither_the_traffic_nor_the_names_nor_the_vips() {
    let mut platform = Platform::new(Layout::n_plus_one());
    let _secondary = start_secondary(&platform);
    let tenants = |platform: &Platform, names: &[&str]| {
        platform.apply(service("app", &[11]).into_iter().chain([endpoints("app", "-2", &[12])]));
        names.iter().for_each(|name| platform.apply(echo_gateway(name, "app")));
    };
    let names = ["a", "b", "c"];
    tenants(&platform, &names);
    let vips = names.map(|name| platform.vips(name));
    let by_name = |platform: &Platform, port| {
        names.map(|name| platform.cluster.resolve(port, &format!("{name}.default")))
    };
    wait_until("the secondary", || by_name(&platform, SECONDARY.1) == vips);
    vips.iter()
        .for_each(|vips| platform.await_backends("TCP", (vips[0], 7), &[Some(11), Some(12)]));
    let crowd = Crowd::open(&platform.fleet.lab().client, &vips.concat(), 7, 60);
    let spare =
        |platform: &Platform| LABELS.map(|label| platform.fleet.site.remote(3).label(label));
    let digests = spare(&platform).map(|label| label.digest);

    // A controller that may not see the endpoints has a partial view, and pushes none of it.
    let rule = |verb: &str| {
        format!(
            r#"patch clusterrole tenbin-controller --type=json -p [{{"op":"replace","path":"/rules/1/verbs","value":[{verb}]}}]"#
        )
    };
    platform.stop_controller();
    platform.cluster.run(&rule(r#""get""#));
    let generations = spare(&platform).map(|label| label.generation);
    platform.controller = platform.cluster.start_controller(1);
    wait_until("it to lead", || platform.controller.log().contains("leading"));
    assert_eq!(
        (crowd.roll_call().lost, spare(&platform).map(|label| label.generation)),
        (0, generations)
    );
    platform.cluster.run(&rule(r#""list","watch""#));
    wait_until("its first push", || spare(&platform)[0].generation > generations[0]);
    wait_until("its zone", || by_name(&platform, DNS) == vips);

    platform.cluster.stop();
    wait_until("it to stand down", || platform.controller.log().contains("no longer leading"));
    assert_eq!(by_name(&platform, DNS), vips);
    platform.controller.signal(SIGKILL);
    assert_eq!((by_name(&platform, SECONDARY.1), crowd.roll_call().lost), (vips.clone(), 0));

    // In another order, so that a fresh placement would give other VIPs.
    platform.cluster.start_blank();
    platform.controller = platform.cluster.start_controller(1);
    platform.cluster.apply(Cluster::example("fleet"));
    tenants(&platform, &["c", "b", "a"]);
    platform.expect("dataplanetarget target01", "", &["Ready=False/ForeignSlice"]);
    platform.expect("gateway a", "", &["Programmed=False/Pending"]);
    wait_until("the old names", || by_name(&platform, DNS) == vips);
    let old_owner = spare(&platform)[0].owner.clone();

    platform.cluster.run("annotate dataplanetarget --all tenbin.example/adopt=true");
    wait_until("the takeover", || {
        assert_eq!(by_name(&platform, DNS), vips);
        spare(&platform).iter().all(|label| label.owner != old_owner)
    });
    assert_eq!(names.map(|name| platform.vips(name)), vips);
    assert_eq!((spare(&platform).map(|label| label.digest), crowd.roll_call().lost), (digests, 0));

    // A backup that is restored has an older ledger.
    platform.cluster.get_when("dataplanetarget target01", |found| {
        found["metadata"]["annotations"]["tenbin.example/adopt"].is_null()
    });
    platform.stop_controller();
    platform.cluster.run(r#"patch configmap tenbin-ledger -n tenbin-system -p {"data":{"generation.dataplane1":"1"}}"#);
    platform.controller = platform.cluster.start_controller(1);
    platform.expect("dataplanetarget target01", "", &["Ready=False/ForeignSlice"]);
}
