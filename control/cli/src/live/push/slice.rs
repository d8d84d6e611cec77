//! A push to the holders of a label.

use std::{
    collections::{BTreeMap, HashSet},
    io::Write,
};

use anyhow::{Result, bail};
use serde_json::json;
use tenbin_api::{
    Client, Condition, Error, Family, Holder, LabelStatus, Status, UnservedListener, Written,
    features,
};
use tenbin_forward::Service;
use tenbin_slice::{Listener, Slice};

use super::{
    Push,
    rollout::{Document, Rollout, Stamp, Target},
};
use crate::{
    fleet::{Answers, Fleet},
    output::{Output, first_lines, plain, table},
};

fn stamp_of(Written { digest, owner, generation, .. }: Written) -> Stamp {
    Stamp { digest, owner, generation }
}

fn stamp_in(status: &Status, label: &str) -> Option<Stamp> {
    let LabelStatus { digest, owner, generation, .. } = status.label(label)?.clone();
    Some(Stamp { digest, owner, generation })
}

impl Document for Slice {
    async fn current(&self, client: &Client) -> Result<Stamp, Error> {
        let gone = || Error::Settings("it no longer holds the label".into());
        stamp_in(&client.status().await?, &self.label).ok_or_else(gone)
    }

    async fn dry_run(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error> {
        client.dry_run(self, condition).await.map(stamp_of)
    }

    async fn put(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error> {
        client.put(self, condition).await.map(stamp_of)
    }
}

fn is_served(vip: std::net::IpAddr, listener: &Listener) -> bool {
    listener.backends_for(vip).any(|backend| backend.weight > 0)
}

/// A warning for each listener that has no backend for one of its VIPs.
pub(in crate::live) fn unserved(slice: &Slice) -> Vec<String> {
    let unserved = slice.listeners().filter(|&(_, vip, listener)| !is_served(vip, listener));
    let warnings = unserved.map(|(instance, vip, listener)| {
        let reason = match listener.backends_for(vip).next() {
            None => format!("has no backend for {}", Family::of(vip)),
            Some(_) => "has only backends of weight 0".into(),
        };
        let (protocol, vip) = (listener.protocol, Service::new(vip, listener).endpoint().into());
        UnservedListener { instance: instance.name.clone(), protocol, vip, reason }.to_string()
    });
    first_lines(warnings, "listeners have no backend")
}

/// If only the newer holders took the slice, a failover would change what backends are sent.
pub(in crate::live) fn lacking_feature(slice: &Slice, status: &Status) -> Option<String> {
    let mut instances = slice.instances.iter();
    let feature =
        instances.find_map(|instance| features::lacking_in(instance, &status.features))?;
    Some(format!("{} must be upgraded before it can take `{feature}`", plain(&status.name)))
}

/// The holders that only their peers have told of.
fn left_behind(holders: &Answers<Status>, slice: &Slice) -> Vec<String> {
    let (label, digest) = (&slice.label, slice.digest().to_string());
    let known = holders.good.iter().filter_map(|holder| holder.value.label(label));
    let others = known.flat_map(|label| &label.other_holders).filter(|other| {
        other.digest != digest && holders.good.iter().all(|holder| holder.name != other.name)
    });
    let by_name =
        BTreeMap::from_iter(others.map(|Holder { name, in_touch, .. }| (name, *in_touch)));
    let warning = |(name, in_touch)| {
        let outlook = match in_touch {
            true => "It will try to copy the slice from a peer",
            false => "Its peers don't hear it",
        };
        format!("{name} holds {label} too, and is left behind. {outlook}")
    };
    by_name.into_iter().map(warning).collect()
}

async fn ask_about_losses(client: &Client, new: &Slice, push: &Push) -> Result<()> {
    let [old, new] = [&client.slice(&new.label).await?.0, new].map(|slice| {
        let served = slice.listeners().filter(|&(_, vip, listener)| is_served(vip, listener));
        let services = served.map(|(_, vip, listener)| Service::new(vip, listener));
        (HashSet::<_>::from_iter(services), format!("listener(s) of {}", slice.label))
    });
    push.ask_if_most(old.0.difference(&new.0).count(), old.0.len(), &old.1)
}

pub(in crate::live) async fn push(
    fleet: &Fleet,
    slice: &Slice,
    mut push: Push,
    out: &mut Output,
) -> Result<()> {
    let holders =
        fleet.ask_holders_with_status(Some(&slice.label), async |_, status| Ok(status)).await?;
    if let Some(why) = holders.good.iter().find_map(|it| lacking_feature(slice, &it.value)) {
        bail!("nothing was pushed: {why}");
    }
    push.warnings.extend(unserved(slice).into_iter().chain(left_behind(&holders, slice)));
    let first = holders.good[0].server;
    let targets = holders.filter_map(|status| {
        let has_dry_run = status.has_feature(features::DRY_RUN);
        Some(Target { current: stamp_in(&status, &slice.label)?, has_dry_run })
    });
    let rollout = Rollout::new(slice, push.condition.clone(), targets);
    let written = if push.options.dry_run {
        push.warnings.extend(rollout.untried());
        rollout.try_each().await?.into_dry_run()
    } else {
        let tried = rollout.try_if_several().await?;
        if push.can_ask() {
            ask_about_losses(&first.client, slice, &push).await?;
        }
        tried.write().await?
    };

    let written = written.filter_map(|Stamp { digest, owner, generation }| {
        Some(Written { label: slice.label.clone(), digest, owner, generation, warnings: vec![] })
    });
    if out.wants_json {
        out.json(&written.to_json_with("written", &json!({"warnings": push.warnings})))?;
    } else {
        let rows = written.good.iter().map(|answer| {
            let Written { label, generation, digest, .. } = &answer.value;
            [answer.name.clone(), label.clone(), generation.to_string(), digest.clone()]
        });
        writeln!(out, "{}", table(["CHASSIS", "LABEL", "GENERATION", "DIGEST"], &[2], rows))?;
    }
    push.conclude(&written, out)
}
