//! 802.1Q tags. They come off on the way in and go on on the way out, so the pipeline and the
//! kernel see untagged frames, each VLAN's on a port of its own.

use arrayvec::ArrayVec;

use super::{ETHER_TYPE_AT, read, read_u16, write};
use crate::{BURST, Buffer, PortId};

pub const TAG_LEN: u8 = 4;
const TAGGED: u16 = 0x8100;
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

#[inline(always)]
fn pop(frame: &mut impl Buffer) -> Option<()> {
    let data = frame.data_mut();
    let (macs, len) = (read::<ETHER_TYPE_AT>(data, 0)?, data.len());
    write(data, TAG_LEN.into(), macs)?;
    frame.reframe(TAG_LEN.into(), len - usize::from(TAG_LEN)).map(drop)
}

#[inline(always)]
pub fn insert(frame: &mut impl Buffer, id: u16) -> Option<()> {
    let (macs, len) = (read::<ETHER_TYPE_AT>(frame.data(), 0)?, frame.data().len());
    let data = frame.reframe(-isize::from(TAG_LEN), len + usize::from(TAG_LEN))?;
    write(data, 0, macs)?;
    write(data, ETHER_TYPE_AT, (u32::from(TAGGED) << 16 | u32::from(id)).to_be_bytes())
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
        let id = usize::from(u16::from_be_bytes([high, low])) % IDS;
        Some(((*self.0.get(id)?)?, TAG_LEN.into()))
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
