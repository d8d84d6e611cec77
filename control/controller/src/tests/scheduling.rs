use serde_json::json;

use super::{DRAIN, Sim, TTL};

const N_PLUS_ONE: &[&[(u8, u16)]] = &[&[(1, 200)], &[(2, 200)], &[(1, 100), (2, 100)]];

fn with_gateway() -> Sim {
    let mut sim = Sim::new(N_PLUS_ONE);
    sim.gateway("a");
    sim.settle();
    assert_eq!(sim.resolve("a"), ["192.0.2.17"]);
    sim
}

#[test]
fn instances_go_to_the_emptiest_target_until_the_vips_run_out() {
    let mut sim = with_gateway();
    sim.class("c", &[1]);
    ["b", "c"].iter().for_each(|name| sim.gateway(name));
    sim.settle();
    sim.class("c", &[1, 2]);
    let later = ["d", "e", "f", "g", "h", "i", "j", "k", "l", "m"];
    later.iter().for_each(|name| sim.gateway(name));
    sim.settle();
    assert_eq!(later.map(|name| sim.targets(name).concat()).concat(), "t2t2t2t1t2t1t2t1t2");
    assert_eq!(sim.condition("Gateway", "n/m", "Programmed"), "False/NoResources");
}

#[test]
fn a_claim_that_exists_and_is_still_reserved_counts_once() {
    let mut sim = Sim::new(N_PLUS_ONE);
    sim.restart("--vips-per-namespace=3");
    sim.settle();
    for (name, is_slow) in [("a", true), ("b", false), ("c", false)] {
        sim.delays_claims = is_slow;
        sim.gateway(name);
        sim.run();
    }
    assert_eq!([sim.targets("b"), sim.targets("c")], [["t2"], ["t1"]]);
}

#[test]
fn a_busy_leader_or_a_full_spare_takes_no_new_instance_and_loses_none() {
    let mut sim = with_gateway();
    sim.status_of("lb2")["load"] = 0.9.into();
    // A spare's load is of other labels, and is no matter.
    sim.status_of("lb3")["load"] = 0.9.into();
    sim.gateway("b");
    sim.settle();
    assert_eq!(sim.targets("b"), ["t1"]);

    sim.status_of("lb3")["fullness"] = 0.99.into();
    sim.gateway("c");
    sim.settle();
    assert_eq!(sim.condition("Gateway", "n/c", "Programmed"), "False/NoResources");
    assert_eq!(sim.resolve("a"), ["192.0.2.17"]);
}

#[test]
fn replicas_prefer_different_leaders_to_emptier_targets() {
    let mut sim = Sim::new(&[&[(1, 200), (2, 200)], &[(3, 200)]]);
    sim.class("c", &[3]);
    sim.gateway("other");
    sim.settle();
    sim.class("c", &[1, 2, 3]);
    sim.gateway("a");
    sim.replicas("a", 2);
    sim.settle();
    assert_eq!(sim.targets("a"), ["t1", "t3"]);

    sim.replicas("a", 4);
    sim.settle();
    assert_eq!(sim.targets("a"), ["t1", "t3", "t2"]);
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");
    assert_eq!(sim.condition("Gateway", "n/a", "tenbin.example/Scheduled"), "False/NoResources");
}

#[test]
fn a_move_takes_the_new_instance_then_dns_then_the_old_instance_then_its_vip() {
    let moves: [fn(&mut Sim); 2] = [
        |sim| sim.class("c", &[2]),
        |sim| {
            sim.class("other", &[2]);
            sim.spec("Gateway", "n/a", json!({"gatewayClassName": "other"}));
        },
    ];
    for begin in moves {
        let mut sim = with_gateway();
        sim.takes_pushes = false;
        begin(&mut sim);
        sim.wait(1000);
        assert_eq!((sim.targets("a").len(), sim.resolve("a")), (2, vec!["192.0.2.17".into()]));

        sim.takes_pushes = true;
        sim.settle();
        sim.wait(TTL + DRAIN);
        assert_eq!((sim.targets("a").len(), sim.resolve("a")), (2, vec!["192.0.2.33".into()]));
        sim.wait(1);
        assert_eq!(sim.targets("a"), ["t2"]);
        sim.wait(TTL);
        assert_eq!(sim.get("AddressClaim", "192.0.2.17")["spec"]["phase"], "Released");
        sim.wait(1);
        assert!(sim.get("AddressClaim", "192.0.2.17").is_null());
    }
}

