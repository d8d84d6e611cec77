//! A policy's `proxyProtocol`, on a chassis that has the feature, lacks it, and has it again, and
//! the later fields on their way from the API server to a chassis.

use std::{fs, io::Read, net::IpAddr};

use serde_json::{Value, json};
use tenbin_lab::{
    Process, Site,
    cluster::{Platform, manifests::*},
    crowd,
    fleet::LABELS,
    output_of,
    plan::{CLIENT, CLIENTS, Family::V4},
    unpacked, wait_for, wait_until,
};

use crate::one_chassis;

/// lb01's API with no `features` in its status, as in the first release.
const OUTDATED: &str = "https://127.0.0.1:8443";
const BLAME: &str = "must be upgraded before it can take `proxyProtocol`";

fn start_outdated_api(site: &Site) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let config = format!(
        "daemon off; master_process off; user root; pid outdated.pid; events {{}}
         http {{
             access_log off; {}
             server {{
                 listen 127.0.0.1:8443 ssl;
                 ssl_certificate apiserver.pem; ssl_certificate_key apiserver.key;
                 proxy_http_version 1.1;
                 location / {{ proxy_pass {url}; }}
                 location /v1/status {{ proxy_pass {url}; sub_filter_types *; sub_filter features unknown; }}
             }}
         }}",
        temporary.concat(),
        url = Site::url(1)
    );
    fs::write(site.path("outdated.conf"), config).unwrap();
    let mut nginx = site.operator.command(unpacked("usr/sbin/nginx"));
    nginx.args(["-e", "stderr", "-c", "outdated.conf", "-p"]).arg(site.lab.folder());
    let nginx = Process::start(&mut nginx, &site.path("outdated.log"));
    wait_until("nginx", || site.operator.listens_on(8443));
    nginx
}

fn set_endpoint(platform: &Platform, url: &str, features: Value) {
    let patch = json!({"spec": {"endpoint": url}});
    platform.cluster.run(&format!("patch dataplane lb01 --type=merge -p {patch}"));
    platform.cluster.get_when("dataplane lb01", |d| d["status"]["tenbin"]["features"] == features);
}

/// The echo server sends the header back.
#[track_caller]
fn assert_gets_header(platform: &Platform, vip: IpAddr) {
    let mut stream = crowd::connect(&platform.fleet.lab().client, (vip, 7).into()).unwrap();
    let mut header = [0; 28];
    stream.read_exact(&mut header).unwrap();
    let address = |at: usize| IpAddr::from(<[u8; 4]>::try_from(&header[at..at + 4]).unwrap());
    assert_eq!([address(16), address(20)], [CLIENTS.host(V4, CLIENT), vip]);
}

/// Waits until lb01 has an instance of this Gateway that `holds`.
#[track_caller]
fn await_instance(platform: &Platform, gateway: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("{gateway} to change on the chassis"), || {
        let read = platform.fleet.site.remote(1).call(async |api| api.slice(LABELS[0]).await);
        let slice = json!(read.unwrap().0);
        let mut all = slice["instances"].as_array().unwrap().iter();
        all.find(|it| it["name"] == format!("default/{gateway}/0") && holds(it)).cloned()
    })
}

