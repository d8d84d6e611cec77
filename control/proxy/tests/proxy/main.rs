//! A real `tenbin-proxy` on loopback, between clients and backends that can be made to misbehave.
//! They need no root.

#[cfg(feature = "pebble")]
mod acme;
mod backends;
mod changes;
mod framing;
mod http2;
mod http2_rules;
mod limits;
mod proxy_protocol;
mod requests;
mod rig;
mod sign_in;
mod streaming;
mod tls;
