//! Puts in the kernel what the taps need, and puts it back whenever it goes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus::IntCounter;
use rtnetlink::{Handle, LinkUnspec};
use tenbin_api::Family;
use tenbin_server::WarnOnce;

use super::{
    desired::{Item, Observed},
    mirror::Mirror,
    tap::Taps,
};

/// Linux may take a second to bring routes into line with a carrier.
const LINK_WATCH: Duration = Duration::from_millis(1500);

struct Watched {
    item: Item,
    /// Not if it is optional, until it has once been in place.
    is_required: bool,
    /// Its own, so that a fight over one item hides no other.
    log: WarnOnce,
}

pub(super) struct Reconciler {
    items: Vec<Watched>,
    /// For each family: the first thing that is missing and can't be put back.
    pub(super) faults: [Option<String>; 2],
    repairs: IntCounter,
    carrier_changed_at: Option<Instant>,
}

impl Reconciler {
    pub(super) async fn set_up(
        netlink: &Handle,
        taps: &mut Taps,
        mirror: &Mirror,
        repairs: IntCounter,
    ) -> Result<Self> {
        let items = Item::all(taps);
        // The taps come up between two passes, with their addresses. BIRD remembers a dead tap's,
        // binds BFD to them as soon as a tap of that name is up, and does not try again.
        for _ in 0..2 {
            let observed = Observed::read(netlink, taps).await?;
            for item in &items {
                let is_missing = !item.is_in_place(taps, &observed, mirror);
                let put = if is_missing { item.put(netlink, taps).await } else { Ok(false) };
                if !item.is_optional() {
                    put.with_context(|| format!("cannot set {}", item.describe(taps)))?;
                }
            }
            for (_, tap) in taps.iter() {
                netlink
                    .link()
                    .set(LinkUnspec::new_with_index(tap.index).up().build())
                    .execute()
                    .await?;
            }
        }
        let watch = |item: Item| Watched {
            item,
            is_required: !item.is_optional(),
            log: WarnOnce::default(),
        };
        let items = items.into_iter().map(watch).collect();
        Ok(Self { items, faults: Default::default(), repairs, carrier_changed_at: None })
    }

    /// Returns whether a carrier has changed. Fails only if a tap has gone.
    pub(super) async fn repair(
        &mut self,
        netlink: &Handle,
        taps: &mut Taps,
        mirror: &Mirror,
    ) -> Result<bool> {
        let observed = Observed::read(netlink, taps).await?;
        self.faults = Default::default();
        let mut follows_link = false;
        for Watched { item, is_required, log } in &mut self.items {
            if item.is_in_place(taps, &observed, mirror) {
                *is_required = true;
                continue;
            }
            let put = item.put(netlink, taps).await;
            if put.is_ok() && matches!(item, Item::Carrier(_)) {
                (follows_link, self.carrier_changed_at) = (true, Some(Instant::now()));
            }
            let is_settled = self.carrier_changed_at.is_none_or(|at| at.elapsed() > LINK_WATCH);
            match put {
                // The carrier and its routes follow the link, which is no repair.
                Ok(true) if is_settled => {
                    self.repairs.inc();
                    log.warn(format!(
                        "{} was changed or removed, and is put back",
                        item.describe(taps)
                    ));
                }
                Ok(_) => {}
                Err(error) if !*is_required => log.warn(format!(
                    "cannot set {}, and goes on without: {error:#}",
                    item.describe(taps)
                )),
                Err(error) => {
                    let fault = format!("cannot put back {}: {error:#}", item.describe(taps));
                    for family in Family::ALL.into_iter().filter(|&family| item.concerns(family)) {
                        self.faults[family as usize].get_or_insert_with(|| fault.clone());
                    }
                    log.warn(fault);
                }
            }
        }
        Ok(follows_link)
    }
}
