//! Which backend a flow goes to.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tenbin_api::{ExplainQuery, Explanation};
use tenbin_forward::{Builder, Choice, DropReason, Label, Service};
use tenbin_slice::{Balance, Slice};

use crate::{
    listener::{self, mode},
    offline,
    output::{Output, plain},
    targets::Targets,
};

fn from_file(
    path: &Path,
    ExplainQuery { protocol, client, vip, connection_id }: ExplainQuery,
) -> Result<Explanation> {
    let (label, service) =
        (offline::label(path, vec![])?, Service { address: vip.ip(), protocol, port: vip.port() });
    let (instance, _, listener) = (label.slice.listeners())
        .find(|&(_, address, it)| {
            (address, it.protocol) == (vip.ip(), protocol) && it.ports().contains(&vip.port())
        })
        .with_context(|| format!("{} has no listener on {service}", path.display()))?;

    // One listener's table depends on no other's, and ten thousand take seconds to build.
    let slice = Slice { instances: vec![instance.clone()], ..Slice::empty(&label.slice.label) };
    let mut builder = Builder::new(1);
    builder.set_labels(&[Label::new(slice, vec![])])?;
    let tables = builder.build();
    let choice = tables.explain(protocol, client, vip);
    let choice = choice.map(|Choice { backend, slot }| (backend, slot)).map_err(DropReason::name);
    let named = connection_id.and_then(|id| tables.named_by(&service, id.as_bytes()));
    Ok(Explanation::new(instance, listener, client.ip()).with_choice(
        listener,
        choice,
        (named, None),
    ))
}

fn show(query: ExplainQuery, explanation: &Explanation, out: &mut Output) -> Result<()> {
    let Explanation { instance, chosen, slot, table_size, refused, pinned, settings, .. } =
        explanation;
    let forwarding = mode(explanation.forwarding, explanation.proxy_protocol);
    writeln!(out, "Instance  {}", plain(instance))?;
    let ports = settings.ports.map(|[first, last]| format!("ports {first} to {last}"));
    let described = Vec::from_iter(ports.into_iter().chain(listener::settings(settings)));
    if !described.is_empty() {
        writeln!(out, "Listener  {}", described.join(", "))?;
    }
    match (query.connection_id, explanation.named) {
        (None, _) => {}
        (Some(id), Some(backend)) => {
            writeln!(out, "ID        {id} names {backend}, which gets the packet")?
        }
        (Some(id), None) => writeln!(out, "ID        {id} decides nothing")?,
    }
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
        let why = match settings.balance {
            Balance::Maglev => None,
            Balance::LeastFlows => Some("has the fewest flows for its weight".into()),
            Balance::PerPacket => Some("is one of those that take datagrams in turn".into()),
        };
        if why.is_none() {
            writeln!(out, "Slot      {slot} of {table_size}")?;
        }
        let backup = explanation.backup.then(|| "is a backup".into());
        let warming =
            explanation.slow_start_percent.map(|percent| format!("is at {percent}% of its weight"));
        let notes = Vec::from_iter([why, backup, warming].into_iter().flatten());
        let notes =
            if notes.is_empty() { String::new() } else { format!(". It {}", notes.join(", and ")) };
        let heading = match (explanation.named, pinned) {
            (Some(_), _) => "If no ID",
            (_, Some(_)) => "If new",
            _ => "Backend",
        };
        writeln!(out, "{heading:10}{backend} by {forwarding}{notes}")?;
    }
    if let Some(name) = refused {
        let meaning = name.parse().map_or("", DropReason::meaning);
        let prefix = explanation.denied_by.map_or(String::new(), |prefix| format!(", by {prefix}"));
        writeln!(out, "Refused   {meaning}{prefix} ({})", plain(name))?;
    }
    Ok(())
}

pub(super) async fn run(
    query: ExplainQuery,
    slice: Option<PathBuf>,
    targets: &Targets,
    out: &mut Output,
) -> Result<()> {
    let ExplainQuery { protocol, client, vip, .. } = query;
    ensure!(client.is_ipv4() == vip.is_ipv4(), "{client} and {vip} are of different families");
    let flow = format!("Flow      {protocol} {client} -> {vip}");
    if let Some(path) = slice {
        let explanation = from_file(&path, query)?;
        if out.wants_json {
            return out.json(&explanation);
        }
        writeln!(out, "{flow}")?;
        return show(query, &explanation, out);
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
            show(query, &answer.value, out)?;
        }
    }
    answers.finish()
}
