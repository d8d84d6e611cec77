//! A port's 802.1Q tag. It comes off on the way in and goes on on the way out, so the pipeline
//! and the kernel see untagged frames.

use super::{ETHER_TYPE_AT, read, read_u16, write, write_u16};
use crate::Buffer;

pub const TAG_LEN: u8 = 4;
const TAGGED: u16 = 0x8100;

#[inline]
pub(crate) fn has_tag(frame: &[u8], id: u16) -> bool {
    read_u16(frame, ETHER_TYPE_AT) == Some(TAGGED)
        && read_u16(frame, ETHER_TYPE_AT + 2).is_some_and(|tag| tag & 0xfff == id)
}

/// Returns `None`, with the frame unchanged, unless it is tagged with `id`.
#[inline]
pub fn strip(frame: &mut impl Buffer, id: u16) -> Option<()> {
    let data = Some(frame.data()).filter(|data| has_tag(data, id))?;
    let (macs, len) = (read::<ETHER_TYPE_AT>(data, 0)?, data.len());
    write(frame.reframe(TAG_LEN.into(), len - usize::from(TAG_LEN))?, 0, macs)
}

#[inline]
pub fn insert(frame: &mut impl Buffer, id: u16) -> Option<()> {
    let (macs, len) = (read::<ETHER_TYPE_AT>(frame.data(), 0)?, frame.data().len());
    let data = frame.reframe(-isize::from(TAG_LEN), len + usize::from(TAG_LEN))?;
    write(data, 0, macs)?;
    write_u16(data, ETHER_TYPE_AT, TAGGED)?;
    write_u16(data, ETHER_TYPE_AT + 2, id)
}
