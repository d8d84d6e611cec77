//! Whoever runs the check can write in more places than the unit will.

use std::path;

use super::{
    Finding::{self, Advice},
    Machine,
};
use crate::config::Chassis;

const WRITABLE: [&str; 3] = ["/var/log/tenbin", "/var/lib/tenbin", "/run/tenbin"];
const DROP_INS: &str = "etc/systemd/system/tenbind.service.d";

pub(super) fn check_unit(machine: &Machine, chassis: &Chassis) -> Option<Finding> {
    let file = path::absolute(chassis.flow_log_file()?).ok()?;
    let is_confined = machine.read("lib/systemd/system/tenbind.service").contains("ProtectSystem=");
    let mut drop_ins = machine.list(DROP_INS).into_iter();
    let is_allowed = WRITABLE.iter().any(|folder| file.starts_with(folder))
        || drop_ins
            .any(|name| machine.read(format!("{DROP_INS}/{name}")).contains("ReadWritePaths="));
    (is_confined && !is_allowed).then(|| {
        Advice(format!(
            "flow_log.file: tenbind.service may not write {}; put it in /var/log/tenbin, or run \
             `systemctl edit tenbind` and add its folder to `ReadWritePaths=`",
            file.display()
        ))
    })
}
