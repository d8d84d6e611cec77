//! Debian's own kernel in a virtual machine: as a backend that decapsulates with the documented
//! commands, and as a chassis with a PCI NIC. Its only network is a tap in the lab.

mod cards;
mod guest;

use std::fs;

use tenbin_lab::{
    Authority, Folder, Lab, Metrics, Options, Settings, documented_setup, listener,
    plan::{CLIENT, CLIENTS, FAMILIES, GATEWAY, LAN},
    slice,
};

use self::guest::Guest;

/// Lays the unpacked package over the host's files.
const INSTALL: &str =
    "modprobe overlay; mount -t tmpfs none /var; mount -t tmpfs none /tmp; mkdir /var/lib /var/tmp
    for top in etc usr; do
      mkdir /run/$top /run/$top.work; cp -r root/$top /run
      mount -t overlay -o lowerdir=/$top,upperdir=/run/$top,workdir=/run/$top.work none /$top
    done";
/// With the package's `$unit`, and the test's `operator` to work it.
const START_SYSTEMD: &str = "mkdir /run/units; cd /run/units; cp /run/test/operator.service .
    cp /run/test/root/lib/systemd/system/$unit.service .; echo '[Unit]' > sysinit.target
    printf '[Service]\\nStandardOutput=append:/run/test/log\\n' >> $unit.service
    SYSTEMD_UNIT_PATH=/run/units exec /lib/systemd/systemd --unit=operator.service";
const OPERATOR_UNIT: &str = "[Service]
ExecStart=/bin/sh -ex /run/test/operator
StandardOutput=tty
";
const OPERATOR: &str = "cd /run/test; trap 'cat log; echo b > /proc/sysrq-trigger' EXIT
    systemctl start tenbind; cat log; curl -sf 127.0.0.1:9464/readyz
    [ $(sysctl -n net.ipv6.conf.tenbin0.ignore_routes_with_linkdown) = 1 ]
    echo bogus: 1 >> /etc/tenbin/slice.yaml; systemctl reload tenbind && exit
    cp slice.yaml /etc/tenbin; systemctl reload tenbind
    echo 'guest:' done; until [ -e scrape ]; do sleep 0.2; done
    curl -s 127.0.0.1:9464/metrics > metrics; systemctl stop tenbind
    systemctl show tenbind --property=Result,NRestarts; echo 'guest:' stopped; sleep 600
";

