//! The response to each message. It has no I/O.

use std::net::IpAddr;

use hickory_proto::{
    op::{Edns, Message, MessageType, OpCode, ResponseCode},
    rr::{DNSClass, Record, RecordType},
};

use super::Zone;
use crate::settings::Settings;

const EDNS_PAYLOAD: u16 = 1232;
/// Even with the longest names, a message stays under 64 KiB.
const RECORDS_PER_MESSAGE: usize = 200;

#[derive(Clone, Copy)]
pub(super) struct Requester {
    pub(super) address: IpAddr,
    pub(super) is_tcp: bool,
}

/// Several messages for a transfer, and none for what is not a query.
pub(super) fn respond(
    zone: Option<&Zone>,
    settings: &Settings,
    request: &Message,
    requester: Requester,
) -> Vec<Message> {
    if request.metadata.message_type != MessageType::Query {
        return vec![];
    }
    let mut response = Message::response(request.metadata.id, request.metadata.op_code);
    response.metadata.recursion_desired = request.metadata.recursion_desired;
    response.queries = request.queries.iter().take(1).cloned().collect();
    if let Some(asked) = &request.edns {
        // Even an unsigned zone echoes the DO bit (RFC 3225).
        let edns = response.edns.insert(Edns::new());
        edns.set_max_payload(EDNS_PAYLOAD).set_dnssec_ok(asked.flags().dnssec_ok);
    }
    let is_secondary = settings
        .secondary
        .iter()
        .any(|secondary| secondary.ip() == requester.address.to_canonical());
    let refusal = match (&request.queries[..], zone) {
        _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
        _ if request.version() > 0 => ResponseCode::BADVERS,
        ([query], _)
            if query.query_class != DNSClass::IN || !settings.zone.zone_of(&query.name) =>
        {
            ResponseCode::Refused
        }
        ([_], None) => ResponseCode::ServFail,
        ([query], Some(zone))
            if ![RecordType::AXFR, RecordType::IXFR].contains(&query.query_type) =>
        {
            response.metadata.authoritative = true;
            zone.look_up(&query.name, query.query_type, &mut response);
            return vec![response];
        }
        ([query], _) if query.query_type == RecordType::AXFR && !requester.is_tcp => {
            ResponseCode::NotImp
        }
        ([query], Some(zone)) if is_secondary && query.name == settings.zone => {
            response.metadata.authoritative = true;
            // An IXFR gets the whole zone, or over UDP the SOA, which sends it to TCP (RFC 1995).
            let most = if requester.is_tcp { usize::MAX } else { 1 };
            let all: Vec<_> = zone.transfer().take(most).collect();
            let part = |records: &[Record]| {
                let mut part = response.clone();
                part.answers = records.into();
                part
            };
            return all.chunks(RECORDS_PER_MESSAGE).map(part).collect();
        }
        ([_], _) => ResponseCode::Refused,
        _ => ResponseCode::FormErr,
    };
    response.metadata.response_code = refusal;
    vec![response]
}

/// Truncated if it is more than the asker takes over UDP.
pub(super) fn datagram(response: &Message, request: &Message) -> Option<Vec<u8>> {
    let bytes = response.to_vec().ok()?;
    if bytes.len() <= request.max_payload().min(EDNS_PAYLOAD).into() {
        Some(bytes)
    } else {
        response.truncate().to_vec().ok()
    }
}
