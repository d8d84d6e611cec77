//! The zone's records. It has no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use hickory_proto::{
    op::{Message, MessageType, OpCode, Query, ResponseCode},
    rr::{
        Name, RData, Record, RecordType,
        rdata::{NS, SOA},
    },
};
use k8s_openapi::jiff::Timestamp;

use crate::settings::Settings;

const REFRESH_SECONDS: i32 = 60;
const RETRY_SECONDS: i32 = 10;
/// A secondary goes on answering for four weeks without us.
const EXPIRE_SECONDS: i32 = 28 * 86_400;
/// A name may be asked for just before its Gateway is ready.
const NEGATIVE_SECONDS: u32 = 5;

pub(crate) struct Zone {
    origin: Name,
    ttl: u32,
    soa: SOA,
    delegation: Vec<Record>,
    /// In canonical order, in which the names under a name come right after it.
    hosts: BTreeMap<Name, BTreeSet<IpAddr>>,
}

/// The time in tenths of a second, so that the serials of all replicas follow each other. It wraps,
/// as serials may (RFC 1982).
fn clock(now: Timestamp) -> u32 {
    u32::try_from(now.as_millisecond() / 100 % (1 << 32)).unwrap_or(0)
}

impl Zone {
    pub(crate) fn new(settings: &Settings, now: Timestamp) -> Self {
        let (origin, ttl) = (&settings.zone, settings.ttl_seconds.try_into().unwrap_or(0));
        let under = |label| origin.prepend_label(label).expect("the zone's name is short");
        let default = [(under("ns"), None)];
        let servers =
            if settings.nameserver.is_empty() { &default[..] } else { &settings.nameserver };
        let soa = SOA::new(
            servers[0].0.clone(),
            under("hostmaster"),
            clock(now),
            REFRESH_SECONDS,
            RETRY_SECONDS,
            EXPIRE_SECONDS,
            NEGATIVE_SECONDS.min(ttl),
        );
        let mut zone =
            Self { origin: origin.clone(), ttl, soa, delegation: vec![], hosts: BTreeMap::new() };
        for name in servers.iter().map(|(name, _)| name).collect::<BTreeSet<_>>() {
            zone.delegation.push(Record::from_rdata(
                origin.clone(),
                ttl,
                RData::NS(NS(name.clone())),
            ));
        }
        for (name, address) in servers.iter().filter(|(name, _)| origin.zone_of(name)) {
            address
                .iter()
                .for_each(|&glue| _ = zone.hosts.entry(name.clone()).or_default().insert(glue));
        }
        zone
    }

    /// Returns whether that changes anything. A name with no addresses goes.
    pub(crate) fn set(&mut self, host: Name, addresses: &BTreeSet<IpAddr>) -> bool {
        let old = match addresses.is_empty() {
            true => self.hosts.remove(&host),
            false => self.hosts.insert(host, addresses.clone()),
        };
        old.unwrap_or_default() != *addresses
    }

    pub(super) fn advance_serial(&mut self, now: Timestamp) {
        let (clock, next) = (clock(now), self.soa.serial.wrapping_add(1));
        self.soa.serial = if clock.wrapping_sub(next).cast_signed() < 0 { next } else { clock };
    }

    fn soa(&self) -> Record {
        Record::from_rdata(self.origin.clone(), self.ttl, RData::SOA(self.soa.clone()))
    }

    fn apex(&self) -> impl Iterator<Item = Record> {
        [self.soa()].into_iter().chain(self.delegation.iter().cloned())
    }

    fn records(
        &self,
        (name, addresses): (&Name, &BTreeSet<IpAddr>),
    ) -> impl Iterator<Item = Record> {
        addresses
            .iter()
            .map(move |&address| Record::from_rdata(name.clone(), self.ttl, address.into()))
    }

    pub(super) fn notification(&self) -> Message {
        let mut message = Message::new(rand::random(), MessageType::Query, OpCode::Notify);
        message.metadata.authoritative = true;
        message
            .add_query(Query::query(self.origin.clone(), RecordType::SOA))
            .add_answer(self.soa());
        message
    }

    /// Every record, between two SOAs.
    pub(super) fn transfer(&self) -> impl Iterator<Item = Record> {
        self.apex().chain(self.hosts.iter().flat_map(|host| self.records(host))).chain([self.soa()])
    }

    pub(super) fn look_up(&self, name: &Name, kind: RecordType, response: &mut Message) {
        let is_apex = *name == self.origin;
        // A name that has only names under it exists too.
        let first = self.hosts.range(name..).next().filter(|(host, _)| name.zone_of(host));
        let own = first.filter(|(host, _)| *host == name).map(|host| self.records(host));
        let all = self.apex().take_while(|_| is_apex).chain(own.into_iter().flatten());
        let mut answers: Vec<_> =
            all.filter(|r| kind == RecordType::ANY || r.record_type() == kind).collect();
        // Many clients take the first.
        let turn = rand::random_range(0..answers.len().max(1));
        answers.rotate_left(turn);
        if answers.is_empty() {
            let mut soa = self.soa();
            soa.ttl = soa.ttl.min(NEGATIVE_SECONDS);
            response.add_authority(soa);
        }
        response.metadata.response_code =
            if is_apex || first.is_some() { ResponseCode::NoError } else { ResponseCode::NXDomain };
        response.add_answers(answers);
    }
}
