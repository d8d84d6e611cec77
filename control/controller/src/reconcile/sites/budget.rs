//! Keeps a site within its limits. The namespace that uses the most gives way, with its newest route.

use std::collections::BTreeMap;

use tenbin_site::{Route, limits};

use super::{json_len, rules::Compile};
use crate::{index::Kind, names::Key};

type Id = (Kind, Key);
/// In the order of [`UNITS`].
type Cost = [usize; 3];

const UNITS: [&str; 3] =
    ["matches, each once for each hostname and listener", "regular expressions", "bytes"];
/// For the JSON around the routes.
const MARGIN: usize = 1024;

struct Item {
    id: Id,
    parts: Vec<Route>,
    cost: Cost,
}

pub(super) struct Budget {
    most: Cost,
    /// The oldest first. `None` once it has given way.
    items: Vec<Option<Item>>,
    by_namespace: BTreeMap<String, Cost>,
    left_out: Vec<(Id, String)>,
}

fn cost(parts: &[Route], compile: Compile) -> Cost {
    let mut cost = [0; 3];
    for route in parts {
        let patterns: usize = route.patterns().map(|text| compile(text).weight).sum();
        cost =
            [cost[0] + route.count_matches(0), cost[1] + patterns, cost[2] + json_len(route) + 1];
    }
    cost
}

impl Budget {
    /// `taken` is the size of the rest of the site.
    pub(super) fn new(taken: usize) -> Self {
        let most =
            [limits::MATCHES, limits::PATTERNS, limits::SITE_BYTES.saturating_sub(taken + MARGIN)];
        Self { most, items: vec![], by_namespace: BTreeMap::new(), left_out: vec![] }
    }

    fn leave_out(&mut self, id: Id, unit: usize) {
        let (most, unit) =
            ([limits::MATCHES, limits::PATTERNS, limits::SITE_BYTES][unit], UNITS[unit]);
        self.left_out.push((id, format!("with it the Gateway is past its limit of {most} {unit}")));
    }

    /// The oldest come first.
    pub(super) fn add(&mut self, id: Id, parts: Vec<Route>, compile: Compile) {
        let (cost, used) =
            (cost(&parts, compile), self.by_namespace.entry(id.1.0.clone()).or_default());
        // What wouldn't fit even with its namespace alone is not kept in memory.
        if let Some(unit) = (0..UNITS.len()).find(|&unit| used[unit] + cost[unit] > self.most[unit])
        {
            return self.leave_out(id, unit);
        }
        *used = std::array::from_fn(|unit| used[unit] + cost[unit]);
        self.items.push(Some(Item { id, parts, cost }));
    }

    /// The routes that fit, and why each of the others doesn't.
    pub(super) fn settle(mut self) -> (Vec<Route>, Vec<(Id, String)>) {
        for unit in 0..UNITS.len() {
            while self.by_namespace.values().map(|used| used[unit]).sum::<usize>() > self.most[unit]
            {
                let largest = self.by_namespace.iter_mut().max_by_key(|(_, used)| used[unit]);
                let (namespace, used) = largest.expect("some namespace has a cost");
                let is_own = |item: &mut Item| item.id.1.0 == *namespace && item.cost[unit] > 0;
                let newest = self.items.iter_mut().rev().find_map(|item| item.take_if(is_own));
                let Item { id, cost, .. } = newest.expect("a cost is some route's");
                *used = std::array::from_fn(|unit| used[unit] - cost[unit]);
                self.leave_out(id, unit);
            }
        }
        (self.items.into_iter().flatten().flat_map(|item| item.parts).collect(), self.left_out)
    }
}
