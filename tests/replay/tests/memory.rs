//! An optional field costs memory once for each time that it is written, not once for each VIP.
//!
//! The allocator counts for the whole process, so this program has one test.

use std::{alloc::System, net::IpAddr};

use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tenbin_forward::{Builder, Label};
use tenbin_lab::plan::{FAMILIES, Family, LAN, NAT};
use tenbin_slice::Slice;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const WORKERS: usize = 4;

/// From the benchmarking and documentation ranges, and no two adjacent.
fn address(family: Family, number: u16) -> IpAddr {
    let [high, low] = (2 * number).to_be_bytes();
    match family {
        Family::V4 => [198, 18, high, low].into(),
        Family::V6 => [0x2001, 0xdb8, 0, 0, 0, 0, 0, 2 * number].into(),
    }
}

/// All that is allocated on the way to the tables, kept or not.
fn bytes_for(family: Family, (vips, ports): (u16, u16), field: Option<&(&str, Value)>) -> usize {
    let listener = |port| {
        let mut listener = tenbin_lab::listener("TCP", port, "nat", [LAN.host(family, 11)]);
        field.into_iter().for_each(|(name, value)| listener[name] = value.clone());
        listener
    };
    let addresses: Vec<_> = (1..=vips).map(|number| address(family, number)).collect();
    let listeners: Value = (1..=ports).map(listener).collect();
    let instance = json!({"name": "wide", "addresses": addresses, "listeners": listeners});
    let slice = Slice::parse(&json!({"label": "wide", "instances": [instance]}).to_string());
    let labels = [Label::new(slice.unwrap(), NAT.hosts(1).into())];

    let (region, mut builder) = (Region::new(ALLOCATOR), Builder::new(WORKERS));
    builder.set_labels(&labels).unwrap();
    builder.build();
    region.change().bytes_allocated
}

#[test]
fn no_field_is_multiplied_by_the_vips() {
    let mut costly = vec![];
    for family in FAMILIES {
        let sources: Vec<_> = (0..4096).map(|number| address(family, number)).collect();
        for (shape, field) in [
            ((256, 20), ("maxFlows", json!(1_000_000))),
            ((2048, 1), ("allowedSources", json!(sources))),
            ((2048, 1), ("deniedSources", json!(sources))),
            ((2048, 1), ("endPort", json!(65_535))),
            ((2048, 1), ("balance", json!("leastFlows"))),
            ((2048, 1), ("slowStartSeconds", json!(60))),
            ((2048, 1), ("translateFamily", json!(true))),
            ((2048, 1), ("tableSize", json!(65_537))),
            ((2048, 1), ("proxyProtocol", json!("v2"))),
            ((2048, 1), ("healthCheck", json!({"protocol": "HTTP", "path": "/a".repeat(250)}))),
        ] {
            let [with, without] = [Some(&field), None].map(|field| bytes_for(family, shape, field));
            if with > without + without / 4 {
                costly.push(format!("{} in {family:?}: {with} bytes, from {without}", field.0));
            }
        }
    }
    assert_eq!(costly, [""; 0]);
}
