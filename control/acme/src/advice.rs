//! Asks the authority when to renew (RFC 9773). Without its advice a certificate is renewed all the
//! same, so nothing here is a failure.

use std::sync::Arc;

use instant_acme::CertificateIdentifier;
use tenbin_site::unix_seconds;

use crate::{Authority, Store, allowance::DAY, manager::Shared, transport::call};

/// Between two requests, whatever `Retry-After` says (4.3.2).
const LEAST_SECONDS: u64 = 10;
/// After one that has failed.
const RETRY_SECONDS: u64 = 3600;

/// The suggested window, and when to ask again. All are in seconds since 1970.
pub(crate) async fn ask(
    shared: &Shared<impl Store>,
    authority: &Arc<Authority>,
    certificate: Option<CertificateIdentifier<'_>>,
) -> (Option<[u64; 2]>, u64) {
    let Some(certificate) = certificate else { return (None, u64::MAX) };
    shared.pace().await;
    let connection = match shared.accounts.connect(&shared.store, authority).await {
        Ok(connection) => connection,
        Err((_, until)) => return (None, until),
    };
    match call(connection.account.renewal_info(&certificate)).await {
        Ok((info, retry_after)) => {
            let window = [info.suggested_window.start, info.suggested_window.end];
            let window = window.map(|at| at.unix_timestamp().try_into().unwrap_or(0));
            (Some(window), unix_seconds() + retry_after.as_secs().clamp(LEAST_SECONDS, DAY))
        }
        Err(failure) => {
            shared.accounts.note(&shared.store, &connection, &failure).await;
            (None, unix_seconds() + RETRY_SECONDS)
        }
    }
}
