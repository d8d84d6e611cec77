//! `tenbind --check` fails on what would fail a start, or empty a label.

use std::{fs, net::TcpListener, path::PathBuf};

use nix::sys::signal::Signal;
use serde_json::json;
use tenbin_lab::{
    Authority, Chassis, Folder, Host, Settings, binary, label, listener,
    plan::{Family::V4, LAN},
    replaced, slice,
};

/// A machine with a chassis file that passes.
struct Machine {
    host: Host,
    config: PathBuf,
    text: String,
    _folder: Folder,
}

impl Machine {
    fn new() -> Self {
        let (folder, host) = (Folder::default(), Host::default());
        host.sh("ip link add eth0 up type veth; ip tuntap add single mode tap; ip tuntap add spare mode tap multi_queue");
        Authority::new(&folder.path().join("ca.pem"))
            .issue(&folder.path().join("api"), "lb01.example");
        let extra = "[api]\nlisten = '127.0.0.1:443'\ncertificate = 'api.pem'\nkey = 'api.key'\nclient_ca = 'ca.pem'\n";
        let settings = Settings {
            labels: Some(vec![label("lab", 0, 100)]),
            extra: extra.into(),
            ..Settings::new(2, "net_af_packet0,iface=eth0,qpairs=2")
        };
        let config = settings.write(folder.path(), &json!(null));
        Self { text: fs::read_to_string(&config).unwrap(), host, config, _folder: folder }
    }

    /// With `from` replaced by `to`, it must fail and say `why`; or with no `why`, pass.
    #[track_caller]
    fn assert_checks(&self, (from, to): (&str, &str), why: Option<&str>) -> String {
        fs::write(&self.config, replaced(&self.text, from, to)).unwrap();
        let mut tenbind = self.host.command(binary("tenbind"));
        let output = tenbind.args(["--check", "--config"]).arg(&self.config).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(why.is_some().into()), "{to}: {said}");
        assert!(said.contains(why.unwrap_or("can run here")), "{to}: {said}");
        said
    }
}

const UNCHANGED: (&str, &str) = ("lb01", "lb01");

#[test]
fn too_few_queues() {
    let machine = Machine::new();
    for to in ["", ",qpairs=1"] {
        machine.assert_checks((",qpairs=2", to), Some("2 workers need 2 queues"));
    }
    machine.assert_checks(
        ("af_packet0,iface=eth0,qpairs=2", "af_xdp0,iface=eth0"),
        Some("queue_count=2"),
    );
}

#[test]
fn an_interface_that_is_missing_or_taken() {
    let machine = Machine::new();
    machine.assert_checks(("iface=eth0", "iface=eth9"), Some("there is no interface \"eth9\""));
    machine.assert_checks(("iface=eth0,", ""), Some("needs its interface"));
    for name in ["eth0", "single"] {
        machine.assert_checks(("tenbin0", name), Some(&format!("{name} is taken")));
    }
    machine.assert_checks(("tenbin0", "spare"), None);
}

#[test]
fn an_address_that_cannot_be_listened_on() {
    let machine = Machine::new();
    machine.assert_checks(
        ("127.0.0.1:443", "192.0.2.101:443"),
        Some("api.listen: cannot listen on 192.0.2.101:443: no interface"),
    );
    machine.assert_checks(("127.0.0.1:9464", "[2001:db8:a::5]:9464"), Some("metrics.listen"));
    machine.assert_checks(
        ("[dpdk]", "socket = 'absent/api.sock'\n[dpdk]"),
        Some("its folder is missing"),
    );
    // Its tap will have it.
    machine.assert_checks(("127.0.0.1:443", "198.51.100.2:443"), None);
    let _other = machine.host.enter(|| TcpListener::bind("0.0.0.0:9464")).unwrap();
    machine.assert_checks(UNCHANGED, Some("another program does"));
}

#[test]
fn one_port_for_the_api_and_the_metrics() {
    let machine = Machine::new();
    for api in ["127.0.0.1:9464", "0.0.0.0:9464", "[::]:9464"] {
        machine.assert_checks(("127.0.0.1:443", api), Some("needs the port that api.listen has"));
    }
    machine.assert_checks(("127.0.0.1:443", "127.0.0.2:9464"), None);
}

#[test]
fn the_gateway_as_a_nat_address() {
    let machine = Machine::new();
    for change in [("192.0.2.65", "198.51.100.1"), ("2001:db8:1::1", "2001:db8:100::1")] {
        machine.assert_checks(change, Some("is a gateway"));
    }
}

#[test]
fn a_stored_slice_that_does_not_fit_or_is_damaged() {
    let machine = Machine::new();
    machine.assert_checks(
        ("state_dir = 'state'", "state_dir = 'ca.pem/state'"),
        Some("is not a folder"),
    );
    fs::write(
        &machine.config,
        replaced(&machine.text, "af_packet0,iface=eth0,qpairs=2", "null0,no-rx=1"),
    )
    .unwrap();
    let mut chassis = Chassis::start(machine.host.clone(), machine.config.clone());
    chassis.local_api().put(&slice([listener("TCP", 80, "nat", [LAN.host(V4, 11)])]));
    let (narrower, emptied) = (("192.0.2.0/27", "192.0.2.0/29"), "label \"lab\" would start empty");
    machine.assert_checks(UNCHANGED, None);
    machine.assert_checks(narrower, Some(emptied));
    let _other = machine.host.enter(|| TcpListener::bind("127.0.0.1:9200")).unwrap();
    machine.assert_checks((":9464", ":9200"), Some("another program does"));
    chassis.stop(Signal::SIGKILL);
    machine.assert_checks(("nat_addresses", "#"), Some(emptied));

    let path = chassis.state_folder().join("labels/lab.slice");
    let damaged = fs::read_to_string(&path).unwrap().replace(":80", ":81");
    fs::write(&path, &damaged).unwrap();
    machine.assert_checks(UNCHANGED, Some("is damaged"));
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);

    // A label that is empty already must not keep systemd from reloading the others.
    fs::write(&path, damaged.replace(":81", ":80")).unwrap();
    machine.assert_checks(narrower, Some(emptied));
    chassis.start_again();
    assert!(machine.assert_checks(narrower, None).contains(emptied));
}
