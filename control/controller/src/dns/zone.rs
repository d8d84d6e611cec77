//! The zone's records. It has no I/O.

use std::collections::BTreeMap;

use hickory_proto::{
    op::{Message, MessageType, OpCode, Query, ResponseCode},
    rr::{
        Name, RData, Record, RecordType,
        rdata::{NS, SOA},
    },
};

use super::hosts::Hosts;
use crate::settings::Settings;

const REFRESH_SECONDS: i32 = 60;
const RETRY_SECONDS: i32 = 10;
/// A secondary goes on answering for four weeks without us.
const EXPIRE_SECONDS: i32 = 28 * 86_400;
/// A name may be asked for just before its Gateway is ready.
const NEGATIVE_SECONDS: u32 = 5;

pub(crate) struct Zone {
    pub(super) serial: u32,
    pub(super) hosts: Hosts,
    soa: Record,
    /// Every name that exists, with those that only have names under them.
    records: BTreeMap<Name, Vec<Record>>,
}

impl Zone {
    pub(super) fn new(hosts: Hosts, serial: u32, settings: &Settings) -> Self {
        let (origin, ttl) = (&settings.zone, settings.ttl_seconds.try_into().unwrap_or(0));
        let under = |label| origin.prepend_label(label).expect("the zone's name is short");
        let default = [(under("ns"), None)];
        let servers =
            if settings.nameserver.is_empty() { &default[..] } else { &settings.nameserver };
        let soa = SOA::new(
            servers[0].0.clone(),
            under("hostmaster"),
            serial,
            REFRESH_SECONDS,
            RETRY_SECONDS,
            EXPIRE_SECONDS,
            NEGATIVE_SECONDS.min(ttl),
        );
        let soa = Record::from_rdata(origin.clone(), ttl, RData::SOA(soa));

        let delegations = servers.iter().map(|(name, _)| (origin, RData::NS(NS(name.clone()))));
        let glue = servers
            .iter()
            .filter_map(|(name, address)| Some((name, (*address)?)))
            .filter(|(name, _)| origin.zone_of(name));
        let vips = hosts
            .iter()
            .flat_map(|(name, addresses)| addresses.iter().map(move |&address| (name, address)));
        let mut records = BTreeMap::from([(origin.clone(), vec![soa.clone()])]);
        for (name, data) in
            delegations.chain(glue.chain(vips).map(|(name, address)| (name, address.into())))
        {
            let own = records.entry(name.clone()).or_default();
            if own.iter().all(|record| record.data != data) {
                own.push(Record::from_rdata(name.clone(), ttl, data));
            }
            let ancestors = std::iter::successors(Some(name.clone()), |name| {
                (name != origin).then(|| name.base_name())
            });
            ancestors.for_each(|ancestor| _ = records.entry(ancestor).or_default());
        }
        Self { serial, hosts, soa, records }
    }

    pub(super) fn notification(&self) -> Message {
        let mut message = Message::new(rand::random(), MessageType::Query, OpCode::Notify);
        message.metadata.authoritative = true;
        message
            .add_query(Query::query(self.soa.name.clone(), RecordType::SOA))
            .add_answer(self.soa.clone());
        message
    }

    /// Every record, between two SOAs.
    pub(super) fn transfer(&self) -> impl Iterator<Item = &Record> {
        // The apex sorts first, and its first record is the SOA.
        self.records.values().flatten().chain([&self.soa])
    }

    pub(super) fn look_up(&self, name: &Name, kind: RecordType, response: &mut Message) {
        let found = self.records.get(name);
        let mut answers: Vec<_> = found
            .into_iter()
            .flatten()
            .filter(|r| kind == RecordType::ANY || r.record_type() == kind)
            .cloned()
            .collect();
        // Many clients take the first.
        let turn = rand::random_range(0..answers.len().max(1));
        answers.rotate_left(turn);
        if answers.is_empty() {
            let mut soa = self.soa.clone();
            soa.ttl = soa.ttl.min(NEGATIVE_SECONDS);
            response.add_authority(soa);
        }
        response.metadata.response_code =
            if found.is_some() { ResponseCode::NoError } else { ResponseCode::NXDomain };
        response.add_answers(answers);
    }
}