#[test]
fn a_gateway_with_nowhere_to_go_stays() {
    let slips: [fn(&mut Sim); 4] = [
        |sim| sim.class("c", &[]),
        |sim| sim.spec("Gateway", "n/a", json!({"gatewayClassName": "misspelt"})),
        |sim| sim.spec("Gateway", "n/a", json!({"addresses": [{"value": "203.0.113.1"}]})),
        |sim| {
            sim.status_of("lb1")["labels"] = json!([]);
            sim.status_of("lb3")["labels"] = json!([]);
        },
    ];
    for slip in slips {
        let mut sim = with_gateway();
        slip(&mut sim);
        (0..3).for_each(|_| sim.wait(1000));
        assert_eq!(
            (sim.targets("a"), sim.resolve("a")),
            (vec!["t1".into()], vec!["192.0.2.17".into()])
        );
    }
}

#[test]
fn a_vip_rests_for_as_long_as_a_chassis_may_have_it() {
    let mut sim = with_gateway();
    let spare = sim.chassis.insert("lb3".into(), None).unwrap();
    sim.delete("Gateway", "n/a");
    sim.settle();
    sim.wait(1000);
    sim.gateway("b");
    sim.spec("Gateway", "n/b", json!({"addresses": [{"value": "192.0.2.17"}]}));
    sim.settle();
    assert!(sim.targets("a").is_empty());
    assert_eq!(sim.condition("Gateway", "n/b", "Programmed"), "False/AddressNotUsable");

    sim.chassis.insert("lb3".into(), spare);
    sim.settle();
    assert_eq!(sim.resolve("b"), ["192.0.2.17"]);
}

#[test]
fn a_vip_that_is_asked_for_is_not_given_to_another_and_replaces_the_old_one_gracefully() {
    let mut sim = with_gateway();
    sim.class("c", &[1]);
    sim.gateway("0");
    sim.spec("Gateway", "n/a", json!({"addresses": [{"value": "192.0.2.18"}]}));
    sim.settle();
    assert_eq!([sim.resolve("0"), sim.resolve("a")], [["192.0.2.19"], ["192.0.2.18"]]);
    assert_eq!(sim.instances("a")[0].1.addresses.len(), 2);
    sim.wait(TTL + DRAIN + 1);
    assert_eq!(sim.instances("a")[0].1.addresses.len(), 1);
}

#[test]
fn what_a_deposed_leader_placed_as_well_is_retired() {
    for (address, label) in [("192.0.2.22", 1), ("192.0.2.38", 2)] {
        let mut sim = with_gateway();
        let claim = json!({
            "address": address, "namespace": "n", "gateway": "a", "replica": 0, "phase": "Bound",
            "target": format!("t{label}"), "label": format!("l{label}"), "since": sim.api.now + 1,
        });
        sim.spec("AddressClaim", address, claim);
        (0..3).for_each(|_| sim.wait(1000));
        assert!(sim.get("AddressClaim", address).is_null());
        assert_eq!(sim.resolve("a"), ["192.0.2.17"]);
    }
}

#[test]
fn only_vips_that_every_holder_has_are_given_out() {
    let mut sim = Sim::new(N_PLUS_ONE);
    sim.status_of("lb3")["labels"][0]["vipRanges"] = json!(["192.0.2.20/30"]);
    sim.gateway("a");
    sim.settle();
    let consistent = |name| sim.condition("CycloudNetworkDataplaneTarget", name, "Consistent");
    assert_eq!(["t1", "t2"].map(consistent), ["False/VipRangesDiffer", "True/Consistent"]);
    assert_eq!(sim.resolve("a"), ["192.0.2.20"]);
}
