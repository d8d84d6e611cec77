//! Raw bindings to DPDK and to the shim in `shim.h`, which hides what differs between releases.

#![allow(non_camel_case_types, unsafe_code, clippy::undocumented_unsafe_blocks)]

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque!(rte_mempool, rte_eth_rxconf, rte_eth_txconf);

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
