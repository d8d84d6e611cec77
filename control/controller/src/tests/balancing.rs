//! The fields of a policy that choose backends, and what happens where two policies disagree.

use serde_json::{Value, json};
use tenbin_slice::{Instance, Listener};

use super::{GROUP, Sim, mistakes::POLICY};

impl Sim {
    /// The Gateway `a` with TCP and UDP port 80, both of which lead to the two endpoints of `n/x`.
    pub(super) fn with_both_protocols() -> Self {
        let mut sim = Self::routing(&[("n/x", 1)]);
        sim.set_ports(&[("TCP", 80), ("UDP", 80)]);
        let rules = json!([{"backendRefs": [{"name": "x", "port": 80}]}]);
        sim.spec("UDPRoute", "n/a", json!({"parentRefs": [{"name": "a"}], "rules": rules}));
        sim.service("n/x", 0, 2);
        sim.spec(
            "Service",
            "n/x",
            json!({"ports": [{"port": 80}, {"port": 80, "protocol": "UDP"}]}),
        );
        sim
    }

    pub(super) fn set_ports(&mut self, ports: &[(&str, u16)]) {
        let listener = |(protocol, port): &(&str, u16)| json!({"name": format!("{protocol}{port}"), "protocol": protocol, "port": port});
        self.spec(
            "Gateway",
            "n/a",
            json!({"listeners": ports.iter().map(listener).collect::<Value>()}),
        );
    }

    /// In place of what that part of the policy had.
    fn set_level(&mut self, name: &str, (kind, target): (&str, &str), part: &str, fields: Value) {
        let targets = json!([{"group": GROUP, "kind": kind, "name": target}]);
        self.spec(POLICY, name, json!({"targetRefs": targets, part: null}));
        self.spec(POLICY, name, json!({part: {"tenbin": fields}}));
    }

    /// The `default` of the policy on the Gateway `a`.
    pub(super) fn tenant_sets(&mut self, fields: Value) {
        self.set_level("n/a", ("Gateway", "a"), "default", fields);
    }

    /// The `default` or the `override` of the policy on the class `c`.
    pub(super) fn class_sets(&mut self, part: &str, fields: Value) {
        self.set_level("tenbin-system/c", ("GatewayClass", "c"), part, fields);
    }

    /// The first of an owner in namespace `n`. A chassis would take it.
    #[track_caller]
    pub(super) fn valid_instance(&mut self, owner: &str) -> Instance {
        self.settle();
        let (_, instance) = self.instances(owner).remove(0);
        let instances = vec![instance.clone().into()];
        tenbin_slice::Slice { instances, ..tenbin_slice::Slice::empty("l") }.validate().unwrap();
        instance
    }

    #[track_caller]
    pub(super) fn assert_says(&mut self, kind: &str, name: &str, text: &str) {
        self.settle();
        let status = self.get(kind, name)["status"].to_string();
        assert!(status.contains(text), "{status}");
    }
}

/// Of each listener of `a`: all but its port and its backends.
#[track_caller]
fn settings(sim: &mut Sim) -> Value {
    let bare = |listener: &Listener| {
        let mut fields = json!(listener);
        let is_given = |name: &str| ["protocol", "port", "backends"].contains(&name);
        fields.as_object_mut().unwrap().retain(|name, _| !is_given(name));
        fields
    };
    sim.valid_instance("a").listeners.iter().map(bare).collect()
}

/// Of the owner's first listener, such as `198.18.0.1*2 backup`.
#[track_caller]
fn backends(sim: &mut Sim, owner: &str) -> Vec<String> {
    let listener = sim.valid_instance(owner).listeners.remove(0);
    let all = listener.backends.iter().map(|backend| {
        format!(
            "{}*{}{}",
            backend.address,
            backend.weight,
            if backend.backup { " backup" } else { "" }
        )
    });
    all.chain((listener.reject_weight > 0).then(|| "refused".into())).collect()
}

