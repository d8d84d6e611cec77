//! A set of addresses, for lists so long that a binary search would miss the cache at every step.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tenbin_slice::Prefix;

use crate::wire::Family;

/// Disjoint spans in order, and an index that cuts the space they cover into about as many parts.
struct Spans<A> {
    /// The first and last address of each.
    spans: Box<[[A; 2]]>,
    /// For each part, the first span that ends in it or later. One more closes the last part.
    index: Box<[u32]>,
    lowest: u128,
    shift: u32,
}

impl<A: Family> Spans<A> {
    fn new(prefixes: &[Prefix]) -> Self {
        let ends =
            |Prefix(net): &_| Some([A::from_ip(net.network())?, A::from_ip(net.broadcast())?]);
        let mut spans: Vec<_> = prefixes.iter().filter_map(ends).collect();
        spans.sort_unstable();
        spans.dedup_by(|[first, last], [_, kept_last]| {
            let overlaps = first <= kept_last;
            if overlaps {
                *kept_last = *last.max(kept_last);
            }
            overlaps
        });
        let lowest = spans.first().map_or(0, |[first, _]| first.to_u128());
        let width = spans.last().map_or(0, |[_, last]| last.to_u128() - lowest);
        let parts = spans.len().max(2).next_power_of_two();
        let shift = (u128::BITS - width.leading_zeros()).saturating_sub(parts.ilog2());
        let mut passed = 0;
        let first_of = |part: usize| {
            let ends_before =
                |[_, last]: &[A; 2]| (last.to_u128() - lowest) >> shift < part as u128;
            passed += spans.iter().skip(passed).take_while(|span| ends_before(span)).count();
            passed.try_into().unwrap_or(u32::MAX)
        };
        let index = (0..=parts).map(first_of).collect();
        Self { spans: spans.into(), index, lowest, shift }
    }

    #[inline(always)]
    fn contains(&self, address: A) -> Option<()> {
        let address = address.to_u128();
        let part = usize::try_from(address.checked_sub(self.lowest)? >> self.shift).ok()?;
        let &[from, to] = self.index.get(part..)?.first_chunk()?;
        let ending_here = self.spans.get(from as usize..to as usize)?;
        let passed = ending_here.partition_point(|[_, last]| last.to_u128() < address);
        let [first, _] = self.spans.get(from as usize + passed)?;
        (first.to_u128() <= address).then_some(())
    }
}

pub(crate) struct PrefixSet(Spans<Ipv4Addr>, Spans<Ipv6Addr>);

impl PrefixSet {
    pub(crate) fn new(prefixes: &[Prefix]) -> Self {
        Self(Spans::new(prefixes), Spans::new(prefixes))
    }

    #[inline]
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.0.contains(address).is_some(),
            IpAddr::V6(address) => self.1.contains(address).is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ipnet::IpNet;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn has_what_a_linear_search_finds() {
        let mut random = StdRng::seed_from_u64(5);
        // Few distinct bits, at both ends, so that prefixes nest, touch and reach the last address.
        let address = |random: &mut StdRng| -> IpAddr {
            let middle = if random.random() { u128::MAX >> 8 << 4 } else { 0 };
            let bits = random.random_range(0..16) << 124 | middle | random.random_range(0..16);
            let v4 = u32::try_from(bits >> 100 << 4 | bits & 15).unwrap();
            if random.random() { Ipv6Addr::from(bits).into() } else { Ipv4Addr::from(v4).into() }
        };
        for count in (0..60).cycle().take(600) {
            let prefix = |_| {
                let (host, cut) = (IpNet::from(address(&mut random)), random.random_range(0..5));
                let len = if random.random_bool(0.05) { cut } else { host.prefix_len() - cut };
                Prefix(IpNet::new(host.addr(), len).unwrap().trunc())
            };
            let prefixes: Vec<_> = (0..count).map(prefix).collect();
            let set = PrefixSet::new(&prefixes);
            for probe in (0..100).map(|_| address(&mut random)) {
                let expected = Prefix::any_contains(&prefixes, probe);
                assert_eq!(set.contains(probe), expected, "{probe} {prefixes:?}");
            }
        }
    }
}
