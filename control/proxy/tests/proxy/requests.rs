//! What a backend and the log are told of a request, and what the proxy answers by itself.

use serde_json::{Value, json};
use tenbin_lab::{project, wait_until};

use crate::rig::{Backend, HTTP, Rig, http2, rule, site};

#[test]
fn the_route_and_the_backend_see_the_same_path() {
    let [public, admin] = ["public", "admin"].map(Backend::named);
    let rig = Rig::serving(json!([site(json!([rule("/", &public), rule("/admin", &admin)]))]));
    for target in
        ["/public/../admin", "/public/%2e%2e/admin", "//admin", "/%61dmin", "/./admin", "/../admin"]
    {
        assert_eq!(
            (&*rig.get(target).text(), admin.last().target()),
            ("admin", "/admin"),
            "{target}"
        );
    }
    for target in [
        "/admin;x",
        "/public%2F..%2Fadmin",
        "/public/..;/admin",
        "/admin%2fx",
        "/public\\..\\admin",
        "/%",
        "/a%00",
        "/a#b",
    ] {
        assert_eq!(rig.get(target).outcome(), "400 http_request_error", "{target}");
    }
    assert_eq!(public.targets(), [""; 0]);
    for target in ["/administer", "/files/a%2Fb;v=1?next=/../%zz"] {
        assert_eq!((&*rig.get(target).text(), public.last().target()), ("public", target));
    }
}

#[tokio::test]
async fn a_host_is_found_in_any_spelling_and_two_are_refused() {
    let backend = Backend::named("shop");
    let mut shop = site(json!([rule("/", &backend)]));
    shop["routes"][0]["hostnames"] = json!(["shop.example"]);
    let rig = Rig::serving(json!([shop]));
    for host in ["SHOP.Example", "shop.example:8080", "shop.example.", "Shop.Example.:80"] {
        assert_eq!(rig.connect().get(host, "/").text(), "shop", "{host}");
    }
    assert_eq!(rig.connect().get("other.example", "HTTP://shop.example?a").text(), "shop");
    assert_eq!((backend.last().target(), &*backend.last().header("host")), ("/?a", "shop.example"));
    assert_eq!(
        rig.connect().get("shop.example", "http://other.example/").outcome(),
        "404 destination_not_found"
    );
    for hosts in [
        "Host: shop.example\r\nHost: shop.example\r\n",
        "",
        "Host: a@shop.example\r\n",
        "Host: shop.example/a\r\n",
        "Host:\r\n",
    ] {
        assert_eq!(rig.ask(format!("GET / HTTP/1.1\r\n{hosts}\r\n")).status(), 400, "{hosts:?}");
    }
    let client = rig.h2c().await;
    for (host, outcome) in [("other.example", "400 http_request_error"), ("SHOP.example", "200")] {
        let request = http2::request("GET", "http://shop.example/", &[("host", host)]);
        assert_eq!(http2::ask(&client, request).await.outcome(), outcome);
    }
}

#[test]
fn a_backend_can_trust_what_the_proxy_sets() {
    let backend = Backend::named("ok");
    let mut shop = site(json!([rule("/", &backend)]));
    let rig = Rig::serving(json!([shop]));
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let request = format!(
        "GET /pay?token=secret HTTP/1.1\r\nHost: shop.example\r\nX-Forwarded-For: 192.0.2.1\r\nX_Forwarded_For: 192.0.2.2\r\n\
         x.forwarded-proto: https\r\nForwarded: for=192.0.2.3\r\nX-Real-IP: 192.0.2.4\r\nX-Forwarded-Host: evil\r\n\
         X-Request-Id: mine\r\nClient_Cert: :AA==:\r\nTenbin-Identity: me\r\nProxy: evil\r\nX-Hop: 1\r\n\
         Connection: X-Forwarded-Proto, X-Request-ID, Host, x-hop\r\ntraceparent: {parent}\r\nUser-Agent: a\"\\b\r\n\r\n"
    );
    let id = rig.ask(&request).header("x-request-id");
    let headers: Vec<_> =
        backend.last().headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let expected = [
        "host: shop.example",
        &format!("traceparent: {parent}"),
        "user-agent: a\"\\b",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-proto: http",
        &format!("x-request-id: {id}"),
        "cdn-loop: tenbin",
    ];
    assert_eq!(headers, expected);

    let mut line = rig.logged("requestId", &id);
    for varying in ["time", "client", "durationSeconds"] {
        line.as_object_mut().unwrap().remove(varying).unwrap();
    }
    let expected = json!({
        "requestId": id, "traceId": parent[3..35], "destination": rig.at(HTTP), "protocol": "HTTP/1.1",
        "method": "GET", "host": "shop.example", "path": "/pay", "site": "shop", "route": "web", "rule": "0",
        "endpoint": backend.address, "attempts": 1, "status": 200, "receivedBytes": 0, "sentBytes": 2,
        "userAgent": "a\"\\b",
    });
    assert_eq!(line, expected);

    rig.ask("GET / HTTP/1.1\r\nHost: a\r\nConnection: X-Forwarded-For\r\n\r\n");
    assert_eq!(backend.last().header("x-forwarded-for"), "127.0.0.1");
    shop["trustedProxies"] = json!(["127.0.0.1"]);
    rig.put(json!([shop]));
    rig.ask(&request);
    assert_eq!(backend.last().header("x-forwarded-for"), "192.0.2.1, 127.0.0.1");
}

