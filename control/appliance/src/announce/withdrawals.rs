//! Which of a label's VIPs `withdrawWhenDown` keeps out of its announcement.
//!
//! Each holder goes by its own probes, so routers send a VIP to a spare that still reaches its
//! backends. In `nat` that is of no use: the replies go to the holder that routers prefer for the
//! NAT addresses. So there a spare also goes by that holder's word.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use tenbin_api::Family;
use tracing::{info, warn};

use crate::tables::{Cause, Outage, OutagesByVip};

/// How long a spare leaves the preferred holder to step down, which saves the open connections.
const STEP_DOWN_PATIENCE: Duration = Duration::from_secs(10);
/// Of one change. The status and the metrics have the rest.
const MOST_LOGGED: usize = 100;

#[derive(Default)]
pub(super) struct Withdrawals {
    /// By this chassis's own probes.
    pub(super) own: OutagesByVip,
    /// Since when each has been down for the preferred holder.
    down_there: BTreeMap<IpAddr, Instant>,
    followed: Vec<(IpAddr, Outage)>,
    pub(super) all: OutagesByVip,
    /// For each family.
    counts: [usize; 2],
}

impl Withdrawals {
    /// `down_there` has the `nat` VIPs that the preferred holder finds down, with their instances.
    pub(super) fn advance<'a>(
        &mut self,
        label: &str,
        own: &OutagesByVip,
        down_there: impl Iterator<Item = (IpAddr, &'a str)>,
        now: Instant,
    ) {
        let (earlier, mut followed) = (std::mem::take(&mut self.down_there), vec![]);
        for (vip, instance) in down_there {
            let since = earlier.get(&vip).copied().unwrap_or(now);
            self.down_there.insert(vip, since);
            let is_due = self.all.contains_key(&vip) || now - since >= STEP_DOWN_PATIENCE;
            if is_due && !own.contains_key(&vip) {
                let outage = Outage { instance: instance.into(), cause: Cause::PreferredHolder };
                followed.push((vip, outage));
            }
        }
        let is_same = Arc::ptr_eq(own, &self.own) || (own.is_empty() && self.own.is_empty());
        if is_same && followed == self.followed {
            return;
        }
        let mut all = own.clone();
        if !followed.is_empty() {
            Arc::make_mut(&mut all).extend(followed.iter().cloned());
        }
        log_changes(label, &self.all, &all);
        let ipv4 = all.keys().take_while(|vip| vip.is_ipv4()).count();
        (self.own, self.followed, self.counts) = (own.clone(), followed, [ipv4, all.len() - ipv4]);
        self.all = all;
    }

    /// Whether all the label's VIPs of a family are withdrawn, and it has some.
    pub(super) fn are_all_of(&self, family: Family, vips: &BTreeMap<IpAddr, usize>) -> bool {
        let count = self.counts[family as usize];
        // From the family's own end, one more VIP than are withdrawn must be of the other.
        let next = match family {
            Family::Ipv4 => vips.keys().nth(count),
            Family::Ipv6 => vips.keys().nth_back(count),
        };
        count > 0 && next.is_none_or(|&vip| Family::of(vip) != family)
    }
}

fn log_changes(label: &str, old: &OutagesByVip, new: &OutagesByVip) {
    let mut gone = new.iter().filter(|&(vip, outage)| old.get(vip) != Some(outage));
    for (vip, Outage { instance, cause }) in gone.by_ref().take(MOST_LOGGED) {
        match (&**instance, cause.reason()) {
            // As at every start.
            (instance, reason) if *cause == Cause::Unprobed => {
                info!(label, %vip, instance, reason, "VIP withdrawn")
            }
            (instance, reason) => warn!(label, %vip, instance, reason, "VIP withdrawn"),
        }
    }
    let mut back = old.iter().filter(|(vip, _)| !new.contains_key(vip));
    for (vip, Outage { instance, .. }) in back.by_ref().take(MOST_LOGGED) {
        info!(label, %vip, instance = &**instance, "VIP no longer withdrawn");
    }
    if let (withdrawn @ 1.., restored) | (withdrawn, restored @ 1..) = (gone.count(), back.count())
    {
        info!(label, withdrawn, restored, "more VIPs have changed than are logged");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VIP: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    fn down(vips: &[IpAddr]) -> OutagesByVip {
        let outage = Outage { instance: "a".into(), cause: Cause::Down };
        Arc::new(vips.iter().map(|&vip| (vip, outage.clone())).collect())
    }

    /// Every 4 s the VIP is down `h`ere, `t`here, for `b`oth or for neither. The answer has `o` where
    /// it is withdrawn by our own probes, and `p` by the preferred holder's.
    fn run(steps: &str) -> String {
        let (mut withdrawals, mut now) = (Withdrawals::default(), Instant::now());
        let step = |symbol| {
            now += Duration::from_secs(4);
            let own = down(&[VIP][..usize::from("hb".contains(symbol))]);
            let there = "tb".contains(symbol).then_some((VIP, "a"));
            withdrawals.advance("l", &own, there.into_iter(), now);
            match withdrawals.all.get(&VIP).map(|outage| outage.cause) {
                None => '.',
                Some(Cause::PreferredHolder) => 'p',
                Some(_) => 'o',
            }
        };
        steps.chars().map(step).collect()
    }

    #[test]
    fn a_spare_awaits_a_step_down_before_it_follows_and_is_not_the_first_to_return() {
        assert_eq!([run("tt.ttttt."), run("hbbtt.")], ["......pp.", "ooopp."]);
    }

    #[test]
    fn each_family_is_wholly_withdrawn_by_itself() {
        let all = ["192.0.2.1", "192.0.2.2", "2001:db8::1"].map(|vip| vip.parse().unwrap());
        let (vips, mut withdrawals) = (all.map(|vip| (vip, 1)).into(), Withdrawals::default());
        for (withdrawn, expected) in
            [(0..0, [false; 2]), (1..3, [false, true]), (0..2, [true, false]), (0..3, [true; 2])]
        {
            withdrawals.advance("l", &down(&all[withdrawn]), [].into_iter(), Instant::now());
            assert_eq!(Family::ALL.map(|family| withdrawals.are_all_of(family, &vips)), expected);
        }
    }
}
