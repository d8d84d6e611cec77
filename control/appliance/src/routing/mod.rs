//! Asks the routing daemon whether routers hear what the chassis announces.

mod bird;
mod frr;
mod session;

use std::{sync::Arc, time::Duration};

use tenbin_api::Family;
use tenbin_server::{Supervisor, every};
use tokio::{sync::watch, time::timeout};

use self::session::Channel;
use crate::{config::Routing, labels};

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

async fn ask(routing: &Routing) -> [Hearing; 2] {
    let (name, socket, answer) = match (&routing.bird_socket, &routing.frr_socket) {
        (Some(socket), _) => ("BIRD", socket, timeout(PATIENCE, bird::channels(socket)).await),
        (_, Some(socket)) => ("FRR", socket, timeout(PATIENCE, frr::channels(socket)).await),
        (None, None) => return Default::default(),
    };
    Family::ALL.map(|family| match &answer {
        Ok(Ok(channels)) => match channels[family as usize] {
            Channel { is_up: false, .. } => {
                Hearing::NoSession(format!("{name} has no BGP session up"))
            }
            Channel { exported: 0, .. } => {
                Hearing::NoExports(format!("{name} exports no route to its BGP sessions"))
            }
            Channel { .. } => Hearing::Heard,
        },
        Ok(Err(error)) => {
            Hearing::NoSession(format!("cannot ask {name} at {}: {}", socket.display(), error))
        }
        Err(_) => Hearing::NoSession(format!("{name} does not answer")),
    })
}

pub(crate) fn follow(
    supervisor: &Supervisor,
    labels: watch::Receiver<Arc<labels::Snapshot>>,
) -> watch::Receiver<[Hearing; 2]> {
    let unasked = Hearing::NoSession("the routing daemon has yet to be asked".into());
    let first = if labels.borrow().chassis.routing.has_daemon() { unasked } else { Hearing::Heard };
    let (sender, hearing) = watch::channel([first.clone(), first]);
    supervisor.spawn("routing", async move {
        let mut poll = every(POLL);
        loop {
            poll.tick().await;
            let chassis = labels.borrow().chassis.clone();
            sender.send_replace(ask(&chassis.routing).await);
        }
    });
    hearing
}
