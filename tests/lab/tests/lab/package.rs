//! The Debian package, and what its systemd units count on. The QEMU tests run the units themselves.

use std::{
    fs,
    os::unix::{fs::symlink, net::UnixDatagram},
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use tenbin_lab::{
    Authority, Chassis, Folder, Host, PATIENCE, Process, Settings, binary, output_of, project,
    slice, unpacked,
};

const PROGRAMS: [&str; 4] = ["tenbind", "tenbin-proxy", "tenbin", "tenbin-controller"];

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

/// Runs `postinst` and the unit's commands over a copy of `/etc`, with the unit's user and capability.
fn assert_the_proxy_runs_as_its_unit_says(root: &Path) {
    let text = |path| fs::read_to_string(root.join(path)).unwrap();
    let (unit, file) =
        (text("lib/systemd/system/tenbin-proxy.service"), text("etc/tenbin/proxy.toml"));
    let value = |text: &str, key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_prefix('='));
        value.expect(key).trim().to_owned()
    };
    let seconds = |text, key| value(text, key).parse::<u32>().unwrap();
    assert!(
        seconds(&unit, "TimeoutStopSec")
            > seconds(&file, "notice_seconds") + seconds(&file, "grace_seconds") + 2
    );

    let folder = root.parent().unwrap();
    Authority::new(&folder.join("ca.pem")).issue(&folder.join("default"), "localhost");
    let script = r#"
        for top in /run /var/lib /var/log /mnt; do mount -t tmpfs none $top; done
        cp -a /etc root/etc root/usr/sbin /mnt; mount --bind /mnt/etc /etc
        root/DEBIAN/postinst configure; root/DEBIAN/postinst configure
        install -d -o $User /var/lib/$StateDirectory /var/log/$LogsDirectory
        capability=$(echo $AmbientCapabilities | tr A-Z a-z | cut -c 5-)
        as_unit="setpriv --reuid $User --regid $User --clear-groups --pdeathsig KILL --inh-caps +$capability --ambient-caps +$capability"
        check() { $as_unit /mnt${ExecReload#/usr}; }
        await() { timeout 60 sh -c "until $1; do sleep 0.05; done"; }
        $as_unit /mnt${ExecStart#/usr} & proxy=$!
        await "curl -s --fail 127.0.0.1:9465/livez >/dev/null"
        curl -s -o /dev/null -w '%{redirect_url}\n' localhost/a
        root/usr/bin/tenbin status | grep -c 'proxy1 *serving'

        sed -i 's/^#  /  /' /etc/tenbin/sites.yaml
        check 2>&1 | grep -o 'default.pem: No such file'
        install -m 640 default.pem default.key /etc/tenbin/proxy-keys
        echo '      - {name: bad, rules: [{matches: [{path: {type: RegularExpression, value: "("}}]}]}' >> /etc/tenbin/sites.yaml
        check > verdict; grep -o '^warning: .*route "bad"' verdict; kill -HUP $proxy
        await "curl -s --cacert ca.pem https://localhost | grep -q 502"
        root/usr/bin/tenbin explain https://localhost | grep ^Route
        kill $proxy; wait $proxy; grep -c '"status":302' /var/log/$LogsDirectory/access.log"#;
    let host = Host::default();
    let mut shell = host.command("unshare");
    shell.args(["--mount", "sh", "-ec", script]).current_dir(folder);
    let keys = "User StateDirectory LogsDirectory AmbientCapabilities ExecStart ExecReload";
    let said = output_of(shell.envs(keys.split(' ').map(|key| (key, value(&unit, key)))));
    let expected = [
        "https://localhost/a",
        "1",
        "default.pem: No such file",
        r#"warning: site "default", route "bad""#,
        "Route     application",
        "1",
    ];
    assert_eq!(said.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_package_has_working_programs_their_manuals_and_the_drivers() {
    let folder = Folder::default();
    let root = build_and_unpack(folder.path());
    let run = |line: &str| output_of(Command::new("sh").current_dir(&root).args(["-ec", line]));
    assert!(run("usr/bin/tenbin check etc/tenbin/web.yaml").contains("shop/web/0"));
    assert!(run("usr/bin/tenbin-controller crds").contains("GatewayInstance"));
    assert!(run("usr/sbin/tenbind --openapi").contains("/v1/status"));
    for (page, flag) in [
        ("tenbind", "check"),
        ("tenbin-proxy", "faults"),
        ("tenbin-push", "takeover"),
        ("tenbin-controller-run", "zone"),
    ] {
        assert!(run(&format!("zcat usr/share/man/man1/{page}.1.gz")).contains(flag), "{page}");
    }
    for program in PROGRAMS {
        run(&format!(
            "bash -ec '. usr/share/bash-completion/completions/{program}; complete -p {program}'"
        ));
    }
    let conffiles = "logrotate.d/tenbin-proxy logrotate.d/tenbind tenbin/proxy.toml tenbin/sites.yaml tenbin/tenbind.toml tenbin/web.yaml";
    assert_eq!(run("sed s,^/etc/,, DEBIAN/conffiles | xargs"), conffiles);
    let depends = run("grep ^Depends: DEBIAN/control");
    for library in ["librte-eal2", "librte-mempool-ring2", "librte-meta-net"] {
        assert!(depends.contains(library), "{depends}");
    }
    run("cd usr/share/doc/tenbin/conf; ls bird/chassis.conf frr/frr.conf frr/daemons");
    assert_udev_leaves_only_our_taps_alone(&root);
    assert_the_proxy_runs_as_its_unit_says(&root);
}

#[test]
fn only_the_appliance_links_dpdk() {
    let links_dpdk = |name| output_of(Command::new("ldd").arg(binary(name))).contains("librte");
    assert_eq!(PROGRAMS.map(links_dpdk), [true, false, false, false]);
}

/// So `cargo install` builds the others on a machine that has no DPDK.
#[test]
fn only_the_appliance_depends_on_dpdk() {
    let needs_dpdk = |package| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(project("")).args([
            "tree",
            "--frozen",
            "--edges",
            "no-dev",
            "--package",
            package,
        ]);
        output_of(&mut cargo).contains("dpdk-sys")
    };
    assert_eq!(PROGRAMS.map(needs_dpdk), [true, false, false, false]);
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
