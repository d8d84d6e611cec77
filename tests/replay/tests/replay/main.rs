//! Packets in, packets out, in every mode and family.

mod answers;
mod case;
mod eviction_order;
mod express;
mod floods;
mod fragments;
mod frames;
mod half_closed;
mod headers;
mod health;
mod hop_limit;
mod icmp;
mod isolation;
mod lifetimes;
mod listeners;
mod mtu;
mod nat;
mod port_reuse;
mod properties;
mod resets;
mod rig;
mod routes;
mod swaps;
mod sync;
mod tuple_reuse;
mod unreachable;
