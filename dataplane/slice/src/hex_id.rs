//! QUIC's identifiers, which are written in hex.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::limits::SERVER_ID_BYTES;

/// What a backend puts after the first byte of its QUIC connection IDs.
pub type ServerId = HexId<SERVER_ID_BYTES>;
pub type ConnectionId = HexId<20>;

/// From 1 to `MOST` bytes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, DeserializeFromStr, SerializeDisplay,
)]
pub struct HexId<const MOST: usize> {
    len: u8,
    bytes: [u8; MOST],
}

impl<const MOST: usize> HexId<MOST> {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl<const MOST: usize> FromStr for HexId<MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut bytes, len) = ([0; _], text.len() / 2);
        let room = bytes.get_mut(..len).filter(|room| !room.is_empty());
        let decoded = room.and_then(|room| hex::decode_to_slice(text, room).ok());
        let len = decoded
            .and(len.try_into().ok())
            .ok_or_else(|| format!("{text:?} is not 1 to {MOST} bytes in hex, such as \"0a01\""))?;
        Ok(Self { len, bytes })
    }
}

impl<const MOST: usize> fmt::Display for HexId<MOST> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}
