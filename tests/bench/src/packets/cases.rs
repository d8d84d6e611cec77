//! What is measured, and what each is compared with.

use std::path::Path;

use tenbin_lab::plan::Family;

use crate::traffic::{Mode, Pattern, Traffic};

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

const FEW: Traffic = Traffic::gre(1000);
const MANY: Traffic = Traffic::gre(1_000_000);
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

pub(super) const OTHERS: [Case; 15] = [
    tenbin("swaps_1m", Traffic { pattern: Pattern::Swaps, ..MANY }, LIKE_MANY),
    tenbin("tenbin_10m", Traffic::gre(10_000_000), LIKE_MANY),
    tenbin("new_flows", Traffic { pattern: Pattern::NewFlows, ..MANY }, LIKE_MANY),
    tenbin("nat_in_1m", Traffic { mode: Mode::Nat, ..MANY }, LIKE_MANY),
    tenbin("nat_out_1m", Traffic { mode: Mode::Nat, pattern: Pattern::Replies, ..MANY }, LIKE_MANY),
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
