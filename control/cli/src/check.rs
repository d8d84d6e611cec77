//! `tenbin check`.

use std::{io::Write, net::SocketAddr, path::PathBuf};

use anyhow::Result;

use crate::{offline, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A YAML or JSON file
    slice: PathBuf,
}

pub(crate) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let slice = offline::label(&arguments.slice, vec![])?.slice;
    let rows = slice.listeners().map(|(instance, vip, listener)| {
        let backends = listener.backends_for(vip);
        let (active, draining): (Vec<&_>, Vec<_>) = backends.partition(|b| b.weight > 0);
        let note = match (active.len(), draining.len()) {
            (0, _) => "refuses new flows: no backend can take them".into(),
            (_, 0) => String::new(),
            (_, draining) => format!("{draining} more draining"),
        };
        [
            instance.name.escape_debug().to_string(),
            format!("{} {}", listener.protocol, SocketAddr::new(vip, listener.port)),
            listener.forwarding.to_string(),
            active.len().to_string(),
            note,
        ]
    });
    let header = ["INSTANCE", "LISTENER", "FORWARDING", "BACKENDS", ""];
    writeln!(out, "{}\n", output::table(header, &[3], rows))?;
    writeln!(out, "The slice for label {} is valid.\nDigest: {}", slice.label, slice.digest())?;
    Ok(())
}
