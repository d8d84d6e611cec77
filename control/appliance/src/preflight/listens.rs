//! The addresses and the socket that the chassis will listen on.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    os::unix::net,
};

use socket2::{Domain, Socket, Type};

use super::Finding::{self, Fault};
use crate::config::{Chassis, share_a_port};

/// It never listens, so it takes no caller from a chassis that starts meanwhile.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())
}

/// `running` has the addresses of the chassis that runs now, or none if it doesn't say.
pub(super) fn check(chassis: &Chassis, running: Option<&[SocketAddr]>) -> Vec<Finding> {
    let refusals = chassis.listens().filter_map(|(field, address)| {
        let (error, ip) = (try_bind(address).err()?, address.ip());
        let is_among =
            |own: &[_]| own.is_empty() || own.iter().any(|&own| share_a_port(own, address));
        let why = match error.kind() {
            // A tap gets it at the start.
            ErrorKind::AddrNotAvailable if chassis.port_addresses().any(|own| own == ip) => {
                return None;
            }
            ErrorKind::AddrNotAvailable => {
                format!("no interface has {ip}; `ip address` lists those that this machine has")
            }
            ErrorKind::AddrInUse if running.is_some_and(is_among) => return None,
            ErrorKind::AddrInUse => {
                format!("another program does; `ss -ltnp sport = {}` names it", address.port())
            }
            _ => error.to_string(),
        };
        Some(Fault(format!("{field}: cannot listen on {address}: {why}")))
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
