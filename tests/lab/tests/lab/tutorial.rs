//! The manual's tutorial, typed into one shell as it is written there.

use std::{
    env, fs,
    io::{PipeWriter, Write, pipe},
};

use tenbin_lab::{Folder, Host, Process, Settings, binary, project, replaced, wait_for};

/// A block of commands, and the output that the page shows after it.
struct Step {
    commands: String,
    shown: Option<String>,
}

/// Those of the numbered sections. The section before them builds the programs.
fn steps() -> Vec<Step> {
    let page = fs::read_to_string(project("docs/tutorial.md")).unwrap();
    let workers = format!("workers = {:?}", Settings::new(1, "").cpus);
    let page = replaced(page.split_once("\n## 1. ").unwrap().1, "workers = [0]", &workers);
    let mut steps = vec![];
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands: commands.into(), shown: None }),
            ("text", shown) => steps.last_mut().unwrap().shown = Some(shown.into()),
            _ => {}
        }
    }
    steps
}

/// A root shell with a network, a `/run` and process IDs of its own. So its named namespaces meet
/// no other test's, and all that it starts ends with it.
struct Shell {
    input: PipeWriter,
    process: Process,
    _folder: Folder,
}

impl Shell {
    const DONE: &str = "-- done\n";

    fn start() -> Self {
        let (folder, (commands, input)) = (Folder::default(), pipe().unwrap());
        let programs = binary("tenbind").with_file_name("");
        let host = Host::default();
        let mut unshare = host.command("unshare");
        unshare
            .args(["--mount", "--pid", "--mount-proc", "--kill-child", "bash", "-eu"])
            .env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()))
            .env("TMPDIR", "/run/tutorial")
            .stdin(commands);
        let process = Process::start(&mut unshare, &folder.path().join("shell.log"));
        let mut shell = Self { input, process, _folder: folder };
        shell.run("mount -t tmpfs tmpfs /run; mkdir $TMPDIR");
        shell
    }

    /// Returns what the commands print. One that fails ends the shell.
    fn run(&mut self, commands: &str) -> String {
        let start = self.process.log().len();
        write!(self.input, "{commands}\necho {}", Self::DONE).unwrap();
        wait_for(commands, || {
            assert_eq!(self.process.exit_status(), None, "{commands}");
            Some(self.process.log()[start..].strip_suffix(Self::DONE)?.into())
        })
    }
}

/// Each line must have the page's words in order. Counts may differ, and columns may be left out.
fn agrees(shown: &str, printed: &str) -> bool {
    let is_count = |word: &str| word.parse::<u32>().is_ok_and(|number| number < 100);
    let has_words = |(shown, printed): (&str, &str)| {
        let mut printed = printed.split_whitespace();
        shown
            .split_whitespace()
            .all(|word| printed.any(|it| it == word || (is_count(it) && is_count(word))))
    };
    shown.lines().count() == printed.lines().count()
        && shown.lines().zip(printed.lines()).all(has_words)
}

#[test]
fn its_commands_print_what_it_shows_and_leave_nothing_behind() {
    let (mut shell, steps) = (Shell::start(), steps());
    assert!(steps.iter().filter(|step| step.shown.is_some()).count() > 5);
    for Step { commands, shown } in steps {
        let Some(shown) = shown else {
            shell.run(&commands);
            continue;
        };
        // These change nothing, and a reader too repeats them until the chassis is that far.
        wait_for(&format!("{commands}to print\n{shown}"), || {
            agrees(&shown, &shell.run(&format!("{{ {commands} }} || true"))).then_some(())
        });
    }
    assert_eq!(shell.run("ip netns list; jobs -r; ls -A $TMPDIR"), "");
}
