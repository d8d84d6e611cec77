//! One worker's endpoints. They outlast the sites' versions, and no two scopes share one.

use std::{cell::RefCell, net::SocketAddr, rc::Rc};

use foldhash::HashMap;
use tokio::time::Instant;

use super::endpoint::{Endpoint, Lease};
use crate::tls::Scope;

#[derive(Default)]
pub(crate) struct Pool(RefCell<HashMap<(Scope, SocketAddr), Rc<Endpoint>>>);

impl Pool {
    /// The less loaded of two, of those that are not ejected and were not `tried`. If there are no
    /// such, then ejected ones are better than none. There must be at least one address.
    pub(crate) fn choose(
        &self,
        scope: Scope,
        addresses: &[SocketAddr],
        tried: &[SocketAddr],
    ) -> Lease {
        let mut known = self.0.borrow_mut();
        let address = if let [only] = addresses {
            *only
        } else {
            let get = |address: &SocketAddr| known.get(&(scope, *address));
            let draw = |is_fit: &dyn Fn(&SocketAddr) -> bool| {
                let (before, after) = addresses.split_at(rand::random_range(0..addresses.len()));
                after.iter().chain(before).copied().find(is_fit)
            };
            let is_up = |one: &SocketAddr| {
                !tried.contains(one) && get(one).is_none_or(|endpoint| !endpoint.is_ejected())
            };
            let first = draw(&is_up);
            let second = first.and_then(|first| draw(&|other| *other != first && is_up(other)));
            let load = |one: &SocketAddr| get(one).map_or(0, |endpoint| endpoint.load.get());
            let best = first.into_iter().chain(second).min_by_key(load);
            best.or_else(|| draw(&|one| !tried.contains(one))).unwrap_or(addresses[0])
        };
        Lease::new(
            known.entry((scope, address)).or_insert_with(|| Endpoint::new(address).into()).clone(),
        )
    }

    /// Whether ejecting one more would leave at least half. A client who knows a request that
    /// fails must not be able to herd everyone onto one endpoint.
    pub(crate) fn can_spare_one(&self, scope: Scope, addresses: &[SocketAddr]) -> bool {
        let known = self.0.borrow();
        let endpoints = addresses.iter().filter_map(|address| known.get(&(scope, *address)));
        2 * (endpoints.filter(|endpoint| endpoint.is_ejected()).count() + 1) <= addresses.len()
    }

    /// How many there were.
    pub(crate) fn close_idle(&self) -> usize {
        self.0.borrow().values().map(|endpoint| endpoint.close_idle()).sum()
    }

    pub(crate) fn sweep(&self) {
        let now = Instant::now();
        self.0.borrow_mut().retain(|_, endpoint| endpoint.sweep(now));
    }
}
