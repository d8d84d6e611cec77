//! The quality of the tables and of the flow hash, and the golden vectors that pin both.

use std::net::{Ipv6Addr, SocketAddr};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tenbin_forward::maglev::{Contender, Table, flow_hash};
use tenbin_slice::{Affinity, Protocol};

const SIZE: u32 = 16_381;

fn contenders(weights: &[u32], size: u32) -> Vec<Contender> {
    let backend = |number: u32| SocketAddr::from(((10 << 24 | number).to_be_bytes(), 80));
    (0..)
        .zip(weights)
        .map(|(number, &weight)| Contender::new(Some(backend(number)), weight, size))
        .collect()
}

fn winners(size: u32, contenders: &[Contender]) -> Vec<usize> {
    let table = Table::new(size, contenders);
    (0..).map_while(|slot| table.winner(slot)).collect()
}

fn shares(weights: &[u32]) -> Vec<u64> {
    let mut shares = vec![0; weights.len()];
    winners(SIZE, &contenders(weights, SIZE)).into_iter().for_each(|winner| shares[winner] += 1);
    shares
}

#[test]
fn the_papers_example() {
    let [b1, b2, b3] =
        [(3, 4), (0, 2), (3, 1)].map(|(offset, skip)| Contender { offset, skip, weight: 1 });
    assert_eq!(winners(7, &[b1, b2, b3]), [1, 0, 1, 0, 2, 2, 0]);
    assert_eq!(winners(7, &[b1, Contender { weight: 0, ..b2 }, b3]), [0, 0, 0, 0, 2, 2, 2]);
}

#[test]
fn equal_backends_differ_by_at_most_one_slot() {
    for count in [1, 100, 256, 257, 4096] {
        let shares = shares(&vec![1; count]);
        assert_eq!(shares.iter().sum::<u64>(), u64::from(SIZE));
        assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{count}");
    }
}

#[test]
fn slots_take_one_byte_up_to_256_backends() {
    let table = |count| Table::new(SIZE, &contenders(&vec![1; count], SIZE));
    assert!(matches!((table(256), table(257)), (Table::Narrow(_), Table::Wide(_))));
}

#[test]
fn every_share_is_right_to_one_slot() {
    let mut random = SmallRng::seed_from_u64(3);
    let mut cases = vec![vec![1, 10], vec![1, 1_000_000], vec![u32::MAX, u32::MAX - 1, 1]];
    // The order of turns alone would give the heavy one 89 slots too many.
    cases.push([vec![1000], vec![1; 100]].concat());
    for _ in 0..40 {
        let count = random.random_range(1..300);
        cases.push(
            (0..count)
                .map(|_| (random.random::<u32>() >> random.random_range(0..32)).max(1))
                .collect(),
        );
    }
    for weights in cases {
        let total: u64 = weights.iter().map(|&weight| u64::from(weight)).sum();
        for (&weight, share) in weights.iter().zip(shares(&weights)) {
            assert!(
                (share * total).abs_diff(u64::from(weight) * u64::from(SIZE)) < total,
                "{weights:?}"
            );
        }
    }
    let [small, large] =
        [[1, 10], [10, 100]].map(|weights| Table::new(SIZE, &contenders(&weights, SIZE)));
    assert_eq!(small, large);
}

/// The definition, written as plainly as it can be.
#[test]
fn turns_are_taken_in_exact_order() {
    const SIZE: u64 = 251;
    let mut random = SmallRng::seed_from_u64(4);
    for _ in 0..200 {
        let weights: Vec<u32> =
            (0..random.random_range(1..12)).map(|_| random.random_range(1..7)).collect();
        let all = contenders(&weights, 251);
        let total: u64 = weights.iter().map(|&weight| u64::from(weight)).sum();
        let mut turns: Vec<_> = (0..all.len())
            .flat_map(|index| {
                let weight = u64::from(weights[index]);
                // 60 is a multiple of every weight here, so the quotient is exact.
                (1..=(weight * SIZE).div_ceil(total))
                    .map(move |turn| (turn * 60 / weight, !weight, index))
            })
            .collect();
        turns.sort_unstable();
        let mut expected = vec![None; 251];
        for &(_, _, index) in &turns[..251] {
            let mut preferences =
                (0..251).map(|step| ((all[index].offset + step * all[index].skip) % 251) as usize);
            let slot = preferences.find(|&slot| expected[slot].is_none()).unwrap();
            expected[slot] = Some(index);
        }
        assert_eq!(winners(251, &all), expected.into_iter().flatten().collect::<Vec<_>>());
    }
}

