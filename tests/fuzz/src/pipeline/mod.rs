//! Any packets, table swaps and peers' flows, in any order: nothing panics, every packet is
//! accounted for, none leaves too large, and every flow that begins ends once.

mod chassis;
mod fields;
mod frames;
mod setup;

use arbitrary::Arbitrary;
use tenbin_forward::{
    Flow, FlowDetail, Millis, Phase, ProxyHeader, Reports, SeenBy, Service, Sharing, State,
};
use tenbin_packets::{ACK, FIN, SYN};
use tenbin_slice::Protocol;

use self::{
    chassis::Chassis,
    frames::{Ends, Frame, reply},
    setup::{LABELS, Setup},
};

#[derive(Arbitrary, Debug)]
pub struct Input {
    has_two_workers: bool,
    /// The clock wraps.
    start: u32,
    setup: Setup,
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Burst {
        queue: bool,
        frames: Vec<Frame>,
    },
    /// From this many clients, to fill the table.
    Flood {
        ends: Ends,
        count: u8,
        is_ack: bool,
    },
    /// This many packets of a whole connection, from each of up to 32 clients.
    Connect {
        ends: Ends,
        count: u8,
        initial: u8,
        packets: u8,
    },
    LoseUpdates(bool),
    Wait {
        millis: u16,
        sixteen_times: bool,
    },
    Swap(Setup),
    Share {
        awaits_flows: bool,
        loses_peer: bool,
    },
    Adopt {
        ends: Ends,
        backend: u8,
        nat_port: Option<u16>,
        state: (u8, u8, u32, i16, bool),
        detail: Option<(i16, [u8; 4], u8)>,
    },
}

fn detail((start, numbers, header): (i16, [u8; 4], u8), now: Millis) -> FlowDetail {
    let [client_initial, backend_initial, client_next, acknowledged] = numbers.map(u32::from);
    FlowDetail {
        started_at: now + i32::from(start).cast_unsigned(),
        client_initial,
        backend_initial,
        client_next,
        acknowledged,
        proxy_header: ProxyHeader::from_repr(header % 3).unwrap_or_default(),
    }
}

/// A SYN, and then each end answers the other's last packet.
fn connect(chassis: &mut Chassis, ends: Ends, initial: u8, packets: u8) {
    // The flags, and how much they acknowledge. The third covers any PROXY header.
    const ANSWERS: [(u8, u8); 6] =
        [(SYN | ACK, 1), (ACK, 1), (ACK, 52), (FIN | ACK, 0), (FIN | ACK, 1), (ACK, 1)];
    chassis.receive(0, &[ends.packet(SYN).numbers(initial.into(), 0).frame()]);
    for &(flags, acknowledged) in &ANSWERS[..usize::from(packets % 7)] {
        let answer = chassis.sent().last().and_then(|sent| reply(sent, flags, (0, acknowledged)));
        chassis.receive(1, answer.as_slice());
    }
}

fn peers_flow(
    ends: Ends,
    (backend, nat_port): (u8, Option<u16>),
    (phase, witness, sequence, lease, guessed): (u8, u8, u32, i16, bool),
    now: Millis,
) -> Option<Flow> {
    let (vip, protocol) = (ends.vip(), if ends.is_udp { Protocol::Udp } else { Protocol::Tcp });
    Some(Flow {
        service: Service { address: vip.ip(), protocol, port: vip.port() },
        client: ends.client(),
        backend: (ends.family().host(setup::BACKENDS, backend % 3), vip.port()).into(),
        nat: nat_port
            .map(|port| (ends.family().host(setup::NAT, ends.is_second_label.into()), port).into()),
        state: State {
            phase: Phase::from_repr(phase % 8)?,
            witness: SeenBy::from_repr(witness % 3)?,
            sequence,
            renew_at: now + i32::from(lease).cast_unsigned(),
            guessed,
        },
    })
}

/// Returns how many packets were forwarded.
pub fn run(Input { has_two_workers, start, setup, steps }: &Input) -> usize {
    let mut chassis = Chassis::new(*has_two_workers, Millis(*start), setup);
    for step in steps {
        match *step {
            Step::Burst { queue, ref frames } => {
                let frames = frames.iter().flat_map(|frame| frame.bytes(chassis.sent()));
                chassis.receive(queue.into(), &Vec::from_iter(frames));
            }
            Step::Flood { ends, count, is_ack } => {
                let flags = if is_ack { ACK } else { SYN };
                let frame = |client| Ends { client, ..ends }.packet(flags).frame();
                chassis.receive(0, &Vec::from_iter((0..count).map(frame)));
            }
            Step::Connect { ends, count, initial, packets } => {
                for client in (0..=count % 32).map(|n| ends.client.wrapping_add(n)) {
                    connect(&mut chassis, Ends { client, ..ends }, initial, packets);
                }
            }
            Step::LoseUpdates(loses) => chassis.lose_updates(loses),
            Step::Wait { millis, sixteen_times } => {
                chassis.wait(u32::from(millis) * if sixteen_times { 16 } else { 1 });
            }
            Step::Swap(ref setup) => chassis.set_up(setup),
            Step::Share { awaits_flows, loses_peer } => chassis.share(Sharing {
                reports: Reports::Everything,
                awaits_flows,
                peer_lost_at: loses_peer.then_some(chassis.now()),
            }),
            Step::Adopt { ends, backend, nat_port, state, detail: numbers } => {
                let label = LABELS[usize::from(ends.is_second_label)];
                let detail = numbers.map(|numbers| detail(numbers, chassis.now()));
                let flow = peers_flow(ends, (backend, nat_port), state, chassis.now());
                flow.iter().for_each(|flow| chassis.adopt(label, flow, detail));
            }
        }
    }
    chassis.finish()
}
