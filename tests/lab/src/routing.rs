//! BIRD and FRR, unpacked from Debian's packages and run with the files from `conf/`.

use std::{fs, net::IpAddr, path::Path, process::Command};

use crate::{Host, Process, output_of, unpacked, wait_until};

/// FRR's paths and its group are compiled in, so each program gets a mount namespace in which they
/// lead to the current folder. `$0` is where the package was unpacked.
const AS_IF_INSTALLED: &str = r#"
    mkdir -p run/frr tmp; mount --bind run /run; mount --bind tmp /var/tmp
    mount --bind group /etc/group; mount --bind pam.d /etc/pam.d
    export HOME="$PWD" LD_LIBRARY_PATH="$(echo "$0"/usr/lib/*/frr)"
    . ./daemons"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoutingDaemon {
    Bird,
    Frr,
}

impl RoutingDaemon {
    /// As `tenbind` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bird => "BIRD",
            Self::Frr => "FRR",
        }
    }

    /// For the chassis file's `[routing]`.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Bird => "bird_socket = 'bird.ctl'",
            Self::Frr => "frr_socket = 'run/frr/bgpd.vty'",
        }
    }

    /// The commands that show why a session is down.
    pub(crate) fn report(self) -> &'static str {
        match self {
            Self::Bird => "show protocols",
            Self::Frr => "show bgp summary\nshow bgp nexthop\nshow interface brief",
        }
    }

    /// On a chassis. Returns the process that speaks BGP, and any others, zebra first.
    pub(crate) fn start(
        self,
        host: &Host,
        folder: &Path,
        router_id: IpAddr,
        has_quick_bfd: bool,
    ) -> (Process, Vec<Process>) {
        let with_id = |config| replaced(config, "id 198.51.100.2", &format!("id {router_id}"));
        match self {
            Self::Bird => {
                // So that no scan hides a netlink message that was lost.
                let config = with_id(include_str!("../../../conf/bird/chassis.conf"));
                let config = replaced(&config, "learn;", "learn; scan time 3600;");
                (start_bird(host, folder, &config, has_quick_bfd), vec![])
            }
            Self::Frr => {
                let config = with_id(include_str!("../../../conf/frr/frr.conf"));
                start_frr(host, folder, &config, has_quick_bfd)
            }
        }
    }

    /// `vtysh` takes a command on each line.
    pub fn tell(self, host: &Host, folder: &Path, commands: &str) -> String {
        let output = match self {
            Self::Bird => {
                let mut birdc = host.command(unpacked("usr/sbin/birdc"));
                birdc.current_dir(folder).args(["-s", "bird.ctl", commands]).output()
            }
            Self::Frr => vtysh(host, folder).args(["-c", commands]).output(),
        };
        String::from_utf8_lossy(&output.expect("to run the daemon's client").stdout).into_owned()
    }
}

/// Panics unless there is something to replace.
#[track_caller]
pub fn replaced(config: &str, from: &str, to: &str) -> String {
    assert!(config.contains(from), "no {from:?} in {config}");
    config.replace(from, to)
}

/// Slows BFD down for a busy machine, unless it is to be quick.
pub fn start_bird(host: &Host, folder: &Path, config: &str, has_quick_bfd: bool) -> Process {
    let slow = replaced(config, "100 ms; multiplier 3;", "200 ms; multiplier 8;");
    fs::write(folder.join("bird.conf"), if has_quick_bfd { config } else { &slow })
        .expect("to write BIRD's file");
    let mut bird = host.command(unpacked("usr/sbin/bird"));
    bird.current_dir(folder).args(["-f", "-c", "bird.conf", "-s", "bird.ctl"]);
    Process::start(&mut bird, &folder.join("bird.log"))
}

fn start_frr(
    host: &Host,
    folder: &Path,
    config: &str,
    has_quick_bfd: bool,
) -> (Process, Vec<Process>) {
    let config = replaced(config, "log syslog", "log stdout");
    let slow = replaced(&config, "-interval 100", "-interval 200");
    let slow = replaced(&slow, "multiplier 3", "multiplier 8");
    for (name, text) in [
        ("frr.conf", if has_quick_bfd { &*config } else { &slow }),
        ("daemons", include_str!("../../../conf/frr/daemons")),
        ("vtysh.conf", ""),
        ("group", "root:x:0:\nfrrvty:x:0:root\n"),
    ] {
        fs::write(folder.join(name), text).expect("to write FRR's files");
    }
    output_of(Command::new("cp").args(["-rL", "/etc/pam.d"]).arg(folder));
    fs::copy(unpacked("etc/pam.d/frr"), folder.join("pam.d/frr")).expect("vtysh's PAM file");

    let [zebra, bfdd, bgpd] = ["zebra", "bfdd", "bgpd"].map(|name| {
        let socket = folder.join(format!("run/frr/{name}.vty"));
        let _ = fs::remove_file(&socket);
        let line = format!("usr/lib/frr/{name} ${name}_options -u root -g root -f /dev/null");
        let log = folder.join(format!("{name}.log"));
        let mut process = Process::start(&mut frr_command(host, folder, &line), &log);
        wait_until(name, || {
            assert_eq!(process.exit_status(), None, "{name} ended");
            socket.exists()
        });
        process
    });
    output_of(vtysh(host, folder).arg("--boot"));
    (bgpd, vec![zebra, bfdd])
}

/// `line` is for the shell, and starts with a path in the package.
fn frr_command(host: &Host, folder: &Path, line: &str) -> Command {
    let script = format!("{AS_IF_INSTALLED}\nexec \"$0\"/{line} \"$@\"");
    let mut command = host.command("unshare");
    command.current_dir(folder).args(["--mount", "sh", "-ec", &script]);
    command.arg(unpacked(""));
    command
}

fn vtysh(host: &Host, folder: &Path) -> Command {
    frr_command(host, folder, "usr/bin/vtysh --config_dir \"$PWD\"")
}
