//! Today's `tenbind` on the release's state folder.

use std::{fs, time::SystemTime};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tenbin_api::{LabelState, Place};
use tenbin_lab::{Chassis, PATIENCE, Site, TOKEN, fleet::LABELS, output_of, wait_for};

use crate::{
    copy_state,
    facts::{self, Facts, assert_kept},
    fixture, json_of, site, start, text_of,
};

/// Leases run on while a chassis is stopped, so the one wall-clock time in the `flows` file is set
/// to now. Every other byte is the release's.
fn start_on_released_state(site: &Site, number: u8, extra: &str) -> Chassis {
    const KEY: &[u8] = br#""unixMillis":"#;
    let path = copy_state(site, number, "state").join("flows");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(KEY.len()).position(|window| window == KEY).unwrap() + KEY.len();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    bytes[at..][..13].copy_from_slice(now.to_string().as_bytes());
    fs::write(path, bytes).unwrap();
    start(site, number, extra)
}

/// `found` are the flows that the release listed. `also` gets each as it was then and as it is now.
pub(crate) fn assert_released_flows(found: &[Value], also: impl Fn(&Value, &Value)) {
    let released: Vec<Value> =
        text_of("flows.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(found.len(), released.len(), "{found:#?}");
    for then in &released {
        let fields = ["label", "protocol", "client", "vip", "backend", "nat", "phase"];
        let now = found.iter().find(|now| fields.iter().all(|field| now[field] == then[field]));
        also(then, now.unwrap_or_else(|| panic!("no {then} in {found:#?}")));
    }
}

/// Not through our own client, whose types would change with the chassis's.
fn get(site: &Site, path: &str) -> Value {
    let mut curl = site.operator.command("curl");
    curl.args(["-sSf", "--oauth2-bearer", TOKEN, "--cacert"]).arg(site.path("ca.pem"));
    serde_json::from_str(&output_of(curl.arg(Site::url(1) + path))).unwrap()
}

fn await_flows(site: &Site) -> Vec<Value> {
    let count = text_of("flows.jsonl").lines().count();
    wait_for("the saved flows", || {
        get(site, "/v1/flows")["flows"].as_array().cloned().filter(|flows| flows.len() >= count)
    })
}

#[test]
fn a_state_folder_opens_whole_and_takes_further_patches() {
    let site = site();
    let mut chassis = start_on_released_state(&site, 1, "");
    let (remote, released) = (site.remote(1), json_of("slices.json"));
    for (label, state) in LABELS.into_iter().zip([LabelState::Unconfirmed, LabelState::Draining]) {
        assert_eq!(remote.label_when(label, state).digest, released[label]["digest"]);
        assert_eq!(get(&site, &format!("/v1/labels/{label}/slice")), released[label]["slice"]);
    }
    assert_released_flows(&await_flows(&site), |then, now| {
        let [then, now] = [then, now].map(|flow| flow["expiresInSeconds"].as_u64().unwrap());
        assert!(then.abs_diff(now) < 2 * PATIENCE.as_secs(), "a lease of {then} s has {now} left");
    });

    // The release's journal is continued or replaced, and opens again.
    let mut slice = released[LABELS[0]]["slice"].clone();
    let last = slice["instances"].as_array_mut().unwrap().pop().unwrap();
    slice["generation"] = 100.into();
    let patch = json!({"owner": slice["owner"], "generation": 100, "remove": [last["name"]]});
    remote.patch(LABELS[0], &patch).unwrap();
    chassis.stop(SIGKILL);
    chassis.start_again();
    remote.label_when(LABELS[1], LabelState::Draining);
    assert_eq!(get(&site, &format!("/v1/labels/{}/slice", LABELS[0])), slice);
}

#[test]
fn the_metrics_the_pages_and_the_json_of_the_live_commands_are_kept() {
    let site = site();
    let sync = format!("[sync]\npeers = {:?}\nca = '../ca.pem'\n", [1, 2].map(Site::url));
    let [chassis, _peer] = [1, 2].map(|number| start_on_released_state(&site, number, &sync));
    chassis.wait_until_ready();
    let flows = await_flows(&site);
    let metrics = chassis.metrics_when("flow sync and a probe", |metrics| {
        metrics.total("sync_peer_in_sync") == 1 && !metrics.values("backend_up", &[]).is_empty()
    });
    let enumerated = ["direction", "family", "kind", "protocol", "reason", "result", "state"];
    assert_kept("chassis-metrics.txt", &facts::of_metrics(&metrics, &enumerated));
    assert!(chassis.get("/").unwrap().contains("<title>"));
    assert!(get(&site, "/v1/openapi.json")["paths"]["/v1/status"].is_object());

    let changed = text_of("slice.yaml").replace("weight: 3", "weight: 4");
    fs::write(site.path("changed.yaml"), changed).unwrap();
    fs::copy(fixture("slice.yaml"), site.path("slice.yaml")).unwrap();
    let is_wanted = |flow: &&Value| flow["protocol"] == "TCP" && flow["nat"].is_object();
    let flow = flows.iter().find(is_wanted).unwrap();
    let [client, vip] =
        ["client", "vip"].map(|end| serde_json::from_value::<Place>(flow[end].clone()).unwrap());
    let mut facts = Facts::new();
    for line in [
        "status",
        "get dataplane2",
        "diff changed.yaml",
        "push slice.yaml",
        "backends",
        "flows",
        &format!("explain tcp {client} {vip}"),
        "top --count 1 --interval 0.1",
        "drain dataplane2 --force",
        "undrain dataplane2",
    ] {
        let name = line.split(' ').next().unwrap();
        let mut tenbin = site.tenbin(if name == "status" { &[1, 2] } else { &[1] });
        let json: Value = output_of(tenbin.arg("--json").args(line.split(' '))).parse().unwrap();
        facts.extend(facts::of_fields(&format!("{name} "), &json));
        if name == "top" {
            assert!(json["errors"].is_array() && json["chassis"][0]["dropsPerSecond"].is_object());
        }
    }
    // Nothing listens on that port.
    let mut tenbin = site.tenbin(&[]);
    tenbin.env("TENBIN_CHASSIS", format!("{0},{0}:1", Site::url(1)));
    let failed = tenbin.args(["--json", "flows"]).output().unwrap();
    assert_eq!(failed.status.code(), Some(1));
    facts.extend(facts::of_fields("flows ", &serde_json::from_slice(&failed.stdout).unwrap()));
    assert_kept("live-json.txt", &facts);
}
