//! Start-up errors say what to do, and a stop is clean.

use std::fs;

use nix::sys::signal::Signal;
use tenbin_lab::{Chassis, Folder, Host, Settings, binary, slice};

/// What `tenbind` says when it refuses the chassis file with `from` replaced by `to`.
fn refusal(wrapper: &[&str], from: &str, to: &str) -> String {
    let (folder, host) = (Folder::default(), Host::default());
    host.sh("ip link add eth0 up type veth");
    let config = Settings::new(1, "net_af_packet0,iface=eth0").write(folder.path(), &slice([]));
    let text = fs::read_to_string(&config).unwrap();
    assert!(text.contains(from));
    fs::write(&config, text.replacen(from, to, 1)).unwrap();

    let mut command = host.command("timeout");
    let output = command
        .arg("60")
        .args(wrapper)
        .arg(binary("tenbind"))
        .arg("--config")
        .arg(config)
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    log
}

#[track_caller]
fn assert_says(log: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| log.contains(part)), "{log}");
}

#[test]
fn a_cpu_that_does_not_exist() {
    assert_says(
        &refusal(&[], "workers = [", "workers = [999, "),
        &["CPU 999 does not exist", "this machine's CPUs, 0"],
    );
}

#[test]
fn more_workers_than_queues() {
    let cpu = Settings::new(1, "").cpus[0];
    let log = refusal(&[], "workers = [", &format!("workers = [{cpu}, "));
    assert_says(&log, &["2 workers need 2 queues, and the device has 1", "qpairs=2"]);
}

#[test]
fn no_huge_pages() {
    // An empty folder over the kernel's own, whatever this machine has reserved.
    let hide = "mount -t tmpfs none /sys/kernel/mm/hugepages && exec \"$@\"";
    let log = refusal(
        &["unshare", "--mount", "sh", "-c", hide, "sh"],
        "hugepages = false",
        "hugepages = true",
    );
    assert_says(&log, &["MiB of huge pages are needed and 0 MiB are free", "nr_hugepages"]);
}

#[test]
fn no_permission() {
    let log = refusal(&["setpriv", "--bounding-set=-net_admin", "--inh-caps=-all"], "", "");
    assert_says(&log, &["no permission", "run tenbind as root"]);
}

#[test]
fn a_device_that_is_not_there() {
    let log = refusal(&[], "net_af_packet0,iface=eth0", "ffff:ff:1f.7");
    assert_says(&log, &["there is no PCI device ffff:ff:1f.7", "dpdk-devbind.py --status"]);
    assert_says(&refusal(&[], "iface=eth0", "iface=eth9"), &["check the device's arguments"]);
}

#[test]
fn sigterm_ends_it_cleanly() {
    let folder = Folder::default();
    let config = Settings::new(1, "net_null0,no-rx=1").write(folder.path(), &slice([]));
    let mut chassis = Chassis::start(Host::default(), config);
    assert!(chassis.host.sh("ip address show tenbin0").contains("198.51.100.2/25"));
    chassis.process.signal(Signal::SIGTERM);
    assert!(chassis.process.wait().success());
    assert!(!chassis.host.sh("ip link").contains("tenbin0"));
}

#[test]
fn it_logs_the_best_instruction_set_that_the_kernel_says_the_cpu_has() {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap();
    let has = |flags: &[&str]| flags.iter().all(|flag| cpu.split_whitespace().any(|f| f == *flag));
    let sets = [("avx2", &["aes", "avx2", "bmi2"][..]), ("aes", &["aes"]), ("portable", &[])];
    let (best, _) = sets
        .into_iter()
        .find(|(_, flags)| cfg!(target_arch = "x86_64") && has(flags))
        .unwrap_or(sets[2]);
    let folder = Folder::default();
    let config = Settings::new(1, "net_null0,no-rx=1").write(folder.path(), &slice([]));
    let chassis = Chassis::start(Host::default(), config);
    assert_says(&chassis.process.log(), &[&format!("instruction_set={best}")]);
}

#[test]
fn check_lists_every_finding_and_touches_nothing() {
    let (folder, host) = (Folder::default(), Host::default());
    let mut settings = Settings::new(1, "net_null0,no-rx=1");
    let check = |settings: &Settings, slice| {
        let mut tenbind = host.command(binary("tenbind"));
        tenbind.args(["--check", "--config"]).arg(settings.write(folder.path(), &slice));
        let output = tenbind.output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (status, report) = check(&settings, slice([]));
    assert!(status == Some(0) && report.contains("can run here, on DPDK 2"), "{report}");
    assert!(!folder.path().join("state").exists());

    (settings.cpus, settings.ports[0].0) = (vec![999], "ffff:ff:1f.7".into());
    let (status, report) = check(&settings, serde_json::json!({"label": "other", "instances": []}));
    assert_eq!((status, report.matches("error: ").count()), (Some(1), 3), "{report}");
    assert_says(&report, &["slice.yaml", "CPU 999", "no PCI device"]);
}
