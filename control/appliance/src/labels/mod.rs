//! The labels that the chassis holds, each with its slice, and the two ways in which they change.

pub(crate) mod reload;
pub(crate) mod write;

use std::{collections::HashSet, net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use tenbin_forward::{Builder, Label};
use tenbin_slice::{Edition, Instance, Invalid, Prefix, Scope, Slice};
use tracing::error;

use crate::{
    config::{self, Chassis},
    store::Store,
};

const NEVER_PUSHED: &str = "awaiting its first push";

#[derive(Clone)]
pub(crate) struct Held {
    pub(crate) settings: config::Label,
    pub(crate) edition: Edition,
    /// Why there is no slice, in which case the edition is an empty one.
    pub(crate) lacking: Option<String>,
}

impl Held {
    fn without_slice(settings: &config::Label, why: String) -> Self {
        let edition = Edition::new(Slice::empty(&settings.name));
        Self { settings: settings.clone(), edition, lacking: Some(why) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(crate) fn for_tables(&self) -> Label {
        Label {
            slice: self.edition.slice().clone(),
            vip_ranges: self.settings.vip_ranges.clone(),
            nat_addresses: self.settings.nat_addresses.clone(),
            answers_neighbours: self.settings.answer_neighbours,
        }
    }
}

/// Checks against what the chassis allows one label.
fn in_scope(
    chassis: &Chassis,
    label: &config::Label,
    check: impl FnOnce(&Scope) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let port_addresses: Vec<_> = chassis.port_addresses().collect();
    let nat_addresses: HashSet<_> = chassis.labels.iter().flat_map(|l| &l.nat_addresses).collect();
    let vip_ranges: Vec<_> = chassis.labels.iter().flat_map(|l| &l.vip_ranges).copied().collect();
    let listens =
        [chassis.api.as_ref().map(|a| a.listen), chassis.metrics.as_ref().map(|m| m.listen)];
    let reserved = &|address: IpAddr| {
        let is_own = port_addresses.contains(&address)
            || listens.iter().flatten().any(|listen| listen.ip() == address);
        (is_own.then_some("this chassis's own address"))
            .or(nat_addresses.contains(&address).then_some("a NAT address"))
            .or(Prefix::any_contains(&vip_ranges, address).then_some("in a label's vip_ranges"))
    };
    check(&Scope {
        label: &label.name,
        vip_ranges: &label.vip_ranges,
        backend_ranges: label.backend_ranges.as_deref(),
        nat_addresses: &label.nat_addresses,
        port_addresses: &port_addresses,
        reserved,
    })
}

fn from_file(
    chassis: &Chassis,
    settings: &config::Label,
    path: &Path,
    running: Option<&Held>,
) -> Result<Held> {
    let slice = Slice::read(path)?;
    let blank = || Edition::new(Slice::empty(&settings.name));
    let old = running.map_or_else(blank, |held| held.edition.clone());
    let edition = in_scope(chassis, settings, |scope| scope.check(&slice))
        .and_then(|()| old.replaced(slice))
        .context(path.display().to_string())?;
    Ok(Held { settings: settings.clone(), edition, lacking: None })
}

/// Checks the slices that files own, without the state folder.
pub(crate) fn check_files(chassis: &Chassis) -> Result<()> {
    let owned = chassis.labels.iter().filter_map(|label| Some((label, label.slice.as_ref()?)));
    let labels = owned.map(|(label, path)| Ok(from_file(chassis, label, path, None)?.for_tables()));
    Ok(Builder::check(&labels.collect::<Result<Vec<_>>>()?)?)
}

/// Every label of the chassis file, or an error that names the file and the field. Those that are
/// `running` keep what was pushed to them.
pub(crate) fn load(chassis: &Chassis, running: &[Held], store: &mut Store) -> Result<Vec<Held>> {
    let mut labels = vec![];
    for settings in &chassis.labels {
        let running = running.iter().find(|held| held.name() == settings.name);
        labels.push(match (&settings.slice, running) {
            (Some(path), _) => {
                let held = from_file(chassis, settings, path, running)?;
                store.forget(&settings.name);
                held
            }
            (None, Some(held)) if held.lacking.is_none() => {
                if let Err(error) = in_scope(chassis, settings, |s| s.check(held.edition.slice())) {
                    bail!("label {:?} has a slice that would not fit: {error}", settings.name);
                }
                // What a file owned until now must outlast a restart too.
                if held.settings.slice.is_some() {
                    store.save(&held.edition, None).context("cannot store the slice")?;
                }
                Held { settings: settings.clone(), ..held.clone() }
            }
            (None, blank) => stored(chassis, settings, store).unwrap_or_else(|| {
                let why = blank.and_then(|held| held.lacking.clone());
                Held::without_slice(settings, why.unwrap_or(NEVER_PUSHED.into()))
            }),
        });
    }
    // Now, before a start takes the NICs or a reload moves any traffic.
    Builder::check(&labels.iter().map(Held::for_tables).collect::<Vec<_>>())?;
    Ok(labels)
}

/// One label's trouble must not keep the others from starting.
fn stored(chassis: &Chassis, settings: &config::Label, store: &mut Store) -> Option<Held> {
    let fitting = store.load(&settings.name).transpose()?.and_then(|edition| {
        in_scope(chassis, settings, |scope| scope.check(edition.slice()))
            .context("its stored slice does not fit the chassis file")?;
        Ok(Held { settings: settings.clone(), edition, lacking: None })
    });
    Some(fitting.unwrap_or_else(|error| {
        error!(label = settings.name, "the label starts empty: {error:#}");
        store.forget(&settings.name);
        Held::without_slice(settings, format!("{error:#}"))
    }))
}

/// The backends of the instances that are in `these` labels and not in `those`, once for each use.
pub(crate) fn backends_only_in(these: &[Held], those: &[Held]) -> Vec<IpAddr> {
    fn instances(labels: &[Held]) -> impl Iterator<Item = &Arc<Instance>> {
        labels.iter().flat_map(|held| &held.edition.slice().instances)
    }
    let shared: foldhash::HashSet<_> = instances(those).map(Arc::as_ptr).collect();
    let mut backends = vec![];
    for instance in instances(these).filter(|instance| !shared.contains(&Arc::as_ptr(instance))) {
        for &vip in &instance.addresses {
            let used = instance.listeners.iter().flat_map(|listener| listener.backends_for(vip));
            backends.extend(used.map(|backend| backend.address));
        }
    }
    backends
}
