//! Faults that leave a chassis alive: it must mend them or give its traffic up, and keep answering.

mod backends;
mod drains;
mod kernel_state;
mod logs;
mod lost_flows;
mod peers;
mod reloads;
mod routing_table;
mod slice_order;
mod slow_callers;
mod streams;
mod sync_versions;
mod threads;

use std::{os::unix::net::UnixStream, path::PathBuf};

use serde_json::{Value, json};
use tenbin_api::LabelState::Announced;
use tenbin_lab::{
    Chassis, Options, PATIENCE, Settings, Site, label, listener, output_of,
    plan::{FAMILIES, VIP, VIPS},
    slice,
};

/// Of the routes of a label whose preference is 100.
const UPPER_BAND: u64 = 901;
const LOWER_BAND: u64 = 1901;

/// With one backend behind a router, and no BIRD: the router always sends traffic to lb01.
fn site() -> Site {
    Site::new(Options { backends: 1, far_backends: true, ..Options::new(1, &["gre"]) })
}

/// The label `lab`, with TCP and UDP echoes in `nat`.
fn echoes(site: &Site) -> Value {
    let backends = site.lab.backend_addresses(&FAMILIES);
    slice(["TCP", "UDP"].map(|protocol| listener(protocol, 7, "nat", backends.clone())))
}

/// The same for the label `other`.
fn other_echoes(site: &Site) -> Value {
    let mut slice = echoes(site);
    slice["label"] = "other".into();
    slice["instances"][0]["addresses"] = json!(VIPS.hosts(VIP + 32));
    slice
}

/// One chassis, in service with [`echoes`].
fn alone() -> (Site, Chassis) {
    let site = site();
    let chassis = site.start(&site.settings(1, &[label("lab", 0, 100)]));
    serve(&site, &echoes(&site), &[1]);
    (site, chassis)
}

/// For a holder of `lab` that reads these peers' flows, and that no timeout confirms.
fn holder(site: &Site, number: u8, peers: &[u8]) -> Settings {
    let mut settings = site.settings(number, &[label("lab", 0, 101 - u16::from(number))]);
    settings.extra += &format!(
        "[sync]\npeers = {:?}\nca = '../ca.pem'\n[routing]\nconfirm_seconds = 600\n",
        peers.iter().map(|&peer| Site::url(peer)).collect::<Vec<_>>()
    );
    settings
}

/// Holders that all sync with each other, in service with this slice.
fn holders<const N: usize>(site: &Site, slice: &Value) -> [Chassis; N] {
    let numbers: Vec<_> = (1..).take(N).collect();
    let all = std::array::from_fn(|index| site.start(&holder(site, numbers[index], &numbers)));
    serve(site, slice, &numbers);
    all
}

/// Pushes a slice to these chassis, and waits until each announces it.
#[track_caller]
fn serve(site: &Site, slice: &Value, to: &[u8]) {
    to.iter().for_each(|&number| drop(site.remote(number).put(slice)));
    for &number in to {
        site.remote(number).label_when(slice["label"].as_str().unwrap(), Announced);
    }
}

fn socket_of(chassis: &Chassis) -> PathBuf {
    chassis.state_folder().join("api.sock")
}

/// For requests that no client would send.
fn connect_to_api(chassis: &Chassis) -> UnixStream {
    let stream = UnixStream::connect(socket_of(chassis)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// The first label's status, as it is on the wire.
fn label_json(chassis: &Chassis) -> Value {
    let mut curl = chassis.host.command("curl");
    curl.args(["--silent", "--fail", "--unix-socket"]).arg(socket_of(chassis));
    let status = output_of(curl.arg("http://localhost/v1/status"));
    serde_json::from_str::<Value>(&status).unwrap()["labels"][0].take()
}
