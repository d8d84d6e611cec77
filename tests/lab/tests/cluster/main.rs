//! `kubectl apply`, then `dig`, then traffic: the controller with a real API server and real chassis.

mod addresses;
mod application;
mod deletions;
mod disasters;
mod dns;
mod endpoints;
mod features;
mod fleet;
mod install;
#[cfg(feature = "pebble")]
mod managed;
mod rules;
mod services;
mod typos;
mod unreadable;

use std::net::IpAddr;

use serde_json::Value;
use tenbin_lab::{
    cluster::{
        Platform,
        manifests::{echo_gateway, endpoints, namespace, service},
    },
    fleet::{LABELS, Layout},
};

const PARENT: &str = "/parents/0";
const ANCESTOR: &str = "/ancestors/0";
/// What `kubectl` needs to write the kinds that only the controller may.
const AS_CONTROLLER: &str =
    "--as=system:serviceaccount:tenbin-system:tenbin-controller --as-group=system:masters";

fn one_label() -> Layout {
    let label =
        Layout::holding(0, 100) + "backend_ranges = ['198.51.100.0/24', '2001:db8:200::/64']\n";
    Layout { holdings: vec![vec![label]], has_sync: false, ..Layout::n_plus_one() }
}

/// With a Service for each backend, and one in the namespace `other`.
fn one_chassis() -> Platform {
    let platform = Platform::new(one_label());
    let services = [
        service("s11", &[11]),
        service("s12", &[12]),
        service("s13", &[13]),
        service("other/far", &[12]),
    ];
    platform.apply([namespace("other")].into_iter().chain(services.into_iter().flatten()));
    platform
}

/// A Gateway in service on TCP port 7, with backend 11.
#[track_caller]
fn serve(platform: &Platform, name: &str) -> IpAddr {
    platform.apply(echo_gateway(name, "s11"));
    let vip = platform.vips(name)[0];
    platform.await_backends("TCP", (vip, 7), &[Some(11)]);
    vip
}

/// An instance, as the first chassis has it under the first label.
fn on_chassis(platform: &Platform, name: &str) -> Value {
    let remote = platform.fleet.site.remote(1);
    let (slice, _) = remote.call(async |api| api.slice(LABELS[0]).await).unwrap();
    serde_json::json!(slice.instances.iter().find(|instance| instance.name == name))
}

/// Another tenant's Gateway. Once a change of its endpoints is in service, the controller has also
/// acted on what came before.
struct Bystander(IpAddr);

impl Bystander {
    fn new(platform: &Platform) -> Self {
        platform.apply(echo_gateway("other/bystander", "far"));
        Self(platform.vips("-n other bystander")[0])
    }

    #[track_caller]
    fn assert_follows_endpoints(&self, platform: &Platform) {
        for backend in [13, 12] {
            platform.apply([endpoints("other/far", "", &[backend])]);
            platform.await_backends("TCP", (self.0, 7), &[Some(backend)]);
        }
    }
}
