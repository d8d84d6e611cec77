//! What is amiss with a chassis or a proxy as a whole.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use humantime::format_rfc3339_seconds;
use tenbin_api::{CredentialStatus, DrainedBackend, Status};

use super::finding::Kind;

/// As in the alert: an eighth of its lifetime, if that is less.
const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 86_400);

pub(super) fn ports(status: &Status) -> impl Iterator<Item = (Kind, String)> {
    let devices =
        status.ports.iter().flat_map(|port| port.devices.iter().map(move |it| (port, it)));
    devices.filter(|(_, device)| !device.up).map(|(port, device)| {
        let kind = if port.bond { Kind::BondMemberDown } else { Kind::PortDown };
        (
            kind,
            format!("{} of {} on {}: {}", device.name, port.interface, status.name, device.reason),
        )
    })
}

pub(super) fn credentials(name: &str, status: Option<&CredentialStatus>) -> Vec<(Kind, String)> {
    let Some(status) = status else { return vec![] };
    let at = SystemTime::UNIX_EPOCH + Duration::from_millis(status.certificate_expires_at);
    let notice = EXPIRY_NOTICE.min(Duration::from_secs(status.certificate_lifetime_seconds / 8));
    let verb = match at.duration_since(SystemTime::now()) {
        Ok(left) => (left < notice).then_some("expires"),
        Err(_) => Some("expired"),
    };
    let expiry = verb.map(|verb| {
        (
            Kind::CertificateExpires,
            format!("the API's certificate on {name} {verb} at {}", format_rfc3339_seconds(at)),
        )
    });
    let refusal = status.refused.as_ref().map(|why| {
        (Kind::CredentialsRefused, format!("{name} keeps its old certificate and tokens: {why}"))
    });
    expiry.into_iter().chain(refusal).collect()
}

/// One for each host.
pub(super) fn drained_backends(statuses: &[&Status]) -> Vec<(Kind, String)> {
    let all = statuses.iter().rev().flat_map(|status| &status.drained_backends);
    let by_address = BTreeMap::from_iter(all.map(|backend| (backend.address, backend)));
    let finding = |DrainedBackend { address, since, caller }: &DrainedBackend| {
        let lacking =
            statuses.iter().filter(|it| it.drained_backends.iter().all(|b| b.address != *address));
        let text = format!("backend {address} has been drained since {since}, by {caller}");
        match &Vec::from_iter(lacking.map(|status| &*status.name))[..] {
            [] => (Kind::BackendDrained, text),
            names => {
                (Kind::BackendDrainsDiffer, format!("{text}; but not on {}", names.join(" or ")))
            }
        }
    };
    by_address.into_values().map(finding).collect()
}
