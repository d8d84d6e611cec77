//! Any packets, table swaps and peers' flows, in any order: nothing panics, every packet is
//! accounted for, none leaves too large, and the flow counts agree with the flow tables.

mod chassis;
mod frames;
mod setup;

use arbitrary::Arbitrary;
use tenbin_forward::{Flow, Millis, Phase, Reports, Service, Sharing, State, Witness};
use tenbin_slice::Protocol;

use self::{
    chassis::Chassis,
    frames::{Ends, Frame},
    setup::Setup,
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
    /// SYNs from this many clients, to fill the table.
    Flood(Ends, u8),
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
    },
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
        nat: nat_port.map(|port| (ends.family().host(setup::NAT, 0), port).into()),
        state: State {
            phase: Phase::from_repr(phase % 8)?,
            witness: Witness::from_repr(witness % 3)?,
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
            Step::Flood(ends, count) => {
                let syn = |client| Ends { client, ..ends }.packet(tenbin_packets::SYN).frame();
                chassis.receive(0, &Vec::from_iter((0..count).map(syn)));
            }
            Step::Wait { millis, sixteen_times } => {
                chassis.wait(u32::from(millis) * if sixteen_times { 16 } else { 1 });
            }
            Step::Swap(ref setup) => chassis.set_up(setup),
            Step::Share { awaits_flows, loses_peer } => chassis.share(Sharing {
                reports: Reports::Everything,
                awaits_flows,
                peer_lost_at: loses_peer.then_some(chassis.now()),
            }),
            Step::Adopt { ends, backend, nat_port, state } => {
                let flow = peers_flow(ends, (backend, nat_port), state, chassis.now());
                flow.iter().for_each(|flow| chassis.adopt(flow));
            }
        }
    }
    chassis.finish()
}