#[test]
fn a_tenant_can_turn_off_each_default_of_its_class() {
    let mut sim = Sim::with_both_protocols();
    let common = json!({
        "balance": "leastFlows", "slowStartSeconds": 30, "preserveSource": true,
        "deniedSources": ["203.0.113.0/24"], "perSource": {"maxFlows": 9, "newFlowsPerSecond": 5},
    });
    let (mut tcp, mut all) = (common.clone(), common);
    tcp["endPort"] = 90.into();
    let mut udp = tcp.clone();
    udp["quic"] = json!({"serverIdLength": 2});
    json_patch::merge(
        &mut all,
        &json!({
            "quic": udp["quic"], "portRanges": [{"port": 80, "endPort": 90}],
            "withdrawWhenDown": true, "backupServices": ["x"],
        }),
    );
    sim.class_sets("default", all);
    assert_eq!(settings(&mut sim), json!([tcp, udp]));
    assert!(sim.valid_instance("a").withdraw_when_down);

    sim.tenant_sets(json!({
        "balance": "maglev", "slowStartSeconds": 0, "preserveSource": false, "deniedSources": [],
        "perSource": {"maxFlows": 0, "newFlowsPerSecond": 0}, "quic": {"serverIdLength": 0},
        "portRanges": [], "withdrawWhenDown": false, "backupServices": [],
    }));
    assert_eq!(settings(&mut sim), json!([{}, {}]));
    assert!(!sim.valid_instance("a").withdraw_when_down);
    assert_eq!(backends(&mut sim, "a"), ["198.18.0.0*1", "198.18.0.1*1"]);
}

#[test]
fn of_two_fields_that_cannot_go_together_the_weaker_policys_gives_way() {
    let (spread, limit) = (json!({"balance": "perPacket"}), json!({"perSource": {"maxFlows": 9}}));
    let (sticky, least) = (json!({"affinity": "client"}), json!({"balance": "leastFlows"}));
    let (kept, translated) = (json!({"preserveSource": true}), json!({"translateFamily": true}));
    let (gre, l2) = (json!({"forwarding": "gre"}), json!({"forwarding": "l2"}));
    let direct = json!({"forwarding": "gre", "balance": "perPacket"});
    let timed = json!({"forwarding": "gre", "idleTimeoutSeconds": 9});
    let (quic, none) = (json!({"quic": {"serverIdLength": 4}}), json!({}));
    for (part, class, own, expected) in [
        ("default", &json!({"idleTimeoutSeconds": 9}), &direct, [&timed, &direct]),
        ("default", &limit, &spread, [&limit, &spread]),
        ("override", &limit, &spread, [&limit, &limit]),
        ("default", &sticky, &spread, [&sticky, &spread]),
        ("default", &quic, &spread, [&none, &spread]),
        ("default", &spread, &quic, [&none, &quic]),
        ("override", &spread, &least, [&least, &spread]),
        ("default", &least, &sticky, [&sticky; 2]),
        ("override", &least, &sticky, [&least; 2]),
        ("default", &kept, &translated, [&translated; 2]),
        ("override", &kept, &gre, [&gre; 2]),
        ("default", &translated, &gre, [&gre; 2]),
        ("default", &translated, &l2, [&l2; 2]),
        ("default", &l2, &translated, [&translated; 2]),
        (
            "override",
            &limit,
            &json!({"perSource": {"maxFlows": 0, "newFlowsPerSecond": 5}}),
            [&json!({"perSource": {"maxFlows": 9, "newFlowsPerSecond": 5}}); 2],
        ),
    ] {
        let mut sim = Sim::with_both_protocols();
        sim.class_sets(part, class.clone());
        sim.tenant_sets(own.clone());
        assert_eq!(settings(&mut sim), json!(expected), "{part} {class} and {own}");
        assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");
    }
}

