//! The frames of LACP and of the Marker protocol (IEEE 802.1AX, 6.4.2 and 6.5.3).

use tenbin_forward::Mac;

pub(crate) const SLOW_PROTOCOLS_GROUP: Mac = [0x01, 0x80, 0xc2, 0, 0, 0x02];
const LACP: [u8; 3] = [0x88, 0x09, 1];
const MARKER: [u8; 3] = [0x88, 0x09, 2];
const FRAME_LEN: usize = 124;
/// After the addresses, the EtherType, the subtype and the version.
const FIRST_TLV_AT: usize = 16;
const INFO_LEN: u8 = 20;

/// The bits of a port's state.
pub(super) mod state {
    pub(crate) const ACTIVE: u8 = 0x01;
    pub(crate) const SHORT_TIMEOUT: u8 = 0x02;
    pub(crate) const AGGREGATABLE: u8 = 0x04;
    pub(crate) const IN_SYNC: u8 = 0x08;
    pub(crate) const COLLECTING: u8 = 0x10;
    pub(crate) const DISTRIBUTING: u8 = 0x20;
    pub(crate) const DEFAULTED: u8 = 0x40;
    pub(crate) const EXPIRED: u8 = 0x80;
}

/// One end of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Info {
    pub(super) system_priority: u16,
    pub(super) system: Mac,
    pub(super) key: u16,
    pub(super) port_priority: u16,
    pub(super) port: u16,
    pub(super) state: u8,
}

impl Info {
    pub(super) fn has(&self, bits: u8) -> bool {
        self.state & bits == bits
    }

    /// Whether it is the same port, and agrees in these bits of its state.
    pub(super) fn matches(&self, other: &Self, bits: u8) -> bool {
        Self { state: self.state & bits, ..*self } == Self { state: other.state & bits, ..*other }
    }

    fn read(tlv: &[u8], kind: u8) -> Option<Self> {
        let tlv = tlv.get(..INFO_LEN.into())?.strip_prefix(&[kind, INFO_LEN])?;
        let number = |at: usize| u16::from_be_bytes([tlv[at], tlv[at + 1]]);
        Some(Self {
            system_priority: number(0),
            system: *tlv[2..].first_chunk()?,
            key: number(8),
            port_priority: number(10),
            port: number(12),
            state: tlv[14],
        })
    }

    fn to_tlv(self, kind: u8) -> Vec<u8> {
        let numbers = [self.key, self.port_priority, self.port].map(u16::to_be_bytes);
        let priority = self.system_priority.to_be_bytes();
        let state = [self.state, 0, 0, 0];
        [&[kind, INFO_LEN], &priority, &self.system[..], numbers.as_flattened(), &state].concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lacpdu {
    pub(super) actor: Info,
    pub(super) partner: Info,
}

impl Lacpdu {
    /// Later versions begin as the first does.
    pub(super) fn read(frame: &[u8]) -> Option<Self> {
        frame.get(12..)?.strip_prefix(&LACP)?;
        let tlvs = frame.get(FIRST_TLV_AT..)?;
        let (actor, partner) = (Info::read(tlvs, 1)?, Info::read(&tlvs[INFO_LEN.into()..], 2)?);
        Some(Self { actor, partner })
    }

    pub(super) fn to_frame(self, source: Mac) -> Vec<u8> {
        const VERSION: u8 = 1;
        /// With no delay.
        const COLLECTOR_TLV: [u8; 2] = [3, 16];
        let (actor, partner) = (self.actor.to_tlv(1), self.partner.to_tlv(2));
        let start = [&SLOW_PROTOCOLS_GROUP[..], &source, &LACP, &[VERSION]].concat();
        let mut frame = [&start[..], &actor, &partner, &COLLECTOR_TLV].concat();
        frame.resize(FRAME_LEN, 0);
        frame
    }
}

/// If the frame is a marker, with which a partner learns that a link has no frame under way.
pub(super) fn marker_response(frame: &[u8], source: Mac) -> Option<Vec<u8>> {
    const INFORMATION: u8 = 1;
    const RESPONSE: u8 = 2;
    let mut response = frame.get(..FRAME_LEN)?.to_vec();
    (response[12..].starts_with(&MARKER) && response[FIRST_TLV_AT] == INFORMATION).then(|| {
        response[6..12].copy_from_slice(&source);
        response[FIRST_TLV_AT] = RESPONSE;
        response
    })
}
