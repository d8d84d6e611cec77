//! `tenbin top`.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use serde::Serialize;
use tenbin_api::{Counts, ListenerQuery, ListenerStatus, Traffic};

use super::ListenerFilter;
use crate::{
    fleet::Fleet,
    output::{Output, plain, table},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    filter: ListenerFilter,
    /// Between two screens
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// Stop after this many screens
    #[arg(short = 'n', long)]
    count: Option<usize>,
    /// How many listeners to show
    #[arg(long, default_value_t = 20)]
    rows: usize,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 3600")
}

#[derive(Default, Serialize)]
struct Screen {
    chassis: Vec<ChassisRates>,
    listeners: Vec<ListenerRates>,
    errors: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChassisRates {
    name: String,
    packets_per_second: f64,
    /// Of each worker, from 0 to 1.
    busy: Vec<f64>,
    drops_per_second: BTreeMap<String, f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListenerRates {
    chassis: String,
    instance: String,
    listener: String,
    packets_per_second: f64,
    bits_per_second: f64,
    new_flows_per_second: f64,
    flows: u64,
}

impl Screen {
    fn add(&mut self, name: &str, before: &Traffic, now: &Traffic) {
        let seconds = now.uptime_seconds - before.uptime_seconds;
        let rate = |before: u64, now: u64| now.saturating_sub(before) as f64 / seconds;
        let drops = now.dropped.iter().map(|(reason, &count)| {
            (reason.clone(), rate(before.dropped.get(reason).copied().unwrap_or(0), count))
        });
        self.chassis.push(ChassisRates {
            name: name.into(),
            packets_per_second: rate(before.received, now.received),
            busy: now
                .busy_seconds
                .iter()
                .zip(&before.busy_seconds)
                .map(|(a, b)| (a - b) / seconds)
                .collect(),
            drops_per_second: drops.filter(|&(_, rate)| rate > 0.0).collect(),
        });
        let title = |listener: &ListenerStatus| {
            crate::listener::title(listener.protocol, listener.vip, &listener.settings)
        };
        let earlier: HashMap<_, _> =
            before.listeners.iter().map(|l| (title(l), l.counts)).collect();
        for listener in &now.listeners {
            let was = earlier.get(&title(listener)).copied().unwrap_or_default();
            let rate_of = |count: fn(&Counts) -> u64| rate(count(&was), count(&listener.counts));
            self.listeners.push(ListenerRates {
                chassis: name.into(),
                instance: listener.instance.clone(),
                listener: title(listener),
                packets_per_second: rate_of(|counts| counts.packets_in + counts.packets_out),
                bits_per_second: 8.0 * rate_of(|counts| counts.bytes_in + counts.bytes_out),
                new_flows_per_second: rate_of(|counts| counts.new_flows),
                flows: listener.counts.flows,
            });
        }
    }

    fn show(&self, out: &mut Output) -> io::Result<()> {
        let chassis = self.chassis.iter().map(|chassis| {
            let busy: Vec<_> =
                chassis.busy.iter().map(|share| format!("{:.0}%", 100.0 * share)).collect();
            let drops = chassis
                .drops_per_second
                .iter()
                .map(|(reason, &rate)| format!("{reason} {}", scaled(rate)));
            let packets = scaled(chassis.packets_per_second);
            [chassis.name.clone(), packets, busy.join(" "), drops.collect::<Vec<_>>().join(", ")]
        });
        let listeners = self.listeners.iter().map(|l| {
            let [packets, bits, new_flows] =
                [l.packets_per_second, l.bits_per_second, l.new_flows_per_second].map(scaled);
            [
                l.chassis.clone(),
                l.instance.clone(),
                l.listener.clone(),
                packets,
                bits,
                new_flows,
                l.flows.to_string(),
            ]
        });
        let start = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        writeln!(
            out,
            "{start}{}\n",
            table(["CHASSIS", "PACKETS/S", "WORKERS", "DROPS/S"], &[1], chassis)
        )?;
        let header =
            ["CHASSIS", "INSTANCE", "LISTENER", "PACKETS/S", "BITS/S", "NEW FLOWS/S", "FLOWS"];
        writeln!(out, "{}\n", table(header, &[3, 4, 5, 6], listeners))?;
        self.errors.iter().try_for_each(|error| writeln!(out, "{}", plain(error)))
    }
}

fn scaled(rate: f64) -> String {
    let unit = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|&(size, _)| rate >= size);
    unit.map_or(format!("{rate:.0}"), |(size, prefix)| format!("{:.1}{prefix}", rate / size))
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let query = ListenerQuery::from(self.filter);
        let read = async || {
            fleet.ask_holders(query.label.as_deref(), async |c| c.traffic(&query).await).await
        };
        let mut before = read().await?;
        for _ in 0..self.count.unwrap_or(usize::MAX) {
            tokio::time::sleep(self.interval).await;
            let (now, mut screen) = (read().await?, Screen::default());
            for answer in &now.good {
                // One that has just started or restarted has no rates yet.
                let earlier = before.good.iter().find(|earlier| {
                    earlier.server.address == answer.server.address
                        && earlier.value.uptime_seconds < answer.value.uptime_seconds
                });
                earlier.inspect(|earlier| screen.add(&answer.name, &earlier.value, &answer.value));
            }
            screen.listeners.sort_by(|a, b| {
                b.packets_per_second.total_cmp(&a.packets_per_second).then(b.flows.cmp(&a.flows))
            });
            screen.listeners.truncate(self.rows);
            screen.errors.extend(
                now.finish()
                    .err()
                    .iter()
                    .flat_map(|e| e.to_string().lines().map(String::from).collect::<Vec<_>>()),
            );
            if out.wants_json {
                out.json(&screen)?
            } else {
                screen.show(out)?
            }
            before = now;
            if out.is_closed {
                break;
            }
        }
        before.finish()
    }
}
