//! `tenbin explain`.

use std::{io::Write, net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tenbin_forward::Builder;
use tenbin_slice::Protocol;

use crate::{offline, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A YAML or JSON file
    #[arg(long)]
    slice: PathBuf,
    /// tcp or udp
    #[arg(value_parser = |text: &str| text.parse::<Protocol>().or(Err("expected tcp or udp")))]
    protocol: Protocol,
    /// Such as 203.0.113.5:40000 or [2001:db8:c::5]:40000
    #[arg(value_parser = endpoint)]
    client: SocketAddr,
    /// Such as 192.0.2.10:443
    #[arg(value_parser = endpoint)]
    vip: SocketAddr,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn endpoint(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("expected ADDRESS:PORT, with an IPv6 address in brackets"))
}

pub(crate) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let Arguments { protocol, client, vip, .. } = *arguments;
    ensure!(client.is_ipv4() == vip.is_ipv4(), "{client} and {vip} are of different families");
    let label = offline::label(&arguments.slice, vec![])?;
    let (instance, _, listener) = (label.slice.listeners())
        .find(|(_, address, l)| (*address, l.protocol, l.port) == (vip.ip(), protocol, vip.port()))
        .with_context(|| {
            format!("{} has no listener on {protocol} {vip}", arguments.slice.display())
        })?;

    // One listener's table depends on no other's, and ten thousand take seconds to build.
    let mut slice = tenbin_slice::Slice::empty(&label.slice.label);
    slice.instances.push(instance.clone());
    let mut builder = Builder::new(1);
    builder.set_labels(&[tenbin_forward::Label { slice: slice.into(), ..label.clone() }])?;
    let choice = builder.build().explain(protocol, client, vip);

    if arguments.json {
        let backend =
            choice.ok().map(|c| json!({"address": c.backend.ip(), "port": c.backend.port()}));
        let explanation = json!({
            "instance": instance.name,
            "forwarding": listener.forwarding,
            "backend": backend,
            "slot": choice.ok().map(|choice| choice.slot),
            "refused": choice.err().map(|reason| reason.name()),
        });
        return output::json(out, &explanation);
    }
    writeln!(out, "Flow      {protocol} {client} -> {vip}")?;
    writeln!(out, "Instance  {}", instance.name.escape_debug())?;
    match choice {
        Ok(choice) => {
            writeln!(out, "Slot      {} of {}", choice.slot, listener.table_size)?;
            writeln!(out, "Backend   {} by {}", choice.backend, listener.forwarding)?;
        }
        Err(reason) => writeln!(out, "Refused   {} ({})", reason.meaning(), reason.name())?,
    }
    Ok(())
}