#[test]
fn a_policy_that_is_wrong_by_itself_is_told_why_and_its_last_good_version_stays() {
    let mut sim = Sim::with_both_protocols();
    let good = json!({"slowStartSeconds": 9});
    sim.tenant_sets(good.clone());
    sim.settle();
    for (fields, why) in [
        (json!({"balance": "leastFlows", "affinity": "client"}), "balance: leastFlows can't go"),
        (json!({"forwarding": "gre", "translateFamily": true}), "translateFamily: gre takes"),
        (json!({"preserveSource": true}), "preserveSource: only the platform"),
        (json!({"perSource": {"maxFlow": 1}}), "maxFlow: this release has no such field"),
        (json!({"deniedSources": ["192.0.2.1/24"]}), "deniedSources[0]: 192.0.2.1/24 has host"),
        (json!({"deniedSources": vec!["::1"; 1025]}), "1025 are past the limit of 1024"),
        (json!({"portRanges": [{"port": 80, "endPort": 79}]}), "portRanges[0]: endPort 79"),
        (json!({"backupServices": ["a/b/c"]}), "backupServices[0]: must be"),
    ] {
        sim.tenant_sets(fields);
        sim.assert_says(POLICY, "n/a", why);
        sim.assert_says("Gateway", "n/a", why);
        assert_eq!(settings(&mut sim), json!([good, good]));
    }

    // What is wrong for UDP alone leaves TCP to go on.
    sim.tenant_sets(json!({"balance": "perPacket", "affinity": "client"}));
    assert_eq!(settings(&mut sim), json!([{"affinity": "client"}, good]));
    sim.assert_says("Gateway", "n/a", "doesn't fit UDP port 80");
}

#[test]
fn a_tenant_gets_no_preserve_source_by_writing_its_policys_status_or_naming_the_class() {
    let mut sim = Sim::with_both_protocols();
    let (default, fields) =
        (json!({"tenbin": {"preserveSource": true}}), json!({"preserveSource": true}));
    sim.policy("n/class", ("GatewayClass", "c"), default.clone());
    sim.tenant_sets(fields);
    sim.settle();
    let record = json!({"lastGood": json!({"default": default}).to_string()});
    sim.apply(POLICY, "n/a", json!({"status": {"tenbin": record}}));
    assert_eq!(settings(&mut sim), json!([{}, {}]));
}

#[test]
fn a_mistake_does_not_keep_preserve_source_once_the_class_forbids_it() {
    let mut sim = Sim::with_both_protocols();
    sim.class_sets("override", json!({"preserveSource": true}));
    assert_eq!(settings(&mut sim)[0], json!({"preserveSource": true}));
    sim.tenant_sets(json!({"misspelt": true}));
    sim.class_sets("override", json!({"preserveSource": false}));
    assert_eq!(settings(&mut sim), json!([{}, {}]));
}

#[test]
fn a_backup_service_takes_no_share_and_stands_in_when_no_other_has_endpoints() {
    let mut sim = Sim::routing(&[("n/x", 1), ("n/spare", 1), ("n/missing", 1)]);
    sim.service("n/x", 0, 1);
    sim.service("n/spare", 1, 1);
    sim.tenant_sets(json!({"backupServices": ["spare", "n/missing"]}));
    assert_eq!(backends(&mut sim, "a"), ["198.18.0.0*1", "198.18.1.0*1 backup"]);

    // It stays a backup while the settings are frozen.
    sim.delete(POLICY, "n/a");
    sim.tenant_sets(json!({"misspelt": true}));
    sim.service("n/x", 0, 0);
    assert_eq!(backends(&mut sim, "a"), ["198.18.1.0*1 backup"]);
    sim.service("n/spare", 1, 0);
    assert_eq!(backends(&mut sim, "a"), ["refused"]);
}

#[test]
fn a_backup_that_no_route_has_is_pointed_out() {
    let mut sim = Sim::routing(&[("n/x", 1), ("n/spare", 1)]);
    sim.tenant_sets(json!({"backupServices": ["spar"]}));
    sim.assert_says("Gateway", "n/a", "backupServices names n/spar, which none of its routes has");
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");
}

