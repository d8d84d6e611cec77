//! Real drivers on emulated cards, and Linux's own bond as the LACP partner.

use std::fs;

use tenbin_api::LabelState;
use tenbin_lab::{
    Chassis, Folder, Host, Lab, Options, Settings, binary,
    crowd::Crowd,
    listener,
    plan::{FAMILIES, VIP, VIPS},
    slice,
};

use super::guest::Guest;
use crate::{assert_echoes, assert_udp_echoes, drivers::await_state, udp_client};

const NIC: &str = "0000:00:05.0";

/// Returns what the self-test said.
fn forwards_jumbo_frames_on(card: &str, workers: usize) -> String {
    let lab = Lab::new(Options { mtu: 9000, ..Options::new(workers, &["vxlan"]) });
    let (folder, tenbind) = (Folder::default(), binary("tenbind"));
    let settings = Settings {
        cpus: (0..workers).collect(),
        huge_pages: true,
        extra_port: "mtu = 9000".into(),
        // Not as DPDK spells it.
        ..Settings::new(workers, "0:5.0")
    };
    let tcp = listener("TCP", 7, "nat", lab.backend_addresses(&FAMILIES));
    let udp = listener("UDP", 7, "vxlan", lab.backend_addresses(&FAMILIES[1..]));
    settings.write(folder.path(), &slice([tcp, udp]));
    let script = format!(
        "modprobe -a vfio-pci tun; echo vfio-pci > /sys/bus/pci/devices/{NIC}/driver_override
         echo {NIC} > /sys/bus/pci/drivers_probe; sysctl -qw vm.nr_hugepages=320
         mount -t tmpfs none /var; mkdir /var/run
         '{0}' --config tenbind.toml --self-test
         '{0}' --config tenbind.toml &
         until curl -sf 127.0.0.1:9464/readyz; do sleep 0.5; done",
        tenbind.display()
    );
    let card = format!("{card},netdev=lan,addr=5,romfile=");
    let machine = ["-smp", "2", "-device", "intel-iommu,intremap=on", "-device", &card];
    let guest = Guest::boot(&lab, folder, &machine, &script);
    for family in FAMILIES {
        (0..10).for_each(|_| assert_echoes(&lab.connect(family).0));
        assert_udp_echoes(&udp_client(&lab.client, family), 8000);
    }
    Vec::from_iter(guest.process.log().split_whitespace()).join(" ")
}

#[test]
fn e1000e() {
    let said = forwards_jumbo_frames_on("e1000e", 1);
    assert!(said.contains("8086:10d3, driver net_e1000_em") && said.contains("mtu ok"), "{said}");
}

/// QEMU's takes a redirection table, and then receives everything on its first queue.
#[test]
fn vmxnet3() {
    let said = forwards_jumbo_frames_on("vmxnet3", 2);
    assert!(said.contains("driver net_vmxnet3") && said.contains("by a table of 64"), "{said}");
}

/// The guest is the switch: it bridges the lab's link to VLAN 100 of its bond.
#[test]
fn linuxs_bond_is_a_partner_and_either_member_can_be_pulled() {
    const SCRIPT: &str = "modprobe -a virtio_net bonding 8021q bridge
        ip link add bond type bond mode 802.3ad lacp_rate fast miimon 100 xmit_hash_policy layer3+4
        ip link set eth1 master bond; ip link set eth2 master bond; ip link set bond up
        ip link add link bond name vlan type vlan id 100; ip link add lan up type bridge mcast_snooping 0
        ip link set vlan up master lan; ip link set eth0 up master lan
        while :; do [ -e order ] && sh order && rm order; sleep 0.1; done &";
    let (lab, host) = (Lab::new(Options::new(2, &[])), Host::default());
    let card = |name| format!("virtio-net-pci,netdev={name},romfile=,speed=10000,duplex=full");
    let tap = |name| format!("tap,id={name},ifname={name},script=no,downscript=no");
    let machine = format!(
        "-device {} -netdev {} -device {} -netdev {} -device {}",
        card("lan"),
        tap("eth0"),
        card("eth0"),
        tap("eth1"),
        card("eth1")
    );
    let guest = Guest::boot(&lab, Folder::default(), &Vec::from_iter(machine.split(' ')), SCRIPT);
    let members = [0, 1].map(|n| {
        lab.router.sh(&format!("ip link set eth{n} netns {}", host.path()));
        host.leave_to_dpdk(&format!("eth{n}"));
        host.sh(&format!("ip link set eth{n} up"));
        format!("net_af_packet{n},iface=eth{n},qpairs=2,framecnt=4096")
    });
    let settings = Settings {
        extra_port: "vlan = 100".into(),
        ..Settings::on(2, &[&members[0], &members[1]])
    };
    let echo = slice([listener("TCP", 7, "nat", lab.backend_addresses(&FAMILIES))]);
    let chassis = Chassis::start(host, settings.write(lab.folder(), &echo));
    await_state(&chassis, LabelState::Announced);

    let order = |command: &str, members: [u64; 2]| {
        let folder = guest.folder.path();
        fs::write(folder.join("draft"), command)
            .and_then(|()| fs::rename(folder.join("draft"), folder.join("order")))
            .unwrap();
        tenbin_lab::wait_until("the guest", || !folder.join("order").exists());
        chassis.metrics_when(command, |it| it.values("bond_member_up", &[]) == members);
    };
    order("true", [1, 1]);
    let (crowd, routes) =
        (Crowd::open(&lab.client, &VIPS.hosts(VIP), 7, 100), chassis.monitor_routes());
    for (member, left) in [("eth1", [0, 1]), ("eth2", [1, 0])] {
        order(&format!("ip link set {member} down"), left);
        assert_eq!(crowd.roll_call().lost, 0);
        order(&format!("ip link set {member} up"), [1, 1]);
    }
    assert_eq!((crowd.roll_call().lost, routes.changes()), (0, vec![]));
}
