//! Snapshots of the listeners, while the builder moves on.

use super::*;

fn bytes_in(listeners: &Listeners) -> u64 {
    listeners.traffic().map(|listener| listener.total.bytes_in).sum()
}

#[test]
fn a_snapshot_keeps_its_listeners_in_order_and_resumes_after_any_service() {
    let mut builder = Builder::new(1);
    let tables = Arc::downgrade(&build(&mut builder, &[&[1][..]; 50]));
    let listeners = builder.listeners();
    build(&mut builder, &[&[1]]);
    assert_eq!(tables.strong_count(), 0);

    let service = |port| Service { address: [192, 0, 2, 1].into(), protocol: Protocol::Tcp, port };
    let read = move || {
        assert!(listeners.traffic().map(|listener| listener.service.port).eq(1..=50));
        for port in 0..52 {
            let rest = listeners.traffic_after(Some(service(port)));
            assert!(rest.map(|listener| listener.service.port).eq(port + 1..=50));
            assert_eq!(listeners.traffic_of(&service(port)).is_some(), (1..=50).contains(&port));
        }
    };
    std::thread::spawn(read).join().unwrap();
}

#[test]
fn a_held_snapshot_keeps_its_counts_and_the_newest_keeps_no_slot() {
    let mut builder = Builder::new(1);
    let (mut held, mut newest, mut slots) = (vec![], builder.listeners(), vec![]);
    for round in 1..=20 {
        let tables = build(&mut builder, &[&(100 * round..100 * round + 100).collect::<Vec<_>>()]);
        assert_eq!(bytes_in(&newest), u64::from(round) - 1);
        newest = builder.listeners();
        let handle = listener(&tables, 1).maglev().backend_at(0).unwrap();
        tables.members.target(handle, 0).unwrap().counters.inbound.count(1);
        // This one still reads the slots of the round before, so they wait for it too.
        held.extend((round == 5).then(|| newest.clone()));
        held.retain(|_| round < 15);
        builder.release_retired();
        newest = builder.listeners();
        builder.release_retired();

        assert_eq!(bytes_in(&newest), u64::from(round));
        assert!(held.iter().all(|old| bytes_in(old) == 5));
        slots.push(members::MAX_SLOTS - builder.slots.vacancies());
    }
    let expected = (1..=20).map(|round| if (5..15).contains(&round) { round - 3 } else { 1 } * 100);
    assert_eq!(slots, expected.collect::<Vec<_>>());
}
