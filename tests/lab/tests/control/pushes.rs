//! What a write may do, and what it may not.

use std::{fs, thread};

use serde_json::{Value, json};
use tenbin_api::{Condition, LabelState};
use tenbin_lab::{Options, label, plan::Family::V4};

use crate::{answer, authorized, instance, serve, start, write};

fn lab_slice(instances: impl IntoIterator<Item = Value>) -> Value {
    json!({"label": "lab", "instances": instances.into_iter().collect::<Value>()})
}

#[test]
fn a_push_is_forwarding_by_the_time_that_it_is_acknowledged() {
    let (site, _chassis) = start(Options::new(2, &["nat"]));
    let remote = site.remote(1);
    assert!(remote.status().has_feature("proxyProtocol"));
    let other = remote.label("other");
    assert_eq!((remote.label("lab").state, other.state), (LabelState::Empty, LabelState::Empty));

    let put = answer(&mut write(&site, "PUT", "", &lab_slice([instance("web", 10, 80, 11)])));
    assert_eq!((put.status, site.lab.whoami(V4).0.as_str()), (200, "backend11"));
    assert_eq!(remote.label("lab").state, LabelState::Announced);
    for backend in [12, 11].repeat(10) {
        remote.patch("lab", &json!({"upsert": [instance("web", 10, 80, backend)]})).unwrap();
        assert_eq!(site.lab.whoami(V4).0, format!("backend{backend}"));
    }

    let got = answer(&mut authorized(&site, "GET", "/v1/labels/lab/slice"));
    assert_eq!([&got.etag, &put.etag], [&format!("\"{}\"", remote.label("lab").digest); 2]);
    assert_eq!(
        got.json()["instances"][0]["listeners"][0]["backends"][0]["address"],
        "198.51.100.11"
    );
    remote.patch("lab", &json!({"remove": ["web", "never there"]})).unwrap();
    assert_eq!((remote.label("lab").instances, remote.label("other")), (0, other));
}

#[test]
fn a_wrong_slice_names_its_field_and_changes_nothing() {
    let (site, chassis) = start(Options::new(1, &["nat"]));
    assert!(chassis.edit(
        "name = 'lab'",
        "name = 'lab'\nbackend_ranges = ['192.0.2.0/24', '198.51.100.0/25']"
    ));
    serve(&site, &lab_slice([instance("web", 10, 80, 11)]));
    let before = site.remote(1).label("lab");

    let with_backend = |address: &str| {
        let mut wrong = instance("new", 11, 80, 11);
        wrong["listeners"][0]["backends"][0]["address"] = address.into();
        (wrong, "listeners[0].backends[0].address")
    };
    for ((wrong, field), words) in [
        ((instance("new", 40, 80, 11), "addresses[0]"), &["outside the vip_ranges"][..]),
        ((instance("thief", 10, 80, 12), "listeners[0].port"), &["\"thief\"", "\"web\""]),
        (with_backend("198.51.100.200"), &["outside the backend_ranges"]),
        (with_backend("192.0.2.10"), &["vip_ranges"]),
        (with_backend("192.0.2.40"), &["vip_ranges"]),
        (with_backend("192.0.2.66"), &["a NAT address"]),
        (with_backend("198.51.100.2"), &["this chassis's own"]),
        (with_backend("192.0.2.101"), &["this chassis's own"]),
        (with_backend("127.0.0.1"), &["loopback"]),
        (with_backend("169.254.0.1"), &["link-local"]),
        (with_backend("ff02::1"), &["multicast"]),
    ] {
        // Each also moves the traffic, so a partial write would show.
        let both = [instance("web", 10, 80, 12), wrong];
        for (method, body, list) in [
            ("PUT", lab_slice(both.clone()), "instances"),
            ("PATCH", json!({"upsert": both}), "upsert"),
        ] {
            let refusal = answer(&mut write(&site, method, "", &body));
            refusal.assert_problem(422, words);
            assert_eq!(refusal.json()["field"], format!("{list}[1].{field}"));
        }
    }
    let thief = json!({"upsert": [instance("thief", 10, 80, 12)]});
    answer(&mut write(&site, "PATCH", "", &thief)).assert_problem(422, &["\"thief\"", "\"web\""]);
    let foreign = json!({"label": "other", "instances": []});
    answer(&mut write(&site, "PUT", "", &foreign)).assert_problem(422, &["label"]);
    answer(&mut write(&site, "PATCH", "", &json!({"upsrt": []}))).assert_problem(422, &["upsrt"]);
    for path in ["/v1/labels/nobody/slice", "/v1/labels/..%2Flab/slice", "/v1/nothing"] {
        answer(&mut authorized(&site, "PUT", path)).assert_problem(404, &[]);
    }
    assert_eq!((site.remote(1).label("lab"), site.lab.whoami(V4).0), (before, "backend11".into()));
}

