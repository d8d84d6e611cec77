//! A slip of the keyboard opens nothing, stops nothing and moves nothing.

use serde_json::{Value, json};
use tenbin_lab::{
    cluster::{Cluster, Platform, addresses_of, manifests::*},
    fleet::Layout,
};

use crate::{ANCESTOR, Bystander, on_chassis, one_chassis, serve};

fn allowing(prefix: &str) -> Value {
    json!({"tenbin": {"allowedSources": [prefix]}})
}

#[track_caller]
fn allowed_sources(platform: &Platform, gateway: &str) -> Value {
    let instance = on_chassis(platform, &format!("default/{gateway}/0"));
    assert!(instance["listeners"][0].is_object(), "{instance}");
    instance["listeners"][0]["allowedSources"].clone()
}

#[test]
fn an_invalid_policy_keeps_its_place_and_its_last_good_version() {
    let mut platform = one_chassis();
    let bystander = Bystander::new(&platform);
    let rival = |gateway: &str| {
        let mut rival = policy(gateway, json!({"tenbin": {"idleTimeoutSeconds": 9}}));
        rival["metadata"]["name"] = format!("{gateway}-newer").into();
        rival
    };
    platform.apply([policy("a", allowing("203.0.113.0/25")), rival("a")]);
    serve(&platform, "a");
    platform.expect("gatewaypolicy a-newer", ANCESTOR, &["Accepted=False/Conflicted"]);

    platform.apply([policy("a", allowing("203.0.113.0/33"))]);
    platform.expect("gatewaypolicy a", ANCESTOR, &["Accepted=False/Invalid"]);
    platform.restart_controller("");
    bystander.assert_follows_endpoints(&platform);
    assert_eq!(allowed_sources(&platform, "a"), json!(["203.0.113.0/25"]));
    platform.expect("gatewaypolicy a-newer", ANCESTOR, &["Accepted=False/Conflicted"]);

    // With no good version, nothing is opened.
    platform.apply([policy("b", allowing("203.0.113.0/33")), rival("b")]);
    platform.apply(echo_gateway("b", "s11"));
    let closed = platform.expect("gateway b", "", &["Programmed=False/Invalid"]);
    assert!(addresses_of(&closed).is_empty() && on_chassis(&platform, "default/b/0").is_null());

    // An API server would drop a misspelt field for a client that doesn't ask it to be strict.
    let fields = json!({"allowedSources": null, "allowedSource": ["203.0.113.0/25"]});
    let misspelt = json!({"spec": {"default": {"tenbin": fields}}});
    platform.cluster.run(&format!("patch gatewaypolicy a --type=merge -p {misspelt}"));
    let refused = platform.expect("gatewaypolicy a", ANCESTOR, &["Accepted=False/Invalid"]);
    assert!(refused["status"].to_string().contains("allowedSource: "), "{refused}");
    platform.apply([policy("a", allowing("203.0.113.0/25"))]);

    // The typo may be in the Gateway's name, too.
    let mut astray = policy("a", allowing("203.0.113.0/25"));
    astray["spec"]["targetRefs"][0]["name"] = "aa".into();
    platform.apply([astray]);
    platform.expect("gatewaypolicy a", ANCESTOR, &["Accepted=False/TargetNotFound"]);
    bystander.assert_follows_endpoints(&platform);
    assert_eq!(allowed_sources(&platform, "a"), json!(["203.0.113.0/25"]));
}

#[test]
fn a_misspelt_class_leaves_the_last_good_version_whole() {
    let platform = one_chassis();
    platform.apply([class_policy(allowing("203.0.113.0/25"))]);
    let (vip, bystander) = (serve(&platform, "a"), Bystander::new(&platform));
    let before = on_chassis(&platform, "default/a/0");
    platform
        .cluster
        .run(r#"patch gateway a --type=merge -p {"spec":{"gatewayClassName":"netwrok"}}"#);
    platform.expect("gateway a", "", &["Accepted=False/InvalidParameters"]);
    bystander.assert_follows_endpoints(&platform);
    assert_eq!(on_chassis(&platform, "default/a/0"), before);

    platform.apply([endpoints("s11", "", &[13])]);
    platform.await_backends("TCP", (vip, 7), &[Some(13)]);
    assert_eq!(allowed_sources(&platform, "a"), json!(["203.0.113.0/25"]));
}

#[test]
fn a_listener_that_becomes_unsupported_keeps_its_last_good_version() {
    let platform = one_chassis();
    let (vip, bystander) = (serve(&platform, "a"), Bystander::new(&platform));
    platform.apply([gateway("a", &[("HTTP", 7)])]);
    platform.expect("gateway a", "/listeners/0", &["Accepted=False/UnsupportedProtocol"]);
    bystander.assert_follows_endpoints(&platform);
    assert_eq!(platform.backend_of("TCP", (vip, 7).into()), Some(11));

    platform.apply([endpoints("s11", "", &[13])]);
    platform.await_backends("TCP", (vip, 7), &[Some(13)]);
}

#[test]
fn a_misspelt_target_moves_nothing() {
    let holdings = vec![vec![Layout::holding(0, 100), Layout::holding(1, 100)]];
    let platform = Platform::new(Layout { holdings, has_sync: false, ..Layout::n_plus_one() });
    platform.await_targets();
    platform.apply(service("s11", &[11]));
    let vip = serve(&platform, "a");
    let misspelt = "DataplaneTarget, name: targte01}";
    platform
        .cluster
        .apply(Cluster::example("fleet").replace("DataplaneTarget, name: target01}", misspelt));

    // A new Gateway still finds a place, on the other Target.
    serve(&platform, "b");
    let claims = platform.cluster.run("get addressclaims -o jsonpath={..spec.gateway}");
    assert_eq!((platform.vips("a"), claims), (vec![vip], "a b".into()));
    let policy =
        platform.expect("trafficpolicy network", ANCESTOR, &["Accepted=False/TargetNotFound"]);
    assert!(policy["status"].to_string().contains("targte01"), "{policy}");
}

#[test]
fn an_override_on_the_class_beats_the_tenants_default_field_by_field() {
    let platform = one_chassis();
    let mut enforced = class_policy(json!({}));
    enforced["spec"]["override"] = allowing("203.0.113.0/25");
    let own = json!({"tenbin": {"allowedSources": ["0.0.0.0/0"], "idleTimeoutSeconds": 9}});
    platform.apply([enforced, policy("a", own)]);
    serve(&platform, "a");
    let listener = &on_chassis(&platform, "default/a/0")["listeners"][0];
    assert_eq!(
        (&listener["allowedSources"], &listener["idleTimeoutSeconds"]),
        (&json!(["203.0.113.0/25"]), &json!(9))
    );
}
