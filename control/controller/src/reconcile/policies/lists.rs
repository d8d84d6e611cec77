//! A policy's lists. The CRD bounds them too, unless it is of an earlier release.

use tenbin_slice::{Prefix, Protocol};

use crate::kinds::{ListenerSettings, MOST_BACKUP_SERVICES, MOST_DENIED_SOURCES, MOST_PORT_RANGES};

#[derive(Clone, Copy)]
pub(super) struct Range {
    /// `None` for both.
    pub(super) protocol: Option<Protocol>,
    pub(super) port: u16,
    pub(super) end_port: u16,
}

/// Reads each item, and names the one that is wrong.
fn read<T, U>(
    (field, most): (&str, usize),
    items: &[T],
    read: impl Fn(&T) -> Result<U, String>,
) -> Result<Vec<U>, String> {
    if items.len() > most {
        return Err(format!("{field}: {} are past the limit of {most}", items.len()));
    }
    let read = |(index, item)| read(item).map_err(|why| format!("{field}[{index}]: {why}"));
    items.iter().enumerate().map(read).collect()
}

pub(super) fn denied_sources(settings: &ListenerSettings) -> Option<Result<Vec<Prefix>, String>> {
    let texts = settings.denied_sources.as_ref()?;
    Some(read(("deniedSources", MOST_DENIED_SOURCES), texts, |text| {
        text.parse().map(Prefix::unmapped)
    }))
}

pub(super) fn port_ranges(settings: &ListenerSettings) -> Option<Result<Vec<Range>, String>> {
    Some(read(("portRanges", MOST_PORT_RANGES), settings.port_ranges.as_ref()?, |range| {
        let port = |number: Option<i64>| u16::try_from(number?).ok().filter(|&port| port > 0);
        let Some((port, end_port)) = port(range.port).zip(port(range.end_port)) else {
            return Err("needs a port and an endPort, each from 1 to 65535".into());
        };
        if end_port < port {
            return Err(format!("endPort {end_port} is below the port, {port}"));
        }
        let protocol = range.protocol.as_deref().map(str::parse).transpose();
        let protocol = protocol.map_err(|_| "its protocol must be TCP or UDP")?;
        Ok(Range { protocol, port, end_port })
    }))
}

pub(super) fn backup_services(settings: &ListenerSettings) -> Option<Result<Vec<String>, String>> {
    let is_name = |part: &str| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        (1..=63).contains(&part.len()) && part.chars().all(is_plain)
    };
    let names = settings.backup_services.as_ref()?;
    Some(read(("backupServices", MOST_BACKUP_SERVICES), names, |name| {
        let is_valid = name.splitn(2, '/').all(is_name);
        is_valid.then(|| name.clone()).ok_or("must be a Service's NAME or NAMESPACE/NAME".into())
    }))
}

/// The fewest prefixes that cover both lists, in order.
pub(crate) fn union(one: &[Prefix], other: &[Prefix]) -> Vec<Prefix> {
    Prefix::aggregate(one.iter().chain(other))
}
