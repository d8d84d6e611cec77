//! Which worker owns a tuple: the NIC's own Toeplitz hash and redirection table, in software.
//!
//! A port that is programmed with the same key and table delivers packets straight to their owner.
//! Any other packet is handed over, so nothing depends on the port.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use tenbin_slice::Protocol;

use crate::wire::{Endpoint, Family, Tuple};

const KEY_LEN: usize = 52;
/// Two IPv6 addresses and two ports.
const INPUT_LEN: usize = 36;
/// Where the source and destination ports lie in the hash's input, for IPv4 and IPv6.
const PORT_OFFSETS: [usize; 4] = [8, 10, 32, 34];

pub struct Steering {
    workers: u8,
    buckets: u16,
    key: [u8; KEY_LEN],
    /// For each input byte and value, its share of the hash's low 16 bits.
    terms: Box<[[u16; 256]; INPUT_LEN]>,
}

impl Steering {
    /// `buckets` is a power of two, no larger than any port's redirection table.
    pub fn new(workers: u8, buckets: u16, seed: [u8; 32]) -> Self {
        let mut random = ChaCha8Rng::from_seed(seed);
        loop {
            let mut key = [0; KEY_LEN];
            random.fill_bytes(&mut key);
            let steering = Self::with_key(workers, buckets, key);
            // Under a few keys some workers would own none of a backend's NAT ports.
            if PORT_OFFSETS.iter().all(|&offset| steering.ports_reach_every_bucket(offset)) {
                return steering;
            }
        }
    }

    fn with_key(workers: u8, buckets: u16, key: [u8; KEY_LEN]) -> Self {
        let mut terms = Box::new([[0; 256]; INPUT_LEN]);
        for (row, window) in terms.iter_mut().zip(key.windows(5)) {
            let window = window.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            for (value, term) in row.iter_mut().enumerate() {
                let set_bits = (0..8).filter(|bit| value & (0x80 >> bit) != 0);
                *term = set_bits.fold(0, |term, bit| term ^ (window >> (8 - bit) & 0xffff) as u16);
            }
        }
        Self { workers: workers.max(1), buckets: buckets.max(1).next_power_of_two(), key, terms }
    }

    /// With the same key, for a port that turns out to have a smaller table.
    pub fn with_at_most(self, buckets: u16) -> Self {
        Self { buckets: self.buckets.min(buckets.max(1).next_power_of_two()), ..self }
    }

    fn ports_reach_every_bucket(&self, offset: usize) -> bool {
        let mut reached = vec![false; self.buckets.into()];
        for port in 0..=u16::MAX {
            let bucket = self.hash_at(offset, &port.to_be_bytes()) & (self.buckets - 1);
            reached.get_mut(usize::from(bucket)).into_iter().for_each(|seen| *seen = true);
        }
        !reached.contains(&false)
    }

    pub fn workers(&self) -> usize {
        self.workers.into()
    }

    pub fn key(&self) -> &[u8; KEY_LEN] {
        &self.key
    }

    /// The queue for each entry of a port's redirection table.
    pub fn redirection_table(&self, size: u16) -> Vec<u16> {
        (0..size).map(|hash| self.worker_for(hash).into()).collect()
    }

    /// `None` unless both are of one family.
    pub fn owner_of(&self, from: SocketAddr, to: SocketAddr) -> Option<usize> {
        fn tuple<A: Family>(from: SocketAddr, to: SocketAddr) -> Option<Tuple<A>> {
            let (source, destination) = (Endpoint::of(from)?, Endpoint::of(to)?);
            Some(Tuple { source, destination, protocol: Protocol::Udp })
        }
        let ipv4 = tuple::<Ipv4Addr>(from, to).map(|tuple| self.owner(&tuple));
        ipv4.or_else(|| Some(self.owner(&tuple::<Ipv6Addr>(from, to)?))).map(usize::from)
    }

    #[inline]
    pub(crate) fn owner<A: Family>(&self, tuple: &Tuple<A>) -> u8 {
        if self.workers == 1 { 0 } else { self.worker_for(self.hash(tuple)) }
    }

    fn worker_for(&self, hash: u16) -> u8 {
        ((hash & (self.buckets - 1)) % u16::from(self.workers)).to_le_bytes()[0]
    }

    fn hash<A: Family>(&self, Tuple { source, destination, .. }: &Tuple<A>) -> u16 {
        self.hash_at(0, source.address.bytes().as_ref())
            ^ self.hash_at(A::LEN, destination.address.bytes().as_ref())
            ^ self.hash_at(2 * A::LEN, &source.port.to_be_bytes())
            ^ self.hash_at(2 * A::LEN + 2, &destination.port.to_be_bytes())
    }

    #[inline]
    fn hash_at(&self, offset: usize, bytes: &[u8]) -> u16 {
        let rows = self.terms.iter().skip(offset);
        rows.zip(bytes).filter_map(|(row, &byte)| row.get(usize::from(byte))).fold(0, |a, b| a ^ b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tuple<A: Family>(from: A, from_port: u16, to: A, to_port: u16) -> Tuple<A> {
        Tuple {
            source: Endpoint { address: from, port: from_port },
            destination: Endpoint { address: to, port: to_port },
            protocol: Protocol::Tcp,
        }
    }

    /// Microsoft's RSS verification vectors, which NICs and DPDK's own tests are checked against.
    #[test]
    fn the_hash_is_the_one_that_nics_compute() {
        let mut key = [0; KEY_LEN];
        key[..40].copy_from_slice(
            b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb\
              \xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa",
        );
        let steering = Steering::with_key(4, 128, key);
        let v4 = tuple(Ipv4Addr::new(66, 9, 149, 187), 2794, [161, 142, 100, 80].into(), 1766);
        let from: Ipv6Addr = "3ffe:2501:200:1fff::7".parse().unwrap();
        let v6 = tuple(from, 2794, "3ffe:2501:200:3::1".parse().unwrap(), 1766);
        assert_eq!(u32::from(steering.hash(&v4)), 0x51cc_c178 & 0xffff);
        assert_eq!(u32::from(steering.hash(&v6)), 0x4020_7d3d & 0xffff);
        assert_eq!(
            u16::from(steering.owner(&v6)),
            steering.redirection_table(512)[0x4020_7d3d % 512]
        );
    }

    #[test]
    fn a_key_that_starves_a_worker_of_ports_is_noticed() {
        assert!(!Steering::with_key(4, 128, [0x55; KEY_LEN]).ports_reach_every_bucket(10));
    }
}
