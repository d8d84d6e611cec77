//! ICMP errors follow the flow that they quote.

use tenbin_forward::DropReason;
use tenbin_lab::plan::{GATEWAY, NOWHERE};
use tenbin_packets::{ACK, ETHERNET_LEN, Packet, icmp, too_big};
use tenbin_slice::Protocol;

use crate::case::{Case, each};

#[test]
fn an_error_reaches_the_flows_backend_even_if_the_flow_is_unknown() {
    each(Case::is_direct, |case, rig| {
        let router = NOWHERE.host(case.inner, GATEWAY);
        let reply = |client| Packet::tcp(case.vip(), case.client(client), ACK).sized(1400).frame();
        for client in 0..20 {
            let error = too_big(router, &reply(client), 1300, 500);
            let sent = rig.forward_frame(&error);
            let chosen =
                rig.tables().explain(Protocol::Tcp, case.client(client), case.vip()).unwrap();
            assert_eq!(case.backend(case.backend_of(&sent)), chosen.backend.ip());
            assert_eq!(sent.ip.bytes, case.as_delivered(&error));
        }
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn an_error_reaches_the_pinned_backend() {
    each(Case::keeps_family, |case, rig| {
        let connection = rig.connect(1);
        rig.set_backends(&[(connection.backend, 0), (20, 1)]);
        let reply = Packet::tcp(case.vip(), case.client(1), ACK).frame();
        // Unreachable, time exceeded and parameter problem.
        for kind in if case.is_v4() { [[3, 1], [11, 0], [12, 0]] } else { [[1, 3], [3, 0], [4, 0]] }
        {
            let error = icmp(
                NOWHERE.host(case.inner, GATEWAY),
                case.vip().ip(),
                kind,
                0,
                &reply[ETHERNET_LEN..],
            );
            assert_eq!(case.backend_of(&rig.forward_frame(&error)), connection.backend);
        }
    });
}

#[test]
fn nat_translates_an_error_and_its_quote_in_both_directions() {
    each(Case::is_nat_in_one_family, |case, rig| {
        let router = NOWHERE.host(case.inner, GATEWAY);
        let connection = rig.connect(1);
        let datagram = rig.forward(&case.udp(2)).ip;
        let shortest = if case.is_v4() { 28 } else { 48 };
        for packet in [
            connection.client_packet(ACK),
            connection.backend_packet(ACK),
            case.udp(2),
            Packet::udp(datagram.destination(), datagram.source()),
        ] {
            let original = packet.clone().sized(300).frame();
            let translated = rig.forward_frame(&original).frame;
            for quoted in [300, 101, shortest] {
                let error = rig.forward_frame(&too_big(router, &translated, 1280, quoted)).ip;
                assert_eq!((error.from, error.to), (packet.to.ip(), packet.from.ip()));
                // The sender gets back the bytes that it sent, checksums and all, less one hop.
                let (_, mtu, quote) = error.icmp();
                assert_eq!((mtu, quote), (1280, &case.as_delivered(&original)[..quoted]));
            }
        }
    });
}

#[test]
fn an_error_that_fits_no_flow_is_dropped() {
    each(Case::is_nat_in_one_family, |case, rig| {
        let (router, vip) = (NOWHERE.host(case.inner, GATEWAY), case.vip());
        let about = |from, client| Packet::tcp(from, case.client(client), ACK).frame();
        rig.connect(1);
        rig.refuse(&too_big(router, &about(vip, 2), 1300, 100), DropReason::NoFlow);

        let mut damaged = too_big(router, &about(vip, 1), 1300, 100);
        *damaged.last_mut().unwrap() ^= 1;
        rig.refuse(&damaged, DropReason::Malformed);

        let kind = if case.is_v4() { [3, 1] } else { [1, 3] };
        let misdirected = icmp(router, case.nat_address(), kind, 0, &about(vip, 1)[ETHERNET_LEN..]);
        rig.refuse(&misdirected, DropReason::Malformed);
    });
}
