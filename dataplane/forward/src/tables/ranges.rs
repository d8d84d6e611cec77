//! Longest-prefix match, as a binary search over the disjoint ranges that the prefixes make.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::wire::Family;

#[derive(Clone)]
pub(crate) struct Ranges<A, V> {
    starts: Vec<A>,
    values: Vec<Option<V>>,
}

impl<A: Family, V: Copy> Ranges<A, V> {
    /// Prefixes of the other family are left out. Of equal prefixes the last wins.
    pub(crate) fn new(prefixes: impl IntoIterator<Item = (IpNet, V)>) -> Self {
        let bits = |address| A::from_ip(address).map(A::to_u128);
        let mut spans: Vec<_> = prefixes
            .into_iter()
            .filter_map(|(net, value)| Some((bits(net.network())?, bits(net.broadcast())?, value)))
            .collect();
        spans.sort_by_key(|&(first, last, _)| (first, !last));

        let mut ranges = Self { starts: vec![], values: vec![] };
        let mut enclosing: Vec<(u128, V)> = vec![];
        for span in spans.into_iter().map(Some).chain([None]) {
            while let Some((last, _)) =
                enclosing.pop_if(|(last, _)| span.is_none_or(|(first, ..)| *last < first))
            {
                ranges.begin(last.checked_add(1), enclosing.last().map(|&(_, value)| value));
            }
            if let Some((first, last, value)) = span {
                ranges.begin(Some(first), Some(value));
                enclosing.push((last, value));
            }
        }
        ranges
    }

    fn begin(&mut self, start: Option<u128>, value: Option<V>) {
        let Some(start) = start.and_then(A::from_u128) else { return };
        if self.starts.pop_if(|previous| *previous == start).is_some() {
            self.values.pop();
        }
        self.starts.push(start);
        self.values.push(value);
    }

    #[inline(always)]
    pub(crate) fn get(&self, address: A) -> Option<V> {
        *self.values.get(self.index_of(address)?)?
    }

    /// The same with the first and the last address of its range.
    #[inline(never)]
    pub(crate) fn span_of(&self, address: A) -> ((A, A), Option<V>) {
        let index = self.index_of(address);
        let first = index.and_then(|index| self.starts.get(index).copied());
        let next = self.starts.get(index.map_or(0, |index| index + 1));
        let last = next.and_then(|next| A::from_u128(next.to_u128() - 1));
        let value = index.and_then(|index| *self.values.get(index)?);
        ((first.unwrap_or(A::UNSPECIFIED), last.unwrap_or(A::LAST)), value)
    }

    #[inline(always)]
    fn index_of(&self, address: A) -> Option<usize> {
        let address = address.to_u128();
        self.starts.partition_point(move |start| start.to_u128() <= address).checked_sub(1)
    }
}

/// [`Ranges`] for both families.
#[derive(Clone)]
pub(crate) struct PrefixMap<V>(Ranges<Ipv4Addr, V>, Ranges<Ipv6Addr, V>);

impl<V: Copy> PrefixMap<V> {
    pub(crate) fn new(prefixes: impl Iterator<Item = (IpNet, V)> + Clone) -> Self {
        Self(Ranges::new(prefixes.clone()), Ranges::new(prefixes))
    }

    #[inline]
    pub(crate) fn get(&self, address: IpAddr) -> Option<V> {
        match address {
            IpAddr::V4(address) => self.0.get(address),
            IpAddr::V6(address) => self.1.get(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn finds_what_a_linear_search_for_the_longest_prefix_finds() {
        let mut random = StdRng::seed_from_u64(2);
        // Few distinct bits, at both ends, so that prefixes nest, touch and reach the last address.
        let address = |random: &mut StdRng| -> IpAddr {
            let middle = if random.random() { u128::MAX >> 6 << 3 } else { 0 };
            let bits = random.random_range(0..8) << 125 | middle | random.random_range(0..8);
            let v4 = u32::try_from(bits >> 99 << 3 | bits & 7).unwrap();
            if random.random() { Ipv6Addr::from(bits).into() } else { Ipv4Addr::from(v4).into() }
        };
        for _ in 0..300 {
            let prefixes: Vec<_> = (0..12)
                .map(|value| {
                    let (host, short) =
                        (IpNet::from(address(&mut random)), random.random_range(0..4));
                    let len = if random.random() { short } else { host.prefix_len() - short };
                    (IpNet::new(host.addr(), len).unwrap().trunc(), value)
                })
                .collect();
            let map = PrefixMap::new(prefixes.iter().copied());
            let mut span = None;
            for probe in (0..50).map(|_| address(&mut random)) {
                if let IpAddr::V4(v4) = probe {
                    let within = span.filter(|((first, last), _)| (first..=last).contains(&&v4));
                    let ((first, last), value) = *span.insert(within.unwrap_or(map.0.span_of(v4)));
                    assert!((first..=last).contains(&v4));
                    assert_eq!([first, v4, last].map(|address| map.0.get(address)), [value; 3]);
                }
                let matching = prefixes.iter().filter(|(net, _)| net.contains(&probe));
                let longest = matching.max_by_key(|(net, _)| net.prefix_len());
                assert_eq!(
                    map.get(probe),
                    longest.map(|&(_, value)| value),
                    "{probe} {prefixes:?}"
                );
            }
        }
    }
}
