//! `tenbin check`.

use std::{io::Write, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::{
    offline,
    output::{self, Output},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A YAML or JSON file
    slice: PathBuf,
}

pub(crate) fn run(arguments: &Arguments, out: &mut Output) -> Result<()> {
    let slice = offline::label(&arguments.slice, vec![])?.slice;
    if out.wants_json {
        let (digest, listeners) = (slice.digest().to_string(), slice.listeners().count());
        return out.json(&json!({"label": slice.label, "digest": digest, "listeners": listeners}));
    }
    let rows = slice.listeners().map(|(instance, vip, listener)| {
        let backends = listener.backends_for(vip);
        let (active, draining): (Vec<&_>, Vec<_>) = backends.partition(|b| b.weight > 0);
        let note = match (active.len(), draining.len()) {
            (0, _) => "refuses new flows: no backend can take them".into(),
            (_, 0) => String::new(),
            (_, draining) => format!("{draining} more draining"),
        };
        [
            instance.name.clone(),
            format!("{} {}", listener.protocol, SocketAddr::new(vip, listener.port)),
            output::mode(listener.forwarding, listener.proxy_protocol),
            active.len().to_string(),
            note,
        ]
    });
    let header = ["INSTANCE", "LISTENER", "FORWARDING", "BACKENDS", ""];
    writeln!(out, "{}\n", output::table(header, &[3], rows))?;
    writeln!(out, "The slice for label {} is valid.\nDigest: {}", slice.label, slice.digest())?;
    Ok(())
}
