//! A ProxyPool's status, which also remembers the proxies that have left it until they have drained.

use std::net::IpAddr;

use super::{Edit, Plan, acme::requests::bound};
use crate::{
    fleet::{Membership, ResolvedPool},
    index::{Kind, Unknown},
    kinds::{ADOPT, Fault, Finding, PoolStatus, ProxyPool, ProxyStatus, stamp},
    names::global,
    state::View,
};

const SYNCED: &str = "Synced";

pub(super) fn plan(view: &View, name: &str) -> Plan {
    let Some(entry) = view.entry(Kind::ProxyPool, &global(name)) else { return Plan::over() };
    let Some((object, pool)) = entry.object::<ProxyPool>().ok().zip(view.proxy_pool(name)) else {
        return Plan::default();
    };
    // This is what has it read for the pushers.
    let secret = match view.named(&pool.secret) {
        Ok(Some(_)) => None,
        Ok(None) => Some(format!("there is no {}", pool.secret)),
        Err(Unknown(why)) => Some(why),
    };
    let (old, now) = (object.status.clone().unwrap_or_default(), view.now.as_second());
    let (mut plan, mut proxies) = (Plan::default(), vec![]);
    for (&address, &membership) in &pool.members {
        let before = old.proxies.iter().find(|proxy| proxy.address == address);
        let left_at = (membership == Membership::Left)
            .then(|| before.and_then(|it| it.left_at).unwrap_or(now));
        let end = left_at.map(|at| at + i64::from(object.spec.drain_seconds));
        if end.is_none_or(|end| now < end) {
            plan.wake_by(end);
            let (state, message) = match state_of(view, name, address) {
                _ if membership != Membership::Active => ("Draining", String::new()),
                Some(known) => known,
                // A new leader has yet to ask it.
                None => before
                    .filter(|it| it.left_at.is_none())
                    .map_or(("Pending", String::new()), |it| (&*it.state, it.message.clone())),
            };
            proxies.push(ProxyStatus { address, state: state.into(), message, left_at });
        }
    }
    let synced = proxies.iter().filter(|proxy| proxy.state == SYNCED).count();
    let unready = secret
        .map(|why| ("NoCredentials", why))
        .or_else(|| (synced == 0).then(|| ("NoProxies", "no proxy takes pushes".into())));
    let ready = Finding::unless("Ready", unready);
    let findings = [Finding::unless("Accepted", fault(view, pool)), ready.clone()];
    let status = PoolStatus {
        conditions: stamp(&old.conditions, findings, object.metadata.generation, view.now),
        summary: format!("{synced}/{}", pool.listed().count()),
        proxies,
    };
    let edit = Edit::status(object, object.status.as_ref(), &status);
    plan.edits.extend(edit.map(|edit| edit.reporting(object, &old.conditions, &ready)));
    plan
}

fn fault(view: &View, pool: &ResolvedPool) -> Option<Fault> {
    let acme = pool.acme.as_ref().and_then(|acme| match acme {
        Ok(settings) => bound(view, settings).err().map(Unknown),
        Err(why) => Some(why.clone()),
    });
    let invalid = pool.limits.clone().err().or(pool.issuer_networks.clone().err()).or(acme);
    invalid.map(|Unknown(why)| ("Invalid", why)).or_else(|| pool.fault.clone())
}

fn state_of<'a>(view: &View, pool: &str, address: IpAddr) -> Option<(&'a str, String)> {
    let applied = view.proxy(pool, address)?;
    // Only a proxy in trouble can be foreign, and the ledger changes with every push.
    let Some(trouble) = &applied.trouble else {
        let is_written = applied.written.as_ref().is_some_and(|written| written.owner.is_some());
        return Some((if is_written { SYNCED } else { "Pending" }, String::new()));
    };
    Some(match applied.written.as_ref().filter(|it| view.ledger().is_foreign_proxy(pool, it)) {
        Some(written) => {
            let message = format!(
                "it has sites of owner {:?}, which this cluster did not write and leaves alone; \
                 once the Gateways are back, annotate this pool with {ADOPT}=true",
                written.owner.as_deref().unwrap_or_default(),
            );
            ("Foreign", message)
        }
        None => ("Failing", trouble.clone()),
    })
}
