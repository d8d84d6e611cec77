//! One reader's trouble, or a burst of flows, ends nobody else's stream.

use std::{
    collections::HashSet,
    io::{Read, Write},
    net::{Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Protocol, Socket, Type};
use tenbin_lab::{
    Chassis, Settings, Site, Stuck, Subscriber, label, listener,
    plan::{Family::V6, NOWHERE, VIP, VIPS},
    wait_until,
};
use tenbin_packets::{ACK, ETHERNET_LEN, Packet, SYN};
use tenbin_sync::Message;

use crate::{connect_to_api, echoes, serve, site};

/// Of two packets each, and far fewer than the port's ring holds.
const BATCH: u32 = 500;

/// Its listener on port 9 tunnels to nowhere.
fn start() -> (Site, Chassis) {
    let site = site();
    let settings = site.settings(1, &[label("lab", 0, 100)]);
    let chassis = site.start(&Settings { flows: [1000, 200_000], ..settings });
    let mut slice = echoes(&site);
    let discard = listener("TCP", 9, "gre", NOWHERE.hosts(1));
    slice["instances"][0]["listeners"].as_array_mut().unwrap().push(discard);
    serve(&site, &slice, &[1]);
    // The neighbours are known from here on.
    site.lab.connect(V6);
    (site, chassis)
}

/// Opens flows from addresses that lead nowhere, and returns those. It needs only the worker.
fn open_flows(site: &Site, count: u32) -> HashSet<SocketAddr> {
    let raw = || Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::from(255)));
    let (socket, echo) = (site.lab.client.enter(raw).unwrap(), site.lab.client.udp_socket(V6));
    let (vip, mut clients) = (VIPS.host(V6, VIP), HashSet::new());
    let nowhere: Ipv6Addr = NOWHERE.host(V6, 0).to_string().parse().unwrap();
    for number in 1..=count {
        let client =
            SocketAddr::from((Ipv6Addr::from(nowhere.to_bits() + u128::from(number)), 999));
        for flags in [SYN, ACK] {
            let frame = Packet::tcp(client, (vip, 9).into(), flags).frame();
            socket.send_to(&frame[ETHERNET_LEN..], &SocketAddr::new(vip, 0).into()).unwrap();
        }
        clients.insert(client);
        // The one worker has taken all that came before an echo.
        if number.is_multiple_of(BATCH) {
            echo.send_to(b"x", (vip, 7)).and_then(|_| echo.recv(&mut [0])).unwrap();
        }
    }
    clients
}

#[test]
fn readers_that_stop_during_a_bulk_copy_are_cut_off_and_another_gets_all_of_it() {
    const STALLED: u64 = 4;
    let (site, chassis) = start();
    // Several megabytes of records.
    let mut clients = open_flows(&site, 100_000);
    let stalled = (0..STALLED).map(|_| {
        let mut stream = connect_to_api(&chassis);
        stream.write_all(b"GET /v1/sync?version=1&labels=lab HTTP/1.0\r\n\r\n").unwrap();
        stream.read_exact(&mut [0]).unwrap();
        stream
    });
    let stalled: Vec<_> = stalled.collect();

    let mut reader = Subscriber::new(site.remote(1), &["lab"]);
    reader.bulk_copy().iter().for_each(|(_, client)| _ = clients.remove(client));
    assert_eq!(clients.len(), 0);
    wait_until("the stalled readers to be cut off", || {
        reader.beat();
        chassis.metrics().total("sync_overruns_total") == STALLED
    });
    for mut stream in stalled {
        stream.read_to_end(&mut vec![]).unwrap();
    }
    reader.beat();
}

#[test]
fn flows_whose_reports_were_lost_are_sent_again_on_the_same_streams() {
    let (site, chassis) = start();
    let mut readers = [1, 2].map(|version| Subscriber::knowing(version, site.remote(1), &["lab"]));
    readers.iter_mut().for_each(|reader| drop(reader.bulk_copy()));

    // More than the worker's ring of reports holds, with nobody to empty it.
    let stuck = Stuck::threads(&chassis, |name| !name.starts_with("worker"));
    let clients = open_flows(&site, 40_000);
    drop(stuck);

    std::thread::scope(|scope| {
        for reader in &mut readers {
            let mut missing = clients.clone();
            scope.spawn(move || {
                wait_until("every flow", || {
                    while let Message::Flows(batch) = reader.message() {
                        batch.records.iter().for_each(|it| _ = missing.remove(&it.flow.client));
                    }
                    missing.is_empty()
                });
            });
        }
    });
    let metrics = chassis.metrics();
    assert!(metrics.total("sync_resends_total") > 0);
    assert_eq!(metrics.total("sync_overruns_total"), 0);
}
