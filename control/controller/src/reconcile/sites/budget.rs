//! Keeps a site within its limits. The namespace that uses the most gives way, with its newest route.
//! A guarded route shrinks to a stand-in, since an open one would get its requests otherwise.

use std::collections::BTreeMap;

use tenbin_site::{Identity, Route, Rule, limits};

use super::{guards::CLOSED_BYTES, json_len, rules::Compile};
use crate::{index::Kind, names::Key};

type Id = (Kind, Key);
/// In the order of [`UNITS`].
type Cost = [usize; 3];

const UNITS: [&str; 3] =
    ["matches, each once for each hostname and listener", "regular expressions", "bytes"];
/// For the JSON around the routes.
const MARGIN: usize = 1024;

pub(super) const STANDS_IN: &str = "; it is behind sign-in, so its requests get 500";

struct Item {
    id: Id,
    is_guarded: bool,
    /// Never empty. The last is in use, and each of the others is a smaller stand-in for the next.
    versions: Vec<(Vec<Route>, Cost)>,
}

impl Item {
    fn is_last_stand_in(&self) -> bool {
        self.is_guarded && self.versions.len() == 1
    }

    fn cost(&self) -> Cost {
        self.versions.last().map_or([0; 3], |(_, cost)| *cost)
    }
}

/// It has the route's matches, and lets nobody in.
pub(super) fn stand_in(route: &Route) -> Route {
    let bare = |rule: &Rule| Rule { matches: rule.matches.clone(), ..Rule::default() };
    Route {
        name: route.name.clone(),
        listeners: route.listeners.clone(),
        hostnames: route.hostnames.clone(),
        rules: route.rules.iter().map(bare).collect(),
        identity: Some(Identity::closed().into()),
    }
}

pub(super) struct Budget {
    most: Cost,
    /// The oldest first.
    items: Vec<Item>,
    by_namespace: BTreeMap<String, Cost>,
    left_out: Vec<(Id, String)>,
}

fn with_cost(parts: Vec<Route>, compile: Compile) -> (Vec<Route>, Cost) {
    let mut cost = [0; 3];
    for route in &parts {
        let patterns: usize = route.patterns().map(|text| compile(text).weight).sum();
        let bytes = json_len(route) + 1 + CLOSED_BYTES;
        cost = [cost[0] + route.count_matches(0), cost[1] + patterns, cost[2] + bytes];
    }
    (parts, cost)
}

impl Budget {
    /// `taken` is the size of the rest of the site.
    pub(super) fn new(taken: usize) -> Self {
        let most =
            [limits::MATCHES, limits::PATTERNS, limits::SITE_BYTES.saturating_sub(taken + MARGIN)];
        Self { most, items: vec![], by_namespace: BTreeMap::new(), left_out: vec![] }
    }

    /// The oldest come first.
    pub(super) fn add(&mut self, id: Id, parts: Vec<Route>, compile: Compile) {
        self.push(Item { id, is_guarded: false, versions: vec![with_cost(parts, compile)] });
    }

    pub(super) fn add_guarded(&mut self, id: Id, parts: Vec<Route>, compile: Compile) {
        let of_matches: Vec<_> = parts.iter().map(stand_in).collect();
        let of_hosts = of_matches.iter().map(Route::closed).collect();
        let versions = [of_hosts, of_matches, parts].map(|parts| with_cost(parts, compile)).into();
        self.push(Item { id, is_guarded: true, versions });
    }

    fn push(&mut self, item: Item) {
        let (namespace, cost, place) = (item.id.1.0.clone(), item.cost(), self.items.len());
        let used = self.by_namespace.entry(namespace.clone()).or_default();
        *used = std::array::from_fn(|unit| used[unit] + cost[unit]);
        self.items.push(item);
        // What wouldn't fit even with its namespace alone is not kept in memory.
        while let Some(item) = self.items.get(place).filter(|it| !it.is_last_stand_in())
            && let Some(unit) =
                self.excess(self.by_namespace[&namespace]).find(|&unit| item.cost()[unit] > 0)
        {
            self.give_way(place, unit);
        }
    }

    /// The units in which it is too much.
    fn excess(&self, used: Cost) -> impl Iterator<Item = usize> + use<> {
        let most = self.most;
        (0..UNITS.len()).filter(move |&unit| used[unit] > most[unit])
    }

    /// It goes to its next stand-in, or goes altogether.
    fn give_way(&mut self, place: usize, unit: usize) {
        let item = &mut self.items[place];
        let before = item.cost();
        item.versions.pop();
        let (used, after) =
            (self.by_namespace.entry(item.id.1.0.clone()).or_default(), item.cost());
        *used = std::array::from_fn(|unit| used[unit] - before[unit] + after[unit]);
        let most = [limits::MATCHES, limits::PATTERNS, limits::SITE_BYTES][unit];
        let fate = if item.versions.is_empty() { "" } else { STANDS_IN };
        let why = format!("with it the Gateway is past its limit of {most} {}{fate}", UNITS[unit]);
        self.left_out.push((item.id.clone(), why));
        if item.versions.is_empty() {
            self.items.remove(place);
        }
    }

    /// A last stand-in goes only when its namespace has no open route left.
    fn next_to_give_way(&self, unit: usize) -> Option<usize> {
        let (namespace, _) = self.by_namespace.iter().max_by_key(|(_, used)| used[unit])?;
        let newest = |is_fit: &dyn Fn(&Item) -> bool| {
            self.items.iter().rposition(|item| item.id.1.0 == *namespace && is_fit(item))
        };
        newest(&|it| it.cost()[unit] > 0 && !it.is_last_stand_in())
            .or_else(|| newest(&|it| !it.is_guarded))
            .or_else(|| newest(&|it| it.cost()[unit] > 0))
    }

    /// The routes that fit, and why each of the others doesn't. Of two reasons, the later holds.
    pub(super) fn settle(mut self) -> (Vec<Route>, Vec<(Id, String)>) {
        let total = |all: &BTreeMap<_, Cost>| {
            std::array::from_fn(|unit| all.values().map(|used| used[unit]).sum())
        };
        while let Some(unit) = self.excess(total(&self.by_namespace)).next() {
            self.give_way(self.next_to_give_way(unit).expect("a cost is some route's"), unit);
        }
        let in_use = self.items.into_iter().filter_map(|mut item| item.versions.pop());
        (in_use.flat_map(|(parts, _)| parts).collect(), self.left_out)
    }
}
