//! Readers of each version of the stream, the `flows` file, and a peer of a later release.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal::SIGTERM;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use tenbin_api::{
    LabelState::Announced,
    secrets::{Secret, crypto},
};
use tenbin_forward::{Flow, FlowDetail, Millis, Phase, SeenBy, Service, State};
use tenbin_lab::{
    Host, PATIENCE, Site, Subscriber, alongside,
    plan::{CLIENT, CLIENTS, FAMILIES, Family::V4, NAT, VIP, VIPS},
    wait_for, wait_until,
};
use tenbin_slice::Protocol;
use tenbin_sync::{COPIED_FRAME, Decoder, Format, Frame, Record};

use crate::{alone, echoes, holder, holders, site};

/// What a chassis sends of its two flows, in order of client, and in which version.
fn copy_from(site: &Site, chassis: u8, latest: u16) -> (Vec<Record>, u16) {
    wait_for("two flows", || {
        let mut stream = Subscriber::knowing(latest, site.remote(chassis), &["lab"]);
        let mut records: Vec<_> = stream.records().into_iter().map(|(_, record)| record).collect();
        records.sort_by_key(|record| record.flow.client);
        (records.len() == 2).then(|| (records, stream.version().unwrap()))
    })
}

/// Which only version 2 has once a connection is open.
fn initial_numbers(site: &Site, chassis: u8) -> Vec<[u32; 2]> {
    let details = copy_from(site, chassis, 2).0.into_iter().map(|record| record.detail.unwrap());
    let numbers = Vec::from_iter(details.map(|it| [it.client_initial, it.backend_initial]));
    assert!(!numbers.as_flattened().contains(&0), "{numbers:?}");
    numbers
}

#[test]
fn a_reader_gets_the_latest_version_that_it_knows_and_a_peer_keeps_the_detail() {
    let site = site();
    let [_active, spare] = holders(&site, &echoes(&site));
    let open = FAMILIES.map(|family| site.lab.connect(family).0);
    for (latest, agreed) in [(1, 1), (2, 2), (9, 2)] {
        let (records, version) = copy_from(&site, 1, latest);
        assert_eq!(version, agreed);
        for (Record { flow, detail }, stream) in records.iter().zip(&open) {
            assert_eq!(
                (flow.client, detail.is_some()),
                (stream.local_addr().unwrap(), agreed == 2)
            );
        }
    }
    let refusal = site.remote(1).call(async |api| api.sync(0, &[]).await.err()).unwrap();
    assert!(refusal.to_string().contains("must be at least 1"), "{refusal}");

    assert_eq!(spare.metrics().total("sync_version"), 2);
    assert_eq!(initial_numbers(&site, 2), initial_numbers(&site, 1));
}

#[test]
fn the_flows_file_keeps_the_detail_and_is_still_version_1() {
    let (site, mut chassis) = alone();
    let _open = FAMILIES.map(|family| site.lab.connect(family));
    let before = initial_numbers(&site, 1);
    chassis.stop(SIGTERM);

    let (mut decoder, mut stored) = (Decoder::default(), 0);
    decoder.feed(&fs::read(chassis.state_folder().join("flows")).unwrap());
    while let Some(frame) = decoder.next_frame().unwrap() {
        if let Frame::Flows(_, flows) = frame {
            stored += flows.len();
        }
    }
    assert_eq!(stored, 2);
    chassis.start_again();
    site.remote(1).label_when("lab", Announced);
    assert_eq!(initial_numbers(&site, 1), before);
}

fn framed(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind], &u32::try_from(payload.len()).unwrap().to_be_bytes()[..], payload].concat()
}

/// A kind of frame, a phase and a field that are all new. Only the second flow can be read.
fn later_flows(site: &Site) -> Vec<u8> {
    let record = |port| {
        let (phase, witness) = (Phase::Established, SeenBy::Us);
        let flow = Flow {
            service: Service { address: VIPS.host(V4, VIP), protocol: Protocol::Tcp, port: 7 },
            client: (CLIENTS.host(V4, CLIENT), port).into(),
            backend: (site.lab.backends[0].address(V4), 7).into(),
            nat: Some((NAT.host(V4, 1), port).into()),
            state: State { phase, sequence: 0, renew_at: Millis(0), witness, guessed: false },
        };
        let mut frame = vec![];
        Format::Version2.put_flows(&mut frame, "lab", &[(flow, FlowDetail::default())]);
        frame.split_off(5 + b"\x03lab".len())
    };
    let [mut new_phase, mut longer] = [2000, 2001].map(record);
    new_phase[4] = 99;
    longer[1] += 3;
    [framed(99, b"new"), framed(4, &[b"\x03lab", &new_phase[..], &longer, b"new"].concat())]
        .concat()
}

/// Serves one stream as lb02.
fn serve_as_later_release(site: &Site, listener: &TcpListener, goes_on: &dyn Fn() -> bool) {
    let read = |name| Secret::read(&site.folder_of(2).join(name)).unwrap();
    let config =
        ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    let (chain, key) = (read("api.pem").certificates().unwrap(), read("api.key").key().unwrap());
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    listener.set_nonblocking(true).unwrap();
    let (socket, _) = wait_for("the chassis to call", || listener.accept().ok());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut stream = StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), socket);
    let request = BufReader::new(&mut stream).lines().next().unwrap().unwrap();
    assert!(request.contains("version=2&labels=lab"), "{request}");

    let (start, digest) = (Instant::now(), site.remote(1).label("lab").digest);
    let beat = || {
        let beat = json!({
            "chassis": "lb02", "incarnation": 1, "clock": start.elapsed().as_millis(), "unixMillis": 0,
            "labels": [{"name": "lab", "digest": digest, "state": "warming", "colour": "blue"}],
        });
        framed(1, beat.to_string().as_bytes())
    };
    let head = b"HTTP/1.0 200 OK\r\n\r\ntenbin flows 2\n";
    stream.write_all(&[head, &beat()[..], &later_flows(site), COPIED_FRAME].concat()).unwrap();
    while goes_on() {
        stream.write_all(&beat()).unwrap();
        // The pace of beats.
        thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_later_releases_stream_is_read_as_far_as_it_is_understood() {
    let (site, peer) = (site(), Host::default());
    site.connect(&peer, 2);
    let chassis = site.start(&holder(&site, 1, &[2]));
    site.remote(1).put(&echoes(&site));
    // A call from before the push would ask for no label.
    chassis.await_route_metrics(&[crate::LOWER_BAND; 4]);
    let listener = peer.enter(|| TcpListener::bind((Site::address(2), 443))).unwrap();
    let check = || {
        wait_until("the reason", || {
            site.remote(1).status().peers[0].reason.contains("later release")
        });
        let metrics = chassis.metrics_when("the flow", |m| m.total("listener_flows") == 1);
        let counts = ["sync_received_flows_total", "sync_skipped_flows_total", "sync_peer_in_sync"];
        assert_eq!(counts.map(|name| metrics.total(name)), [1, 1, 0]);
        assert_eq!(site.remote(1).flows()[0].client.port, 2001);
    };
    alongside(|goes_on| serve_as_later_release(&site, &listener, goes_on), check);
}
