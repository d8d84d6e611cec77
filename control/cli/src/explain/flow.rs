//! Which backend a flow goes to.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tenbin_api::{ExplainQuery, Explanation};
use tenbin_forward::{Builder, Label, Service};
use tenbin_slice::Slice;

use crate::{
    offline,
    output::{Output, mode, plain},
    targets::Targets,
};

fn from_file(
    path: &Path,
    ExplainQuery { protocol, client, vip }: ExplainQuery,
) -> Result<Explanation> {
    let (label, service) =
        (offline::label(path, vec![])?, Service { address: vip.ip(), protocol, port: vip.port() });
    let (instance, _, listener) = (label.slice.listeners())
        .find(|&(_, address, listener)| Service::new(address, listener) == service)
        .with_context(|| format!("{} has no listener on {service}", path.display()))?;

    // One listener's table depends on no other's, and ten thousand take seconds to build.
    let slice = Slice { instances: vec![instance.clone()], ..Slice::empty(&label.slice.label) };
    let mut builder = Builder::new(1);
    builder.set_labels(&[Label::new(slice, vec![])])?;
    let choice = builder.build().explain(protocol, client, vip);
    let chosen = choice.ok().map(|choice| choice.backend.into());
    Ok(Explanation {
        instance: instance.name.clone(),
        forwarding: listener.forwarding,
        proxy_protocol: listener.proxy_protocol,
        backend: chosen,
        chosen,
        slot: choice.ok().map(|choice| choice.slot),
        table_size: listener.table_size,
        refused: choice.err().map(|reason| reason.name().into()),
        pinned: None,
    })
}

fn show(explanation: &Explanation, out: &mut Output) -> Result<()> {
    let Explanation { instance, chosen, slot, table_size, refused, pinned, .. } = explanation;
    let forwarding = mode(explanation.forwarding, explanation.proxy_protocol);
    writeln!(out, "Instance  {}", plain(instance))?;
    if let Some(flow) = pinned {
        let nat = flow.nat.map_or(String::new(), |nat| format!(" from {nat}"));
        let (backend, phase, seconds) = (flow.backend, plain(&flow.phase), flow.expires_in_seconds);
        let synced = if flow.synced { ", synced" } else { "" };
        writeln!(
            out,
            "Pinned    {backend} by {forwarding}{nat} ({phase}{synced}, expires in {seconds} s)"
        )?;
    }
    if let Some((backend, slot)) = chosen.zip(*slot) {
        writeln!(out, "Slot      {slot} of {table_size}")?;
        writeln!(
            out,
            "{}   {backend} by {forwarding}",
            if pinned.is_some() { "If new " } else { "Backend" }
        )?;
    }
    if let Some(name) = refused {
        let meaning = name.parse().map_or("", tenbin_forward::DropReason::meaning);
        writeln!(out, "Refused   {meaning} ({})", plain(name))?;
    }
    Ok(())
}

pub(super) async fn run(
    query: ExplainQuery,
    slice: Option<PathBuf>,
    targets: &Targets,
    out: &mut Output,
) -> Result<()> {
    let ExplainQuery { protocol, client, vip } = query;
    ensure!(client.is_ipv4() == vip.is_ipv4(), "{client} and {vip} are of different families");
    let flow = format!("Flow      {protocol} {client} -> {vip}");
    if let Some(path) = slice {
        let explanation = from_file(&path, query)?;
        if out.wants_json {
            return out.json(&explanation);
        }
        writeln!(out, "{flow}")?;
        return show(&explanation, out);
    }

    let fleet = targets.chassis()?;
    let answers = fleet.ask(async |client, _| match client.explain(&query).await {
        Err(error) if error.status() == Some(404) => Ok(None),
        explanation => explanation.map(Some),
    });
    let answers = answers
        .await
        .or_else(|| format!("no listed chassis has a listener on {protocol} {vip}"))?;
    if out.wants_json {
        out.json(&answers.to_json("explanation"))?;
    } else {
        writeln!(out, "{flow}")?;
        for answer in &answers.good {
            writeln!(out, "\nChassis   {}", plain(&answer.name))?;
            show(&answer.value, out)?;
        }
    }
    answers.finish()
}
