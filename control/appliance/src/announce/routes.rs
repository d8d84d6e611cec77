//! One label's announcements: the routes that it should have, and the steps that lead there.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use tenbin_api::Family;

use crate::tables::OutagesByVip;

/// An address and a metric.
pub(super) type Route = (IpAddr, u32);

#[derive(Clone, Default)]
pub(super) struct Announcement {
    pub(super) vips: Arc<BTreeMap<IpAddr, usize>>,
    /// Those of them that get no route.
    pub(super) withdrawn: OutagesByVip,
    pub(super) nat_addresses: Vec<IpAddr>,
    /// For each family.
    pub(super) metrics: [Option<u32>; 2],
}

impl PartialEq for Announcement {
    fn eq(&self, other: &Self) -> bool {
        self.metrics == other.metrics
            && (self.is_withdrawal()
                || (Arc::ptr_eq(&self.vips, &other.vips)
                    && self.withdrawn == other.withdrawn
                    && self.nat_addresses == other.nat_addresses))
    }
}

impl Announcement {
    pub(super) fn is_withdrawal(&self) -> bool {
        self.metrics == [None; 2]
    }

    fn routes(&self) -> BTreeSet<Route> {
        let vips = self.vips.keys().filter(|vip| !self.withdrawn.contains_key(vip));
        let addresses = vips.chain(&self.nat_addresses);
        addresses.filter_map(|&at| Some((at, self.metrics[Family::of(at) as usize]?))).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Add,
    Delete,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// The last one that the kernel was given in full.
    pub(super) written: Option<Announcement>,
    /// For each family: whether the kernel has had every route since it last lacked some.
    pub(super) is_whole: [bool; 2],
    pub(super) errors: [Option<String>; 2],
}

#[derive(Default)]
pub(super) struct LabelRoutes {
    pub(super) wanted: Announcement,
    pub(super) in_kernel: BTreeSet<Route>,
    /// The last comes first.
    pub(super) steps: Vec<(Route, Action)>,
    pub(super) progress: Progress,
    errors: [Option<String>; 2],
}

impl LabelRoutes {
    /// Each address gets its new route before it loses the old. If the new is refused the old still
    /// goes, since it would draw traffic that the label no longer wants.
    pub(super) fn plan(&mut self) {
        let wanted = self.wanted.routes();
        let adds = wanted.difference(&self.in_kernel).map(|&route| (route, Action::Add));
        let deletes = self.in_kernel.difference(&wanted).map(|&route| (route, Action::Delete));
        self.steps = adds.chain(deletes).collect();
        self.steps
            .sort_unstable_by_key(|&((address, _), action)| std::cmp::Reverse((address, action)));
        self.errors = Default::default();
        self.finish();
    }

    /// Returns whether the route was one of this label's.
    pub(super) fn lose(&mut self, route: Route) -> bool {
        let was_ours = self.in_kernel.remove(&route);
        self.progress.is_whole[Family::of(route.0) as usize] &= !was_ours;
        was_ours
    }

    pub(super) fn record(&mut self, (route, action): (Route, Action), result: Result<(), String>) {
        match (result, action) {
            (Ok(()), Action::Add) => _ = self.in_kernel.insert(route),
            (Ok(()), Action::Delete) => _ = self.in_kernel.remove(&route),
            (Err(error), _) => self.errors[Family::of(route.0) as usize] = Some(error),
        }
        self.finish();
    }

    fn finish(&mut self) {
        if self.steps.is_empty() {
            let is_whole = self.wanted.metrics.map(|metric| metric.is_some());
            self.progress = Progress {
                written: Some(self.wanted.clone()),
                is_whole,
                errors: self.errors.clone(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(label: &mut LabelRoutes, refuses: impl Fn(IpAddr) -> bool) -> Vec<(u32, Action)> {
        label.plan();
        let steps = std::iter::from_fn(|| {
            let step @ ((address, metric), action) = label.steps.pop()?;
            label.record(step, if refuses(address) { Err("no".into()) } else { Ok(()) });
            Some((metric, action))
        });
        steps.collect()
    }

    #[test]
    fn an_address_is_never_without_a_route_and_a_refusal_concerns_its_family_alone() {
        let vips = ["192.0.2.1", "192.0.2.2", "2001:db8::1"].map(|vip| (vip.parse().unwrap(), 1));
        let wanted = Announcement {
            vips: Arc::new(vips.into()),
            metrics: [Some(1); 2],
            ..Announcement::default()
        };
        let mut label = LabelRoutes { wanted, ..LabelRoutes::default() };
        run(&mut label, |address| address.is_ipv6());
        assert_eq!(label.progress.errors, [None, Some("no".into())]);
        assert_eq!(run(&mut label, |_| false), [(1, Action::Add)]);
        assert_eq!((&label.progress.errors, label.progress.is_whole), (&[None, None], [true; 2]));

        assert!(label.lose((vips[2].0, 1)) && label.progress.is_whole == [true, false]);
        label.wanted.metrics = [Some(2), None];
        assert_eq!(
            run(&mut label, |_| false),
            [[(2, Action::Add), (1, Action::Delete)]; 2].concat()
        );
    }
}
