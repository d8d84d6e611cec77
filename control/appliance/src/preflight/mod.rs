//! Checks the machine before DPDK does, since DPDK's own errors don't say what to do. It changes
//! nothing, so it is safe beside a running chassis.

mod cards;
mod cpus;
mod flow_log;
mod interfaces;
mod listens;
pub(crate) mod machine;
mod memory;
mod nic;
mod no_iommu;
mod state;
#[cfg(test)]
mod tests;

use std::{fmt, os::unix::net::UnixStream, path::Path};

use anyhow::{Context, Result, ensure};
use tenbin_api::Client;
use tenbin_slice::Prefix;
use tracing::{error, warn};

use self::machine::Machine;
use crate::config::Chassis;

const CAP_NET_ADMIN: u32 = 12;

/// Each says what is wrong, and then what to run or to write.
#[derive(Debug)]
enum Finding {
    /// The chassis can't start.
    Fault(String),
    /// It would be slower or less safe than it could be.
    Advice(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fault(text) => write!(f, "error: {text}"),
            Self::Advice(text) => write!(f, "warning: {text}"),
        }
    }
}

fn findings(machine: &Machine, chassis: &Chassis, is_running: bool) -> Vec<Finding> {
    let mut found = Vec::from_iter(check_privileges(machine));
    found.extend(check_gateways(chassis));
    found.extend(cpus::check(machine, chassis));
    found.extend(nic::check(machine, chassis));
    found.extend(cards::check_ice(machine, chassis));
    found.extend(no_iommu::check_process(machine, chassis));
    // A running chassis already holds the pages that it needs.
    if chassis.dpdk.hugepages && !is_running {
        found.extend(memory::check_huge_pages(machine, chassis));
    }
    found.extend(memory::check_transparent_pages(machine));
    found
}

fn check_privileges(machine: &Machine) -> Option<Finding> {
    let advice = "no permission to create taps: run tenbind as root, or give it CAP_NET_ADMIN, \
                  CAP_NET_RAW and CAP_IPC_LOCK";
    (!machine.has_capability(CAP_NET_ADMIN)?).then(|| Finding::Fault(advice.into()))
}

fn check_gateways(chassis: &Chassis) -> Option<Finding> {
    chassis.interfaces().flat_map(|interface| interface.gateways).find_map(|gateway| {
        let mut labels = chassis.labels.iter().filter(|label| label.answer_neighbours);
        let name = &labels.find(|label| Prefix::any_contains(&label.vip_ranges, gateway))?.name;
        Some(Finding::Advice(format!(
            "a slice of label {name:?} could take the gateway's address, {gateway}; leave that out of \
             its vip_ranges"
        )))
    })
}

fn verdict(findings: &[Finding]) -> Result<()> {
    let faults = findings.iter().filter(|finding| matches!(finding, Finding::Fault(_))).count();
    ensure!(faults == 0, "this machine is not ready: mend the {faults} error(s) above");
    Ok(())
}

pub(crate) fn is_running(chassis: &Chassis) -> bool {
    UnixStream::connect(chassis.socket_path()).is_ok()
}

pub(crate) fn before_start(chassis: &Chassis) -> Result<()> {
    chassis.check_flow_log_file()?;
    let findings = findings(&Machine::this(), chassis, false);
    for finding in &findings {
        match finding {
            Finding::Fault(text) => error!("{text}"),
            Finding::Advice(text) => warn!("{text}"),
        }
    }
    verdict(&findings)
}

fn check_files(chassis: &Chassis) -> impl Iterator<Item = Finding> {
    let (doubt, unreadable) = match chassis.read_credentials() {
        Ok(api) => (api.and_then(|api| api.check_certificate().err()), None),
        Err(error) => (None, Some(error)),
    };
    let faults = unreadable.into_iter().chain(chassis.check_flow_log_file().err());
    let faults = faults.map(|error| Finding::Fault(format!("{error:#}")));
    faults.chain(doubt.map(|error| Finding::Advice(format!("{error:#}"))))
}

/// `tenbind --check`: the chassis file, every file that it names, the state folder and the machine.
/// What a start reports well enough by itself is checked only here.
pub(crate) async fn report(path: &Path) -> Result<()> {
    let chassis = Chassis::read(path)?;
    let (is_running, status) =
        (is_running(&chassis), Client::local(&chassis.socket_path())?.status().await.ok());
    let mut found = Vec::from_iter(check_files(&chassis));
    found.extend(state::check(&chassis, status.as_ref()));
    found.extend(findings(&Machine::this(), &chassis, is_running));
    found.extend(interfaces::check_devices(&chassis));
    found.extend(interfaces::check_taps(&chassis).await.context("cannot list the interfaces")?);
    let in_use = status.map(|status| status.listens).unwrap_or_default();
    found.extend(listens::check(&chassis, is_running.then_some(&in_use)));
    found.extend(no_iommu::check_unit(&Machine::this(), &chassis));
    found.extend(flow_log::check_unit(&Machine::this(), &chassis));
    found.iter().for_each(|finding| println!("{finding}"));
    verdict(&found)?;
    println!("{} can run here, on {}", path.display(), dpdk::version());
    Ok(())
}
