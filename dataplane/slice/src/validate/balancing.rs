//! The rules for the fields that choose a backend, which don't all go together.

use std::collections::HashSet;

use crate::{Affinity, Balance, Forwarding, Invalid, Listener, Protocol, Quic, limits, require};

pub(super) fn check(listener: &Listener) -> Result<(), Invalid> {
    let (Listener { balance, affinity, .. }, limit) = (listener, limits::SLOW_START_SECONDS);
    let in_range = listener.slow_start_seconds.is_none_or(|seconds| (1..=limit).contains(&seconds));
    require!(in_range, "slowStartSeconds", "must be from 1 to {limit}; leave it out for none");
    require!(
        *balance == Balance::Maglev || *affinity == Affinity::Flow,
        "balance",
        "{balance} can't go with `affinity: {affinity}`, which keeps a client on one backend"
    );
    if *balance == Balance::PerPacket {
        check_per_packet(listener)?;
    }
    if *affinity == Affinity::Client {
        check_hosts(listener)?;
    }
    check_quic(listener)
}

fn check_per_packet(listener: &Listener) -> Result<(), Invalid> {
    let (field, mode) = ("balance", listener.forwarding);
    require!(listener.protocol == Protocol::Udp, field, "perPacket is only for UDP");
    let fits = listener.quic.is_none();
    require!(fits, field, "perPacket can't go with quic, whose packets must reach one backend");
    let fits = listener.per_source.is_none();
    require!(fits, "perSource", "it counts a source's flows, and perPacket spreads datagrams");
    for (field, value) in
        [("maxFlows", listener.max_flows), ("idleTimeoutSeconds", listener.idle_timeout_seconds)]
    {
        let fits = mode == Forwarding::Nat || value.is_none();
        require!(fits, field, "perPacket keeps no flows in {mode}");
    }
    Ok(())
}

fn check_hosts(listener: &Listener) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    for (index, address) in listener.backends.iter().map(|backend| backend.address).enumerate() {
        require!(
            seen.insert(address),
            format_args!("backends[{index}].address"),
            "{address} is listed twice, and `affinity: client` knows a backend by its address alone"
        );
    }
    Ok(())
}

fn check_quic(listener: &Listener) -> Result<(), Invalid> {
    let length = listener.quic.map(|Quic { server_id_length }| usize::from(server_id_length));
    if let Some(length) = length {
        require!(listener.protocol == Protocol::Udp, "quic", "QUIC runs only over UDP");
        let limit = limits::SERVER_ID_BYTES;
        require!((1..=limit).contains(&length), "quic.serverIdLength", "must be from 1 to {limit}");
    }
    let mut seen = HashSet::new();
    for (index, backend) in listener.backends.iter().enumerate() {
        let Some(id) = backend.server_id else { continue };
        let field = format_args!("backends[{index}].serverId");
        let Some(length) = length else {
            return Err(Invalid::new(field, "needs `quic` on the listener"));
        };
        let digits = 2 * length;
        let fits = id.as_bytes().len() == length;
        require!(
            fits,
            field,
            "{id} must have {digits} hex digits, since serverIdLength is {length}"
        );
        // One server may be listed once in each family.
        require!(seen.insert((id, backend.address.is_ipv4())), field, "{id} is used twice");
    }
    let fits = length.is_none() || listener.backends.is_empty() || !seen.is_empty();
    require!(fits, "quic", "no backend has a serverId");
    Ok(())
}
