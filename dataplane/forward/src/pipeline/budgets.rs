//! How much a worker may send of its own accord each second.

use strum::{EnumCount, VariantArray};

use crate::{Budget, Millis, tables::LabelId};

/// Each label has a budget for each, so that no flood uses up another label's or another kind's.
#[derive(Clone, Copy, EnumCount, VariantArray)]
pub(super) enum Output {
    /// A reset of a packet that belongs to no flow.
    Stray,
    /// A reset of a connection that no backend takes.
    Refusal,
    PortUnreachable,
    TooBig,
    TimeExceeded,
    Ping,
    /// What is sent unasked to an end of a flow.
    Notice,
    /// A record for peers, of a flow that may be forged.
    Report,
}

impl Output {
    fn budget(self) -> Budget {
        Budget::per_second(match self {
            Self::Stray
            | Self::PortUnreachable
            | Self::TooBig
            | Self::TimeExceeded
            | Self::Ping => 1000,
            Self::Refusal | Self::Notice => 10_000,
            Self::Report => 200_000,
        })
    }
}

pub(super) struct Budgets {
    by_label: Box<[Budget]>,
    /// ARP and NDP.
    pub(super) neighbour: Budget,
}

impl Budgets {
    pub(super) fn new() -> Self {
        let by_label = LabelId::all().flat_map(|_| Output::VARIANTS).map(|output| output.budget());
        Self { by_label: by_label.collect(), neighbour: Budget::per_second(1000) }
    }

    pub(super) fn spend(&mut self, label: LabelId, output: Output, now: Millis) -> bool {
        let budget = self.by_label.get_mut(label.index() * Output::COUNT + output as usize);
        budget.is_some_and(|budget| budget.spend(now))
    }
}
