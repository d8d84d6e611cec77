//! nftables rules that count, so that a test can show that its loss happened.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tenbin_lab::{Host, output_of};

/// For a backend's `input`: a segment that starts with a header.
pub(super) const HEADER: &str = "meta l4proto tcp @ih,0,32 0x0d0a0d0a";
/// For its `output`: any segment of an open connection, the first of which acknowledges the header.
pub(super) const AFTER_SYN_ACK: &str = "oifname eth0 tcp flags & (syn | fin | rst) == 0";
const CONNECTION: &str = "tcp sport . tcp dport . meta nfproto";

/// In force until it is dropped.
pub(super) struct Rule {
    host: Host,
    table: String,
}

impl Rule {
    fn add(host: &Host, hook: &str, rule: &str) -> Self {
        static TABLES: AtomicU32 = AtomicU32::new(0);
        let table = format!("inet rule{}", TABLES.fetch_add(1, Relaxed));
        output_of(host.command("nft").arg(format!(
            "table {table} {{
                 set seen {{ typeof {CONNECTION}; flags dynamic; size 1000; }}
                 chain only {{ type filter hook {hook} priority 0; {rule}; }}
             }}"
        )));
        Self { host: host.clone(), table }
    }

    pub(super) fn count(host: &Host, hook: &str, packets: &str) -> Self {
        Self::add(host, hook, &format!("{packets} counter"))
    }

    pub(super) fn lose_all(host: &Host, hook: &str, packets: &str) -> Self {
        Self::add(host, hook, &format!("{packets} counter drop"))
    }

    /// Acts on each connection's first of these `packets`, with `action`, which must count.
    pub(super) fn on_first(host: &Host, hook: &str, packets: &str, action: &str) -> Self {
        let first = format!("{CONNECTION} != @seen add @seen {{ {CONNECTION} }}");
        Self::add(host, hook, &format!("{packets} {first} {action}"))
    }

    pub(super) fn lose_first(host: &Host, hook: &str, packets: &str) -> Self {
        Self::on_first(host, hook, packets, "counter drop")
    }

    pub(super) fn packets(&self) -> usize {
        let listing = self.host.sh(&format!("nft list table {}", self.table));
        let (_, rest) = listing.split_once("counter packets ").unwrap();
        rest.split(' ').next().unwrap().parse().unwrap()
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        self.host.sh(&format!("nft delete table {}", self.table));
    }
}
