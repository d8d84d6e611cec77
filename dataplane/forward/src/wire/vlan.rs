//! 802.1Q tags. They come off on the way in and go on on the way out, so the pipeline and the
//! kernel see untagged frames, each VLAN's on a port of its own. Only the fast path, which writes a
//! new Ethernet header anyway, leaves a tag's room in place.

use arrayvec::ArrayVec;
use bytemuck::TransparentWrapper;

use super::{ETHER_TYPE_AT, read, read_u16, write};
use crate::{BURST, Buffer, PortId};

pub const TAG_LEN: u8 = 4;
pub(crate) const TAGGED: u16 = 0x8100;
const IDS: usize = 1 << 12;

#[inline]
pub(crate) fn has_tag(frame: &[u8], id: u16) -> bool {
    read_u16(frame, ETHER_TYPE_AT) == Some(TAGGED)
        && read_u16(frame, ETHER_TYPE_AT + 2).is_some_and(|tag| tag & 0xfff == id)
}

/// Returns `None`, with the frame unchanged, unless it is tagged with `id`.
#[inline]
pub fn strip(frame: &mut impl Buffer, id: u16) -> Option<()> {
    has_tag(frame.data(), id).then(|| pop(frame))?
}

/// As numbers, so that they stay in registers.
#[inline(always)]
fn read_addresses(frame: &[u8], at: usize) -> Option<(u64, u32)> {
    let both: &[u8; ETHER_TYPE_AT] = frame.get(at..)?.first_chunk()?;
    Some((u64::from_ne_bytes(read(both, 0)?), u32::from_ne_bytes(read(both, 8)?)))
}

#[inline(always)]
fn write_addresses(frame: &mut [u8], (front, back): (u64, u32)) -> Option<()> {
    write(frame, 0, front.to_ne_bytes())?;
    write(frame, 8, back.to_ne_bytes())
}

#[inline(always)]
pub(crate) fn pop(frame: &mut impl Buffer) -> Option<()> {
    let addresses = read_addresses(frame.data(), 0)?;
    write_addresses(frame.move_start(TAG_LEN.into())?, addresses)
}

#[inline(always)]
pub fn insert(frame: &mut impl Buffer, id: u16) -> Option<()> {
    (frame.data().len() >= ETHER_TYPE_AT).then_some(())?;
    fill_gap(frame.move_start(-i16::from(TAG_LEN))?, id)
}

/// Tags a frame that has the room for that in front of it.
#[inline(always)]
pub fn fill_gap(frame: &mut [u8], id: u16) -> Option<()> {
    write_addresses(frame, read_addresses(frame, TAG_LEN.into())?)?;
    write(frame, ETHER_TYPE_AT, tag(id))
}

/// A tagged frame as if it were untagged, but for addresses that mean nothing. Once it has new ones,
/// the buffer has a gap for a tag and then the frame.
#[derive(TransparentWrapper)]
#[repr(transparent)]
pub(crate) struct PastGap<B>(B);

impl<B: Buffer> Buffer for PastGap<B> {
    #[inline(always)]
    fn data(&self) -> &[u8] {
        self.0.data().get(TAG_LEN.into()..).unwrap_or_default()
    }

    #[inline(always)]
    fn data_mut(&mut self) -> &mut [u8] {
        self.0.data_mut().get_mut(TAG_LEN.into()..).unwrap_or_default()
    }

    #[inline(always)]
    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        self.0.reframe(shift, len + usize::from(TAG_LEN))?.get_mut(TAG_LEN.into()..)
    }
}

#[inline(always)]
fn tag(id: u16) -> [u8; 4] {
    (u32::from(TAGGED) << 16 | u32::from(id)).to_be_bytes()
}

/// The port of each VLAN on a link.
pub struct Trunk([Option<PortId>; IDS]);

