//! `tenbin flows`.

use std::{io::Write, net::IpAddr};

use anyhow::Result;
use tenbin_api::FlowQuery;
use tenbin_slice::{Prefix, Protocol};

use crate::{
    explain::protocol,
    fleet::Fleet,
    output::{Output, plain, table},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this label
    #[arg(long)]
    label: Option<String>,
    /// Only tcp or udp
    #[arg(long, value_parser = protocol)]
    protocol: Option<Protocol>,
    /// Only this VIP
    #[arg(long, value_name = "ADDRESS")]
    vip: Option<IpAddr>,
    /// Only this port of a VIP
    #[arg(long)]
    port: Option<u16>,
    /// Only clients at this address or in this prefix
    #[arg(long, value_name = "PREFIX")]
    client: Option<Prefix>,
    /// Only backends at this address or in this prefix
    #[arg(long, value_name = "PREFIX")]
    backend: Option<Prefix>,
    /// The most to list from each chassis, up to 100000
    #[arg(long, default_value_t = 1000)]
    limit: usize,
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let Self { label, protocol, vip, port, client, backend, limit } = self;
        let query = FlowQuery { label, protocol, vip, port, client, backend, limit: Some(limit) };
        let answers =
            fleet.ask_holders(query.label.as_deref(), async |c| c.flows(&query).await).await?;
        if out.wants_json {
            out.json(&answers.to_json("found"))?;
            return answers.finish();
        }
        let flows =
            answers.good.iter().flat_map(|a| a.value.flows.iter().map(move |f| (&a.name, f)));
        let rows = flows.map(|(chassis, flow)| {
            [
                chassis.clone(),
                flow.client.to_string(),
                format!("{} {}", flow.protocol, flow.vip),
                flow.backend.to_string(),
                flow.nat.map_or("-".into(), |nat| nat.to_string()),
                flow.phase.clone(),
                format!("{} s", flow.expires_in_seconds),
                if flow.synced { "synced" } else { "" }.into(),
            ]
        });
        let header = ["CHASSIS", "CLIENT", "LISTENER", "BACKEND", "NAT", "PHASE", "EXPIRES", ""];
        writeln!(out, "{}", table(header, &[6], rows))?;
        for answer in answers.good.iter().filter(|answer| answer.value.truncated) {
            writeln!(
                out,
                "{} has more than {limit}: add a filter, or raise --limit",
                plain(&answer.name)
            )?;
        }
        answers.finish()
    }
}
