//! Which information elements a record has. Their numbers and values are those of IANA's registry.

use std::net::IpAddr;

use crate::flow_log::record::{EndReason, Event, Record};

/// Lower set IDs are reserved.
const FIRST_ID: u16 = 256;

const PROTOCOL_IDENTIFIER: u16 = 4;
const SOURCE_TRANSPORT_PORT: u16 = 7;
const DESTINATION_TRANSPORT_PORT: u16 = 11;
const FLOW_END_REASON: u16 = 136;
const FLOW_START_MILLISECONDS: u16 = 152;
const FLOW_END_MILLISECONDS: u16 = 153;
const POST_NAPT_SOURCE_TRANSPORT_PORT: u16 = 227;
const POST_NAPT_DESTINATION_TRANSPORT_PORT: u16 = 228;
const NAT_EVENT: u16 = 230;
const FIREWALL_EVENT: u16 = 233;
const OBSERVATION_TIME_MILLISECONDS: u16 = 323;
// These have one element for IPv4, and one for IPv6.
const SOURCE_ADDRESS: [u16; 2] = [8, 27];
const DESTINATION_ADDRESS: [u16; 2] = [12, 28];
const IP_NEXT_HOP_ADDRESS: [u16; 2] = [15, 62];
const POST_NAT_SOURCE_ADDRESS: [u16; 2] = [225, 281];
const POST_NAT_DESTINATION_ADDRESS: [u16; 2] = [226, 282];

/// Records with one ID have the same elements. It is the same in every run, since a collector may
/// keep a template through our restart.
pub(super) fn id(record: &Record) -> u16 {
    let stage = match record.event {
        Event::Start => 0,
        Event::Active => 1,
        Event::End(_) | Event::Stop => 2,
    };
    let traits = [record.nat.is_some(), record.client.is_ipv6(), record.backend.is_ipv6()];
    FIRST_ID + traits.into_iter().fold(stage, |id, has| id << 1 | u16::from(has))
}

/// Gives each element's number and value, in order.
pub(super) fn for_each_field(record: &Record, mut field: impl FnMut(u16, &[u8])) {
    field(OBSERVATION_TIME_MILLISECONDS, &record.time.to_be_bytes());
    field(FLOW_START_MILLISECONDS, &record.start.to_be_bytes());
    field(FLOW_END_MILLISECONDS, &record.last_seen.to_be_bytes());
    field(PROTOCOL_IDENTIFIER, &[record.service.protocol as u8]);
    address(&mut field, SOURCE_ADDRESS, record.client.ip());
    field(SOURCE_TRANSPORT_PORT, &record.client.port().to_be_bytes());
    address(&mut field, DESTINATION_ADDRESS, record.service.address);
    field(DESTINATION_TRANSPORT_PORT, &record.service.port.to_be_bytes());
    if let Some(nat) = record.nat {
        address(&mut field, POST_NAT_SOURCE_ADDRESS, nat.ip());
        field(POST_NAPT_SOURCE_TRANSPORT_PORT, &nat.port().to_be_bytes());
        address(&mut field, POST_NAT_DESTINATION_ADDRESS, record.backend.ip());
        field(POST_NAPT_DESTINATION_TRANSPORT_PORT, &record.backend.port().to_be_bytes());
    } else {
        address(&mut field, IP_NEXT_HOP_ADDRESS, record.backend.ip());
    }
    field(FIREWALL_EVENT, &[firewall_event(record.event)]);
    for (element, value) in
        [(NAT_EVENT, nat_event(record)), (FLOW_END_REASON, flow_end_reason(record.event))]
    {
        value.inspect(|&value| field(element, &[value]));
    }
}

fn address(field: &mut impl FnMut(u16, &[u8]), [v4, v6]: [u16; 2], address: IpAddr) {
    match address {
        IpAddr::V4(address) => field(v4, &address.octets()),
        IpAddr::V6(address) => field(v6, &address.octets()),
    }
}

/// Flow created, updated or deleted.
fn firewall_event(event: Event) -> u8 {
    match event {
        Event::Start => 1,
        Event::Active => 5,
        Event::End(_) | Event::Stop => 2,
    }
}

/// RFC 8158 has events only for the creation and deletion of NAT44 and NAT64 sessions.
fn nat_event(record: &Record) -> Option<u8> {
    record.nat.filter(|nat| nat.is_ipv4())?;
    let [create, delete] = if record.client.is_ipv4() { [4, 5] } else { [6, 7] };
    match record.event {
        Event::Start => Some(create),
        Event::Active => None,
        Event::End(_) | Event::Stop => Some(delete),
    }
}

fn flow_end_reason(event: Event) -> Option<u8> {
    use EndReason::*;
    const IDLE_TIMEOUT: u8 = 1;
    const ACTIVE_TIMEOUT: u8 = 2;
    const END_OF_FLOW_DETECTED: u8 = 3;
    const FORCED_END: u8 = 4;
    const LACK_OF_RESOURCES: u8 = 5;
    Some(match event {
        Event::Start => return None,
        Event::Active => ACTIVE_TIMEOUT,
        Event::End(Idle | HandshakeTimeout) => IDLE_TIMEOUT,
        Event::End(Closed | Reset | Replaced) => END_OF_FLOW_DETECTED,
        Event::End(TableFull | MaxFlows | NatPortsExhausted | HalfLost) => LACK_OF_RESOURCES,
        Event::End(BackendRemoved | NatAddressRemoved | PortRemoved | Denied | Other)
        | Event::Stop => FORCED_END,
    })
}
