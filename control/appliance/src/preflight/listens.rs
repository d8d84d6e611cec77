//! The addresses and the socket that the chassis will listen on.

use std::{io::ErrorKind, net::SocketAddr, os::unix::net};

use tenbin_server::listen::{share_a_port, try_bind};

use super::Finding::{self, Fault};
use crate::config::Chassis;

/// `running` has the addresses of the chassis that runs now, or none if it doesn't say.
pub(super) fn check(chassis: &Chassis, running: Option<&[SocketAddr]>) -> Vec<Finding> {
    let refusals = chassis.listens().filter_map(|(field, address)| {
        let error = try_bind(address, false).err()?;
        let is_among =
            |own: &[_]| own.is_empty() || own.iter().any(|&own| share_a_port(own, address));
        let is_harmless = match error.kind() {
            // A tap gets it at the start.
            ErrorKind::AddrNotAvailable => chassis.port_addresses().any(|own| own == address.ip()),
            ErrorKind::AddrInUse => running.is_some_and(is_among),
            _ => false,
        };
        (!is_harmless).then(|| Fault(format!("{field}: {error}")))
    });
    refusals.chain(check_socket(chassis)).collect()
}

/// One that nobody asked for may fail.
fn check_socket(chassis: &Chassis) -> Option<Finding> {
    let path = chassis.socket.as_ref()?;
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty() && **it != chassis.state_dir);
    let why = match net::SocketAddr::from_pathname(path) {
        Err(error) => error.to_string(),
        // systemd makes that one.
        Ok(_) if folder.is_some_and(|it| !it.is_dir() && *it != *"/run/tenbin") => {
            "its folder is missing".into()
        }
        Ok(_) => return None,
    };
    Some(Fault(format!("socket: cannot listen on {}: {why}", path.display())))
}
