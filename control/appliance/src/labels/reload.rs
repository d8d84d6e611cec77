//! SIGHUP: reads the chassis file and the slices that files own, and takes all of it or none.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tracing::{error, warn};

use super::{Held, backends_only_in, load};
use crate::{
    config::Chassis,
    daemon::{Daemon, read_credentials},
    store::Store,
    systemd,
    tasks::unblocked,
};

/// How long new backends that don't answer may hold up a reload.
const PATIENCE: Duration = Duration::from_millis(500);

type Locked = tokio::sync::OwnedMutexGuard<Store>;

impl Daemon {
    pub(crate) async fn reload(self: &Arc<Self>, path: &Path) {
        systemd::reloading();
        let result = self.try_reload(path).await;
        let mut appliance = self.appliance().await;
        appliance.announcer.keep_all();
        match result {
            Ok(()) => {
                appliance.tally.reloads_applied += 1;
                systemd::ready("forwarding");
            }
            Err(error) => {
                appliance.tally.reloads_refused += 1;
                error!("the reload changed nothing: {error:#}");
                systemd::ready(&format!("forwarding, but the last reload was refused: {error:#}"));
            }
        }
    }

    async fn try_reload(self: &Arc<Self>, path: &Path) -> Result<()> {
        let (running, _) = self.appliance().await.configuration();
        let (chassis, ignored) =
            running.reloaded(Chassis::read(path)?).context(path.display().to_string())?;
        let chassis = Arc::new(chassis);
        let gate = read_credentials(&chassis)?;
        let (mut store, mut labels) = self.load_labels(&chassis).await?;

        let names = running.labels.iter().map(|label| label.name.clone());
        let removed: Vec<_> =
            names.filter(|name| labels.iter().all(|l| l.name() != name)).collect();
        if !removed.is_empty() {
            // Pushes go on while the traffic leaves.
            drop(store);
            self.move_out(&removed).await;
            (store, labels) = self.load_labels(&chassis).await?;
        }

        let mut appliance = self.appliance().await;
        let mut plan = appliance.plan(&labels)?;
        let gained = backends_only_in(&labels, &appliance.labels);
        let awaited = appliance.kernel.add_backends(&gained).await;
        drop(appliance);
        let plan = unblocked(move || {
            plan.fill_tables();
            plan
        })
        .await;
        self.wait_until(PATIENCE, |appliance| {
            awaited.iter().all(|n| appliance.kernel.is_resolved(n))
        })
        .await;

        for setting in ignored {
            warn!("{}: the change to `{setting}` takes a restart", path.display());
        }
        let mut appliance = self.appliance().await;
        appliance.reconfigure(chassis.clone(), &labels, &store);
        appliance.install(labels, plan);
        gate.into_iter().for_each(|gate| self.set_gate(gate));
        self.follow_peers(chassis.sync.as_ref());
        Ok(())
    }

    /// No other change is made until the store is let go of.
    async fn load_labels(&self, chassis: &Arc<Chassis>) -> Result<(Locked, Vec<Held>)> {
        let mut store = self.store.clone().lock_owned().await;
        let (chassis, (_, running)) = (chassis.clone(), self.appliance().await.configuration());
        unblocked(move || load(&chassis, &running, &mut store).map(|labels| (store, labels))).await
    }
}
