//! `tenbin` and Prometheus against running proxies.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};
use tenbin_lab::{
    Metrics, Options, Process, Prometheus, Site, binary, output_of, wait_for, wait_until,
};

use crate::{
    cli::{assert_fails, json_of},
    on_call::assert_queries_have_data,
    start,
};

const MANUAL: &str = include_str!("../../../../docs/proxy-metrics.md");
const ODD_NAME: &str = "shop \"a\\\"} 1 \u{202e}";

/// On the operator's host, at the address 127.0.0.`number`.
pub(crate) fn start_proxy(site: &Site, number: u8) -> Process {
    let (name, at) = (format!("px{number}"), format!("127.0.0.{number}"));
    site.authority.issue(&site.path(format!("{name}-api")), "tenbin-proxy");
    let config = format!(
        "name = '{name}'\nstate_dir = '{name}'\nthreads = 1\naccess_log = '{name}.jsonl'\n\
         [[listen]]\naddress = '{at}:80'\n[[listen]]\naddress = '{at}:81'\n\
         [api]\nlisten = '{at}:7443'\ncertificate = '{name}-api.pem'\nkey = '{name}-api.key'\n\
         token_file = 'token'\n[metrics]\nlisten = '{at}:9465'\n"
    );
    let file = site.path(format!("{name}.toml"));
    fs::write(&file, config).unwrap();
    let mut proxy = site.operator.command(binary("tenbin-proxy"));
    let process =
        Process::start(proxy.arg("--config").arg(file), &site.path(format!("{name}.log")));
    wait_until("the proxy", || process.log().contains("listening on"));
    process
}

pub(crate) fn push_to_first(site: &Site, sites: &str) {
    fs::write(site.path("sites.json"), sites).unwrap();
    let mut push = site.operator.command(binary("tenbin"));
    push.current_dir(site.lab.folder()).args(["push", "--socket", "px1/api.sock", "sites.json"]);
    output_of(&mut push);
}

/// A site whose route `bad` has a fault, and whose route `dead` has nothing behind it.
fn write_sites(site: &Site, generation: u64) {
    site.authority.issue(&site.path("shop"), "shop.example");
    let certificates = json!([{"certificateFile": "shop.pem", "keyFile": "shop.key"}]);
    let listeners = json!([
        {"name": "http", "port": 80, "protocol": "HTTP"},
        {"name": "https", "port": 443, "protocol": "HTTPS", "certificates": certificates},
    ]);
    let route = |name, kind, path, endpoints: &[&str]| {
        let matches = json!([{"path": {"type": kind, "value": path}}]);
        json!({"name": name, "rules": [{"matches": matches, "backends": [{"endpoints": endpoints}]}]})
    };
    let routes = [
        route("web", "Exact", "/livez", &["127.0.0.1:9465"]),
        route("dead", "PathPrefix", "/", &["127.0.0.1:1", "127.0.0.1:2"]),
        route("bad", "RegularExpression", "(", &[]),
    ];
    let sites = json!([{"name": ODD_NAME, "listeners": listeners, "routes": routes}]);
    let document = json!({"owner": "us", "generation": generation, "sites": sites});
    fs::write(site.path("sites.json"), document.to_string()).unwrap();
}

