//! `tenbin check`.

use std::{
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tenbin_api::ListenerSettings;
use tenbin_site::{Listener, Protocol, Sites};
use tenbin_slice::{Slice, Warning};

use crate::{
    listener::{mode, settings, title},
    offline::{self, Document},
    output::{self, Output, first_few},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A slice or sites, in YAML or JSON
    file: PathBuf,
}

pub(crate) fn run(arguments: &Arguments, out: &mut Output) -> Result<()> {
    let (document, warnings) = Document::read(&arguments.file)?;
    match document {
        Document::Slice(slice) => check_slice(&slice, &warnings, out),
        Document::Sites(sites) => check_sites(&arguments.file, &sites, &warnings, out),
    }
}

fn check_slice(slice: &Slice, warnings: &[Warning], out: &mut Output) -> Result<()> {
    if out.wants_json {
        return out.json(&json!({
            "label": slice.label,
            "digest": slice.digest().to_string(),
            "listeners": slice.listeners().count(),
            "warnings": warnings,
        }));
    }
    let rows = slice.listeners().map(|(instance, vip, listener)| {
        let backends = listener.backends_for(vip);
        let (active, draining): (Vec<&_>, Vec<_>) = backends.partition(|b| b.weight > 0);
        let (all, backups) =
            (ListenerSettings::of(instance, listener), active.iter().filter(|b| b.backup).count());
        let note = match (active.len(), draining.len()) {
            (0, _) => Some("refuses new flows: no backend can take them".into()),
            (_, 0) => None,
            (_, draining) => Some(format!("{draining} more draining")),
        };
        let backups = (backups > 0).then(|| format!("{backups} of them as backup"));
        [
            instance.name.clone(),
            title(listener.protocol, SocketAddr::new(vip, listener.port), &all),
            mode(listener.forwarding, listener.proxy_protocol),
            active.len().to_string(),
            Vec::from_iter(backups.into_iter().chain(note).chain(settings(&all))).join(", "),
        ]
    });
    let header = ["INSTANCE", "LISTENER", "FORWARDING", "BACKENDS", ""];
    writeln!(out, "{}\n", output::table(header, &[3], rows))?;
    writeln!(out, "The slice for label {} is valid.\nDigest: {}", slice.label, slice.digest())?;
    out.warnings(warnings)
}

/// A fault fails it, though a proxy would serve the rest.
fn check_sites(
    path: &Path,
    document: &Sites,
    warnings: &[Warning],
    out: &mut Output,
) -> Result<()> {
    let (prepared, sites) = (offline::prepared(path, document)?, || document.sites.iter());
    let faults: Vec<_> = prepared.faults().collect();
    let listeners = sites().flat_map(|site| site.listeners.iter().map(move |one| (site, one)));
    let routes = sites().flat_map(|site| site.routes.iter().map(move |one| (site, one)));
    if out.wants_json {
        out.json(&json!({
            "digest": prepared.digest,
            "sites": sites().len(),
            "listeners": listeners.count(),
            "routes": routes.count(),
            "faults": faults,
            "warnings": warnings,
        }))?;
    } else {
        let rows = listeners.map(|(site, listener)| {
            [
                site.name.clone(),
                listener.name.clone(),
                protocol(listener),
                site.addresses.as_ref().map_or("any".into(), |all| first_few(all, "none")),
                listener.port.to_string(),
                listener.hostname.clone().unwrap_or("any".into()),
            ]
        });
        let header = ["SITE", "LISTENER", "PROTOCOL", "ADDRESSES", "PORT", "HOSTNAME"];
        writeln!(out, "{}\n", output::table(header, &[4], rows))?;
        let rows = routes.map(|(site, route)| {
            [
                site.name.clone(),
                route.name.clone(),
                route.listeners.as_ref().map_or("all".into(), |names| first_few(names, "none")),
                first_few(&route.hostnames, "any"),
                route.rules.len().to_string(),
            ]
        });
        let header = ["SITE", "ROUTE", "LISTENERS", "HOSTNAMES", "RULES"];
        writeln!(out, "{}\n", output::table(header, &[4], rows))?;
        if faults.is_empty() {
            writeln!(out, "The sites are valid.")?;
        }
        writeln!(out, "Digest: {}", prepared.digest)?;
        out.warnings(warnings)?;
    }
    // Escaped here, since an error is printed line by line.
    let lines = faults.iter().map(|fault| output::plain(&format!("{}: {fault}", path.display())));
    ensure!(faults.is_empty(), lines.collect::<Vec<_>>().join("\n"));
    Ok(())
}

fn protocol(listener: &Listener) -> String {
    let note = match listener {
        Listener { protocol: Protocol::Tls, certificates: None, .. } => ", passed through",
        Listener { client_certificates: Some(_), .. } => ", with client certificates",
        _ => "",
    };
    format!("{}{note}", listener.protocol)
}
