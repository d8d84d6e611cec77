//! Refused UDP is answered with ICMP port unreachable.

use serde_json::json;
use tenbin_forward::{DropReason, Health};
use tenbin_packets::{ETHERNET_LEN, Ip, Packet, Seen, fragments};

use crate::case::{Case, ONE_BACKEND, each, each_quickly};

/// Checks that an error goes back to the sender of `offender`, and returns its type and code.
#[track_caller]
pub(crate) fn kind_of_error(error: &Seen, offender: &[u8]) -> [u8; 2] {
    let (offender, (kind, word, quote)) = (Ip::parse(&offender[ETHERNET_LEN..]), error.ip.icmp());
    let most = if offender.from.is_ipv4() { 576 } else { 1280 };
    assert_eq!((error.ip.from, error.ip.to, word), (offender.to, offender.from, 0));
    let headers = offender.bytes.len() - offender.payload.len() + 8;
    assert!(quote.len() >= headers && offender.bytes.starts_with(quote), "{quote:02x?}");
    assert!(error.ip.len <= most && error.tunnel.is_none());
    kind
}

pub(crate) fn port_unreachable(case: Case) -> [u8; 2] {
    if case.is_v4() { [3, 3] } else { [1, 4] }
}

#[test]
fn without_a_backend_that_takes_new_flows() {
    each(Case::any, |case, rig| {
        for backends in [&[][..], &[(11, 0)]] {
            rig.set_backends(backends);
            let odd = Packet { extras: 2, ..case.udp(1) }.sized(101);
            for frame in [case.udp(1), odd, case.udp(1).sized(1500)].map(|packet| packet.frame()) {
                let error = rig.refuse(&frame, DropReason::NoBackend).expect("an error");
                assert_eq!(kind_of_error(&error, &frame), port_unreachable(case));
            }
        }
    });
}

#[test]
fn in_the_rejected_share_and_when_all_backends_are_down() {
    each(Case::is_typical, |case, rig| {
        let frame = case.udp(1).sized(100).frame();
        rig.serve_with(case, &ONE_BACKEND, &json!({"rejectWeight": 1_000_000}));
        let rejected = rig.refuse(&frame, DropReason::Rejected);
        rig.serve_with(case, &ONE_BACKEND, &json!({"healthCheck": {"whenAllDown": "refuse"}}));
        rig.set_health([(11, Health::Down)].into_iter());
        for error in [rejected, rig.refuse(&frame, DropReason::NoBackend)] {
            assert_eq!(kind_of_error(&error.expect("an error"), &frame), port_unreachable(case));
        }
    });
}

#[test]
fn a_fragmented_datagram_gets_one_error_about_its_first_piece() {
    each(Case::is_typical, |case, rig| {
        rig.set_backends(&[]);
        let pieces = fragments(&case.udp(1).sized(2000).frame(), 1, &[1200..2400, 0..1200]);
        let sent: Vec<_> = pieces.iter().flat_map(|piece| rig.send(piece)).collect();
        assert_eq!(sent.len(), 1);
        let ((kind, _, quote), first) = (sent[0].ip.icmp(), Ip::parse(&pieces[1][ETHERNET_LEN..]));
        assert_eq!((kind, sent[0].ip.to), (port_unreachable(case), first.from));
        assert!(first.payload.starts_with(&Ip::parse(quote).payload[..100]));
    });
}

#[test]
fn errors_keep_to_a_budget() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_backends(&[]);
        let frame = case.udp(1).frame();
        for (rest, errors) in [(0, 250), (10, 10), (60_000, 250)] {
            rig.wait(rest);
            let sent = (0..400).filter_map(|_| rig.refuse(&frame, DropReason::NoBackend));
            assert_eq!(sent.count(), errors);
        }
    });
}

#[test]
fn a_source_that_is_not_allowed_or_not_one_host_learns_nothing() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.serve_with(case, &[], &json!({"allowedSources": [case.client(1).ip()]}));
        assert!(rig.refuse(&case.udp(1).frame(), DropReason::NoBackend).is_some());
        assert_eq!(rig.refuse(&case.udp(2).frame(), DropReason::NotAllowed), None);
        rig.set_backends(&[]);
        let group = if case.is_v4() { "224.0.0.1:9" } else { "[ff02::1]:9" };
        let from_group = Packet::udp(group.parse().unwrap(), case.vip());
        assert_eq!(rig.refuse(&from_group.frame(), DropReason::BadSource), None);
    });
}