impl Trunk {
    /// A port without a VLAN gets the untagged frames, and those whose tag has only a priority.
    pub fn new(ports: impl IntoIterator<Item = (PortId, Option<u16>)>) -> Self {
        let mut by_id = [None; IDS];
        for (port, id) in ports {
            by_id.get_mut(usize::from(id.unwrap_or(0))).into_iter().for_each(|it| *it = Some(port));
        }
        Self(by_id)
    }

    /// With the length of the frame's tag.
    #[inline(always)]
    pub fn port_of(&self, frame: &[u8]) -> Option<(PortId, usize)> {
        let [first, second, high, low] = read(frame, ETHER_TYPE_AT)?;
        if [first, second] != TAGGED.to_be_bytes() {
            return Some((self.0[0]?, 0));
        }
        Some((self.port_of_tag([high, low])?, TAG_LEN.into()))
    }

    /// From the two bytes after its EtherType.
    #[inline(always)]
    pub(crate) fn port_of_tag(&self, tag: [u8; 2]) -> Option<PortId> {
        *self.0.get(usize::from(u16::from_be_bytes(tag)) % IDS)?
    }

    /// Untags the frames and notes each one's port. Drops those of other VLANs, and returns how many.
    #[inline(never)]
    pub fn untag(
        &self,
        frames: &mut ArrayVec<impl Buffer, BURST>,
        ports: &mut [PortId; BURST],
    ) -> usize {
        let mut is_foreign = [false; BURST];
        for ((frame, port), is_foreign) in frames.iter_mut().zip(&mut *ports).zip(&mut is_foreign) {
            match self.untag_one(frame) {
                Some(own) => *port = own,
                None => {
                    std::hint::cold_path();
                    *is_foreign = true;
                }
            }
        }
        if is_foreign == [false; BURST] { 0 } else { Self::sift(frames, ports, is_foreign) }
    }

    #[inline(always)]
    fn untag_one(&self, frame: &mut impl Buffer) -> Option<PortId> {
        match self.port_of(frame.data())? {
            (port, 0) => Some(port),
            (port, _) => pop(frame).map(|()| port),
        }
    }

    #[cold]
    fn sift<B>(
        frames: &mut ArrayVec<B, BURST>,
        ports: &mut [PortId; BURST],
        is_foreign: [bool; BURST],
    ) -> usize {
        let (count, mut verdicts) = (frames.len(), is_foreign.into_iter());
        frames.retain(|_| verdicts.next() == Some(false));
        let kept = (*ports).into_iter().zip(is_foreign).filter(|(_, is_foreign)| !is_foreign);
        ports.iter_mut().zip(kept).for_each(|(place, (port, _))| *place = port);
        count - frames.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HeapBuffer;

    #[test]
    fn each_frame_keeps_its_own_port_when_others_are_dropped() {
        let frame = |number: u8, tag: &[u8]| [&[number; 12], tag, &[8, 0, 0x45, 0]].concat();
        let tags: [&[u8]; 6] = [
            &[0x81, 0, 0, 9],
            &[0x81, 0, 0xef, 0xfe],
            &[],
            &[0x81, 0, 0, 8],
            &[0x81, 0, 0, 7],
            &[0x81, 0, 0x20, 0],
        ];
        for (own, expected) in
            [(None, &[(1, 5), (2, 3), (4, 4), (5, 3)][..]), (Some(9), &[(0, 3), (1, 5), (4, 4)])]
        {
            let mut frames: ArrayVec<_, BURST> =
                (0..).zip(tags).map(|(number, tag)| HeapBuffer::new(&frame(number, tag))).collect();
            let (trunk, mut ports) =
                (Trunk::new([(3, own), (4, Some(7)), (5, Some(4094))]), [0; _]);
            assert_eq!(trunk.untag(&mut frames, &mut ports), 6 - expected.len());
            let found = frames.iter().zip(ports).map(|(frame, port)| (frame.data().to_vec(), port));
            assert!(found.eq(expected.iter().map(|&(number, port)| (frame(number, &[]), port))));
        }
    }
}