#[test]
fn filters_apply_on_the_wire_and_a_stuck_mirror_holds_up_nobody() {
    let (backend, stuck) = (Backend::named("ok"), Backend::with(|_, _| true));
    let header = |name, value| json!([{"name": name, "value": value}]);
    let mut filtered = rule("/api", &backend);
    filtered["filters"] = json!([
        {"type": "URLRewrite", "urlRewrite": {"hostname": "inner", "path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/v2"}}},
        {"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": header("X-Tier", "gold")}},
        {"type": "ResponseHeaderModifier", "responseHeaderModifier": {"add": header("X-Served", "yes")}},
        {"type": "RequestMirror", "requestMirror": {"backend": stuck.reference()}},
        {"type": "RequestMirror", "requestMirror": {"backend": Backend::absent().reference()}},
    ]);
    let moved = json!({"filters": [{"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 308}}]});
    let rig = Rig::serving(json!([site(json!([filtered, moved]))]));

    let post = |bytes| {
        format!(
            "POST /api/a?b HTTP/1.1\r\nHost: a\r\nX-Tier: tin\r\nContent-Length: {bytes}\r\n\r\n{}",
            "x".repeat(bytes)
        )
    };
    assert_eq!(rig.ask(post(100_000)).header("x-served"), "yes");
    wait_until("the copy", || !stuck.seen().is_empty());
    for seen in [backend.last(), stuck.last()] {
        assert_eq!(
            [seen.target(), &seen.header("host"), &seen.header("x-tier")],
            ["/v2/a?b", "inner", "gold"]
        );
        assert_eq!(seen.body.len(), 100_000);
    }
    assert_eq!(rig.ask(post(2 << 20)).status(), 200);
    wait_until("the lost copies to be counted", || rig.count("dropped_mirrors_total", &[]) == 3);
    assert_eq!(stuck.seen().len(), 1);
    assert_eq!(rig.logged("route", "web")["path"], "/api/a");

    let answer = rig.get("/a?b");
    assert_eq!((answer.status(), &*answer.header("location")), (308, "https://shop.example/a?b"));
}

#[test]
fn each_error_of_the_proxys_says_which_it_is_and_is_counted() {
    let [silent, rude] = [true, false].map(|goes_on| Backend::with(move |_, _| goes_on));
    let with = |prefix, key: &str, value: Value| {
        let mut rule = rule(prefix, &silent);
        rule[key] = value;
        rule
    };
    let mut shop = site(json!([
        rule("/refused", &Backend::absent()),
        rule("/rude", &rude),
        with("/none", "backends", json!([])),
        with("/invalid", "backends", json!([{"invalid": true}])),
        with("/empty", "backends", json!([{"endpoints": []}])),
        with("/request", "timeouts", json!({"request": "50ms"})),
        with("/attempt", "timeouts", json!({"backendRequest": "50ms"})),
        rule("/silent", &silent),
    ]));
    let name = "a \"b\" \\ {c}";
    (shop["name"], shop["limits"]) = (json!(name), json!({"responseTimeout": "100ms"}));
    let rig = Rig::serving(json!([shop]));
    let mut client = rig.connect();
    for (target, outcome) in [
        ("/nothing", "404 destination_not_found"),
        ("/refused", "502 connection_refused"),
        ("/rude", "502 connection_terminated"),
        ("/none", "500 proxy_configuration_error"),
        ("/invalid", "500 proxy_configuration_error"),
        ("/empty", "503 destination_unavailable"),
        ("/request", "504 http_response_timeout"),
        ("/attempt", "504 http_response_timeout"),
        ("/silent", "504 http_response_timeout"),
    ] {
        assert_eq!(client.get("a", target).outcome(), outcome, "{target}");
    }
    assert_eq!(rig.logged("path", "/silent")["site"], name);
    let (metrics, site) = (rig.metrics(), ("site", r#"a \"b\" \\ {c}"#));
    assert_eq!(
        metrics.sum("proxy_requests_total", &[site, ("route", "web"), ("status", "504")]),
        3
    );
    assert_eq!(
        metrics
            .sum("proxy_errors_total", &[site, ("route", ""), ("error", "destination_not_found")]),
        1
    );
    assert_eq!(metrics.sum("proxy_response_seconds_count", &[site]), 9);
    assert!(metrics.sum("proxy_response_seconds_bucket", &[site, ("le", "0.025")]) <= 6);

    rig.put(json!([]));
    assert!(!rig.metrics().0.contains("route="));
}

#[test]
fn the_example_answers_as_it_is() {
    let mut rig = Rig::new();
    let own = |name| {
        std::fs::read_to_string(project(name)).unwrap().replace("127.0.0.1", &rig.ip.to_string())
    };
    rig.write("proxy.toml", own("conf/proxy/example.toml").replace("../../target/proxy", "state"));
    rig.write("sites.yaml", own("conf/proxy/sites.yaml"));
    rig.start();
    assert_eq!(rig.get("/hello").text(), "ok\n");
    assert_eq!(rig.get("/old/a").header("location"), "http://shop.example:8080/new/a");
    wait_until("the log on standard output", || rig.process().log().contains(r#""rule":"moved""#));
}

#[test]
fn a_rule_that_leads_back_to_the_proxy_goes_round_only_a_few_times() {
    let rig = Rig::new();
    let hide =
        json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"remove": ["CDN-Loop"]}});
    let rules = json!([{"filters": [hide], "backends": [{"endpoints": [rig.at(HTTP)]}]}]);
    let rig = rig.started(json!([site(rules)]));
    assert_eq!(rig.get("/").outcome(), "502 proxy_loop_detected");
    wait_until("each to be counted", || rig.count("requests_total", &[]) == 6);
}
