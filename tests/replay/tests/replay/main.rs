//! Packets in, packets out, in every mode and family.

mod answers;
mod case;
mod express;
mod floods;
mod fragments;
mod headers;
mod health;
mod icmp;
mod lifetimes;
mod listeners;
mod mtu;
mod nat;
mod properties;
mod rig;
mod routes;
mod swaps;
mod sync;
