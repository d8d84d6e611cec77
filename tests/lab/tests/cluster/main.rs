//! `kubectl apply`, then `dig`, then traffic: the controller with a real API server and real chassis.

mod disasters;
mod endpoints;
mod features;
mod fleet;
mod rules;

use tenbin_lab::{
    cluster::{
        Platform,
        manifests::{namespace, service},
    },
    fleet::Layout,
};

const PARENT: &str = "/parents/0";

/// With a Service for each backend, and one in the namespace `other`.
fn one_chassis() -> Platform {
    let label =
        Layout::holding(0, 100) + "backend_ranges = ['198.51.100.0/24', '2001:db8:200::/64']\n";
    let platform = Platform::new(Layout {
        holdings: vec![vec![label]],
        has_sync: false,
        ..Layout::n_plus_one()
    });
    let services = [
        service("s11", &[11]),
        service("s12", &[12]),
        service("s13", &[13]),
        service("other/far", &[12]),
    ];
    platform.apply([namespace("other")].into_iter().chain(services.into_iter().flatten()));
    platform
}
