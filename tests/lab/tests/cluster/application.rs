//! HTTPS through chassis and proxies.

use std::{collections::BTreeSet, fs};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};
use tenbin_lab::{
    TOKEN,
    cluster::{Platform, Proxy, Store, manifests::*},
    fleet::Layout,
    output_of,
    plan::{CLIENT, CLIENTS, Family::V4},
    wait_until,
};

use crate::{AS_CONTROLLER, PARENT, on_chassis, one_chassis};

fn client() -> String {
    CLIENTS.host(V4, CLIENT).to_string()
}

#[test]
fn the_backend_sees_the_client_and_a_download_and_a_websocket_outlive_their_chassis() {
    let mut platform = Platform::new(Layout::n_plus_one());
    platform.await_targets();
    let _proxies = platform.with_proxies(2);
    let store = Store::open(&platform);
    let lab = platform.fleet.lab();
    assert_eq!(store.client_seen(lab), client());
    let mut redirected = store.curl(lab, "http", "/client");
    redirected.args(["--location", "--header", "X-Forwarded-For: 192.0.2.1"]);
    assert_eq!(output_of(&mut redirected), client());

    let leader = platform.fleet.next_hops(store.vip).pop_first().unwrap();
    platform.fleet.await_holders(&[store.vip], &[leader, 3]);
    platform.fleet.await_sync(3, 2);
    let (mut socket, download) = (store.open_websocket(lab), store.begin_download(lab));
    socket.assert_echoes("before");
    platform.fleet.stop(leader, SIGKILL);
    socket.assert_echoes("after");
    download.finish(platform.fleet.lab());
    assert_eq!(store.client_seen(platform.fleet.lab()), client());
}

/// Waits until the chassis has these proxies, each with its weight.
#[track_caller]
fn await_weights(platform: &Platform, wanted: &[(u8, u64)]) {
    let wanted: Vec<_> =
        wanted.iter().map(|&(n, weight)| (json!(Proxy::address(n)), weight)).collect();
    wait_until(&format!("the weights {wanted:?}"), || {
        let instance = on_chassis(platform, "default/store/0");
        let backends = instance["listeners"][0]["backends"].as_array().into_iter().flatten();
        backends
            .map(|it| (it["address"].clone(), it["weight"].as_u64().unwrap_or(1)))
            .eq(wanted.clone())
    });
}

