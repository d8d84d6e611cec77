//! `tenbin-sync`.

use std::fmt::Debug;

use serde::{Serialize, de::DeserializeOwned};
use tenbin_api::LabelStatus;
use tenbin_forward::Flow;
use tenbin_sync::*;

constants! { COPIED_FRAME: &[u8], PREAMBLE: &[u8], VERSION: u16 }

functions! { tenbin_sync =>
    fn put_beat(out: &mut Vec<u8>, beat: &Beat);
    fn put_flows(out: &mut Vec<u8>, label: &str, flows: &[&Flow]);
}

fields! { Beat =>
    chassis: String, incarnation: u64, clock: u32, unix_millis: u64, labels: Vec<LabelStatus>,
    asks: Option<u64>, grants: Vec<u64>,
}

functions! { Decoder =>
    fn feed(this: &mut Decoder, piece: &[u8]);
    fn next_frame(this: &mut Decoder) -> anyhow::Result<Option<Frame>>;
}

all_variants! { Frame => Beat { 0: Beat }, Flows { 0: String, 1: Vec<Flow> }, Copied }

implement! { [Clone + DeserializeOwned + Serialize] Beat }
implement! { [Debug + PartialEq] Beat, Frame }
implement! { [Default] Beat, Decoder }
implement! { [Send + Sync] Beat, Decoder, Frame }
