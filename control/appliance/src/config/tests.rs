use super::*;

const EXAMPLE: &str = include_str!("../../../../conf/tenbind.toml");

fn parse(text: &str, environment: &[(&str, &str)]) -> Result<Chassis> {
    let variables = environment.iter().map(|&(key, value)| (key.into(), value.into()));
    Chassis::parse(text, overrides().source(Some(variables.collect())))
}

const SPARE: &str = include_str!("../../../../conf/spare.toml");
const TRUNK: &str = include_str!("../../../../conf/trunk.toml");

#[test]
fn the_api_is_never_served_without_credentials_and_its_mistakes_are_named() {
    assert_eq!(parse(SPARE, &[]).unwrap().labels.len(), 2);
    let credentials = &SPARE[SPARE.find("token_file").unwrap()..SPARE.find("[sync]").unwrap()];
    let api = &SPARE[SPARE.find("[api]").unwrap()..SPARE.find("[sync]").unwrap()];
    for (from, to, expected) in [
        (credentials, "", "api: needs token_file or client_ca"),
        (api, "", "sync: needs [api]"),
        ("key = \"lb03.key\"", "", "api.key"),
        ("\"read\"", "\"admin\"", "`read`, `write`, `peer` for key `api.credentials[0]"),
        ("role =", "labels = ['a']\nrole =", "credentials[0].labels: goes with the role `peer`"),
        ("\"read\"", "'peer'\nlabels = []", "api.credentials[0].labels: is empty"),
        ("token_file = \"read-token\"", "", "api.credentials[0]: needs either"),
        (
            "https://192.0.2.102",
            "http://192.0.2.102",
            "sync.peers[1]: \"http://192.0.2.102\" is not",
        ),
        ("[routing]", "[routing]\nfrr_socket = 'a'", "routing: takes bird_socket or frr_socket"),
        ("[routing]", "[routing]\ntable = 254", "routing.table: 254 is reserved"),
    ] {
        let error = format!("{:#}", parse(&SPARE.replacen(from, to, 1), &[]).unwrap_err());
        assert!(error.contains(expected), "{to}: {error}");
    }
}

#[test]
fn the_environment_overrides_the_file() {
    let environment = [
        ("TENBIN__DPDK__IDLE", "sleep"),
        ("TENBIN__DPDK__WORKERS", "0,1"),
        ("TENBIN_LOG", "debug"),
    ];
    let dpdk = parse(EXAMPLE, &environment).unwrap().dpdk;
    assert_eq!((dpdk.idle, dpdk.workers), (Idle::Sleep, vec![0, 1]));
    assert_eq!(parse(EXAMPLE, &[("TENBIN__DPDK__WORKERS", "5")]).unwrap().dpdk.workers, [5]);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: String| {
        std::fs::write(&file, text).unwrap();
        Chassis::read(file.path()).unwrap()
    };
    assert_eq!(read(format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))), read(EXAMPLE.into()));
}

#[test]
fn a_pci_address_may_be_short_or_in_capitals() {
    let chassis =
        parse(&EXAMPLE.replace("0000:3b:00.0", "3B:00.0,rxq_cqe_comp_en=0"), &[]).unwrap();
    assert_eq!(chassis.ports[0].devices()[0].name, "0000:3b:00.0");
}

#[test]
fn a_flow_share_is_a_whole_weight() {
    let share =
        |line: &str| parse(&format!("{EXAMPLE}{line}"), &[]).map(|c| c.labels[0].flow_share);
    assert_eq!(
        ["", "flow_share = 30", "flow_share = '2'"].map(|line| share(line).unwrap()),
        [1, 30, 2]
    );
    for wrong in ["0", "-1", "0.75", "1000001", "4294967297", "'25%'", "true"] {
        let error = share(&format!("flow_share = {wrong}")).unwrap_err().to_string();
        assert!(error.contains("is not a whole number from 1 to 1000000"), "{error}");
        assert!(error.contains("labels[0]") && error.contains("flow_share"), "{error}");
    }
}

#[test]
fn each_mistake_is_named() {
    let second_label = "\n[[labels]]\nname = \"b\"\nvip_ranges = [\"192.0.2.32/27\"]\n";
    for (from, to, expected) in [
        ("hugepages", "hugepage", &["unknown field `hugepage`", "dpdk"][..]),
        ("\"poll\"", "\"nap\"", &["nap", "`poll` or `sleep`", "dpdk.idle"]),
        ("[dpdk]", "[dpdk", &["line 4"]),
        ("[2, 3]", "[]", &["dpdk.workers: needs 1 to 64"]),
        ("0000:3b:00.0", "eth1", &["ports[0].device: \"eth1\" is neither"]),
        ("tenbin0", "../x", &["ports[0].interface"]),
        ("198.51.100.2/24", "198.51.100.2", &["prefix length", "ports[0]"]),
        (
            "198.51.100.1\"",
            "203.0.113.9\"",
            &["ports[0].gateways: 203.0.113.9 is not another host"],
        ),
        ("preference = 100", "preference = 1001", &["labels[0].preference: 1001 is not from 1"]),
        ("192.0.2.0/26", "192.0.2.1/26", &["host bits", "labels[0]"]),
        ("192.0.2.0/26", "198.51.100.0/26", &["holds the port address 198.51.100.2"]),
        ("203.0.113.1", "192.0.2.5", &["labels[0].nat_addresses: 192.0.2.5 is in a label's"]),
        ("203.0.113.1", "198.51.100.2", &["labels[0].nat_addresses: 198.51.100.2 is a port's"]),
        (
            "\"web.yaml\"",
            &format!("\"web.yaml\"{second_label}"),
            &["overlaps label \"dataplane1\""],
        ),
    ] {
        let error = format!("{:#}", parse(&EXAMPLE.replacen(from, to, 1), &[]).unwrap_err());
        assert!(expected.iter().all(|part| error.contains(part)), "{to}: {error}");
    }
}