/// For the Gateway `plain`, which has TCP port 7 and leads to 198.51.100.140.
fn assert_the_later_fields_arrive(platform: &Platform) {
    let set = |fields: &Value| policy("plain", json!({"tenbin": fields}));
    let shared = json!({
        "balance": "leastFlows", "slowStartSeconds": 5, "translateFamily": true,
        "deniedSources": ["2001:db8:bad::/48"], "perSource": {"maxFlows": 99, "newFlowsPerSecond": 98},
    });
    let mut fields = shared.clone();
    fields["portRanges"] = json!([{"protocol": "TCP", "port": 7, "endPort": 9}]);
    fields["quic"] = json!({"serverIdLength": 1});
    (fields["backupServices"], fields["withdrawWhenDown"]) = (json!(["s11"]), true.into());
    let datagrams = route("UDP", "plain", json!({"name": "plain"}), to("s11"));
    platform.apply([set(&fields), datagrams, gateway("plain", &[("TCP", 7), ("UDP", 7)])]);
    let instance = await_instance(platform, "plain", |it| {
        it["withdrawWhenDown"] == true && it["listeners"][1]["backends"][0].is_object()
    });
    let [tcp, udp] = [0, 1].map(|index| &instance["listeners"][index]);
    for (name, value) in shared.as_object().unwrap() {
        assert_eq!([&tcp[name], &udp[name]], [value; 2], "{name}");
    }
    assert_eq!(json!([tcp["endPort"], tcp["backends"][0]["backup"]]), json!([9, true]));
    assert_eq!([&udp["quic"], &udp["backends"][0]["serverId"]], [&fields["quic"], &json!("8c")]);

    let too_long = set(&json!({"deniedSources": vec!["::1"; 1025]}));
    assert!(platform.cluster.try_apply(too_long).unwrap_err().contains("at most 1024"));
    platform.apply([set(&json!({"preserveSource": true}))]);
    platform.expect("gatewaypolicy plain", "/ancestors/0", &["Accepted=False/Invalid"]);
    let platforms = class_policy(json!({"tenbin": {"preserveSource": true}}));
    platform.apply([platforms, set(&json!({"affinity": "client"}))]);
    await_instance(platform, "plain", |it| {
        let tcp = &it["listeners"][0];
        it["withdrawWhenDown"].is_null()
            && tcp["preserveSource"] == true
            && tcp["affinity"] == "client"
    });
}

#[test]
fn the_field_reaches_only_chassis_that_have_it_and_holds_up_no_other_tenant() {
    let platform = one_chassis();
    let site = &platform.fleet.site;
    let _outdated = start_outdated_api(site);
    let proxied = |gateway| policy(gateway, json!({"tenbin": {"proxyProtocol": "v2"}}));
    platform.apply([proxied("early")].into_iter().chain(echo_gateway("early", "s11")));
    platform.apply(echo_gateway("late", "s11").into_iter().chain(echo_gateway("plain", "s11")));
    let [early, late, plain] = ["early", "late", "plain"].map(|name| platform.vips(name)[0]);
    assert_gets_header(&platform, early);
    let v1 = policy("plain", json!({"tenbin": {"proxyProtocol": "v1"}}));
    assert!(platform.cluster.try_apply(v1).unwrap_err().contains(r#"supported values: "v2""#));

    set_endpoint(&platform, OUTDATED, json!([]));
    platform.apply([proxied("late"), proxied("new")].into_iter().chain(echo_gateway("new", "s11")));
    for (name, reason) in [("early", "Invalid"), ("late", "Invalid"), ("new", "NoResources")] {
        let programmed = format!("Programmed=False/{reason}");
        let gateway = platform.expect(&format!("gateway {name}"), "", &[&programmed]);
        assert!(gateway["status"]["conditions"].to_string().contains(BLAME), "{gateway}");
    }
    // Only the instance that has the field already is left as it was.
    platform.apply([endpoints("s11", "", &[12])]);
    [late, plain].iter().for_each(|&vip| platform.await_backends("TCP", (vip, 7), &[Some(12)]));
    platform.expect("gatewayinstance early-0", "", &["Synced=False/Refused"]);
    assert_eq!(platform.backend_of("TCP", (early, 7).into()), Some(11));
    let slice = output_of(site.tenbin(&[1]).args(["get", LABELS[0]]));
    assert_eq!(slice.matches("proxyProtocol").count(), 1, "{slice}");

    // Nor does the command line send it.
    fs::write(site.path("slice.yaml"), slice).unwrap();
    let push =
        site.tenbin(&[]).env("TENBIN_CHASSIS", OUTDATED).args(["push", "slice.yaml"]).output();
    assert!(String::from_utf8(push.unwrap().stderr).unwrap().contains(BLAME));

    set_endpoint(&platform, &Site::url(1), json!(tenbin_api::features::ALL));
    for name in ["early", "late", "new"] {
        assert_gets_header(&platform, platform.vips(name)[0]);
    }
    assert_the_later_fields_arrive(&platform);
}
