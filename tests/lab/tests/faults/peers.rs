//! A peer reaches only the labels that it shares.

use std::{collections::BTreeSet, fs, net::SocketAddr};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use socket2::{Domain, Protocol, Socket, Type};
use tenbin_api::{LabelState, LabelStatus};
use tenbin_lab::{
    Settings, Subscriber, crowd, label,
    plan::{Family::V4, NOWHERE, VIP, VIPS},
    wait_for, wait_until,
};
use tenbin_packets::{ACK, ETHERNET_LEN, Packet};

use crate::{echoes, holder, other_echoes, serve, site};

fn both_labels() -> Vec<String> {
    vec![label("lab", 0, 100), label("other", 1, 100)]
}

fn vip_of(half: u8) -> SocketAddr {
    (VIPS.host(V4, VIP + 32 * half), 7).into()
}

#[test]
fn a_peers_credential_gives_it_the_labels_that_it_lists_or_else_all() {
    let site = site();
    let mut settings = site.settings(1, &both_labels());
    for (token, extra) in [("listed", "labels = ['lab']"), ("unlisted", "")] {
        fs::write(site.path(token), format!("{token}-token")).unwrap();
        settings.extra +=
            &format!("[[api.credentials]]\nrole = 'peer'\ntoken_file = '../{token}'\n{extra}\n");
    }
    let _chassis = site.start(&settings);
    [echoes(&site), other_echoes(&site)].iter().for_each(|slice| serve(&site, slice, &[1]));
    let connect = |half| crowd::connect(&site.lab.client, vip_of(half)).unwrap();
    let _open = [0, 1].map(connect);
    let names = |labels: Vec<LabelStatus>| labels.into_iter().map(|l| l.name).collect::<Vec<_>>();

    for (token, given, refusal) in
        [("unlisted", &["lab", "other"][..], None), ("listed", &["lab"], Some(403))]
    {
        let peer = site.remote_with(1, token);
        let refusals = ["lab", "other"].map(|label| {
            peer.call(async |api| api.slice(label).await).err().map(|e| e.status().unwrap())
        });
        assert_eq!(refusals, [None, refusal]);
        assert_eq!(names(peer.status().labels), given);

        let mut stream = Subscriber::new(peer, &["lab", "other"]);
        assert_eq!(names(stream.beat().labels), given);
        let copied: BTreeSet<_> = stream.bulk_copy().into_iter().map(|(label, _)| label).collect();
        assert!(copied.iter().eq(given), "{copied:?}");
        assert_eq!(names(stream.beat().labels), given);

        // Changes come in order, so `other`'s new flow would be here before the second of `lab`'s.
        let _other = connect(1);
        let mut changed = BTreeSet::new();
        for _ in 0..2 {
            let open = connect(0);
            let client = open.local_addr().unwrap();
            wait_until("the new flow", || {
                let tenbin_sync::Message::Flows(batch) = stream.message() else { return false };
                changed.insert(batch.label);
                batch.records.iter().any(|record| record.flow.client == client)
            });
        }
        assert!(changed.iter().eq(given), "{changed:?}");
    }
}

#[test]
fn a_peer_that_flaps_holds_up_no_packet_of_a_label_that_it_does_not_share() {
    let site = site();
    let chassis = site.start(&Settings { labels: Some(both_labels()), ..holder(&site, 1, &[2]) });
    let mut peer = site.start(&holder(&site, 2, &[1]));
    serve(&site, &echoes(&site), &[1, 2]);
    serve(&site, &other_echoes(&site), &[1]);

    let raw = || Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(255)));
    let socket = site.lab.client.enter(raw).unwrap();
    // Whether a segment of an unknown connection is dropped, in case its flow is on the way.
    let is_held_up = |half| {
        let drops = || {
            let metrics = chassis.metrics();
            ["no_flow", "awaiting_sync"].map(|reason| metrics.dropped(reason))
        };
        let stray = Packet::tcp((NOWHERE.host(V4, 1), 999).into(), vip_of(half), ACK);
        let before = drops();
        socket.send_to(&stray.frame()[ETHERNET_LEN..], &stray.to.into()).unwrap();
        wait_for("the stray", || Some(drops()).filter(|now| *now != before))[1] > before[1]
    };
    wait_until("the start to be over", || !is_held_up(0) && !is_held_up(1));
    let await_shared_label = |held_up| {
        wait_until(&format!("the shared label's strays to be held up: {held_up}"), || {
            let is_reached = is_held_up(0) == held_up;
            assert!(!is_held_up(1), "the peer held up a label that it does not share");
            is_reached
        });
    };

    peer.process.signal(SIGSTOP);
    await_shared_label(true);
    peer.process.signal(SIGCONT);
    await_shared_label(false);
    peer.stop(SIGKILL);
    await_shared_label(true);
    peer.start_again();
    await_shared_label(false);
}

#[test]
fn a_shared_label_that_a_credential_leaves_out_is_not_taken_for_synced() {
    let site = site();
    fs::write(site.path("listed"), "listed-token").unwrap();
    let [mut first, mut second] = [1, 2].map(|number| holder(&site, number, &[1, 2]));
    first.extra +=
        "[[api.credentials]]\nrole = 'peer'\ntoken_file = '../listed'\nlabels = ['other']\n";
    let limited = "[sync]\ntoken_file = '../listed'\n";
    second.extra = second.extra.replace("[sync]\n", limited);
    let [_first, second] = [first, second].map(|settings| site.start(&settings));
    serve(&site, &echoes(&site), &[1]);

    site.remote(2).put(&echoes(&site));
    wait_until("the reason", || site.remote(2).status().peers[0].reason.contains("credential"));
    let reason = site.remote(2).label_when("lab", LabelState::Unconfirmed).reason;
    assert_eq!(reason, "awaiting the peers' flows");

    // The stream that is open must not keep the old token.
    assert!(second.edit(limited, "[sync]\n"));
    site.remote(2).label_when("lab", LabelState::Announced);
}
