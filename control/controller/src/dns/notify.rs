//! Gives each change to the zone a serial, and tells the secondaries of it.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use tokio::{
    net::UdpSocket,
    sync::watch,
    time::{sleep, timeout},
};
use tracing::debug;

use super::Zone;

/// Changes that come closer together share a serial.
const SERIAL_PERIOD: Duration = Duration::from_millis(100);
const NOTIFY_TRIES: usize = 5;

/// Queries get a change at once, and the serial follows. `serials` says when it has.
pub(super) async fn count_changes(
    zone: watch::Sender<Option<Zone>>,
    serials: watch::Sender<()>,
) -> Result<()> {
    let mut changes = zone.subscribe();
    changes.mark_changed();
    loop {
        changes.changed().await?;
        zone.send_if_modified(|zone| {
            zone.iter_mut().for_each(|zone| zone.advance_serial(Timestamp::now()));
            // Or this loop would wake itself.
            false
        });
        serials.send_replace(());
        sleep(SERIAL_PERIOD).await;
    }
}

pub(super) async fn notify(
    secondary: SocketAddr,
    zone: watch::Receiver<Option<Zone>>,
    mut serials: watch::Receiver<()>,
) -> Result<()> {
    loop {
        serials.changed().await?;
        let Some(notification) = zone.borrow().as_ref().map(Zone::notification) else { continue };
        for _ in 0..NOTIFY_TRIES {
            let send = async {
                let socket =
                    UdpSocket::bind(if secondary.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })
                        .await?;
                socket.send_to(&notification.to_vec()?, secondary).await?;
                anyhow::Ok(socket.recv(&mut [0; 512]).await?)
            };
            match timeout(Duration::from_secs(1), send).await {
                Ok(Ok(_)) => break,
                outcome => debug!(%secondary, ?outcome, "NOTIFY was not answered"),
            }
        }
    }
}
