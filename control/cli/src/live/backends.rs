//! `tenbin backends`.

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use tenbin_api::{BackendStatus, Family, Health, ListenerQuery, ListenerStatus, Status, features};
use tenbin_slice::Prefix;

use super::ListenerFilter;
use crate::{
    fleet::Fleet,
    listener::title,
    output::{Output, table},
};

const UNANSWERED: &str = "no answer comes back to some SYNs. Unless the backend drops them, it or a \
    router has no route to the label's NAT addresses, or with preserveSource none through the chassis";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    filter: ListenerFilter,
    /// Only backends at this address, or in this prefix
    #[arg(long, value_name = "ADDRESS")]
    backend: Option<Prefix>,
    /// Only backends that are down
    #[arg(long)]
    down: bool,
    /// Only backends that are drained
    #[arg(long)]
    drained: bool,
}

fn weight(BackendStatus { weight, backup, slow_start_percent, .. }: &BackendStatus) -> String {
    let part = slow_start_percent.map_or(String::new(), |percent| format!("{percent}% of "));
    format!("{}{part}{weight}", if *backup { "backup, " } else { "" })
}

fn is_unanswering(backend: &BackendStatus) -> bool {
    backend.unfinished_handshakes.is_some_and(|handshakes| handshakes.is_recent())
}

fn remark(backend: &BackendStatus, chassis: &Status) -> String {
    let drain = chassis.drained_backends.iter().find(|it| it.address == backend.place.address);
    let handshakes = backend.unfinished_handshakes.filter(|_| is_unanswering(backend));
    let remarks = [
        (backend.health != Health::Unchecked).then(|| backend.reason.clone()),
        drain.map(|drain| format!("drained since {}", drain.since)),
        handshakes.and_then(|it| {
            Some(format!(
                "{} SYN(s) unanswered, the last {} s ago",
                it.unanswered, it.seconds_since_unanswered?
            ))
        }),
    ];
    Vec::from_iter(remarks.into_iter().flatten()).join("; ")
}

/// One for each backend, or one that says that there is none.
fn rows(chassis: &Status, listener: &ListenerStatus) -> Vec<[String; 10]> {
    let row = |[a, b, c, d, e, f, g]: [String; 7]| {
        let title = title(listener.protocol, listener.vip, &listener.settings);
        [chassis.name.clone(), listener.instance.clone(), title, a, b, c, d, e, f, g]
    };
    let Some(backends) = listener.backends.as_ref().filter(|all| !all.is_empty()) else {
        let why = format!("it has no backend for {}", Family::of(listener.vip.address));
        return vec![row(["none", "", "", "", "no", "", &why].map(String::from))];
    };
    let of_backend = |backend: &BackendStatus| {
        let unfinished = backend.unfinished_handshakes.map(|it| it.unanswered + it.abandoned);
        row([
            backend.place.to_string(),
            weight(backend),
            backend.counts.flows.to_string(),
            unfinished.map_or("-".into(), |count| count.to_string()),
            match backend {
                BackendStatus { drained: true, .. } => "drained",
                BackendStatus { takes_new_flows: true, .. } => "yes",
                _ => "no",
            }
            .into(),
            backend.health.to_string(),
            remark(backend, chassis),
        ])
    };
    backends.iter().map(of_backend).collect()
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let Self { filter, backend: prefix, down, drained } = self;
        let is_wanted = |backend: &BackendStatus| {
            prefix.is_none_or(|prefix| prefix.0.contains(&backend.place.address))
                && (!down || backend.health == Health::Down)
                && (!drained || backend.drained)
        };
        let query = ListenerQuery::from(filter);
        let answers =
            fleet.ask_holders_with_status(query.label.as_deref(), async |client, status| {
                let backend = prefix.filter(|_| status.has_feature(features::DRAIN_BACKENDS));
                let mut listeners =
                    client.backends(&ListenerQuery { backend, ..query.clone() }).await?;
                if prefix.is_some() || down || drained {
                    listeners.retain_mut(|listener| {
                        let backends = listener.backends.get_or_insert_default();
                        backends.retain(is_wanted);
                        !backends.is_empty()
                    });
                }
                Ok((status, listeners))
            });
        let answers = answers.await?;
        if out.wants_json {
            out.json(&answers.to_json_by(|(_, listeners)| json!({"listeners": listeners})))?;
            return answers.finish();
        }
        let all = answers.values();
        let all = || {
            all.iter().flat_map(|(status, listeners)| listeners.iter().map(move |it| (status, it)))
        };
        let header = [
            "CHASSIS",
            "INSTANCE",
            "LISTENER",
            "BACKEND",
            "WEIGHT",
            "FLOWS",
            "UNFINISHED",
            "NEW FLOWS",
            "HEALTH",
            "",
        ];
        writeln!(
            out,
            "{}",
            table(header, &[4, 5, 6], all().flat_map(|(status, it)| rows(status, it)))
        )?;
        let mut backends = all().flat_map(|(_, listener)| listener.backends.iter().flatten());
        out.warnings(backends.any(is_unanswering).then_some(UNANSWERED))?;
        answers.finish()
    }
}
