//! `tenbin backends`.

use std::io::Write;

use anyhow::Result;
use tenbin_api::{BackendStatus, Health, ListenerQuery};

use super::ListenerFilter;
use crate::{
    fleet::Fleet,
    listener::title,
    output::{Output, table},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    filter: ListenerFilter,
    /// Only backends that are down
    #[arg(long)]
    down: bool,
}

fn weight(BackendStatus { weight, backup, slow_start_percent, .. }: &BackendStatus) -> String {
    let part = slow_start_percent.map_or(String::new(), |percent| format!("{percent}% of "));
    format!("{}{part}{weight}", if *backup { "backup, " } else { "" })
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let query = ListenerQuery::from(self.filter);
        let mut answers =
            fleet.ask_holders(query.label.as_deref(), async |c| c.backends(&query).await).await?;
        for answer in answers.good.iter_mut().filter(|_| self.down) {
            answer.value.retain_mut(|listener| {
                let backends = listener.backends.get_or_insert_default();
                backends.retain(|backend| backend.health == Health::Down);
                !backends.is_empty()
            });
        }
        if out.wants_json {
            out.json(&answers.to_json("listeners"))?;
            return answers.finish();
        }
        let listeners = answers.good.iter().flat_map(|a| a.value.iter().map(move |l| (&a.name, l)));
        let rows = listeners.flat_map(|(chassis, listener)| {
            listener.backends.iter().flatten().map(move |backend| {
                [
                    chassis.clone(),
                    listener.instance.clone(),
                    title(listener.protocol, listener.vip, &listener.settings),
                    backend.place.to_string(),
                    weight(backend),
                    backend.counts.flows.to_string(),
                    if backend.takes_new_flows { "yes" } else { "no" }.into(),
                    backend.health.to_string(),
                    if backend.health == Health::Unchecked {
                        String::new()
                    } else {
                        backend.reason.clone()
                    },
                ]
            })
        });
        let header = [
            "CHASSIS",
            "INSTANCE",
            "LISTENER",
            "BACKEND",
            "WEIGHT",
            "FLOWS",
            "NEW FLOWS",
            "HEALTH",
            "",
        ];
        writeln!(out, "{}", table(header, &[4, 5], rows))?;
        answers.finish()
    }
}