#[test]
fn owners_generations_and_digests_guard_a_slice() {
    let (site, _chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    let by = |owner: Option<&str>, generation: u64, port| json!({"owner": owner, "generation": generation, "upsert": [instance("web", 10, port, 11)]});
    let patch = |query, body: Value, if_match: &str| {
        answer(
            write(&site, "PATCH", query, &body).args(["--header", &format!("If-Match:{if_match}")]),
        )
    };
    let first = patch("", by(Some("a"), 5, 1), "").etag;
    patch("", by(Some("b"), 9, 2), "").assert_problem(409, &["\"a\" owns"]);
    patch("", by(None, 9, 2), "").assert_problem(409, &["\"a\" owns"]);
    patch("", by(Some("a"), 4, 2), "").assert_problem(409, &["generation 4", "5"]);
    answer(&mut write(&site, "PUT", "", &lab_slice([]))).assert_problem(409, &[]);
    patch("", by(Some("a"), 5, 2), &format!("W/{first}")).assert_problem(412, &[]);
    assert_eq!(patch("", by(Some("a"), 5, 2), &format!("\"x\", {first}")).status, 200);
    patch("?takeover=true", by(Some("b"), 1, 3), &first).assert_problem(412, &[]);
    assert_eq!(patch("?takeover=true", by(Some("b"), 1, 1), "*").etag, first);
    let label = site.remote(1).label("lab");
    assert_eq!((label.owner.as_deref(), label.generation), (Some("b"), 1));
    patch("", by(Some("a"), 6, 2), "").assert_problem(409, &["\"b\" owns"]);
}

#[test]
fn twenty_clients_patching_at_once_lose_no_update() {
    let (site, _chassis) = start(Options { backends: 0, ..Options::new(2, &[]) });
    let counter = |count: u16| instance("counter", 1, 1 + count, 11);
    let own = |client: u16, round: u16| {
        instance(&format!("{client}/{round}"), 2, 1 + client * 5 + round, 11)
    };
    site.remote(1).put(&lab_slice([counter(0)]));

    let increment = async |api: &tenbin_api::Client, client, round| {
        let (slice, digest) = api.slice("lab").await.unwrap();
        let next = slice.instances.iter().find(|i| i.name == "counter").unwrap().listeners[0].port;
        let patch =
            serde_json::from_value(json!({"upsert": [counter(next), own(client, round)]})).unwrap();
        let result =
            api.patch("lab", &patch, &Condition { if_match: Some(digest), takeover: false }).await;
        result.map_err(|error| assert_eq!(error.status(), Some(412), "{error}"))
    };
    let stale: usize = thread::scope(|scope| {
        let (site, increment) = (&site, &increment);
        let run = |client| {
            scope.spawn(move || {
                let remote = site.remote(1);
                let tries = |round| {
                    (0..)
                        .take_while(|_| {
                            remote.call(async |api| increment(api, client, round).await).is_err()
                        })
                        .count()
                };
                (0..5).map(tries).sum::<usize>()
            })
        };
        (0..20).map(run).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(stale > 0, "the clients never raced");

    let patched = site.remote(1).label("lab").digest;
    site.remote(1).put(&lab_slice([]));
    let all = (0..100).rev().map(|n| own(n / 5, n % 5)).chain([counter(100)]);
    assert_eq!(site.remote(1).put(&lab_slice(all)).digest, patched);
}

#[test]
fn a_reload_adds_removes_and_reranks_labels() {
    let (site, chassis) = start(Options::new(1, &["nat"]));
    let remote = site.remote(1);
    serve(&site, &lab_slice([instance("web", 10, 80, 11)]));
    let (digest, routes) =
        (remote.label("lab").digest, || chassis.host.sh("ip route show table 179"));
    assert_eq!(
        routes(),
        "blackhole 192.0.2.10 proto 179 metric 901 \nblackhole 192.0.2.65 proto 179 metric 901"
    );

    assert!(chassis.edit("preference = 100", "preference = 7"));
    tenbin_lab::wait_until("the new metric", || {
        routes().matches("metric 994").count() == routes().lines().count()
    });
    assert!(!chassis.edit("'192.0.2.0/27'", "'192.0.2.0/29'"));
    assert!(
        chassis
            .process
            .log()
            .contains("would not fit: instances[0].addresses[0]: 192.0.2.10 is outside")
    );
    assert_eq!((remote.label("lab").preference, site.lab.whoami(V4).0.as_str()), (7, "backend11"));

    assert!(chassis.edit(&label("lab", 0, 7).replace("/27", "/29"), "#gone\n"));
    assert!(remote.try_label("lab").is_none() && routes().is_empty());
    assert_eq!(remote.try_put(&lab_slice([])).unwrap_err().status(), Some(404));

    // A label that was removed by mistake has lost nothing.
    assert!(chassis.edit("#gone\n", &label("lab", 0, 100)));
    assert_eq!(remote.label_when("lab", LabelState::Unconfirmed).digest, digest);
    assert_eq!(site.lab.whoami(V4).0, "backend11");

    fs::write(chassis.slice_path(), lab_slice([instance("web", 10, 80, 12)]).to_string()).unwrap();
    assert!(chassis.edit("name = 'lab'", "name = 'lab'\nslice = 'slice.yaml'"));
    answer(&mut write(&site, "PUT", "?takeover=true", &lab_slice([])))
        .assert_problem(409, &["slice.yaml owns"]);
    assert_eq!(site.lab.whoami(V4).0, "backend12");
    assert!(chassis.edit(":443", ":444") && remote.label("lab").file_owned);
    assert!(chassis.process.log().contains("the change to `api.listen` takes a restart"));
}

#[test]
fn bodies_as_people_save_them_read_like_clean_ones() {
    let (site, _chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    let clean = lab_slice([instance("web", 10, 80, 11)]);
    let expected = answer(&mut write(&site, "PUT", "", &clean)).etag;
    let yaml = "\u{feff}# ours\r\nlabel: lab\r\ninstances:\r\n- name: web\r\n  addresses: [192.0.2.10]\r\n  listeners:\r\n  \
                - {protocol: tcp, port: 80, backends: [{address: 198.51.100.11}]} # web\r\n";
    let put = |text: &str, kind: &str| {
        fs::write(site.path("body"), text).unwrap();
        let header = format!("Content-Type: {kind}");
        answer(authorized(&site, "PUT", "/v1/labels/lab/slice").args([
            "--data-binary",
            "@body",
            "--header",
            &header,
        ]))
    };
    let json = format!("\u{feff}{clean:#}\n").replace('\n', "\r\n");
    for (text, kind) in [
        (yaml, "application/yaml"),
        (&json, "application/json; charset=utf-8"),
        (&json, "text/plain"),
    ] {
        assert_eq!(put(text, kind).etag, expected, "{kind}");
    }
    put(&yaml.replace("port: 80", "port: eighty"), "application/yaml")
        .assert_problem(422, &["listeners[0].port", "line 7"]);
}