#[test]
fn proxies_come_and_go_and_the_controller_loses_its_ledger_with_no_failed_request() {
    let platform = one_chassis();
    let mut proxies = platform.with_proxies(2);
    let (store, lab, cluster) = (Store::open(&platform), platform.fleet.lab(), &platform.cluster);
    store.under_load(lab, || {
        proxies.iter().for_each(Proxy::await_requests);
        // The third is in the pool before it runs, and the first after it has ended.
        platform.set_pool(&[1, 2, 3]);
        proxies.push(platform.start_proxy(3));
        proxies[2].await_requests();
        proxies[0].process.signal(SIGTERM);
        assert!(proxies[0].process.wait().success());
        platform.apply([endpoints("store", "", &[12])]);
        await_weights(&platform, &[(1, 0), (2, 1), (3, 1)]);
        platform.vips("store");

        let mut sockets = vec![];
        wait_until("a WebSocket through the second", || {
            sockets.push(store.open_websocket(lab));
            !proxies[1].host.sh("ss -Htn state established dport = :8081").is_empty()
        });
        platform.set_pool(&[3]);
        await_weights(&platform, &[(1, 0), (2, 0), (3, 1)]);
        sockets.iter_mut().for_each(|socket| socket.assert_echoes("draining"));
        cluster.run(r#"patch proxypool shared --type=merge -p {"spec":{"drainSeconds":0}}"#);
        await_weights(&platform, &[(3, 1)]);

        cluster.run("delete configmap tenbin-ledger -n tenbin-system");
        cluster.get_when("proxypool shared", |pool| {
            pool["status"]["proxies"][0]["state"] == "Foreign"
        });
        platform.apply([endpoints("store", "", &[13])]);
        platform.expect("dataplanetarget target01", "", &["Ready=False/ForeignSlice"]);
        let backend = || output_of(&mut store.curl(lab, "https", "/"));
        assert!(backend().starts_with("backend12"));
        cluster.run("annotate dataplanetarget,proxypool --all tenbin.example/adopt=true");
        wait_until("the change to arrive", || backend().starts_with("backend13"));
        proxies[2].await_requests();
    });
}

#[test]
fn only_named_secrets_are_read_and_no_key_or_proxy_is_exposed() {
    let mut platform = one_chassis();
    platform.stop_controller();
    platform.controller = platform.cluster.start_verbose_controller();
    let proxies = platform.with_proxies(1);
    let (store, site, cluster) = (Store::open(&platform), &platform.fleet.site, &platform.cluster);
    let line_of =
        |file| fs::read_to_string(site.path(file)).unwrap().lines().nth(2).unwrap().to_owned();
    let mut secrets = vec![TOKEN.to_owned(), line_of("store.key")];

    // The watch that is open brings one renewal, and without that right a poll brings the next.
    let await_certificate = || {
        let renewed = line_of("store.pem");
        wait_until("the renewed certificate", || {
            output_of(store.curl(&site.lab, "https", "/").args(["--write-out", "%{certs}"]))
                .contains(&renewed)
        });
    };
    let only_get = r#"[{"op":"replace","path":"/rules/0/verbs","value":["get"]}]"#;
    cluster.run(&format!("patch clusterrole tenbin-certificate-reader --type=json -p {only_get}"));
    Store::issue_certificate(&platform, &store.name);
    secrets.push(line_of("store.key"));
    await_certificate();
    Store::issue_certificate(&platform, &store.name);
    secrets.push(line_of("store.key"));

    // A key where a certificate belongs, a Secret with no grant, and endpoints that are a proxy.
    cluster.run(
        "create secret generic swapped --from-file=tls.crt=store.key --from-file=tls.key=store.key",
    );
    cluster.run("create secret tls theirs -n other --cert=store.pem --key=store.key");
    let mut odd = gateway("odd", &[("HTTPS", 1), ("HTTPS", 2), ("TCP", 7), ("HTTP", 80)]);
    odd["spec"]["gatewayClassName"] = "application".into();
    odd["spec"]["infrastructure"] = json!({"labels": {"team": "odd"}});
    odd["spec"]["listeners"][0]["tls"] = json!({"certificateRefs": [{"name": "swapped"}]});
    odd["spec"]["listeners"][1]["tls"] =
        json!({"certificateRefs": [{"namespace": "other", "name": "theirs"}]});
    let [inward, mut slice] = service("inward", &[]);
    slice["endpoints"] = json!([{"addresses": [Proxy::address(1)]}]);
    slice["ports"][0]["port"] = 7080.into();
    let routes =
        ["TCP", "HTTP"].map(|kind| route(kind, "odd", json!({"name": "odd"}), to("inward")));
    platform.apply([inward, slice, odd].into_iter().chain(routes));
    platform.expect("gateway odd", "/listeners/0", &["ResolvedRefs=False/InvalidCertificateRef"]);
    platform.expect("gateway odd", "/listeners/1", &["ResolvedRefs=False/RefNotPermitted"]);
    for route in ["tcproute odd", "httproute odd"] {
        platform.expect(route, PARENT, &["ResolvedRefs=False/RefNotPermitted"]);
    }
    platform.await_backends("TCP", (platform.vips("odd")[0], 7), &[None]);

    // Its alias is the only kind of Service that the controller may write.
    cluster.get_when("service gateway-odd", |alias| alias["metadata"]["labels"]["team"] == "odd");
    let refusal =
        cluster.kubectl(&format!("label service store a=b {AS_CONTROLLER}")).output().unwrap();
    assert!(String::from_utf8(refusal.stderr).unwrap().contains("only the aliases"));

    await_certificate();

    let audit = fs::read_to_string(site.path("audit.log")).unwrap();
    let requests = audit.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let ours = requests
        .clone()
        .filter(|it| it["user"]["username"].as_str().unwrap().ends_with(":tenbin-controller"));
    let times = |is_watch: bool| {
        let on_store = requests.clone().filter(move |it| {
            let verbs: &[&str] = if is_watch { &["watch"] } else { &["create", "patch", "update"] };
            it["objectRef"]["name"] == "store" && verbs.iter().any(|verb| it["verb"] == *verb)
        });
        on_store
            .map(|it| ["requestReceivedTimestamp", "stageTimestamp"].map(|at| it[at].to_string()))
    };
    let saw_a_write =
        |[opened, ended]: [String; 2]| times(false).any(|[at, _]| opened < at && at < ended);
    assert!(times(true).any(saw_a_write));
    let read = ours.filter(|it| it["verb"] != "create").map(|it| {
        format!("{}/{}", it["objectRef"]["namespace"], it["objectRef"]["name"]).replace('"', "")
    });
    let own = ["chassis", "ledger", "proxy"].map(|name| format!("tenbin-system/tenbin-{name}"));
    let needed = own.into_iter().chain(["default/store".into(), "default/swapped".into()]);
    assert_eq!(read.collect::<BTreeSet<_>>(), needed.collect());

    let objects =
        cluster.run("get -A -o json tenbin,gateways,httproutes,services,configmaps,events");
    for text in [objects, platform.controller.log(), proxies[0].process.log(), cluster.metrics().0]
    {
        assert!(!text.is_empty() && secrets.iter().all(|secret| !text.contains(secret)));
    }
    let manual = include_str!("../../../../docs/metrics.md");
    cluster.metrics().assert_documented_in(manual.split_once("## The controller").unwrap().1);
}