#[test]
fn a_local_services_node_port_for_health_does_not_judge_its_backups() {
    let mut sim = Sim::new(&[&[(1, 100)]]);
    [("n/s", 0), ("n/spare", 1)].iter().for_each(|it| sim.service(it.0, it.1, 1));
    let spec = json!({
        "type": "LoadBalancer", "loadBalancerClass": "tenbin.example/c",
        "externalTrafficPolicy": "Local", "healthCheckNodePort": 30_999,
    });
    sim.spec("Service", "n/s", spec);
    for (backups, path) in [(json!([]), Some("/healthz")), (json!(["spare"]), None)] {
        let fields = json!({"backends": "nodePorts", "backupServices": backups});
        sim.policy("n/s", ("Service", "s"), json!({"tenbin": fields}));
        let listener = sim.valid_instance("service/s").listeners.remove(0);
        assert_eq!(listener.health_check.as_ref().and_then(|check| check.path.as_deref()), path);
    }
}

#[test]
fn a_check_writes_to_no_port_that_its_tenant_was_not_offered() {
    let mut sim = Sim::routing(&[("n/x", 1), ("other/x", 1)]);
    [("n/x", 0), ("other/x", 1)].iter().for_each(|it| sim.service(it.0, it.1, 1));
    let from = json!([{"group": GROUP, "kind": "TCPRoute", "namespace": "n"}]);
    let grant = json!({"from": from, "to": [{"group": "", "kind": "Service"}]});
    sim.spec("ReferenceGrant", "other/g", grant);
    let mut probed = |port: u16, send: &str| {
        sim.tenant_sets(json!({"healthCheck": {"protocol": "TCP", "port": port, "send": send}}));
        sim.valid_instance("a").listeners[0].backends.len()
    };
    assert_eq!([probed(80, "PING"), probed(6379, ""), probed(6379, "PING")], [2, 2, 1]);
    let refusal = "may `send` to another port only of pods in its own namespace";
    sim.assert_says("TCPRoute", "n/a", refusal);

    let address = json!([{"type": "InternalIP", "address": "198.18.9.1"}]);
    let ready = json!([{"type": "Ready", "status": "True"}]);
    sim.apply("Node", "node", json!({"status": {"addresses": address, "conditions": ready}}));
    sim.class_sets("default", json!({"backends": "nodePorts"}));
    assert_eq!(sim.valid_instance("a").listeners[0].backends, []);
    sim.assert_says("Gateway", "n/a", refusal);
    sim.tenant_sets(json!({"healthCheck": {"port": 30_080}}));
    assert!(!sim.valid_instance("a").listeners[0].backends.is_empty());
}

#[test]
fn a_service_has_its_backups_in_its_own_namespace() {
    let mut sim = Sim::new(&[&[(1, 100)]]);
    [("n/s", 0), ("n/spare", 1), ("t/x", 2)].iter().for_each(|it| sim.service(it.0, it.1, 1));
    sim.spec(
        "Service",
        "n/s",
        json!({"type": "LoadBalancer", "loadBalancerClass": "tenbin.example/c"}),
    );
    let fields = json!({"backupServices": ["spare", "t/x"], "withdrawWhenDown": true});
    sim.policy("n/s", ("Service", "s"), json!({"tenbin": fields}));
    assert_eq!(backends(&mut sim, "service/s"), ["198.18.0.0*1", "198.18.1.0*1 backup"]);
    assert!(sim.valid_instance("service/s").withdraw_when_down);
    sim.assert_says("Service", "n/s", "its backups must be in its namespace");
}

