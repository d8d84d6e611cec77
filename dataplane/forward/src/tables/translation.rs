//! What `nat` knows of a member: with a flow's entry, that gives the tuple with which a packet leaves.

use std::net::{IpAddr, SocketAddr};

use crate::{
    flow::Mode,
    wire::{Endpoint, Family, Tuple, ports_on_wire, read, tunnel::Spare, write},
};

/// From the VIP's port to the backend's. The port itself comes from each packet.
const PORT_SHIFT_AT: usize = 0;
/// The backend's address, and then the VIP.
const ADDRESSES_AT: usize = 2;

/// It lies in a template, where a tunnel has its headers.
#[derive(Clone, Copy)]
pub(crate) struct Translation<'a>(pub(super) &'a Spare);

impl Translation<'_> {
    pub(super) fn bytes(backend: SocketAddr, vip: SocketAddr) -> Spare {
        let addresses = [backend, vip].map(|end| match end.ip() {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        });
        let mut bytes = [0; _];
        write(&mut bytes, PORT_SHIFT_AT, backend.port().wrapping_sub(vip.port()).to_ne_bytes());
        write(&mut bytes, ADDRESSES_AT, addresses.concat());
        bytes
    }

    /// `mode` and `mapped` are the entry's. The tuple leaves in the family of `mapped`.
    #[inline(always)]
    pub(crate) fn of<A: Family, B: Family>(
        self,
        tuple: &Tuple<A>,
        mode: Mode,
        mapped: Endpoint<B>,
    ) -> Tuple<B> {
        let (source, destination) = self.addresses::<A, B>(mode, mapped.address);
        let ports = ports_on_wire(tuple.source.port, tuple.destination.port);
        Tuple::new(source, destination, tuple.protocol, self.ports(ports, mode, mapped.port))
    }

    /// For a packet that came in the family `A`.
    #[inline(always)]
    pub(crate) fn addresses<A: Family, B: Family>(self, mode: Mode, mapped: B) -> (B, B) {
        let address = |at| B::read(self.0, ADDRESSES_AT + at).unwrap_or(B::UNSPECIFIED);
        if mode == Mode::NatReverse { (address(A::LEN), mapped) } else { (mapped, address(0)) }
    }

    #[inline(always)]
    pub(crate) fn ports(self, [a, b, c, d]: [u8; 4], mode: Mode, mapped: u16) -> [u8; 4] {
        let shift = read(self.0, PORT_SHIFT_AT).map_or(0, u16::from_ne_bytes);
        if mode == Mode::NatReverse {
            ports_on_wire(u16::from_be_bytes([a, b]).wrapping_sub(shift), mapped)
        } else {
            ports_on_wire(mapped, u16::from_be_bytes([c, d]).wrapping_add(shift))
        }
    }
}
