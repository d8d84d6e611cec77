//! Picks a family's half of whatever exists once for each.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Flows, Pipeline};
use crate::{
    flow::{Entry, Note, Pin, Twin},
    outlet::Parcel,
    tables::{Router, Routes},
    wire::Family,
};

pub(super) trait Stack: Family {
    fn flows<B>(pipeline: &mut Pipeline<B>) -> &mut Flows<Self>;
    fn routes(router: &Router) -> &Routes<Self>;
    fn parcel<B>(note: Note<Self>) -> Parcel<B>;
    fn pin(entry: Entry<Self>) -> Pin;
    fn entry_of(pin: &Pin) -> Option<Entry<Self>>;
}

macro_rules! stack {
    ($address:ty, $half:ident, $note:ident, $twin:ident) => {
        impl Stack for $address {
            #[inline(always)]
            fn flows<B>(pipeline: &mut Pipeline<B>) -> &mut Flows<Self> {
                &mut pipeline.$half
            }

            #[inline(always)]
            fn routes(router: &Router) -> &Routes<Self> {
                &router.$half
            }

            fn parcel<B>(note: Note<Self>) -> Parcel<B> {
                Parcel::$note(note)
            }

            fn pin(entry: Entry<Self>) -> Pin {
                Pin(Twin::$twin(entry))
            }

            fn entry_of(pin: &Pin) -> Option<Entry<Self>> {
                if let Pin(Twin::$twin(entry)) = pin { Some(*entry) } else { None }
            }
        }
    };
}

stack!(Ipv4Addr, v4, NoteV4, V4);
stack!(Ipv6Addr, v6, NoteV6, V6);
