//! Open vSwitch in user space: a real switch with LACP and VLANs, on a kernel that has neither.

use std::process::Command;

use crate::{Folder, Host, Process, output_of, unpacked, wait_until};

/// Its bridge is `br0`.
pub struct Switch {
    processes: Vec<Process>,
    pub host: Host,
    folder: Folder,
}

impl Default for Switch {
    fn default() -> Self {
        let mut switch =
            Self { processes: vec![], host: Host::default(), folder: Folder::default() };
        switch.host.sh("sysctl -qw net.ipv6.conf.default.disable_ipv6=1");
        let schema = unpacked("usr/share/openvswitch/vswitch.ovsschema");
        output_of(switch.command("usr/bin/ovsdb-tool").args(["create", "db"]).arg(schema));
        switch.start("usr/sbin/ovsdb-server", &["db", "--remote=punix:db.sock"]);
        wait_until("the switch's database", || switch.folder.path().join("db.sock").exists());
        switch.start("usr/lib/openvswitch-switch/ovs-vswitchd", &["--pidfile"]);
        switch.sh("ovs-vsctl add-br br0 -- set bridge br0 datapath_type=netdev");
        switch
    }
}

impl Switch {
    fn command(&self, program: &str) -> Command {
        let mut command = self.host.command(unpacked(program));
        command.current_dir(self.folder.path()).env("OVS_RUNDIR", self.folder.path());
        command
    }

    fn start(&mut self, program: &str, arguments: &[&str]) {
        let log = self.folder.path().join(format!("{}.log", self.processes.len()));
        let process =
            Process::start(self.command(program).arg("-vconsole:warn").args(arguments), &log);
        self.processes.push(process);
    }

    /// A script with `ovs-vsctl` and `ovs-appctl` in it.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (programs, folder) = (unpacked("usr/bin"), self.folder.path().display());
        self.host.sh(&format!(
            "export PATH=\"$PATH:{}\" OVS_RUNDIR='{folder}'\n{script}",
            programs.display()
        ))
    }

    /// Runs a cable from the bridge of one of the lab's routers to an interface of this name.
    pub fn wire_router(&self, router: &Host, name: &str, mtu: u16) {
        crate::lab::plug(&self.host, name, router, "switch", mtu);
    }

    /// The same from a chassis's interface, for `net_af_packet`.
    pub fn wire_chassis(&self, (chassis, interface): (&Host, &str), name: &str) {
        self.host.wire(name, chassis, interface, 1500);
        chassis.leave_to_dpdk(interface);
    }
}