fn a_real_kernel_decapsulates(mode: &'static str) {
    const GUEST: u8 = 30;
    let (lab, folder) =
        (Lab::new(Options { backends: 0, ..Options::new(2, &[]) }), Folder::default());
    let file: Vec<u8> = (0..=250).cycle().take(3_000_000).collect();
    fs::write(folder.path().join("file"), &file).unwrap();
    let script = [
        "modprobe virtio_net; ip link set eth0 up\n".into(),
        LAN.assign(GUEST, "eth0") + &LAN.route(None, GATEWAY),
        documented_setup(mode),
        "busybox httpd -vv -f -p '[::]:80' & until ss -Hltn | grep -q :80; do sleep 0.1; done"
            .into(),
    ];
    let mut guest = Guest::boot(
        &lab,
        folder,
        &["-device", "virtio-net-pci,netdev=lan,mq=on,romfile="],
        &script.concat(),
    );

    let chassis = lab.start_chassis(&slice([]));
    for outer in FAMILIES {
        chassis.apply(&slice([listener("TCP", 80, mode, [LAN.host(outer, GUEST)])]));
        for inner in FAMILIES {
            let output = lab.curl(inner, "/file").output().unwrap();
            assert!(
                output.stdout == file,
                "{inner:?} in {outer:?}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            assert!(guest.process.log().contains(&CLIENTS.host(inner, CLIENT).to_string()));
        }
    }
    assert_eq!(guest.process.exit_status(), None);
}

#[test]
fn a_real_kernel_decapsulates_ipip() {
    a_real_kernel_decapsulates("ipip");
}

#[test]
fn a_real_kernel_decapsulates_gre() {
    a_real_kernel_decapsulates("gre");
}

#[test]
fn a_real_kernel_decapsulates_gue() {
    a_real_kernel_decapsulates("gue");
}

/// QEMU's virtio NIC has RSS of its own making, so this also checks the key and the table that
/// `tenbind` programs against its software hash.
#[test]
fn the_package_forwards_under_systemd_on_a_pci_nic_with_vfio_huge_pages_and_rss() {
    const NIC: &str = "0000:00:05.0";
    let (lab, folder) = (Lab::new(Options::new(2, &["vxlan"])), Folder::default());
    let settings = Settings { cpus: vec![0, 1], huge_pages: true, ..Settings::new(2, NIC) };
    // VXLAN over IPv6 has the checksum that is left to the NIC.
    let web = listener("TCP", 80, "nat", lab.backend_addresses(&FAMILIES));
    let echo = listener("TCP", 7, "vxlan", lab.backend_addresses(&FAMILIES[1..]));
    settings.write(folder.path(), &slice([web, echo]));
    crate::package::build_and_unpack(folder.path());
    // Two checks fail, and each says what the next lines then do. Then systemd takes over.
    let script = format!(
        "{INSTALL}
         cp slice.yaml /etc/tenbin; grep -v ^state_dir tenbind.toml > /etc/tenbin/tenbind.toml
         tenbind --check | grep \"is bound to the kernel's virtio-pci\"
         modprobe vfio-pci; device=/sys/bus/pci/devices/{NIC}
         echo {NIC} > $device/driver/unbind; echo vfio-pci > $device/driver_override
         echo {NIC} > /sys/bus/pci/drivers_probe
         eval \"$(tenbind --check | grep -o 'echo [0-9]* > [^`]*')\"
         modprobe tun; unit=tenbind; {START_SYSTEMD}"
    );
    fs::write(folder.path().join("operator.service"), OPERATOR_UNIT).unwrap();
    fs::write(folder.path().join("operator"), OPERATOR).unwrap();
    let nic = "virtio-net-pci,netdev=lan,addr=5,romfile=,mq=on,rss=on,disable-legacy=on,iommu_platform=on";
    let machine = ["-smp", "2", "-device", "intel-iommu,intremap=on", "-device", nic];
    let mut guest = Guest::boot(&lab, folder, &machine, &script);
    assert!(guest.process.log().contains("queues=2 rss=true checksum_offload=true"));

    fs::write(lab.folder().join("file"), vec![7; 3_000_000]).unwrap();
    for family in FAMILIES {
        assert!(lab.curl(family, "/files/file").output().unwrap().stdout == vec![7; 3_000_000]);
        (0..15).for_each(|_| crate::assert_echoes(&lab.connect(family).0));
    }
    fs::write(guest.folder.path().join("scrape"), "").unwrap();
    guest.wait_for("guest: stopped");
    assert!(
        ["Result=success", "NRestarts=0"].iter().all(|fact| guest.process.log().contains(fact))
    );
    let metrics = Metrics(fs::read_to_string(guest.folder.path().join("metrics")).unwrap());
    assert!(metrics.values("forwarded_packets_total", &[]).iter().all(|&count| count > 0));
    assert_eq!((metrics.total("hand_offs_total"), metrics.total("reloads_total")), (0, 1));
}

#[test]
fn the_proxy_serves_reloads_and_stops_in_its_units_sandbox() {
    const OPERATOR: &str = r#"cd /run/test; trap 'cat log; echo b > /proc/sysrq-trigger' EXIT
        sites=/etc/tenbin/sites.yaml; systemctl start tenbin-proxy
        pid=$(systemctl show tenbin-proxy --property=MainPID --value)
        [ $(stat -c %U /proc/$pid) = tenbin-proxy ]; grep 'CapEff:.0*400$' /proc/$pid/status
        curl -si 127.0.0.1 | grep 302
        sed -i 's/^#  /  /; s/:3000/:9465/' $sites; systemctl reload tenbin-proxy && exit
        install -m 640 default.pem default.key /etc/tenbin/proxy-keys
        echo '      - {name: bad, rules: [{matches: [{path: {type: RegularExpression, value: "("}}]}]}' >> $sites
        systemctl reload tenbin-proxy
        until curl -sf --cacert ca.pem https://localhost/livez; do sleep 0.2; done
        tenbin status | grep 'route "bad"'
        beat() { systemctl show tenbin-proxy --property=WatchdogTimestampMonotonic; }
        last=$(beat); while [ $(beat) = $last ]; do sleep 0.2; done
        systemctl stop tenbin-proxy; grep livez /var/log/tenbin-proxy/access.log
        systemctl show tenbin-proxy --property=Result | grep =success; echo 'guest:' done; sleep 600
    "#;
    let (lab, folder) =
        (Lab::new(Options { backends: 0, ..Options::new(1, &[]) }), Folder::default());
    crate::package::build_and_unpack(folder.path());
    Authority::new(&folder.path().join("ca.pem"))
        .issue(&folder.path().join("default"), "localhost");
    fs::write(folder.path().join("operator.service"), OPERATOR_UNIT).unwrap();
    fs::write(folder.path().join("operator"), OPERATOR).unwrap();
    let script =
        format!("{INSTALL}\nroot/DEBIAN/postinst configure; unit=tenbin-proxy; {START_SYSTEMD}");
    Guest::boot(&lab, folder, &[], &script);
}