#[test]
fn removing_one_backend_of_100_moves_few_other_slots() {
    let mut all = contenders(&[1; 100], SIZE);
    let before = winners(SIZE, &all);
    for removed in [0, 37, 99] {
        all[removed].weight = 0;
        let moved = before
            .iter()
            .zip(winners(SIZE, &all))
            .filter(|&(&was, now)| was != removed && was != now);
        assert!(moved.count() < 16_381 * 2 / 100);
        all[removed].weight = 1;
    }
}

#[test]
fn the_flow_hash_spreads_regular_tuples_evenly() {
    let table = Table::new(251, &contenders(&[1], 251));
    let (vip, vip6) = ("192.0.2.10:443".parse().unwrap(), "[2001:db8::10]:443".parse().unwrap());
    type Clients = fn(u16) -> SocketAddr;
    let patterns: [(Affinity, SocketAddr, Clients); 4] = [
        (Affinity::Flow, vip, |n| ([203, 0, 113, 5], n).into()),
        (Affinity::Flow, vip, |n| ((u32::from(n) << 8).to_be_bytes(), 40_000).into()),
        (Affinity::SourceAddress, vip, |n| ((10 << 24 | u32::from(n)).to_be_bytes(), 1).into()),
        (Affinity::Flow, vip6, |n| (Ipv6Addr::new(0x2001, 0xdb8, n, 0, 0, 0, 0, 1), 40_000).into()),
    ];
    for (affinity, vip, client) in patterns {
        let mut counts = [0.0_f64; 251];
        (0..=u16::MAX).for_each(|n| {
            counts[table.slot_of(flow_hash(affinity, Protocol::Tcp, client(n), vip))] += 1.0
        });
        let mean = 65_536.0 / 251.0;
        let chi_squared: f64 = counts.iter().map(|count| (count - mean).powi(2) / mean).sum();
        // 250 degrees of freedom: a fair hash is above this once in a thousand.
        assert!(chi_squared < 325.0, "{chi_squared}");
    }
}

#[test]
fn every_release_computes_these_tables_and_hashes() {
    let fingerprint = |weights: &[u32]| {
        let slots = winners(SIZE, &contenders(weights, SIZE));
        slots
            .into_iter()
            .fold(0_u64, |hash, winner| hash.wrapping_mul(1_000_003).wrapping_add(winner as u64))
    };
    let tables = [fingerprint(&[1; 100]), fingerprint(&[5, 1, 3, 3, 1000]), fingerprint(&[2; 300])];
    assert_eq!(tables, [0xc054_c166_9ead_8444, 0x9441_fd43_12bb_18e2, 0xc9ec_15e1_1aff_4846]);

    let Contender { offset, skip, .. } =
        Contender::new(Some("[2001:db8::1]:80".parse().unwrap()), 1, SIZE);
    let refusal = Contender::new(None, 1, SIZE);
    assert_eq!([offset, skip, refusal.offset, refusal.skip], [5386, 3435, 1741, 14961]);

    let hash = |affinity, protocol, from: &str, to: &str| {
        flow_hash(affinity, protocol, from.parse().unwrap(), to.parse().unwrap())
    };
    let hashes = [
        hash(Affinity::Flow, Protocol::Tcp, "203.0.113.5:40000", "192.0.2.10:443"),
        hash(Affinity::Flow, Protocol::Udp, "[2001:db8:c::5]:40000", "[2001:db8::10]:53"),
        hash(Affinity::SourceAddress, Protocol::Tcp, "203.0.113.5:1", "192.0.2.10:443"),
    ];
    assert_eq!(hashes, [0xd7d5_2858_4f08_7b11, 0xee72_7fbd_42bd_90be, 0xa0c3_93fb_09d7_41d8]);
}
