//! Keeps one replica's port ranges apart from its other listeners. A chassis would refuse the whole
//! instance for one overlap, so what is in service stays, and what would overlap it waits.

use tenbin_slice::Listener;

use crate::kinds::Fault;

/// Drops or cuts back the listeners that must wait, and says why the first one does.
pub(super) fn separate<T>(all: &mut Vec<(T, Listener)>, last_good: &[Listener]) -> Option<Fault> {
    if all.iter().all(|(_, listener)| listener.end_port.is_none()) {
        return None;
    }
    let old = |new: &Listener| {
        last_good.iter().find(|old| (old.protocol, old.port) == (new.protocol, new.port))
    };
    // The end of the part of its range that it has already.
    let held = |new: &Listener| new.end_port.min(old(new)?.end_port);
    let ranges = all.iter().filter_map(|(_, it)| Some((it.protocol, it.port, held(it)?)));
    let (ranges, mut fault): (Vec<_>, _) = (ranges.collect(), None);
    all.retain(|&(_, Listener { protocol, port, .. })| {
        let mut covering =
            ranges.iter().filter(|it| it.0 == protocol && it.1 < port && port <= it.2);
        let Some((_, first, last)) = covering.next() else { return true };
        fault.get_or_insert(format!("{protocol} port {port} is in the range {first} to {last}"));
        false
    });

    // Of two that overlap, one covers the other's first port.
    let starts: Vec<_> = all.iter().map(|(_, it)| (it.protocol, it.port)).collect();
    for (_, listener) in all {
        let (protocol, (first, last)) = (listener.protocol, listener.ports().into_inner());
        let mut covered =
            starts.iter().filter(|it| it.0 == protocol && first < it.1 && it.1 <= last);
        if let Some((_, port)) = covered.next() {
            fault.get_or_insert(format!(
                "the range {first} to {last} would cover the listener on {protocol} port {port}"
            ));
            listener.end_port = held(listener);
        }
    }
    fault.map(|why| ("Invalid", format!("its policy's portRanges don't fit: {why}")))
}
