//! Next hops: several, missing, or not yet resolved.

use tenbin_forward::{DropReason, Port, Request};
use tenbin_lab::plan::{CHASSIS, GATEWAY, LAN, SECOND_UPLINK};

use crate::{
    case::{Case, each},
    rig::{Rig, route},
};

/// Puts the backends behind two gateways, the second on another port.
fn two_uplinks(case: Case, rig: &mut Rig) {
    let gateways = [LAN, SECOND_UPLINK].map(|net| net.host(case.outer, GATEWAY));
    let addresses = SECOND_UPLINK.hosts(CHASSIS).into();
    rig.network.ports.push(Port { mac: [2, 0, 0, 0, 0, 2], mtu: 1500, addresses, up: true });
    rig.network.neighbours.insert((1, gateways[1]), [2, 0, 0, 0, 0, 3]);
    let backends = if gateways[0].is_ipv4() { "198.51.100.8/29" } else { "2001:db8:100::8/125" };
    rig.network.routes.push(route(backends, &[(0, Some(gateways[0])), (1, Some(gateways[1]))]));
    rig.publish();
}

/// The port that each of 300 flows leaves by.
fn ports_used(case: Case, rig: &mut Rig) -> Vec<u8> {
    rig.tally().ports.clear();
    for client in 0..300 {
        let sent = rig.forward(&case.udp(client));
        let net = [LAN, SECOND_UPLINK][usize::from(*rig.tally().ports.last().unwrap())];
        assert!(
            sent.tunnel.is_none_or(|tunnel| tunnel.outer.from == net.host(case.outer, CHASSIS))
        );
    }
    rig.tally().ports.clone()
}

#[test]
fn flows_keep_to_one_of_several_next_hops_and_avoid_dead_ones() {
    each(Case::is_typical, |case, rig| {
        let on_second = |ports: &[u8]| ports.iter().filter(|&&port| port == 1).count();
        two_uplinks(case, rig);
        let spread = ports_used(case, rig);
        assert!((120..180).contains(&on_second(&spread)));
        assert_eq!(ports_used(case, rig), spread);

        rig.network.routes.last_mut().unwrap().next_hops[1].weight = 4;
        rig.publish();
        assert!((215..265).contains(&on_second(&ports_used(case, rig))));

        rig.network.ports[0].up = false;
        rig.publish();
        assert_eq!(on_second(&ports_used(case, rig)), 300);

        rig.network.ports[0].up = true;
        rig.network.neighbours.retain(|&(port, _), _| port == 0);
        rig.publish();
        assert_eq!(on_second(&ports_used(case, rig)), 0);

        rig.network.ports.iter_mut().for_each(|port| port.up = false);
        rig.publish();
        rig.refuse(&case.udp(1).frame(), DropReason::NoRoute);
    });
}

#[test]
fn l2_never_hands_a_packet_for_the_vip_back_to_a_router() {
    each(
        |case| case.mode == "l2",
        |case, rig| {
            two_uplinks(case, rig);
            rig.refuse(&case.udp(1).frame(), DropReason::NotOnLink);
        },
    );
}

#[test]
fn packets_wait_a_moment_for_their_neighbour() {
    each(Case::any, |case, rig| {
        rig.set_backends(&[(101, 1)]);
        assert!((0..40).all(|_| rig.send(&case.udp(1).frame()).is_empty()));
        assert_eq!((rig.held(), rig.dropped(DropReason::NoNeighbour)), (32, 8));
        assert_eq!(
            rig.tally().requests,
            [Request::Resolve { port: 0, address: case.backend(101) }]
        );

        rig.network.neighbours.insert((0, case.backend(101)), [2, 1, 0, 0, 0, 101]);
        assert_eq!(
            rig.publish().iter().map(|sent| case.backend_of(sent)).collect::<Vec<_>>(),
            [101; 32]
        );

        rig.set_backends(&[(102, 1)]);
        rig.send(&case.udp(1).frame());
        rig.wait(1000);
        assert_eq!((rig.held(), rig.dropped(DropReason::NoNeighbour)), (0, 9));
    });
}
