//! What is measured, and what each is compared with.

use std::path::Path;

use tenbin_lab::plan::Family;

use crate::{
    fields::Field,
    traffic::{Mode, Pattern, Traffic},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runner {
    Testpmd,
    Vpp,
    Tenbin,
    /// Another build of `tenbind`.
    Build(&'static Path),
}

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) runner: Runner,
    pub(super) traffic: Traffic,
    pub(super) baselines: &'static [&'static str],
}

impl Case {
    /// In any build.
    pub(super) fn is_headline(&self) -> bool {
        HEADLINE.iter().any(|case| self.name.split('@').next() == Some(case.name))
    }

    /// The same case for the other build with this number. It is compared with this one too.
    pub(super) fn for_build(&self, number: usize, program: &Path) -> Self {
        Self {
            name: format!("{}@{number}", self.name).leak(),
            runner: Runner::Build(Box::leak(program.into())),
            baselines: [&[self.name], self.baselines].concat().leak(),
            ..*self
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cases {
    Plain,
    Fields,
}

impl Cases {
    pub(super) fn list(self) -> Vec<Case> {
        let plain = [&HEADLINE[..], &OTHERS].concat();
        if self == Self::Plain {
            return plain;
        }
        let is_baseline = |case: &Case| FIELDS.iter().any(|it| it.baselines.contains(&case.name));
        plain.into_iter().filter(is_baseline).chain(FIELDS).collect()
    }

    pub(super) fn names() -> Vec<&'static str> {
        HEADLINE.iter().chain(&OTHERS).chain(&FIELDS).map(|case| case.name).collect()
    }
}

const FEW: Traffic = Traffic::gre(1000);
const MANY: Traffic = Traffic::gre(1_000_000);
const NAT: Traffic = Traffic { mode: Mode::Nat, ..MANY };
const REPLIES: Traffic = Traffic { pattern: Pattern::Replies, ..NAT };
const NEW: Traffic = Traffic { pattern: Pattern::NewFlows, ..MANY };
const NEW_NAT: Traffic = Traffic { mode: Mode::Nat, ..NEW };
const LIKE_NAT: &[&str] = &["nat_in_1m"];
const LIKE_REPLIES: &[&str] = &["nat_out_1m"];
const LIKE_NEW: &[&str] = &["new_flows"];
const LIKE_NEW_NAT: &[&str] = &["new_nat_flows"];
const LIKE_FEW: &[&str] = &["tenbin_1k"];
const LIKE_MANY: &[&str] = &["tenbin_1m"];

const fn tenbin(name: &'static str, traffic: Traffic, baselines: &'static [&'static str]) -> Case {
    Case { name, runner: Runner::Tenbin, traffic, baselines }
}

pub(super) const HEADLINE: [Case; 5] = [
    Case {
        runner: Runner::Testpmd,
        ..tenbin("testpmd", Traffic { mode: Mode::SwapMacs, ..FEW }, &[])
    },
    tenbin("tenbin_1k", FEW, &["testpmd", "vpp_1k"]),
    Case { runner: Runner::Vpp, ..tenbin("vpp_1k", FEW, &["testpmd"]) },
    tenbin("tenbin_1m", MANY, &["testpmd", "vpp_1m"]),
    Case { runner: Runner::Vpp, ..tenbin("vpp_1m", MANY, &["testpmd"]) },
];

const OTHERS: [Case; 16] = [
    tenbin("swaps_1m", Traffic { pattern: Pattern::Swaps, ..MANY }, LIKE_MANY),
    tenbin("tenbin_10m", Traffic::gre(10_000_000), LIKE_MANY),
    tenbin("new_flows", NEW, LIKE_MANY),
    tenbin("new_nat_flows", NEW_NAT, LIKE_MANY),
    tenbin("nat_in_1m", NAT, LIKE_MANY),
    tenbin("nat_out_1m", REPLIES, LIKE_MANY),
    tenbin("ipv6_1m", Traffic { family: Family::V6, ..MANY }, LIKE_MANY),
    tenbin("mixed_sizes_1m", Traffic { pattern: Pattern::MixedSizes, ..MANY }, LIKE_MANY),
    tenbin("listeners_10k_1m", Traffic { listeners: 10_000, ..MANY }, LIKE_MANY),
    tenbin("mixed_1m", Traffic { pattern: Pattern::Mixed, listeners: 1000, ..MANY }, LIKE_MANY),
    tenbin("vlans_1m", Traffic { vlans: Some([100, 200]), ..MANY }, LIKE_MANY),
    tenbin("vlans_1k", Traffic { vlans: Some([100, 200]), ..FEW }, LIKE_FEW),
    tenbin("vlan_1k", Traffic { vlans: Some([100, 100]), ..FEW }, LIKE_FEW),
    tenbin("nat_in_1k", Traffic { mode: Mode::Nat, ..FEW }, LIKE_FEW),
    tenbin("nat_out_1k", Traffic { mode: Mode::Nat, pattern: Pattern::Replies, ..FEW }, LIKE_FEW),
    tenbin("ipv6_1k", Traffic { family: Family::V6, ..FEW }, LIKE_FEW),
];

/// Each beside the same traffic for a listener without the field.
const FIELDS: [Case; 24] = [
    tenbin("end_port", MANY.with(Field::EndPort), LIKE_MANY),
    tenbin("end_port_new", NEW.with(Field::EndPort), LIKE_NEW),
    tenbin("denied_sources", MANY.with(Field::DeniedSources), LIKE_MANY),
    tenbin("denied_sources_new", NEW.with(Field::DeniedSources), LIKE_NEW),
    tenbin("per_source", MANY.with(Field::PerSource), LIKE_MANY),
    tenbin("per_source_new", NEW.with(Field::PerSource), LIKE_NEW),
    tenbin("least_flows", MANY.with(Field::LeastFlows), LIKE_MANY),
    // With direct return, so many evictions would leave the choice to the hash.
    tenbin("least_flows_new", NEW_NAT.with(Field::LeastFlows), LIKE_NEW_NAT),
    tenbin("per_packet", FEW.with(Field::PerPacket), LIKE_FEW),
    // Ten senders have a thousand flows, with each of the backends.
    tenbin("per_packet_nat", Traffic { flows: 10, ..NAT }.with(Field::PerPacket), &["nat_in_1k"]),
    tenbin("client_affinity", NAT.with(Field::ClientAffinity), LIKE_NAT),
    tenbin("client_affinity_new", NEW_NAT.with(Field::ClientAffinity), LIKE_NEW_NAT),
    tenbin("quic", MANY.with(Field::Quic), LIKE_MANY),
    tenbin("quic_nat", NAT.with(Field::Quic), LIKE_NAT),
    tenbin("quic_new", NEW.with(Field::Quic), LIKE_NEW),
    tenbin("preserve_source", NAT.with(Field::PreserveSource), LIKE_NAT),
    tenbin("preserve_source_out", REPLIES.with(Field::PreserveSource), LIKE_REPLIES),
    tenbin("preserve_source_new", NEW_NAT.with(Field::PreserveSource), LIKE_NEW_NAT),
    tenbin("translate_4_to_6", NAT.with(Field::TranslateFamily), LIKE_NAT),
    tenbin("translate_6_to_4", translated(NAT), LIKE_NAT),
    tenbin("translate_out", translated(REPLIES), LIKE_REPLIES),
    tenbin("translate_new", translated(NEW_NAT), LIKE_NEW_NAT),
    tenbin("flow_log", NAT.with(Field::FlowLog), LIKE_NAT),
    tenbin("flow_log_new", NEW_NAT.with(Field::FlowLog), LIKE_NEW_NAT),
];

/// For IPv6 clients of IPv4 backends.
const fn translated(traffic: Traffic) -> Traffic {
    Traffic { family: Family::V6, ..traffic.with(Field::TranslateFamily) }
}
