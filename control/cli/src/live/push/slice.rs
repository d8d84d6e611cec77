//! A push to the holders of a label.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Result, bail};
use serde_json::json;
use tenbin_api::{Client, Condition, Error, Holder, LabelStatus, Status, Written, features};
use tenbin_slice::Slice;

use super::{
    Push,
    rollout::{Document, Stamp, Target},
};
use crate::{
    fleet::{Answers, Fleet},
    live::harm::Drained,
    output::{Output, plain, table},
};

fn stamp_of(Written { digest, owner, generation, .. }: Written) -> Stamp {
    Stamp { digest, owner, generation }
}

fn target_of(status: &Status, label: &str) -> Option<Target> {
    let LabelStatus { digest, owner, generation, pushes, .. } = status.label(label)?.clone();
    let has_dry_run = status.has_feature(features::DRY_RUN);
    Some(Target { current: Stamp { digest, owner, generation }, pushes, has_dry_run })
}

impl Document for Slice {
    async fn target(&self, client: &Client) -> Result<Target, Error> {
        let gone = || Error::Settings("it no longer holds the label".into());
        target_of(&client.status().await?, &self.label).ok_or_else(gone)
    }

    async fn dry_run(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error> {
        client.dry_run(self, condition).await.map(stamp_of)
    }

    async fn put(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error> {
        client.put(self, condition).await.map(stamp_of)
    }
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
    let drained = Drained::on(holders.values());
    push.warnings.extend(drained.unserved(slice).into_iter().chain(left_behind(&holders, slice)));
    let targets = holders.filter_map(|status| target_of(&status, &slice.label));
    let harm = async |client: &Client| {
        Ok(drained.mass_removal(&client.slice(&slice.label).await?.0, slice))
    };
    let written = push.roll_out(slice, targets, harm).await?;

    let written = written.filter_map(|Stamp { digest, owner, generation }| {
        Some(Written { label: slice.label.clone(), digest, owner, generation, warnings: vec![] })
    });
    if out.wants_json {
        out.json(&written.to_json_with("written", &json!({"warnings": push.warnings})))?;
    } else if !written.good.is_empty() {
        let rows = written.good.iter().map(|answer| {
            let Written { label, generation, digest, .. } = &answer.value;
            [answer.name.clone(), label.clone(), generation.to_string(), digest.clone()]
        });
        writeln!(out, "{}", table(["CHASSIS", "LABEL", "GENERATION", "DIGEST"], &[2], rows))?;
    }
    push.conclude(&written, out)
}
