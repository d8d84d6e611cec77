//! `check` and `explain` on a sites file.

use std::process::Command;

use serde_json::json;

use crate::{Desk, SLICE};

const SITES: &str = r#"
sites:
  - name: "shop\u202e"
    addresses: [192.0.2.10]
    listeners: [{name: web, port: 80, protocol: HTTP}, {name: db, port: 5432, protocol: TLS}]
    routes:
      - name: "store\u2028front"
        listeners: [web]
        hostnames: [shop.example]
        rules:
          - {name: all, backends: [{endpoints: ["198.51.100.1:80"]}]}
          - name: api
            matches: [{path: {value: /api}}]
            backends: [{endpoints: ["198.51.100.2:80"], weight: 9}, {}]
          - name: canary
            matches: [{path: {value: /api}, method: POST, headers: [{name: x-canary, value: "1"}]}]
            backends: [{endpoints: ["198.51.100.3:80"]}]
  - name: twin
    addresses: [192.0.2.11]
    listeners: [{name: web, port: 80, protocol: HTTP}]
    routes: [{name: old, rules: [{matches: [{path: {type: RegularExpression, value: "/v[0-9]"}}]}]}]
"#;

#[track_caller]
fn assert_has_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|l| l.split_whitespace().eq(line.split(' '))), "{line}\n{text}");
    }
}

#[test]
fn check_tells_sites_by_their_content_and_fails_on_a_fault() {
    let desk = Desk::new();
    let check = |text: &str, flags: &[&str]| {
        desk.write("file", text);
        desk.tenbin(&[&["check", "file"], flags].concat())
    };
    let (text, checked) = (check(SITES, &[]).stdout, check(SITES, &["--json"]).json());
    let digest = format!("Digest: {}", checked["digest"].as_str().unwrap());
    let listener = r"shop\u{202e} db TLS, passed through 192.0.2.10 5432 any";
    assert_has_lines(
        &text,
        &[listener, r"shop\u{202e} store\u{2028}front web shop.example 3", &digest],
    );
    let counts = ["sites", "listeners", "routes", "faults"].map(|key| &checked[key]);
    assert_eq!(json!(counts), json!([2, 3, 2, []]));

    let faulty = check(&SITES.replace("[0-9]", "[0-9"), &["--json"]);
    faulty.assert_fails(1, r#"file: site "twin", route "old": rules[0]"#);
    assert_eq!(faulty.json()["faults"][0]["site"], "twin");
    for (text, message) in [
        (SITES.replace("weight", "wait"), "file: sites[0].routes[0].rules[1].backends[0]"),
        (SITES.replace("192.0.2.11", "192.0.2.10"), "file: sites[1].listeners[0]: site"),
        (format!("ownr: me{SITES}"), "`generation`, `sites`"),
        (SITES.replace("9}, {}]", "9}, {}"), "file: sites[0].routes[0].rules[1]"),
    ] {
        check(&text, &[]).assert_fails(1, message);
    }

    desk.write("file", SITES);
    for file in ["file", SLICE] {
        let mut piped = Command::new("sh");
        piped.args([
            "-c",
            r#"cat "$1" | "$0" check /dev/stdin"#,
            env!("CARGO_BIN_EXE_tenbin"),
            file,
        ]);
        assert!(piped.current_dir(&desk.0).output().unwrap().status.success(), "{file}");
    }
}

#[test]
fn explain_says_which_rule_wins_and_why() {
    let desk = Desk::new();
    desk.write("sites.yaml", SITES);
    let explain = |arguments: &str| {
        let arguments = format!("explain --sites sites.yaml {arguments}");
        desk.tenbin(&arguments.split(' ').collect::<Vec<_>>())
    };
    let cart = "http://shop.example/x/../api/cart --address 192.0.2.10";
    let text = explain(cart).stdout;
    let backends = ["Backend 198.51.100.2:80 (weight 9)", "Backend no endpoints (weight 1)"];
    assert_has_lines(&text, &[r"Site shop\u{202e}", r"Route store\u{2028}front", "Rule api"]);
    assert_has_lines(&text, &backends);
    assert!(text.contains("the method differs") && text.contains("has a longer prefix"), "{text}");

    let canary = explain(&format!("{cart} --method post --header X-Canary:1 --json")).json();
    assert_eq!(canary["backends"], json!([{"weight": 1, "endpoints": ["198.51.100.3:80"]}]));
    assert_has_lines(&explain("http://other.example/").stdout, &["Outcome 404: no rule matches"]);

    explain("http://shop.example/").assert_fails(1, "give its address");
    explain("ftp://shop.example/").assert_fails(1, "is not a URL");
    explain(&format!("{cart} --header X-Canary")).assert_fails(1, "is not `Name: value`");
    explain("shop.example").assert_fails(2, "or a URL such as");
    explain("tcp 203.0.113.5:1 192.0.2.10:80").assert_fails(2, "cannot be used with");
    desk.tenbin(&["explain", "TCP", "203.0.113.5:1"]).assert_fails(2, "<VIP>");
    desk.tenbin(&["explain", "http://a/", "203.0.113.5:1"]).assert_fails(2, "a URL alone");

    desk.write("sites.yaml", SITES.replace("[0-9]", "[0-9"));
    assert!(explain("http://192.0.2.11/v1").stdout.contains("it is left out"));
    assert!(!explain(cart).stdout.contains("Warning"));
}
