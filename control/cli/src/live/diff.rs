//! `tenbin diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::PathBuf,
};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tenbin_forward::{Service, share_moved};
use tenbin_slice::{Forwarding, Listener, Protocol, Slice};

use crate::{
    fleet::Fleet,
    offline,
    output::{Output, plain},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A YAML or JSON file
    slice: PathBuf,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    /// `added`, `removed` or `changed`.
    kind: &'static str,
    instance: String,
    /// `None` for the instance's addresses.
    listener: Option<String>,
    /// From 0 to 1, with every backend up.
    share_moved: Option<f64>,
    details: Vec<String>,
}

/// Each key of either map, with its value in both.
fn pairs<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, [Option<&'a V>; 2])> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, [old.get(key), new.get(key)]))
}

fn kind_of<T>(sides: &[Option<T>; 2]) -> &'static str {
    match sides {
        [None, _] => "added",
        [_, None] => "removed",
        _ => "changed",
    }
}

fn details(service: Service, [old, new]: [&Listener; 2]) -> Vec<String> {
    let [was, is] = [old, new].map(|listener| {
        let backends = listener.backends_for(service.address);
        backends.map(|b| (listener.endpoint_of(b), b.weight)).collect::<BTreeMap<_, _>>()
    });
    let backends = pairs(&was, &is).filter_map(|(backend, weights)| match weights {
        [None, Some(weight)] => Some(format!("+ backend {backend}, weight {weight}")),
        [Some(_), None] => Some(format!("- backend {backend}, which loses its flows")),
        [Some(was), Some(is)] if was != is => {
            Some(format!("~ backend {backend}: weight {was} -> {is}"))
        }
        _ => None,
    });
    let [before, after] = [old, new].map(|listener| {
        let Value::Object(fields) = json!(listener) else { unreachable!("a listener is a struct") };
        fields.into_iter().filter(|(field, _)| field != "backends").collect::<BTreeMap<_, _>>()
    });
    let options =
        pairs(&before, &after).filter(|(_, [was, is])| was != is).map(|(field, values)| {
            let [was, is] =
                values.map(|value| value.map_or("the default".into(), Value::to_string));
            format!("~ {field}: {was} -> {is}")
        });
    let ends_flows = (old.forwarding == Forwarding::Nat) != (new.forwarding == Forwarding::Nat);
    // A drained backend's TCP connections keep the setting that they opened with.
    let is_affected = |(backend, &weight)| {
        was.contains_key(backend) && (weight > 0 || new.protocol == Protocol::Udp)
    };
    let needs_backend_change =
        old.proxy_protocol != new.proxy_protocol && is.iter().any(is_affected);
    let warnings = [
        ends_flows.then_some("! all its open flows end"),
        needs_backend_change
            .then_some("! backends that stay must change whether they expect a PROXY header"),
    ];
    backends.chain(options).chain(warnings.into_iter().flatten().map(String::from)).collect()
}

fn changes(old: &Slice, new: &Slice) -> Vec<Change> {
    let slices = [old, new].map(|slice| Slice {
        instances: slice.instances.iter().map(|instance| instance.canonical().into()).collect(),
        ..Slice::empty(&slice.label)
    });
    let [was, is] = slices.each_ref().map(|slice| {
        slice.instances.iter().map(|i| (&i.name, &i.addresses)).collect::<BTreeMap<_, _>>()
    });
    let instances = pairs(&was, &is).filter(|(_, [was, is])| was != is).map(|(name, addresses)| {
        let [was, is] = addresses.map(|all| all.map_or("none".into(), |all| format!("{all:?}")));
        let details = vec![format!("~ addresses: {was} -> {is}")];
        Change {
            kind: kind_of(&addresses),
            instance: (*name).clone(),
            listener: None,
            share_moved: None,
            details,
        }
    });

    let [before, after] = slices.each_ref().map(|slice| {
        let listeners = slice.listeners().map(|(i, vip, l)| (Service::new(vip, l), (&i.name, l)));
        listeners.collect::<BTreeMap<_, _>>()
    });
    let listeners = pairs(&before, &after).filter(|(_, [was, is])| was != is).filter_map(
        |(&service, sides)| {
            let (share_moved, details) = match sides {
                [Some(&(was, old)), Some(&(is, new))] => {
                    let mut details = details(service, [old, new]);
                    details.extend((was != is).then(|| format!("~ instance: {was:?} -> {is:?}")));
                    // Only the other family's backends differ.
                    details.first()?;
                    (Some(share_moved(old, new, service.address)), details)
                }
                _ => (None, vec![]),
            };
            let instance = sides[1].or(sides[0])?.0.clone();
            Some(Change {
                kind: kind_of(&sides),
                instance,
                listener: Some(service.to_string()),
                share_moved,
                details,
            })
        },
    );
    let mut changes: Vec<_> = instances.chain(listeners).collect();
    changes.sort_by(|a, b| a.instance.cmp(&b.instance));
    changes
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let new = offline::label(&self.slice, vec![])?.slice;
        let compare = async |client: &tenbin_api::Client| {
            Ok(changes(&client.slice(&new.label).await?.0, &new))
        };
        let answers = fleet.ask_holders(Some(&new.label), compare).await?;
        if out.wants_json {
            out.json(&answers.to_json("changes"))?;
            return answers.finish();
        }
        for same in answers.good.chunk_by(|a, b| json!(a.value) == json!(b.value)) {
            let names: Vec<_> = same.iter().map(|answer| plain(&answer.name)).collect();
            let changes = &same[0].value;
            writeln!(
                out,
                "{}:{}",
                names.join(", "),
                if changes.is_empty() { " no change" } else { "" }
            )?;
            for Change { kind, instance, listener, share_moved, details } in changes {
                let listener =
                    listener.as_ref().map_or(String::new(), |listener| format!(" {listener}"));
                let moved = share_moved
                    .map_or(String::new(), |s| format!(": {:.1}% of new flows move", 100.0 * s));
                writeln!(out, "  {kind:7} {}{listener}{moved}", plain(instance))?;
                details
                    .iter()
                    .try_for_each(|detail| writeln!(out, "            {}", plain(detail)))?;
            }
        }
        answers.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_proxy_protocol_is_a_warning_only_for_backends_that_see_it() {
        let (kept, drained) = ("{address: 198.51.100.1}", "{address: 198.51.100.1, weight: 0}");
        let moved = "{address: 198.51.100.1, port: 81}";
        for (protocol, backends, expected) in [
            ("TCP", kept.to_owned(), true),
            ("TCP", format!("{drained}, {moved}"), false),
            ("UDP", format!("{drained}, {moved}"), true),
            ("UDP", moved.to_owned(), false),
        ] {
            let slice = |backends: &str, header: &str| {
                let text = format!(
                    "{{label: a, instances: [{{name: a, addresses: [192.0.2.1], listeners: \
                     [{{protocol: {protocol}, port: 80, backends: [{backends}]{header}}}]}}]}}"
                );
                Slice::parse(&text).unwrap()
            };
            let warns = |old, new| {
                changes(&old, &new)[0].details.iter().any(|line| line.contains("PROXY header"))
            };
            let on = ", proxyProtocol: v2";
            assert_eq!(warns(slice(kept, ""), slice(&backends, on)), expected, "{backends}");
            assert_eq!(warns(slice(kept, on), slice(&backends, "")), expected, "{backends}");
        }
    }
}
