//! The Debian package, and what its systemd unit counts on. The QEMU tests run the unit itself.

use std::{
    fs,
    os::unix::{fs::symlink, net::UnixDatagram},
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use tenbin_lab::{
    Chassis, Folder, Host, PATIENCE, Process, Settings, binary, output_of, project, slice, unpacked,
};

const PROGRAMS: [&str; 3] = ["tenbind", "tenbin", "tenbin-controller"];

/// Packs the programs under test, and unpacks them into `root` in the folder.
pub(crate) fn build_and_unpack(folder: &Path) -> PathBuf {
    PROGRAMS.iter().for_each(|name| symlink(binary(name), folder.join(name)).unwrap());
    let package = output_of(Command::new(project("scripts/package")).arg(folder));
    output_of(Command::new("dpkg-deb").args(["--raw-extract", &package]).arg(folder.join("root")));
    folder.join("root")
}

/// Runs udev's own link setup, with its default rule and the package's.
fn assert_udev_leaves_only_our_taps_alone(root: &Path) {
    let script = r#"
        mount -t sysfs none /sys; mount -t tmpfs none /run; mkdir -p /run/systemd/network
        cp "$1"/lib/systemd/network/* "$2"/lib/systemd/network/99-default.link /run/systemd/network
        for tap in tenbin0 other0; do
          ip tuntap add $tap mode tap multi_queue; before=$(cat /sys/class/net/$tap/address)
          "$2"/bin/udevadm test-builtin net_setup_link /sys/class/net/$tap | grep ^ID_NET_LINK_FILE
          [ $tap = other0 ] || grep -q $before /sys/class/net/$tap/address
        done"#;
    let host = Host::default();
    let mut udev = host.command("unshare");
    udev.args(["--mount", "sh", "-ec", script, "sh"]).arg(root).arg(unpacked(""));
    let chosen = output_of(&mut udev);
    let chosen: Vec<_> = chosen.lines().filter_map(|line| line.rsplit('/').next()).collect();
    assert_eq!(chosen, ["70-tenbin.link", "99-default.link"]);
}

#[test]
fn the_package_has_working_programs_their_manuals_and_the_drivers() {
    let folder = Folder::default();
    let root = build_and_unpack(folder.path());
    let run = |line: &str| output_of(Command::new("sh").current_dir(&root).args(["-ec", line]));
    assert!(run("usr/bin/tenbin check etc/tenbin/web.yaml").contains("shop/web/0"));
    assert!(run("usr/bin/tenbin-controller crds").contains("GatewayInstance"));
    assert!(run("usr/sbin/tenbind --openapi").contains("/v1/status"));
    for (page, flag) in
        [("tenbind", "check"), ("tenbin-push", "takeover"), ("tenbin-controller-run", "zone")]
    {
        assert!(run(&format!("zcat usr/share/man/man1/{page}.1.gz")).contains(flag), "{page}");
    }
    for program in PROGRAMS {
        run(&format!(
            "bash -ec '. usr/share/bash-completion/completions/{program}; complete -p {program}'"
        ));
    }
    assert_eq!(run("cat DEBIAN/conffiles"), "/etc/tenbin/tenbind.toml\n/etc/tenbin/web.yaml");
    let depends = run("grep ^Depends: DEBIAN/control");
    for library in ["librte-eal2", "librte-mempool-ring2", "librte-meta-net"] {
        assert!(depends.contains(library), "{depends}");
    }
    run("cd usr/share/doc/tenbin/conf; ls bird/chassis.conf frr/frr.conf frr/daemons");
    assert_udev_leaves_only_our_taps_alone(&root);
}

#[test]
fn only_the_appliance_links_dpdk() {
    let links_dpdk = |name| output_of(Command::new("ldd").arg(binary(name))).contains("librte");
    assert_eq!(PROGRAMS.map(links_dpdk), [true, false, false]);
}

#[test]
fn systemd_hears_of_readiness_life_reloads_and_the_stop() {
    let (folder, host) =
        (Folder::default(), Chassis::host_with_known_gateways("02:00:00:00:00:aa"));
    let config = Settings::new(1, "net_null0,no-rx=1").write(folder.path(), &slice([]));
    let systemd = UnixDatagram::bind(folder.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut tenbind = host.command(binary("tenbind"));
    tenbind.env("NOTIFY_SOCKET", folder.path().join("notify")).arg("--config").arg(&config);
    let tenbind = Process::start(&mut tenbind, &folder.path().join("log"));
    let hear = |start: &str| {
        let messages = std::iter::repeat_with(|| {
            let mut message = [0; 1000];
            let len = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..len]).into_owned()
        });
        messages.take(60).find(|message| message.starts_with(start)).expect(start)
    };

    assert_eq!(hear("READY"), "READY=1\nSTATUS=forwarding\n");
    hear("WATCHDOG=1");
    fs::write(config.with_file_name("slice.yaml"), "label: lab\nbogus: 1").unwrap();
    tenbind.signal(Signal::SIGHUP);
    assert!(hear("RELOADING=1").contains("MONOTONIC_USEC="));
    let after = hear("READY");
    assert!(
        after.contains("refused") && after.contains("bogus") && after.lines().count() == 2,
        "{after}"
    );
    tenbind.signal(Signal::SIGTERM);
    hear("STOPPING=1");
}
