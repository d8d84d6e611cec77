//! How two slices differ, by instance and by listener.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tenbin_api::ListenerSettings;
use tenbin_forward::{Service, share_moved};
use tenbin_slice::{Instance, Listener, Slice};

use super::listener;
use crate::listener::title;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::live) struct Change {
    /// `added`, `removed` or `changed`.
    pub(super) kind: &'static str,
    pub(super) instance: String,
    /// `None` for the instance's own fields.
    pub(super) listener: Option<String>,
    /// From 0 to 1, with every backend up.
    pub(super) share_moved: Option<f64>,
    pub(super) details: Vec<String>,
}

/// Each key of either map, with its value in both.
pub(super) fn pairs<'a, K: Ord, V>(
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

pub(in crate::live) fn changes(old: &Slice, new: &Slice) -> Vec<Change> {
    let slices = [old, new].map(|slice| Slice {
        instances: slice.instances.iter().map(|instance| instance.canonical().into()).collect(),
        ..Slice::empty(&slice.label)
    });
    let [was, is] = slices.each_ref().map(|slice| {
        let fields =
            slice.instances.iter().map(|i| (&i.name, (&i.addresses, i.withdraw_when_down)));
        fields.collect::<BTreeMap<_, _>>()
    });
    let instances = pairs(&was, &is).filter(|(_, [was, is])| was != is).map(|(name, sides)| {
        let [was, is] = sides.map(|side| side.map_or("none".into(), |(all, _)| format!("{all:?}")));
        let [did, does] = sides.map(|side| side.is_some_and(|&(_, withdraws)| withdraws));
        let details = [
            (was != is).then(|| format!("~ addresses: {was} -> {is}")),
            (did != does && sides[1].is_some())
                .then(|| format!("~ withdrawWhenDown: {did} -> {does}")),
        ];
        let details = details.into_iter().flatten().collect();
        Change {
            kind: kind_of(&sides),
            instance: (*name).clone(),
            listener: None,
            share_moved: None,
            details,
        }
    });

    let [before, after] = slices.each_ref().map(|slice| {
        let listeners = slice.listeners().map(|(i, vip, l)| (Service::new(vip, l), (&**i, l)));
        listeners.collect::<BTreeMap<_, _>>()
    });
    let differs = |(_, sides): &(_, [Option<&(&Instance, &Listener)>; 2])| {
        let [was, is] =
            sides.map(|side| side.map(|(instance, listener)| (&instance.name, listener)));
        was != is
    };
    let listeners = pairs(&before, &after).filter(differs).filter_map(|(&service, sides)| {
        let (share_moved, details) = match sides {
            [Some(&(Instance { name: was, .. }, old)), Some(&(Instance { name: is, .. }, new))] => {
                let mut details = listener::details(service.address, [old, new]);
                details.extend((was != is).then(|| format!("~ instance: {was:?} -> {is:?}")));
                // Only the other family's backends differ.
                details.first()?;
                (Some(share_moved(old, new, service.address)), details)
            }
            _ => (None, vec![]),
        };
        let (instance, listener) = sides[1].or(sides[0])?;
        let settings = ListenerSettings::of(instance, listener);
        Some(Change {
            kind: kind_of(&sides),
            instance: instance.name.clone(),
            listener: Some(title(service.protocol, service.endpoint(), &settings)),
            share_moved,
            details,
        })
    });
    let mut changes: Vec<_> = instances.chain(listeners).collect();
    changes.sort_by(|a, b| a.instance.cmp(&b.instance));
    changes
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

    #[test]
    fn each_field_shows_with_what_it_does_to_open_flows() {
        let slice = |instance: &str, listener: &str, backend: &str| {
            let text = format!(
                "{{label: a, instances: [{{name: a, addresses: [192.0.2.1], listeners: [{{protocol: UDP, \
                 port: 80, backends: [{{address: 198.51.100.1, {backend}}}], {listener}}}], {instance}}}]}}"
            );
            Slice::parse(&text).unwrap()
        };
        let lines = |old: Slice, new: Slice| {
            Vec::from_iter(changes(&old, &new).into_iter().flat_map(|change| change.details))
        };
        let (ends, quic) = ("! all its open flows end", "quic: {serverIdLength: 1}");
        let denied = Vec::from_iter((0..100).map(|number| format!("203.0.113.{}", 2 * number)));
        for (old, new, expected) in [
            (
                "endPort: 90",
                "endPort: 85",
                &["~ endPort: 90 -> 85", "! flows on the ports that it loses end"][..],
            ),
            ("endPort: 90", "endPort: 95", &["~ endPort: 90 -> 95"]),
            ("", "balance: perPacket", &[r#"~ balance: the default -> "perPacket""#, ends]),
            ("preserveSource: true", "", &["~ preserveSource: true -> the default", ends]),
            ("", "perSource: {maxFlows: 5}", &[r#"~ perSource: none -> {"maxFlows":5}"#]),
            (
                "deniedSources: [198.18.0.0/15]",
                &format!("deniedSources: [{}]", denied.join(",")),
                &[
                    "+ deniedSources 203.0.113.0/32, 203.0.113.2/32, 203.0.113.4/32, 203.0.113.6/32 and 96 \
                     more, whose open flows end",
                    "- deniedSources 198.18.0.0/15",
                ],
            ),
            (
                "deniedSources: [203.0.113.6, 198.51.100.0/24]",
                "deniedSources: [203.0.113.6, 203.0.113.7, 198.51.100.64/26]",
                &[
                    "+ deniedSources 203.0.113.7/32, whose open flows end",
                    "- deniedSources 198.51.100.0/26, 198.51.100.128/25",
                ],
            ),
        ] {
            assert_eq!(lines(slice("", old, ""), slice("", new, "")), expected);
        }
        assert_eq!(
            lines(
                slice("", quic, "serverId: 0a"),
                slice("withdrawWhenDown: true", quic, "serverId: 0b, backup: true")
            ),
            [
                "~ withdrawWhenDown: false -> true",
                "~ backend 198.51.100.1:80: backup false -> true, serverId 0a -> 0b",
                "! QUIC connections with an old server ID can't change address",
            ]
        );
    }
}
