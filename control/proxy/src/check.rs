//! `--check`.

use std::{
    io::{ErrorKind, Write, stdout},
    os::unix::net::UnixStream,
    path::Path,
};

use anyhow::{Result, bail, ensure};
use tenbin_http::Sites;
use tenbin_server::listen::try_bind;

use crate::{config::Config, faults, setup::Inputs};

/// Returns warnings. Before a reload nothing fails, since the proxy keeps the sockets that it has.
fn check_addresses(config: &Config, is_for_reload: bool) -> Result<Vec<String>> {
    let refusal = UnixStream::connect(config.socket_path()).err();
    let may_be_running = refusal.is_none_or(|it| it.kind() == ErrorKind::PermissionDenied);
    let mut warnings = vec![];
    for (field, address) in config.addresses() {
        let port = address.port();
        let Err(error) = try_bind(address, config.lists_ipv4(port)) else { continue };
        match error.kind() {
            ErrorKind::AddrInUse | ErrorKind::PermissionDenied if may_be_running => {}
            // The unit grants the low ports, which whoever runs the check may lack.
            ErrorKind::PermissionDenied => warnings.push(format!(
                "{field}: only root can tell whether port {port} is free: `ss -ltnp sport = {port}`"
            )),
            _ if is_for_reload => warnings.push(format!("{field}: {error}")),
            _ => bail!("{field}: {error}"),
        }
    }
    Ok(warnings)
}

/// A fault fails it unless that is allowed, though a running proxy would serve the other sites.
pub(crate) fn report(path: &Path, allows_faults: bool) -> Result<()> {
    let config = Config::read(path)?;
    let mut warnings = check_addresses(&config, allows_faults)?;
    let (inputs, mut out) = (Inputs::read(&config, &Sites::default())?, stdout());
    warnings.extend(inputs.warnings(&config));
    if let Some(Err(error)) = inputs.authenticator.as_ref().map(|it| it.check_certificate()) {
        warnings.push(format!("{error:#}"));
    }
    warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    let faults =
        inputs.sites.iter().flat_map(|sites| faults::of_files(sites, config.acme.is_some()));
    let faults: Vec<_> = faults.map(|fault| fault.to_string()).collect();
    ensure!(allows_faults || faults.is_empty(), "{}", faults.join("\n"));
    faults.iter().try_for_each(|fault| writeln!(out, "warning: {fault}"))?;
    let sites = inputs.sites.map_or("its sites come by push".into(), |sites| sites.to_string());
    Ok(writeln!(out, "{}: ok; {sites}", path.display())?)
}
