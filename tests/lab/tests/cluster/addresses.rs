//! Who gets which VIP, and how many.

use serde_json::json;
use tenbin_lab::cluster::{Platform, manifests::*};

use crate::{Bystander, one_chassis, serve};

fn claims_of(platform: &Platform, gateway: &str) -> usize {
    let owners = platform.cluster.run("get addressclaims -o jsonpath={..spec.gateway}");
    owners.split(' ').filter(|&owner| owner == gateway).count()
}

#[test]
fn a_gateway_that_keeps_changing_its_address_cannot_use_up_the_range() {
    let mut platform = one_chassis();
    platform.restart_controller("--drain-seconds 600");
    serve(&platform, "a");
    for host in 2..=30 {
        let patch = json!({"spec": {"addresses": [{"value": format!("192.0.2.{host}")}]}});
        platform.cluster.run(&format!("patch gateway a --type=merge -p {patch}"));
        platform.expect("gateway a", "", &["Accepted=True/Accepted"]);
    }
    assert_eq!(claims_of(&platform, "a"), 4);
    let waiting = platform.expect("gateway a", "", &["Programmed=False/AddressNotAssigned"]);
    assert!(waiting["status"].to_string().contains("holds 4 VIPs"), "{waiting}");
    Bystander::new(&platform).assert_follows_endpoints(&platform);
}

#[test]
fn a_gateway_that_is_applied_again_gets_its_vip_back_and_others_the_longest_rested() {
    let mut platform = one_chassis();
    platform.restart_controller("--ttl-seconds 600");
    let [a, b] = ["a", "b"].map(|name| serve(&platform, name));
    platform.cluster.run("delete gateway b");
    platform
        .cluster
        .get_when(&format!("addressclaim {b}"), |claim| claim["spec"]["phase"] == "Released");
    assert_eq!(serve(&platform, "b"), b);

    platform.restart_controller("");
    platform.cluster.run("delete gateway a");
    platform.cluster.get_when("addressclaims", |all| all["items"].as_array().unwrap().len() == 1);
    platform.restart_controller("");
    assert!(![a, b].contains(&serve(&platform, "c")));
}

#[test]
fn a_quota_that_refuses_an_instance_shows_in_the_gateways_status() {
    let platform = one_chassis();
    let _manager = platform.cluster.start_controller_manager("resourcequota");
    let hard = json!({"count/gatewayinstances.network.loadbalancing.cycloud.jp": 0});
    platform.apply([object("v1", "ResourceQuota", "none", json!({"hard": hard}))]);
    platform.cluster.get_when("resourcequota none", |quota| quota["status"]["used"].is_object());
    platform.apply(echo_gateway("a", "s11"));
    let refused = platform.expect("gateway a", "", &["Programmed=False/NoResources"]);
    assert!(refused["status"].to_string().contains("exceeded quota: none"), "{refused}");

    Bystander::new(&platform).assert_follows_endpoints(&platform);
    platform.cluster.run("delete resourcequota none");
    serve(&platform, "a");
}
