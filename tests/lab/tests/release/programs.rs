//! What the programs say with no chassis running.

use std::{fs, process::Command, time::Duration};

use serde_json::Value;
use tenbin_lab::{Authority, Folder, Host, Settings, binary, output_of};
use tenbin_packets::{Packet, pcap};

use crate::{
    facts::{self, Facts, assert_kept},
    fixture, text_of,
};

/// `line` is a program and its arguments, which may name the fixtures.
fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(binary(words.next().unwrap()));
    command.env_clear().current_dir(fixture("")).args(words);
    command
}

fn json_from(command: &mut Command) -> Value {
    serde_json::from_str(&output_of(command)).unwrap()
}

/// The flags of a command and of those under it, but for the `inherited` ones. A renamed flag or
/// command keeps its old name as a `visible_alias`.
fn flags(line: &str, inherited: &Facts) -> Facts {
    // A long flag has its text on the next line.
    let help = output_of(command(line).arg("-h")).replace("\n          ", "  ");
    let (mut own, mut commands, mut heading) = (Facts::new(), vec![], "");
    for row in help.lines() {
        if !row.starts_with("  ") {
            heading = row;
            continue;
        }
        let (usage, text) = row.trim().split_once("  ").unwrap_or((row.trim(), ""));
        let notes = text.split('[').filter_map(|note| note.split_once(']')?.0.split_once(": "));
        let notes = notes.flat_map(|(kind, all)| all.split(", ").map(move |value| (kind, value)));
        let (aliases, notes): (Vec<_>, Vec<_>) = notes.partition(|note| note.0.contains("alias"));
        let (names, value) = usage.split_once(" <").map_or((usage, ""), |(n, _)| (n, " VALUE"));
        for name in names.split(", ").chain(aliases.iter().map(|alias| alias.1)) {
            if heading == "Commands:" {
                commands.extend((name != "help").then(|| format!("{line} {name}")));
                continue;
            }
            // What a value is called is only prose.
            let name = if heading == "Arguments:" { "ARGUMENT" } else { name };
            own.insert(format!("{name}{value}"));
            own.extend(notes.iter().map(|(kind, value)| format!("{name} [{kind}: {value}]")));
        }
    }
    let mut facts: Facts = own.difference(inherited).map(|flag| format!("{line} {flag}")).collect();
    for command in commands {
        facts.extend(flags(&command, &own));
        facts.insert(command);
    }
    facts
}

#[test]
fn every_command_and_flag_is_kept() {
    let programs = ["tenbind", "tenbin", "tenbin-controller"];
    assert_kept("flags.txt", &programs.iter().flat_map(|p| flags(p, &Facts::new())).collect());
    for program in programs {
        let folder = Folder::default();
        output_of(command(program).arg("--write-manual").arg(folder.path()));
        assert!(folder.path().join(format!("{program}.1")).exists());
    }
}

#[test]
fn every_key_of_the_chassis_file_is_kept() {
    let (folder, host) = (Folder::default(), Host::default());
    let path = |name| folder.path().join(name);
    // The file's `api.listen`, without which it could not start here.
    host.sh("ip address add 192.0.2.101/32 dev lo");
    Authority::new(&path("ca.pem")).issue(&path("api"), "lb01.example");
    fs::write(path("token"), "a-token\n").unwrap();
    fs::copy(fixture("slice.yaml"), path("slice.yaml")).unwrap();
    let check = |text: &str| {
        fs::write(path("tenbind.toml"), text).unwrap();
        let mut tenbind = host.command(binary("tenbind"));
        tenbind.env("TENBIN__DPDK__WORKERS", Settings::new(1, "").cpus[0].to_string());
        tenbind.args(["--check", "--config"]).arg(path("tenbind.toml")).output().unwrap()
    };
    let text = text_of("tenbind.toml");
    let verdict = check(&text);
    assert!(verdict.status.success(), "{verdict:?}");
    // That shows something only while an unknown key is refused, in every table.
    for table in text.lines().filter(|line| line.starts_with('[')) {
        let verdict = check(&text.replacen(table, &format!("{table}\nstray = 1"), 1));
        assert!(String::from_utf8_lossy(&verdict.stderr).contains("stray"), "{table} {verdict:?}");
    }
}

#[test]
fn every_route_and_field_of_the_api_is_kept() {
    let document = json_from(&mut command("tenbind --openapi"));
    let parts = ["/paths", "/components/schemas", "/components/securitySchemes"];
    let entries =
        parts.iter().flat_map(|part| document.pointer(part).unwrap().as_object().unwrap());
    assert_kept("openapi.txt", &entries.flat_map(|(n, part)| facts::of_schema(n, part)).collect());
}

#[test]
fn every_resource_and_its_fields_are_kept() {
    let all = output_of(&mut command("tenbin-controller crds"));
    let mut facts = Facts::new();
    for crd in serde_saphyr::from_multiple::<Value>(&all).unwrap() {
        let mut spec = crd["spec"].as_object().unwrap().clone();
        let versions = spec.remove("versions").unwrap();
        // Its short name, where it has one.
        let names = &crd["spec"]["names"];
        let name = names["shortNames"][0].as_str().or(names["singular"].as_str()).unwrap();
        facts.extend(facts::of_schema(name, &spec.into()));
        for version in versions.as_array().unwrap().iter().filter(|v| v["served"] == true) {
            let name = format!("{name} {}", version["name"].as_str().unwrap());
            facts.extend(facts::of_schema(&name, &version["schema"]["openAPIV3Schema"]));
        }
    }
    assert_kept("crds.txt", &facts);
}

/// Chassis of two releases must agree on these, or a flow changes its backend with its chassis.
#[test]
fn digests_and_maglev_choices_are_kept() {
    let checked = json_from(&mut command("tenbin check --json slice.yaml"));
    let mut facts = Facts::from([format!("digest {}", checked["digest"])]);
    for (client, vip) in [("203.0.113.N", "192.0.2.40"), ("[2001:db8:c::N]", "[2001:db8::28]")] {
        for (protocol, port) in [("tcp", 80), ("tcp", 443), ("udp", 53)] {
            for n in 1..=8 {
                let client = client.replace('N', &n.to_string());
                let flow = format!("{protocol} {client}:4000{n} {vip}:{port}");
                let explain = format!("tenbin explain --json --slice slice.yaml {flow}");
                let found = json_from(&mut command(&explain));
                let (slot, backend) = (&found["slot"], &found["backend"]["address"]);
                facts.insert(format!("{flow}: {slot} {backend} {}", found["refused"]));
            }
        }
    }
    assert_kept("choices.txt", &facts);
}

#[test]
fn the_json_of_the_commands_on_files_is_kept() {
    let folder = Folder::default();
    let [input, output] = ["in", "out"].map(|name| folder.path().join(name));
    let stray = Packet::udp("203.0.113.1:1".parse().unwrap(), "192.0.2.40:9".parse().unwrap());
    pcap::write(&input, [(Duration::ZERO, &stray.frame()[..])]);
    let mut replay = command("tenbin replay --slice slice.yaml");
    replay.args([input, output]);
    let explain = command("tenbin explain --slice slice.yaml tcp 203.0.113.1:1 192.0.2.40:443");
    let commands = [
        ("check ", command("tenbin check slice.yaml")),
        ("explain ", explain),
        ("replay ", replay),
    ];
    let facts = commands.map(|(name, mut c)| facts::of_fields(name, &json_from(c.arg("--json"))));
    assert_kept("offline-json.txt", &facts.into_iter().flatten().collect());
}
