//! Records as IPFIX over UDP.

mod message;
mod template;
#[cfg(test)]
mod tests;

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use tenbin_server::{WarnOnce, unix_millis};

use self::message::Encoder;
use super::{output::Writer, record::Record};
use crate::counters::OutputCounters;

pub(super) struct Exporter {
    collector: SocketAddr,
    /// `None` until there is a route, which may be over a tap that has yet to come up.
    socket: Option<UdpSocket>,
    encoder: Encoder,
    /// Of the last message, which is taken to be the one that an ICMP error is about.
    last_records: usize,
    counters: OutputCounters,
    log: WarnOnce,
}

fn connect(collector: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if collector.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(collector).map(|()| socket)
}

impl Exporter {
    pub(super) fn new(
        collector: SocketAddr,
        template_refresh: Duration,
        counters: OutputCounters,
    ) -> Self {
        let (encoder, log) = (Encoder::new(template_refresh), WarnOnce::default());
        Self { collector, socket: None, encoder, last_records: 0, counters, log }
    }

    fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let socket = self.socket.take().map_or_else(|| connect(self.collector), Ok)?;
        let sent = socket.send(message).map(drop);
        // After any other error, the next socket chooses its source address afresh.
        if sent.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::ConnectionRefused) {
            self.socket = Some(socket);
        }
        sent
    }

    /// Before each message, which would otherwise fail for the last one's error.
    fn take_icmp_error(&mut self) {
        if let Some(Ok(Some(error))) = self.socket.as_ref().map(UdpSocket::take_error) {
            let records = std::mem::take(&mut self.last_records);
            self.lose(records, &error);
        }
    }

    fn lose(&mut self, records: usize, error: &io::Error) {
        self.counters.lost_to_errors.inc_by(records as u64);
        self.encoder.resend_templates();
        self.log.warn(format!("cannot send the flow log to {}: {error}", self.collector));
    }
}

impl Writer for Exporter {
    fn write(&mut self, mut records: &[Record]) {
        while !records.is_empty() {
            self.take_icmp_error();
            let seconds = (unix_millis() / 1000).try_into().unwrap_or(u32::MAX);
            let (message, count) = self.encoder.encode(records, Instant::now(), seconds);
            match self.send(&message) {
                Ok(()) => {
                    self.last_records = count;
                    self.counters.records.inc_by(count as u64);
                }
                Err(error) => self.lose(count, &error),
            }
            records = &records[count..];
        }
    }

    fn upkeep(&mut self) {
        self.take_icmp_error();
    }
}