#[test]
fn a_server_id_is_the_end_of_an_address_and_is_never_shared() {
    let mut sim = Sim::with_both_protocols();
    let ids = |sim: &mut Sim, length: u8, hosts: &[&str]| {
        sim.tenant_sets(json!({"quic": {"serverIdLength": length}}));
        let endpoints = hosts.iter().map(|host| json!({"addresses": [format!("198.18.{host}")]}));
        sim.apply("EndpointSlice", "n/x", json!({"endpoints": endpoints.collect::<Value>()}));
        let udp = sim.valid_instance("a").listeners.remove(1);
        udp.backends.iter().map(|backend| json!(backend.server_id)).collect::<Value>()
    };
    assert_eq!(ids(&mut sim, 5, &["0.1", "1.1"]), json!(["00c6120001", "00c6120101"]));
    assert_eq!(ids(&mut sim, 1, &["0.1", "0.2", "1.1"]), json!([null, "02", null]));
    assert_eq!(ids(&mut sim, 1, &["0.1", "1.1"]), json!([null, null]));
    sim.assert_says("Gateway", "n/a", "several endpoints end in 01");

    sim.class_sets("default", json!({"backends": "nodePorts"}));
    sim.assert_says("Gateway", "n/a", "quic: a server ID names a pod");
}

#[test]
fn client_affinity_lists_a_host_once() {
    let mut sim = Sim::routing(&[("n/x", 2), ("n/y", 1)]);
    ["n/x", "n/y"].iter().for_each(|name| sim.service(name, 0, 1));
    sim.apply("EndpointSlice", "n/y", json!({"ports": [{"port": 81}]}));
    sim.tenant_sets(json!({"affinity": "client"}));
    assert_eq!(backends(&mut sim, "a"), ["198.18.0.0*2"]);
    sim.assert_says("Gateway", "n/a", "198.18.0.0 serves on several ports");
}

#[test]
fn an_ipv6_vip_gets_ipv4_endpoints_where_its_label_can_translate() {
    let mut sim = Sim::with_both_protocols();
    sim.tenant_sets(json!({"families": ["IPv6"], "translateFamily": true}));
    assert_eq!(backends(&mut sim, "a"), ["refused"]);
    sim.assert_says("TCPRoute", "n/a", "no IPv4 NAT address");
    sim.status_of("lb1")["labels"][0]["natAddresses"] = json!(["198.51.100.1"]);
    assert_eq!(backends(&mut sim, "a"), ["198.18.0.0*1", "198.18.0.1*1"]);
    assert!(sim.valid_instance("a").addresses[0].is_ipv6());
}

#[test]
fn a_port_that_leads_to_proxies_takes_only_what_concerns_its_clients() {
    let mut sim = Sim::application();
    let guards = json!({"deniedSources": ["203.0.113.0/24"], "perSource": {"maxFlows": 9}});
    let mut expected = settings(&mut sim);
    json_patch::merge(&mut expected[0], &guards);
    let mut all = json!({
        "balance": "leastFlows", "slowStartSeconds": 9, "preserveSource": true,
        "quic": {"serverIdLength": 2}, "portRanges": [{"port": 80, "endPort": 90}],
    });
    json_patch::merge(&mut all, &guards);
    sim.policy("tenbin-system/app", ("GatewayClass", "app"), json!({"tenbin": all}));
    assert_eq!(settings(&mut sim), expected);
}

#[test]
fn a_withdrawn_vip_leaves_dns_while_another_is_announced() {
    let mut sim = Sim::new(&[&[(1, 200)], &[(2, 200)], &[(1, 100)]]);
    sim.gateway("a");
    sim.replicas("a", 2);
    sim.settle();
    let both = sim.resolve("a");
    for (chassis, vip, expected) in
        [("lb1", 0, &both[..]), ("lb3", 0, &both[1..]), ("lb2", 1, &both)]
    {
        let withdrawn = json!([{"address": both[vip], "instance": "", "reason": ""}]);
        sim.status_of(chassis)["labels"][0]["withdrawnVips"] = withdrawn;
        sim.settle();
        assert_eq!(sim.resolve("a"), expected, "{chassis}");
    }
    sim.assert_says("Gateway", "n/a", &format!("{} is withdrawn, since none", both[0]));
}
