//! The suite's process, and the verdicts that it prints.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, PipeReader, Write},
    process::ExitStatus,
    thread,
};

use tenbin_lab::{
    Process, Site,
    plan::{Family::V4, NOWHERE, VIPS},
};

use crate::{Arguments, built, output};

pub(crate) const REPORT: &str = "report.yaml";
const PROFILES: &str = "GATEWAY-HTTP,GATEWAY-GRPC,GATEWAY-TLS,GATEWAY-TCP,GATEWAY-UDP";
/// The last of the first label's range, so other Gateways come to it last.
const STATIC_VIP: u8 = 30;

/// Each test's `PASS`, `FAIL` or `SKIP`.
pub(crate) type Verdicts = BTreeMap<String, String>;

/// Runs it on the operator's host, and calls `meanwhile` again and again until it ends.
pub(crate) fn run(
    site: &Site,
    class: &str,
    arguments: &Arguments,
    mut meanwhile: impl FnMut(),
) -> (ExitStatus, Verdicts) {
    // It connects to a Gateway's first address, which is a name in the controller's zone.
    fs::write(site.path("resolv.conf"), "nameserver 127.0.0.1\n").expect("a file");
    let mut suite = site.operator.command("unshare");
    suite.args(["--mount", "sh", "-ec", r#"mount --bind resolv.conf /etc/resolv.conf; exec "$@""#]);
    suite.arg("sh").arg(built("suite"));
    suite.current_dir(site.lab.folder()).env("KUBECONFIG", "admin.kubeconfig");

    // Unlike plain `-test.v`, this prints a verdict as soon as there is one.
    suite.args(["-test.v=test2json", "--gateway-class", class, "--conformance-profiles", PROFILES]);
    suite.arg(format!("--usable-address={}", VIPS.host(V4, STATIC_VIP)));
    suite.arg(format!("--unusable-address={}", NOWHERE.host(V4, 1)));
    if arguments.tests.is_empty() {
        suite.args(["--report-output", REPORT, "--version", env!("CARGO_PKG_VERSION")]);
        suite.args(["--organization=tenbin", "--project=tenbin", "--url=https://tenbin.example"]);
        suite.arg("--contact=https://tenbin.example");
    } else {
        // The suite's own `--run-test` takes one name, and ignores the class's features.
        suite.arg(format!("-test.run=/^({})$", arguments.tests.join("|")));
    }

    let (reader, writer) = io::pipe().expect("a pipe");
    suite
        .args(&arguments.flags)
        .stdout(writer.try_clone().expect("a second handle"))
        .stderr(writer);
    let mut process = Process::start_unlogged(&mut suite);
    // It holds the pipe open.
    drop(suite);
    let verdicts = thread::spawn(|| follow(reader));
    while process.exit_status().is_none() {
        meanwhile();
    }
    (process.wait(), verdicts.join().expect("the verdicts"))
}

/// Logs every line, and prints those that are a whole test's verdict.
fn follow(suite: PipeReader) -> Verdicts {
    let mut log = File::create(output("suite.log")).expect("a log file");
    let mut verdicts = Verdicts::new();
    for line in BufReader::new(suite).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        writeln!(log, "{}", line.trim_start_matches('\x16')).expect("to write the log");
        let found = line.strip_prefix("\x16--- ").and_then(|v| v.split_once(": TestConformance/"));
        if let Some((verdict, rest)) = found
            && let Some((test, time)) = rest.split_once(' ')
            && !test.contains('/')
        {
            println!("{verdict} {test} {time}");
            verdicts.insert(test.into(), verdict.into());
        }
    }
    verdicts
}
