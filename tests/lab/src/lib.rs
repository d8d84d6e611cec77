//! A network of namespaces around a real `tenbind`, for tests, the demo and the benchmark.
//!
//! The namespaces have no names and no route out, and every process dies with the one that
//! started it. So nothing is left behind, however that one ends. Anything that goes wrong panics.

mod announcements;
mod backend;
mod browser;
mod chassis;
mod client;
pub mod cluster;
pub mod crowd;
pub mod flat;
pub mod fleet;
mod flow_log;
mod host;
mod issuer;
mod lab;
mod metrics;
mod mock_card;
mod pair;
mod pebble;
mod pki;
pub mod plan;
mod process;
mod prometheus;
mod remote;
mod routing;
mod servers;
mod site;
mod stuck;
mod subscriber;
mod switch;
mod tls_server;
mod undo;

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

pub use announcements::RouteMonitor;
pub use backend::{Backend, documented_setup};
pub use browser::{Browser, Mouse, TableRow};
pub use chassis::{Chassis, Settings, for_the_lab, label};
pub use client::{BIG_FILE, File, SMALL_FILE};
pub use flow_log::FlowLog;
pub use host::Host;
pub use issuer::Issuer;
pub use lab::{Device, Lab, Options, listener, slice};
pub use metrics::Metrics;
pub use mock_card::MockCard;
pub use pair::{Acceptor, Pair};
pub use pebble::{Pebble, PebbleOptions};
pub use pki::Authority;
pub use process::{Process, output_of};
pub use prometheus::Prometheus;
pub use remote::Remote;
pub use routing::{RoutingDaemon, replaced, start_bird};
pub use site::{Site, TOKEN};
pub use stuck::Stuck;
pub use subscriber::Subscriber;
pub use switch::Switch;
pub use tls_server::TlsServer;
pub use undo::{Folder, HugePages};

/// Far longer than anything takes, so that only a real failure reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Runs `background` until `work` has ended, also in a panic, and returns what each gave.
/// `background` gets a function that says whether to go on.
pub fn alongside<B: Send, W>(
    background: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> B + Send,
    work: impl FnOnce() -> W,
) -> (B, W) {
    let goes_on = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| background(&|| goes_on.load(Ordering::Relaxed)));
        let stop = scopeguard::guard((), |()| goes_on.store(false, Ordering::Relaxed));
        let result = work();
        drop(stop);
        (thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), result)
    })
}

/// One of the workspace's programs, from the same build as the running one.
pub fn binary(name: &str) -> PathBuf {
    let this = std::env::current_exe().expect("the running program's path");
    let found =
        this.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|p| p.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo build --workspace`"))
}

/// One of the released programs.
pub fn released_binary(name: &str) -> PathBuf {
    let path = project("target/released/81e7003").join(name);
    assert!(path.exists(), "{} is missing: run scripts/test --all", path.display());
    path
}

/// A file of the checkout.
pub fn project(path: &str) -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).join(path)
}

/// The block of code in a page of the manual that has `text`.
pub fn documented(page: &str, text: &str) -> String {
    let page = std::fs::read_to_string(project("docs").join(page)).expect("the page");
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(text));
    block.and_then(|block| block.split_once('\n')).expect("the block").1.into()
}

/// A file that `scripts/setup` unpacked from a package, so as not to install its service.
pub fn unpacked(path: &str) -> PathBuf {
    let path = project("target/unpacked").join(path);
    assert!(path.exists(), "{} is missing: run scripts/setup", path.display());
    path
}

/// For tests with a thousand connections.
pub fn allow_many_files() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (_, most) = getrlimit(RLIMIT_NOFILE).expect("the limit on open files");
    setrlimit(RLIMIT_NOFILE, most, most).expect("to raise the limit");
}
