//! Both ends of the quiet label's TCP connections. They never retransmit.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    ops::Range,
    time::{Duration, Instant},
};

use tenbin_lab::plan::{CLIENTS, Family, VIP, VIPS};
use tenbin_packets::{ACK, ETHERNET_LEN, Packet, SYN, Seen, TCP};

use crate::{
    memif::{Link, SLOTS},
    traffic::Head,
};

/// From a SYN to the client's ACK. A handshake's entry must outlast this much of the flood.
const ROUND_TRIP: Duration = Duration::from_millis(200);
/// A packet that has not come back after this is lost.
const LAST_CALL: Duration = Duration::from_millis(500);
/// Padding that gives these packets lengths of their own, so that the flood's need not be read.
const OPTIONS: [u8; 4] = [1; 4];
const FRAME_LENS: [usize; 2] = [58, 82];

/// The source of a packet as its backend sees it, and that backend.
type Way = (SocketAddr, SocketAddr);

struct Connection {
    client: SocketAddr,
    vip: SocketAddr,
    /// The one that its SYN took.
    way: Option<Way>,
    /// Whether its latest ACK took the same.
    is_connected: bool,
}

pub(super) struct Bystanders {
    /// One for each listener in turn. Each has its index as both ends' first sequence number.
    connections: Vec<Connection>,
    /// Packets by when they are due.
    from_clients: VecDeque<(Instant, Packet)>,
    from_backends: Vec<Packet>,
}

fn segment((from, to): Way, flags: u8, index: u32) -> Packet {
    let sequence = if flags & SYN == 0 { index + 1 } else { index };
    Packet { tcp_options: OPTIONS.into(), ..Packet::tcp(from, to, flags) }
        .numbers(sequence, index + 1)
}

fn send(link: &mut Link, packet: &Packet) -> bool {
    link.room() > SLOTS / 4
        && link.send(1, |head: &mut Head| {
            let frame = packet.frame();
            head[..frame.len()].copy_from_slice(&frame);
            frame.len().try_into().expect("a short frame")
        })
}

impl Bystanders {
    pub(super) fn new(clients: Range<u32>, ports: [u16; 2]) -> Self {
        let connections = clients.flat_map(|number| {
            let host = CLIENTS.host(Family::V4, 1 + (number % 100) as u8);
            let client = (host, u16::try_from(10_000 + number / 100).expect("a port")).into();
            let vips = ports.map(|port| (VIPS.host(Family::V4, VIP), port).into());
            vips.map(|vip| Connection { client, vip, way: None, is_connected: false })
        });
        let connections = connections.collect();
        Self { connections, from_clients: VecDeque::new(), from_backends: vec![] }
    }

    /// Begins a handshake with each listener every `period`, until all have ended or failed.
    pub(super) fn connect(
        &mut self,
        link: &mut Link,
        period: Duration,
        meanwhile: impl FnMut(&mut Link),
    ) {
        let start = Instant::now();
        let mut syns = self.of_each(SYN, |index| start + period / 2 * index);
        self.exchange(link, &mut syns, meanwhile);
    }

    /// For each listener, how many finished their handshake and still reach the same backend.
    pub(super) fn still_connected(&mut self, link: &mut Link) -> [u32; 2] {
        let start = Instant::now();
        let mut acks = self.of_each(ACK, |_| start);
        let mut were_connected =
            self.connections.iter_mut().map(|each| std::mem::take(&mut each.is_connected));
        acks.retain(|_| were_connected.next() == Some(true));
        self.exchange(link, &mut acks, |_| {});
        [0, 1].map(|listener| {
            let own = self.connections.iter().skip(listener).step_by(2);
            own.map(|connection| u32::from(connection.is_connected)).sum()
        })
    }

    fn of_each(&self, flags: u8, due: impl Fn(u32) -> Instant) -> VecDeque<(Instant, Packet)> {
        let indexed = (0..).zip(&self.connections);
        indexed.map(|(i, each)| (due(i), segment((each.client, each.vip), flags, i))).collect()
    }

    /// Sends the packets as they fall due, and all that follows from them.
    fn exchange(
        &mut self,
        link: &mut Link,
        packets: &mut VecDeque<(Instant, Packet)>,
        mut meanwhile: impl FnMut(&mut Link),
    ) {
        let mut busy_at = Instant::now();
        while busy_at.elapsed() < LAST_CALL {
            let now = Instant::now();
            link.receive(|frame| self.take(frame, now));
            self.from_backends.retain(|packet| !send(link, packet));
            for queue in [&mut self.from_clients, &mut *packets] {
                // One at a time, so that what comes back is taken as fast.
                if queue.front().is_some_and(|(due, packet)| *due <= now && send(link, packet)) {
                    queue.pop_front();
                }
                busy_at = if queue.is_empty() { busy_at } else { now };
            }
            meanwhile(link);
        }
    }

    #[inline(always)]
    fn take(&mut self, frame: &[u8], now: Instant) {
        if FRAME_LENS.contains(&frame.len()) && frame[ETHERNET_LEN] >> 4 == 4 {
            self.answer(&Seen::new(frame), now);
        }
    }

    fn answer(&mut self, seen: &Seen, now: Instant) -> Option<()> {
        let (flags, _, acknowledged) = (seen.ip.protocol == TCP).then(|| seen.ip.tcp())?;
        let index = acknowledged.checked_sub(1)?;
        let connection = self.connections.get_mut(index as usize)?;
        let way = (seen.ip.source(), (seen.addressee(), seen.ip.destination().port()).into());
        let is_answered = match flags {
            SYN => {
                connection.way = Some(way);
                if seen.tunnel.is_none() {
                    self.from_backends.push(segment((way.1, way.0), SYN | ACK, index));
                }
                seen.tunnel.is_some()
            }
            ACK => {
                connection.is_connected = connection.way == Some(way);
                false
            }
            _ => flags == SYN | ACK && way == (connection.vip, connection.client),
        };
        let ack = || segment((connection.client, connection.vip), ACK, index);
        is_answered.then(|| self.from_clients.push_back((now + ROUND_TRIP, ack())))
    }
}
