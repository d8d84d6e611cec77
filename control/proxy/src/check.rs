//! `--check`.

use std::{
    io::{Write, stdout},
    path::Path,
};

use anyhow::{Result, ensure};
use tenbin_http::Sites;

use crate::{config::Config, faults, setup::Inputs};

/// A fault fails it unless that is allowed, though a running proxy would serve the other sites.
pub(crate) fn report(path: &Path, allows_faults: bool) -> Result<()> {
    let config = Config::read(path)?;
    let (inputs, mut out) = (Inputs::read(&config, &Sites::default())?, stdout());
    inputs.warnings(&config).iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    if let Some(Err(error)) = inputs.authenticator.as_ref().map(|it| it.check_certificate()) {
        writeln!(out, "warning: {error:#}")?;
    }
    let faults =
        inputs.sites.iter().flat_map(|sites| faults::of_files(sites, config.acme.is_some()));
    let faults: Vec<_> = faults.map(|fault| fault.to_string()).collect();
    ensure!(allows_faults || faults.is_empty(), "{}", faults.join("\n"));
    faults.iter().try_for_each(|fault| writeln!(out, "warning: {fault}"))?;
    let sites = inputs.sites.map_or("its sites come by push".into(), |sites| sites.to_string());
    Ok(writeln!(out, "{}: ok; {sites}", path.display())?)
}