#[test]
fn each_mistake_in_the_flow_log_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let check = |keys: &str| {
        let path = folder.path().join("tenbind.toml");
        let example = EXAMPLE.replace("/var/lib/tenbin", "state");
        std::fs::write(&path, format!("{example}\n[flow_log]\n{keys}")).unwrap();
        Chassis::read(&path)?.check_flow_log_file()
    };
    for keys in ["file = 'a'", "file = 'state/a'", "ipfix = '[2001:db8::50]:4739'"] {
        check(keys).unwrap();
    }
    for (keys, expected) in [
        ("", "flow_log: needs `file`, `ipfix` or both"),
        ("file = ''", "flow_log.file: is empty"),
        ("file = '.'", "is a folder"),
        ("file = 'a/b'", "a/b is in a folder that does not exist"),
        ("file = 'tenbind.toml/b'", "cannot be written: Not a directory"),
        ("file = 'state/flows'", "is where flows are kept over a restart"),
        ("ipfix = '192.0.2.50'", "invalid socket address syntax for key `flow_log.ipfix`"),
        ("ipfix = '192.0.2.50:0'", "flow_log.ipfix: 192.0.2.50:0 is not a collector's"),
        ("file = 'a'\nmax_records_per_second = 0", "per_second: 0 is not from 100 to 1000000"),
    ] {
        let error = format!("{:#}", check(keys).unwrap_err());
        assert!(error.contains(expected), "{keys}: {error}");
    }
}

/// The error for an unknown key lists those that a table has.
#[test]
fn the_manual_has_every_key() {
    let vlan = "[[ports.vlans]]\nid = 1\ninterface = 'a'\naddresses = []\n";
    let (manual, full) = (
        include_str!("../../../../docs/configuration.md"),
        format!("\n{SPARE}[flows]\n[flow_log]\n{vlan}"),
    );
    for table in full.lines().filter(|line| line.starts_with('[')).chain([""]) {
        let text = full.replacen(&format!("{table}\n"), &format!("{table}\nbogus = 1\n"), 1);
        let error = parse(&text, &[]).unwrap_err().to_string();
        let keys = error.split_once("expected").unwrap().1.split(" for key").next().unwrap();
        for key in keys.split('`').skip(1).step_by(2) {
            let forms =
                [format!("`{key}`"), format!(".{key}`"), format!("`{key}."), format!("{key}]")];
            assert!(forms.iter().any(|form| manual.contains(form)), "{table} {key}");
        }
    }
}

#[test]
fn each_mistake_in_a_bond_or_a_vlan_is_named() {
    let names =
        parse(TRUNK, &[]).unwrap().interfaces().map(|it| (it.name, it.vlan)).collect::<Vec<_>>();
    assert_eq!(names[2], ("tenbin0.200".into(), Some(200)));
    let bond = r#"bond = ["0000:3b:00.0", "0000:3b:00.1"]"#;
    let vlan = |id| format!("[[ports.vlans]]\nid = {id}\ninterface = 'v{id}'\naddresses = []\n");
    let too_many = String::from_iter((1000..1254).map(vlan)) + "[routing]";
    for (from, to, expected) in [
        (bond, "", "ports[0].device: is missing, and so is `bond`"),
        (bond, "bond = []", "ports[0].bond: needs 1 to 8 members"),
        ("bond = [", "device = '01:00.0'\nbond = [", "ports[0].bond: goes in place of `device`"),
        ("0000:3b:00.1", "3B:0.0", "ports[0].bond: 0000:3b:00.0 is used twice"),
        ("0000:3b:00.1", "3b:00.9", "ports[0].bond: \"3b:00.9\" is neither"),
        ("id = 200", "id = 100", "ports[0].vlans[1].id: VLAN 100 is on this port twice"),
        (
            "\"tenbin0\"",
            "'tenbin0'\nvlan = 100",
            "ports[0].vlans[0].id: VLAN 100 is on this port twice",
        ),
        ("id = 200", "id = 4095", "ports[0].vlans[1].id: 4095 is not from 1 to 4094"),
        (
            "id = 200",
            "id = 200\nmtu = 9000",
            "vlans[1].mtu: 9000 is more than the port's own, 1500",
        ),
        ("tenbin0.200", "tenbin0", "vlans[1].interface: \"tenbin0\" is used twice"),
        ("198.51.100.1\"", "198.51.100.129\"", "not another host on tenbin0.100's subnets"),
        ("192.0.2.0/26", "198.51.100.128/26", "holds the port address 198.51.100.130"),
        ("100.130/25", "100.2/25", "vlans[1].addresses: 198.51.100.2 is used twice"),
        (
            "[routing]",
            "[[ports]]\ndevice = '01:00.0'\ninterface = 'b'\naddresses = ['198.51.100.2/25']\n[routing]",
            "ports[1].addresses: 198.51.100.2 is used twice",
        ),
        (
            "nat_addresses = [",
            "answer_neighbours = true\nnat_addresses = ['198.51.100.1', ",
            "is a gateway",
        ),
        ("[routing]", &too_many, "257 ports and VLANs are past the limit of 256"),
        (
            "[routing]",
            "[routing]\ntakeover_millis = 1",
            "routing.takeover_millis: 1 is not from 200",
        ),
    ] {
        let error = format!("{:#}", parse(&TRUNK.replacen(from, to, 1), &[]).unwrap_err());
        assert!(error.contains(expected), "{to}: {error}");
    }
}
