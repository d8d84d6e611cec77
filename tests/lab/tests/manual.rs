//! The manual against the tree and the programs. Each reference page has its own test beside the
//! code that it describes.

use std::{fs, path::PathBuf, process::Command};

use tenbin_lab::{binary, output_of, project};

fn pages() -> Vec<PathBuf> {
    let files = fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|kind| kind == "md")).collect()
}

fn read(path: &str) -> String {
    fs::read_to_string(project(path)).unwrap()
}

fn anchor(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    for page in pages().into_iter().chain([project("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_place = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|l| l.starts_with('#') && anchor(l.trim_matches('#')) == place)
            };
            assert!(target.exists() && (place.is_empty() || has_place()), "{page:?}: {link}");
        }
    }
    for page in pages() {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(read("README.md").contains(&link), "{link}");
    }
}

#[test]
fn every_command_and_flag_is_in_the_manual() {
    let help =
        |program, arguments: &[&str]| output_of(Command::new(binary(program)).args(arguments));
    let (commands, cli) = (help("tenbin", &["-h"]), read("docs/cli.md"));
    let commands = commands.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands =
        commands.map_while(|line| line.split_whitespace().next()).filter(|c| *c != "help");
    let mut helps = vec![
        (help("tenbind", &["-h"]), read("docs/deploying.md") + &read("docs/api.md")),
        (help("tenbin-proxy", &["-h"]), read("docs/proxy.md") + &read("docs/deploying.md")),
        (help("tenbin-controller", &["run", "-h"]), read("docs/kubernetes.md")),
    ];
    for command in commands {
        let is_named =
            ["`", "tenbin "].iter().any(|before| cli.contains(&format!("{before}{command}")));
        assert!(is_named, "{command}");
        let own_page = if command == "replay" { read("docs/replay.md") } else { String::new() };
        helps.push((help("tenbin", &[command, "-h"]), cli.clone() + &own_page));
    }
    assert!(helps.len() > 10);
    let missing = helps.iter().flat_map(|(help, page)| {
        let flags = help.split([' ', ',', '\n']).filter(|word| word.starts_with("--"));
        flags.filter(|flag| !["--help", "--version"].contains(flag) && !page.contains(flag))
    });
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_map_has_every_crate() {
    let map = read("docs/architecture.md");
    for layer in ["ffi", "dataplane", "control", "tests"] {
        for folder in fs::read_dir(project(layer)).unwrap() {
            let row = format!("| `{layer}/{}` |", folder.unwrap().file_name().display());
            assert!(map.contains(&row), "{row}");
        }
    }
}
