//! Loads each label's slice and checks it against what the chassis allows that label.

use std::{collections::HashSet, net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use tenbin_forward::{Builder, Label};
use tenbin_slice::{Prefix, Scope, Slice};

use crate::config::Chassis;

/// All of the labels, or an error that names the file and the field.
pub(crate) fn load(chassis: &Chassis) -> Result<Vec<Label>> {
    let port_addresses: Vec<_> = chassis.port_addresses().collect();
    let nat_addresses: HashSet<_> = chassis.labels.iter().flat_map(|l| &l.nat_addresses).collect();
    let vip_ranges: Vec<_> = chassis.labels.iter().flat_map(|l| &l.vip_ranges).copied().collect();
    let reserved = &|address: IpAddr| {
        let own = port_addresses.contains(&address).then_some("this chassis's own address");
        own.or(nat_addresses.contains(&address).then_some("a NAT address"))
            .or(Prefix::any_contains(&vip_ranges, address).then_some("in a label's vip_ranges"))
    };

    let mut labels = vec![];
    for label in &chassis.labels {
        let slice = match &label.slice {
            None => Slice::empty(&label.name),
            Some(path) => {
                let slice = Slice::read(path)?;
                let scope = Scope {
                    label: &label.name,
                    vip_ranges: &label.vip_ranges,
                    backend_ranges: label.backend_ranges.as_deref(),
                    nat_addresses: &label.nat_addresses,
                    port_addresses: &port_addresses,
                    reserved,
                };
                scope.check(&slice).context(path.display().to_string())?;
                slice
            }
        };
        labels.push(Label {
            slice: Arc::new(slice),
            vip_ranges: label.vip_ranges.clone(),
            nat_addresses: label.nat_addresses.clone(),
            answers_neighbours: label.answer_neighbours,
        });
    }
    Builder::check(&labels)?;
    Ok(labels)
}

/// Every address that the labels forward to.
pub(crate) fn backends(labels: &[Label]) -> HashSet<IpAddr> {
    let listeners = labels.iter().flat_map(|label| label.slice.listeners());
    listeners.flat_map(|(_, vip, listener)| listener.backends_for(vip)).map(|b| b.address).collect()
}
