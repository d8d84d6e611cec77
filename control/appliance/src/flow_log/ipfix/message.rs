//! IPFIX messages (RFC 7011), each for one datagram.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytes::BufMut;

use super::template;
use crate::flow_log::record::Record;

const VERSION: u16 = 10;
const TEMPLATE_SET: u16 = 2;
/// A chassis is one domain, and collectors tell chassis apart by their addresses.
const OBSERVATION_DOMAIN: u32 = 1;
/// What UDP can carry in IPv6's least MTU, so that no message is fragmented.
pub(super) const MAX_LEN: usize = 1232;
/// A template set and a data set for the longest record.
const MAX_GROWTH: usize = 180;

pub(super) struct Encoder {
    template_refresh: Duration,
    /// When each template was last put in a message.
    templates: BTreeMap<u16, Instant>,
    /// The data records in all earlier messages.
    sequence: u32,
}

/// Of the message or set that begins at `start`. Both have it after two bytes.
fn set_length(message: &mut [u8], start: usize) {
    let len = u16::try_from(message.len() - start).expect("a message fits a datagram");
    message[start + 2..start + 4].copy_from_slice(&len.to_be_bytes());
}

fn add_template(message: &mut Vec<u8>, id: u16, record: &Record) {
    let (start, mut fields) = (message.len(), vec![]);
    template::for_each_field(record, |element, value| fields.push([element.into(), value.len()]));
    let header = [TEMPLATE_SET.into(), 0, id.into(), fields.len()];
    for word in header.into_iter().chain(fields.into_iter().flatten()) {
        message.put_u16(word.try_into().expect("templates are small"));
    }
    set_length(message, start);
}

impl Encoder {
    pub(super) fn new(template_refresh: Duration) -> Self {
        Self { template_refresh, templates: BTreeMap::new(), sequence: 0 }
    }

    /// For a collector that may have missed them, or been restarted.
    pub(super) fn resend_templates(&mut self) {
        self.templates.clear();
    }

    /// Returns a message with the first of the records, and how many those are. A template that is
    /// due goes just before the record that needs it.
    pub(super) fn encode(
        &mut self,
        records: &[Record],
        now: Instant,
        unix_seconds: u32,
    ) -> (Vec<u8>, usize) {
        let mut message = Vec::with_capacity(MAX_LEN);
        message.put_u16(VERSION);
        message.put_u16(0);
        [unix_seconds, self.sequence, OBSERVATION_DOMAIN]
            .into_iter()
            .for_each(|word| message.put_u32(word));
        let (mut set, mut count) = (None, 0);
        for record in records {
            if message.len() + MAX_GROWTH > MAX_LEN {
                break;
            }
            let id = template::id(record);
            if self.templates.get(&id).is_none_or(|&sent| now - sent >= self.template_refresh) {
                self.templates.insert(id, now);
                add_template(&mut message, id, record);
            }
            set.take_if(|&mut (open, _)| open != id);
            let &mut (_, start) = set.get_or_insert_with(|| {
                let start = message.len();
                [id, 0].into_iter().for_each(|word| message.put_u16(word));
                (id, start)
            });
            template::for_each_field(record, |_, value| message.put_slice(value));
            set_length(&mut message, start);
            (self.sequence, count) = (self.sequence.wrapping_add(1), count + 1);
        }
        set_length(&mut message, 0);
        (message, count)
    }
}
