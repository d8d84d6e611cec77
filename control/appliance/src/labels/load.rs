//! Reads the labels of a chassis file, at a start or a reload.

use std::{collections::HashSet, net::IpAddr, path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use tenbin_forward::Builder;
use tenbin_slice::{Edition, Invalid, Prefix, ReadError, Scope, Slice, limits, read_text};
use tracing::{error, warn};

use super::{
    held::{Held, NEVER_PUSHED},
    store::Store,
};
use crate::config::{self, Chassis};

/// For each file.
const MOST_WARNINGS: usize = 20;

/// Checks against what the chassis allows one label.
pub(super) fn in_scope(
    chassis: &Chassis,
    label: &config::Label,
    check: impl FnOnce(&Scope) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let port_addresses: Vec<_> = chassis.port_addresses().collect();
    let nat_addresses: HashSet<_> = chassis.labels.iter().flat_map(|l| &l.nat_addresses).collect();
    let vip_ranges: Vec<_> = chassis.labels.iter().flat_map(|l| &l.vip_ranges).copied().collect();
    let listens = Vec::from_iter(chassis.listens().map(|(_, listen)| listen.ip()));
    let reserved = &|address: IpAddr| {
        let is_own = port_addresses.contains(&address) || listens.contains(&address);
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

fn blank(settings: &config::Label) -> Held {
    Held::without_slice(settings, NEVER_PUSHED.into())
}

fn from_file(chassis: &Chassis, old: Held, path: &Path) -> Result<Held> {
    let text = read_text(path, limits::SLICE_BYTES)?;
    let (slice, warnings) = Slice::parse_with_warnings(&text)
        .map_err(|error| ReadError::Invalid { path: path.into(), error })?;
    warnings.iter().take(MOST_WARNINGS).for_each(|warning| warn!("{}: {warning}", path.display()));
    let edition = in_scope(chassis, &old.settings, |scope| scope.check(&slice))
        .and_then(|()| old.edition.replaced(slice))
        .context(path.display().to_string())?;
    Ok(Held { version: None, ..old.with_edition(edition).0 })
}

/// What a start would make of the labels, with nothing changed. Returns those that would lose their
/// stored slice, each with why.
pub(crate) fn check(chassis: &Chassis) -> Result<Vec<(String, anyhow::Error)>> {
    let (mut labels, mut emptied) = (vec![], vec![]);
    for settings in &chassis.labels {
        let blank = blank(settings);
        match &settings.slice {
            Some(path) => labels.push(from_file(chassis, blank, path)?.for_tables()),
            None => match fitting(chassis, &blank, Store::peek(&chassis.state_dir, blank.name())) {
                Ok(held) => labels.push(held.unwrap_or(blank).for_tables()),
                Err(why) => emptied.push((settings.name.clone(), why)),
            },
        }
    }
    Ok(Builder::check(&labels).map(|()| emptied)?)
}

/// Every label of the chassis file, or an error that names the file and the field. Those that are
/// `running` keep what was pushed to them.
pub(super) fn load(
    chassis: &Chassis,
    running: &[Arc<Held>],
    store: &mut Store,
) -> Result<Vec<Arc<Held>>> {
    let (mut labels, mut handed_over) = (vec![], vec![]);
    for settings in &chassis.labels {
        let running = running.iter().find(|held| held.name() == settings.name);
        let old = running.map_or_else(
            || blank(settings),
            |held| Held { settings: settings.clone(), ..Held::clone(held) },
        );
        labels.push(Arc::new(match &settings.slice {
            Some(path) => from_file(chassis, old, path)?,
            None if old.lacking.is_some() => stored(chassis, old, store),
            None => {
                if let Err(error) = in_scope(chassis, settings, |s| s.check(old.edition.slice())) {
                    bail!("label {:?} has a slice that would not fit: {error}", settings.name);
                }
                handed_over.extend(old.version.is_none().then_some(labels.len()));
                Held {
                    version: old.version.clone().or_else(|| Some(store.version_of(&old))),
                    ..old
                }
            }
        }));
    }
    // Now, before a start takes the NICs or a reload moves any traffic.
    Builder::check(&labels.iter().map(|held| held.for_tables()).collect::<Vec<_>>())?;
    // What a file owned until now must outlast a restart too.
    for index in handed_over {
        store.save(&labels[index], None).context("cannot store the slice")?;
        store.save_version(&labels[index]);
    }
    Ok(labels)
}

fn fitting(
    chassis: &Chassis,
    blank: &Held,
    stored: Result<Option<Edition>>,
) -> Result<Option<Held>> {
    let Some(edition) = stored? else { return Ok(None) };
    in_scope(chassis, &blank.settings, |scope| scope.check(edition.slice()))
        .context("its stored slice does not fit the chassis file")?;
    Ok(Some(blank.with_edition(edition).0))
}

/// One label's trouble must not keep the others from starting.
fn stored(chassis: &Chassis, blank: Held, store: &mut Store) -> Held {
    match fitting(chassis, &blank, store.load(blank.name())) {
        Ok(None) => blank,
        Ok(Some(held)) => Held { version: Some(store.version_of(&held)), ..held },
        Err(error) => {
            error!(label = blank.name(), "the label starts empty: {error:#}");
            store.forget(blank.name());
            Held { lacking: Some(format!("{error:#}")), ..blank }
        }
    }
}
