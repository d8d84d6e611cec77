//! Asks the routing daemon whether routers hear what the chassis announces.

mod bird;
mod frr;
mod session;

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use tenbin_api::Family;
use tenbin_server::{Supervisor, every};
use tokio::{sync::watch, time::timeout};

use self::session::{Channel, Report};
use crate::{config::Routing, kernel::Kernel, labels};

const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);

/// Of one family. With no routing daemon, routers are taken to have static routes.
#[derive(Clone, Default)]
pub(crate) enum Hearing {
    #[default]
    Heard,
    /// A session is up, and is sent nothing.
    NoExports(String),
    NoSession(String),
}

impl Hearing {
    fn of(daemon: &str, report: &Report, family: Family) -> Self {
        match (report.channels[family as usize], &report.lacks_next_hop) {
            (Channel { is_up: false, .. }, _) => {
                Self::NoSession(format!("{daemon} has no BGP session up"))
            }
            (Channel { exported: 0, .. }, Some(neighbour)) if family == Family::Ipv6 => {
                Self::NoExports(format!(
                    "{daemon} has lost its IPv6 next hop; run `clear bgp {neighbour}` in vtysh"
                ))
            }
            (Channel { exported: 0, .. }, _) => {
                Self::NoExports(format!("{daemon} exports no route to its BGP sessions"))
            }
            _ => Self::Heard,
        }
    }
}

async fn ask(routing: &Routing, kernel: &Kernel) -> [Hearing; 2] {
    let (name, socket, answer) = match (&routing.bird_socket, &routing.frr_socket) {
        (Some(socket), _) => {
            ("BIRD", socket, timeout(PATIENCE, bird::channels(socket).map_ok(Report::from)).await)
        }
        (_, Some(socket)) => ("FRR", socket, timeout(PATIENCE, frr::report(socket)).await),
        (None, None) => return Default::default(),
    };
    let why = match answer {
        Ok(Ok(report)) => {
            if report.may_lack_addresses {
                kernel.repeat_addresses();
            }
            return Family::ALL.map(|family| Hearing::of(name, &report, family));
        }
        Ok(Err(error)) => format!("cannot ask {name} at {}: {error}", socket.display()),
        Err(_) => format!("{name} does not answer"),
    };
    Family::ALL.map(|_| Hearing::NoSession(why.clone()))
}

pub(crate) fn follow(
    supervisor: &Supervisor,
    labels: watch::Receiver<Arc<labels::Snapshot>>,
    kernel: Kernel,
) -> watch::Receiver<[Hearing; 2]> {
    let unasked = Hearing::NoSession("the routing daemon has yet to be asked".into());
    let first = if labels.borrow().chassis.routing.has_daemon() { unasked } else { Hearing::Heard };
    let (sender, hearing) = watch::channel([first.clone(), first]);
    supervisor.spawn("routing", async move {
        let mut poll = every(POLL);
        loop {
            poll.tick().await;
            let chassis = labels.borrow().chassis.clone();
            sender.send_replace(ask(&chassis.routing, &kernel).await);
        }
    });
    hearing
}
