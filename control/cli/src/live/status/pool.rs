//! The proxies' part of `tenbin status`. Those that are listed are taken for one pool.

use std::collections::BTreeMap;

use tenbin_api::proxy::{Fault, State, Status};

use super::finding::Kind;
use crate::output::{self, short};

pub(super) fn table(statuses: &[&Status]) -> String {
    let rows = statuses.iter().map(|status| {
        let note = match (status.state, &status.written.owner) {
            (State::Empty, _) => "it fails its health check until the first push".into(),
            _ if status.file_owned => "a file owns its sites".into(),
            (_, Some(owner)) => format!("owned by {owner}"),
            (_, None) => String::new(),
        };
        [
            status.name.clone(),
            status.state.to_string(),
            status.sites.to_string(),
            status.connections.to_string(),
            status.requests.to_string(),
            status.written.generation.to_string(),
            short(&status.written.digest.to_string()),
            note,
        ]
    });
    let header = ["PROXY", "STATE", "SITES", "CONNECTIONS", "REQUESTS", "GENERATION", "DIGEST", ""];
    output::table(header, &[2, 3, 4, 5], rows)
}

/// Each with its kind.
pub(super) fn findings(statuses: &[&Status]) -> impl Iterator<Item = (Kind, String)> {
    let differ = statuses.windows(2).any(|pair| pair[0].written.digest != pair[1].written.digest);
    let differ = differ.then(|| (Kind::ProxyDigestsDiffer, "the proxies' digests differ".into()));
    let faults = faults(statuses.iter().map(|status| (&*status.name, status.faults.iter())));
    differ.into_iter().chain(faults.into_iter().map(|message| (Kind::SiteFault, message)))
}

/// Each fault once, with the proxies that have it.
pub(in crate::live) fn faults<'a>(
    by_proxy: impl Iterator<Item = (&'a str, impl Iterator<Item = &'a Fault>)>,
) -> Vec<String> {
    let mut proxies = BTreeMap::<_, Vec<_>>::new();
    for (name, faults) in by_proxy {
        faults.for_each(|fault| proxies.entry(fault.to_string()).or_default().push(name));
    }
    proxies.iter().map(|(fault, names)| format!("{}: {fault}", names.join(", "))).collect()
}
