//! Flags and variables, and the command line among other programs.

use std::fs;

use tenbin_api::LabelState;
use tenbin_lab::{Options, Site, binary, output_of};

use super::{ALL, Fleet, assert_says, web};
use crate::cli::{assert_fails, json_of};

#[test]
fn a_flag_beats_the_environment_for_every_pair_of_settings() {
    let fleet = Fleet::apart(0);
    fleet.save("web.json", &web(80..81, 11));
    output_of(&mut fleet.tenbin(ALL, "push web.json"));
    output_of(&mut fleet.tenbin(&[1], "drain --force --socket lb02/state/api.sock"));
    let is_drained = |number| fleet.site.remote(number).label("lab").state == LabelState::Draining;
    assert_eq!([1, 2].map(is_drained), [false, true]);

    let (socket, url) = ("lb02/state/api.sock", Site::url(2));
    for command in ["status", "backends"] {
        for (variable, value, flag) in [
            ("TENBIN_CHASSIS", Site::url(1), format!("--socket {socket}")),
            ("TENBIN_PROXIES", Site::url(1), format!("--socket {socket}")),
            ("TENBIN_SOCKET", "lb01/state/api.sock".into(), format!("--chassis {url}")),
            ("TENBIN_CHASSIS", Site::url(1), format!("--chassis {url}")),
        ] {
            for arguments in [format!("{command} {flag}"), format!("{flag} {command}")] {
                let shown = output_of(
                    fleet
                        .tenbin(&[], &arguments)
                        .env_remove("TENBIN_CHASSIS")
                        .env(variable, &value),
                );
                assert!(
                    shown.contains("lb02") && !shown.contains("lb01"),
                    "{variable} {arguments}: {shown}"
                );
            }
        }
    }
    assert_fails(
        &mut fleet.tenbin(&[1], &format!("drain --force --proxy {url}")),
        "this is for chassis",
    );

    // The variables' credentials are good, and the flags' are not.
    fleet.site.authority.issue(&fleet.site.path("client"), "operator.example");
    let certificate = ["--certificate", "client.pem", "--key", "client.key"];
    assert_fails(fleet.tenbin(&[1], "status").args(certificate), "401");
    assert!(fleet.chassis[0].edit("token_file", "client_ca = '../ca.pem'\ntoken_file"));
    fs::write(fleet.site.path("wrong"), "wrong").unwrap();
    let with_variables = |arguments| {
        let mut tenbin = fleet.tenbin(&[1], arguments);
        tenbin
            .env_remove("TENBIN_TOKEN_FILE")
            .env("TENBIN_CERTIFICATE", "client.pem")
            .env("TENBIN_KEY", "client.key");
        tenbin
    };
    output_of(&mut with_variables("status --certificate client.pem"));
    assert_fails(&mut with_variables("status --token-file wrong"), "401");

    // Half of a pair is a mistake only where it would be used.
    for (missing, flag) in [("TENBIN_KEY", "--key"), ("TENBIN_CERTIFICATE", "--certificate")] {
        for arguments in ["status --socket lb02/state/api.sock", "check web.json"] {
            output_of(with_variables(arguments).env_remove(missing));
        }
        assert_fails(with_variables("status --token-file wrong").env_remove(missing), "401");
        let refused = with_variables("status").env_remove(missing).output().unwrap();
        assert_eq!(refused.status.code(), Some(2));
        assert_says(&String::from_utf8_lossy(&refused.stderr), &[flag]);
    }
}

#[test]
fn a_proxys_check_says_when_it_may_not_try_a_port() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let file = "name = 'px1'\nstate_dir = 'state'\n[[listen]]\naddress = '127.0.0.1:80'";
    fs::write(site.path("proxy.toml"), file).unwrap();
    let mut check = site.operator.command("setpriv");
    check.args(["--bounding-set", "-net_bind_service"]).arg(binary("tenbin-proxy"));
    let said = output_of(check.args(["--check", "--config"]).arg(site.path("proxy.toml")));
    assert_says(&said, &["warning: listen[0]: only root can tell whether port 80 is free"]);
}

#[test]
fn the_digest_that_status_prints_is_a_condition() {
    let fleet = Fleet::apart(0);
    let [first, second] =
        [11, 12].map(|backend| fleet.save(&format!("{backend}.json"), &web(80..81, backend)));
    output_of(&mut fleet.tenbin(ALL, "push 11.json"));
    let status = output_of(&mut fleet.tenbin(ALL, "status"));
    let printed =
        status.split_whitespace().find(|word| word.len() > 4 && first.starts_with(word)).unwrap();
    assert_fails(
        &mut fleet.tenbin(ALL, &format!("push 12.json --if-match {}", &printed[..2])),
        "412",
    );
    output_of(&mut fleet.tenbin(ALL, &format!("push 12.json --if-match {printed}")));
    assert_fails(&mut fleet.tenbin(ALL, &format!("push 11.json --if-match {printed}")), "412");
    assert_eq!(fleet.digests(), [&*second; 3]);
}

#[test]
fn a_slice_may_come_from_a_pipe() {
    let fleet = Fleet::apart(0);
    let digest = fleet.save("web.json", &web(80..81, 11));
    let piped = |command| {
        output_of(&mut fleet.shell("bash", &["-c", &format!("cat web.json | tenbin {command} -")]))
    };
    assert_says(&piped("push"), &[&digest]);
    assert_says(&piped("check"), &[&digest]);
    assert_says(&piped("diff"), &["no change"]);
}

#[test]
fn a_reader_that_has_seen_enough_is_no_failure_and_hides_none() {
    let fleet = Fleet::apart(0);
    // Far more than a pipe holds.
    fleet.save("large.json", &web(1000..2000, 11));
    json_of(&mut fleet.tenbin(ALL, "push large.json"));
    let cut_short = |command| {
        fleet.shell("bash", &["-o", "pipefail", "-c", &format!("tenbin {command} | head -n 1")])
    };
    for command in ["backends", "get lab", "top --interval 0.1"] {
        assert_eq!(output_of(&mut cut_short(command)).lines().count(), 1);
    }
    assert_fails(&mut cut_short("backends --chassis 192.0.2.101,192.0.2.101:1"), "cannot connect");
}