#[test]
fn status_push_get_and_explain_work_over_a_pool_beside_a_chassis() {
    let (site, _chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    let _proxies = [1, 2].map(|number| start_proxy(&site, number));
    let tenbin = |arguments: &str| {
        let mut tenbin = site.tenbin(&[1]);
        tenbin.env("TENBIN_SERVER_NAME", "tenbin-proxy").args(arguments.split(' '));
        tenbin
    };
    let pool = |arguments| tenbin(&format!("--proxy 127.0.0.1:7443,127.0.0.2:7443 {arguments}"));
    let local = |arguments: &str| {
        let mut tenbin = tenbin(&format!("--socket px1/api.sock {arguments}"));
        tenbin.env_remove("TENBIN_CHASSIS");
        tenbin
    };
    let each = |list: &Value, pointer| -> Value {
        list.as_array().unwrap().iter().map(|one| one.pointer(pointer).unwrap().clone()).collect()
    };

    write_sites(&site, 2);
    let said = output_of(&mut local("push sites.json"));
    assert!(said.contains("Warning: px1: site") && !said.contains('\u{202e}'), "{said}");
    let status = json_of(&mut pool("status"));
    assert_eq!(each(&status["chassis"], "/chassis"), json!(["lb01"]));
    assert_eq!(each(&status["proxies"], "/status/state"), json!(["serving", "empty"]));
    assert_eq!(each(&status["findings"], "/kind"), json!(["proxyDigestsDiffer", "siteFault"]));
    assert_fails(&mut pool("get"), "the sites differ, so ask one proxy");

    let checked = assert_fails(&mut tenbin("check --json sites.json"), "route \"bad\"");
    let digest = &serde_json::from_str::<Value>(&checked).unwrap()["digest"];
    let pushed = json_of(&mut pool("push sites.json"));
    assert_eq!(each(&pushed, "/written/digest"), json!([digest, digest]));
    let said = output_of(&mut pool("status"));
    assert!(said.contains("Warning: px1, px2: site") && said.contains("owned by us"), "{said}");
    assert!(!said.contains("differ") && !said.contains('\u{202e}'), "{said}");
    let got = output_of(&mut pool("get"));
    assert!(got.contains("BEGIN CERTIFICATE") && !got.contains("PRIVATE"));
    assert_eq!(json_of(&mut pool("get"))["sites"][0]["name"], ODD_NAME);
    // It has no keys, so pushing it back would take them away.
    fs::write(site.path("got.yaml"), got).unwrap();
    assert_fails(&mut pool("push got.yaml"), "listeners[1].certificates[0]");

    let offline = json_of(&mut tenbin("explain --sites sites.json https://shop.example/livez"));
    let live = json_of(&mut pool("explain https://shop.example/livez"));
    assert_eq!(each(&live, "/explanation"), json!([offline, offline]));
    let said = output_of(&mut pool("explain https://shop.example/livez"));
    assert!(said.starts_with("Proxy     px1, px2\n") && said.contains("Route     web"), "{said}");

    write_sites(&site, 1);
    assert_fails(&mut pool("push sites.json"), "generation 1 is lower");
    assert_fails(&mut pool("push sites.json --takeover --if-match 00"), "is now");
    json_of(&mut pool("push sites.json --takeover --dry-run"));
    let stamps = |field| each(&json_of(&mut pool("status"))["proxies"], field);
    assert_eq!(
        (stamps("/status/generation"), stamps("/status/pushes")),
        (json!([2, 2]), json!([2, 1]))
    );
    let printed = &digest.as_str().unwrap()[..12];
    json_of(pool("push sites.json --takeover --if-match").arg(printed));
    let mut late = site.operator.command("curl");
    late.current_dir(site.lab.folder()).args([
        "-s",
        "--unix-socket",
        "px2/api.sock",
        "-X",
        "PATCH",
        "--json",
        "{}",
    ]);
    assert!(
        output_of(late.arg("localhost/v1/sites?takeover=true&ifPushes=1"))
            .contains("has now had 2 pushes")
    );

    // Each is told by its answer, and is sent only what is for its kind.
    assert_eq!(each(&json_of(&mut local("status"))["proxies"], "/proxy"), json!(["px1"]));
    assert_fails(&mut local("backends"), "it is a proxy, not a chassis");
    assert_fails(&mut tenbin("push sites.json"), "it is a chassis; name a proxy with --proxy");
    assert_fails(pool("backends").env_remove("TENBIN_CHASSIS"), "this is for chassis");
    let said =
        assert_fails(&mut pool("--proxy 127.0.0.3:7443 status"), "127.0.0.3:7443: cannot connect");
    assert!(said.contains("px2") && said.contains("lb01"), "{said}");
}

#[test]
fn the_manual_the_dashboard_and_the_alerts_have_what_a_proxy_exports() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let prometheus = Prometheus::scraping(&site.operator, "127.0.0.1:9465", site.lab.folder());
    let _proxy = start_proxy(&site, 1);
    write_sites(&site, 1);
    // One of the alerts' metrics is by a name that wants a certificate.
    let sites = fs::read_to_string(site.path("sites.json")).unwrap();
    let sites = sites.replace(r#""port":443"#, r#""port":443,"acme":true"#);
    push_to_first(&site, &sites);
    let parent = "traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    site.operator.sh(&format!(
        "curl -sf 127.0.0.1/livez; curl -s -H '{parent}' 127.0.0.1/a?secret; ! curl -s 127.0.0.1:81"
    ));

    let (metrics, fields) = MANUAL.split_once("## The access log").unwrap();
    let certificates = include_str!("../../../../docs/certificates.md");
    let metrics = metrics.to_owned() + &Metrics::rows(certificates, "tenbin_proxy_");
    Metrics(site.operator.sh("curl -s 127.0.0.1:9465/metrics") + "\n")
        .assert_documented_in(&metrics);
    // A request that fails at its endpoints has every field, but for that of sign-in.
    let line: Value = wait_for("the access log", || {
        let log = fs::read_to_string(site.path("px1.jsonl")).unwrap();
        serde_json::from_str(log.lines().nth(1)?).ok()
    });
    let rows = fields.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let documented: BTreeSet<_> = rows.flat_map(|(names, _)| names.split("`, `")).collect();
    assert_eq!(
        documented,
        line.as_object().unwrap().keys().map(String::as_str).chain(["user"]).collect()
    );
    assert_eq!((&line["site"], &line["path"]), (&json!(ODD_NAME), &json!("/a")));

    let variables = [("$proxy", "127.0.0.1:9465"), ("$site", ".*")];
    assert_queries_have_data(&prometheus, |text| text.contains("tenbin_proxy_"), variables);
    let alert = prometheus.series("ALERTS{alertname='TenbinProxySiteFaults'}", |_| true);
    assert_eq!(alert["metric"]["site"], ODD_NAME);
    let failed = "tenbin_proxy_errors_total{route='dead', error='connection_refused'}";
    prometheus.series(failed, |series| series["value"][1] == "1");
}
