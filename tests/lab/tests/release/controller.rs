//! Today's controller and CRDs on a cluster that the release ran.

use std::fs;

use serde_json::{Value, json};
use tenbin_lab::{
    cluster::{Cluster, addresses_of, manifests::service},
    fleet::LABELS,
    output_of, wait_until,
};

use crate::{
    copy_state,
    facts::{self, assert_kept, assert_whole},
    json_of, site, start, text_of,
};

/// Straight into etcd, since the API server would give it a new UID and no status, and the ledger's
/// UID is what owns the slices.
fn store(cluster: &Cluster, key: &str, object: &Value) {
    let script = r#"
        printf '{"key": "%s", "value": "%s"}' "$(printf %s "$1" | base64 -w0)" "$(printf %s "$2" | base64 -w0)" |
        curl -sSf --data-binary @- 127.0.0.1:2379/v3/kv/put"#;
    output_of(cluster.host.command("sh").args(["-ec", script, "sh", key, &object.to_string()]));
}

/// As `kubectl get` takes it.
fn name_of(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or("default").to_owned();
    let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
    format!("{kind} {} -n {}", text(&metadata["name"]), text(&metadata["namespace"]))
}

#[test]
fn the_resources_and_the_ledger_open_whole_and_nothing_moves() {
    let site = site();
    let (cluster, remote) = (Cluster::new(&site), site.remote(1));
    let released: Vec<(String, Value)> =
        text_of("etcd.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let objects = || released.iter().map(|(_, object)| object);
    let list = |items: Value| json!({"apiVersion": "v1", "kind": "List", "items": items});

    // Today's schemas must also take what a user has in git.
    let is_users = |o: &&Value| o["kind"] != "AddressClaim" && o["kind"] != "GatewayInstance";
    let manifests = list(objects().filter(is_users).cloned().collect());
    fs::write(site.path("all.json"), manifests.to_string()).unwrap();
    cluster.run("create --dry-run=server --validate=strict -f all.json");
    released.iter().for_each(|(key, object)| store(&cluster, key, object));
    cluster.apply(list(service("shop", &[11]).into_iter().collect()));
    for object in objects() {
        let name = name_of(object);
        assert_whole(&name, object, &cluster.get_when(&name, Value::is_object));
    }

    // The first label is as the release left it. The second is as it was before the release
    // adopted it, so only the ledger says that it may be overwritten.
    copy_state(&site, 1, "controller-state");
    let _chassis = start(&site, 1, "");
    let _controller = cluster.start_controller(1);
    let labels = json_of("controller-labels.json");
    for name in LABELS {
        let then = &labels[name];
        wait_until("a push", || {
            remote.label(name).generation > then["generation"].as_u64().unwrap()
        });
        let now = remote.label(name);
        assert_eq!(json!([now.owner, now.digest]), json!([then["owner"], then["digest"]]));
    }
    let gateway = objects().find(|object| object["kind"] == "Gateway").unwrap();
    assert_eq!(cluster.await_addresses("shop.default", 4), addresses_of(gateway));

    // It goes on from there, with the same objects.
    cluster.apply(list(service("shop", &[12]).into_iter().collect()));
    wait_until("the new backend", || {
        LABELS.iter().all(|&name| remote.label(name).digest != labels[name]["digest"])
    });
    for then in objects() {
        let now = cluster.get(&name_of(then));
        assert_eq!(now["metadata"]["uid"], then["metadata"]["uid"], "{}", name_of(then));
        if then["kind"] == "AddressClaim" {
            assert_whole(&name_of(then), &then["spec"], &now["spec"]);
        }
    }

    cluster.host.sh("curl -sSf 127.0.0.1:9401/healthz; curl -sSf 127.0.0.1:9401/readyz");
    let enumerated = ["programmed", "reconciler"];
    assert_kept("controller-metrics.txt", &facts::of_metrics(&cluster.metrics(), &enumerated));
}
