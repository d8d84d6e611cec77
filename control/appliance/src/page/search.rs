//! Finds listeners in the slices.

use std::sync::Arc;

use tenbin_forward::Service;
use tenbin_slice::Listener;

use crate::labels::Held;

/// Each is looked for in every backend of the chassis.
const MOST_WORDS: usize = 8;

/// The listeners that have all the words, by label, instance and VIP.
pub(super) fn find(
    labels: &[Arc<Held>],
    words: &str,
    is_wanted: impl Fn(&Service) -> bool,
) -> Vec<Service> {
    let words = words.to_lowercase();
    let words: Vec<_> = words.split_whitespace().take(MOST_WORDS).collect();
    let mut found = vec![];
    for held in labels {
        for (instance, vip, spec) in held.edition.slice().listeners() {
            let (label, name, service) = (held.name(), &instance.name, Service::new(vip, spec));
            let title = || {
                let header = spec.proxy_protocol.map(|version| format!("PROXY {version}"));
                let (mode, header) = (spec.forwarding, header.unwrap_or_default());
                format!("{label} {name} {service} {mode} {header}").to_lowercase()
            };
            if is_wanted(&service)
                && (words.is_empty() || has_words(&title(), spec, service, &words))
            {
                found.push((label, name, service));
            }
        }
    }
    found.sort_unstable();
    found.into_iter().map(|(.., service)| service).collect()
}

fn has_words(title: &str, spec: &Listener, service: Service, words: &[&str]) -> bool {
    let could_be_address = |word: &str| word.chars().all(|c| "0123456789abcdef.:[]".contains(c));
    words.iter().all(|word| {
        let mut backends = spec.backends_for(service.address).map(|b| spec.endpoint_of(b));
        title.contains(word)
            || could_be_address(word) && backends.any(|backend| backend.to_string().contains(word))
    })
}
