//! One order, from wherever it stands to its certificate (RFC 8555, 7.4).

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeStatus, ChallengeType, Error,
    Identifier, NewOrder, Order, OrderStatus,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair};
use tenbin_site::{Key, acme::Challenge, unix_seconds};
use tokio::time::{Instant, sleep};

use crate::{
    failure::{Cause, Failure},
    record::OpenOrder,
    transport::{call, timed},
};

/// Each is three of the library's.
pub(crate) const NONCE_TRIES: usize = 8;
/// For the authority to validate and to sign. After it, the order is taken up again later.
const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(5);

/// Gets a challenge to every proxy.
pub(crate) trait Publisher {
    fn publish(&mut self, challenge: Challenge)
    -> impl Future<Output = Result<(), Failure>> + Send;
}

fn refusal(why: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Refusal, why)
}

pub(crate) async fn place(
    account: &Account,
    hostname: &str,
    replaces: Option<CertificateIdentifier<'_>>,
) -> Result<OpenOrder, Failure> {
    let (names, key) = ([Identifier::Dns(hostname.into())], KeyPair::generate().map_err(refusal)?);
    let place = async {
        let Some(old) = replaces else { return account.new_order(&NewOrder::new(&names)).await };
        match account.new_order(&NewOrder::new(&names).replaces(old)).await {
            // It may be another account's, or have been replaced by an order that was lost.
            Err(Error::Api(it))
                if matches!(it.status, Some(400..=409))
                    && !it.r#type.iter().any(|it| it.ends_with(":badNonce")) => {}
            Err(Error::Unsupported(_)) => {}
            placed => return placed,
        }
        account.new_order(&NewOrder::new(&names)).await
    };
    let url = call(place).await?.url().into();
    let (account, key) = (account.id().into(), Key(key.serialize_pem()));
    Ok(OpenOrder { account, url, key, placed_at: unix_seconds(), challenge: None })
}

/// Returns the chain.
pub(crate) async fn finish(
    account: &Account,
    (open, hostname): (&OpenOrder, &str),
    publisher: &mut impl Publisher,
) -> Result<String, Failure> {
    let (mut order, mut asked) = timed(account.order(open.url.clone())).await?;
    let (mut pause, mut deadline) = (FIRST_POLL, None);
    loop {
        match order.state().status {
            OrderStatus::Pending if deadline.is_none() => {
                prove(&mut order, hostname, publisher).await?
            }
            OrderStatus::Pending | OrderStatus::Processing => {}
            OrderStatus::Ready => {
                asked = timed(order.finalize_csr(&signing_request(hostname, &open.key)?)).await?.1;
                if order.state().status == OrderStatus::Valid {
                    continue;
                }
            }
            OrderStatus::Valid => {
                return call(order.certificate())
                    .await?
                    .ok_or_else(|| refusal("the authority gives no certificate"));
            }
            OrderStatus::Invalid => return Err(why_invalid(&mut order).await),
        }
        let wait = asked.map_or(pause, |seconds| Duration::from_secs(seconds).max(pause));
        if wait
            > deadline
                .get_or_insert(Instant::now() + PATIENCE)
                .saturating_duration_since(Instant::now())
        {
            let slow = Failure::new(Cause::Outage, "the authority is still working on the order");
            return Err(Failure { retry_after: asked, ..slow });
        }
        sleep(wait).await;
        pause = (pause * 2).min(SLOWEST_POLL);
        asked = timed(order.refresh()).await?.1;
    }
}

/// The authority is told only once every proxy has the answer.
async fn prove(
    order: &mut Order,
    hostname: &str,
    publisher: &mut impl Publisher,
) -> Result<(), Failure> {
    let mut authorizations = order.authorizations();
    let Some(mut authorization) = call(async { authorizations.next().await.transpose() }).await?
    else {
        return Ok(());
    };
    if authorization.status != AuthorizationStatus::Pending {
        return Ok(());
    }
    let challenge = authorization.challenge(ChallengeType::Http01);
    let mut challenge =
        challenge.ok_or_else(|| refusal("the authority offers no HTTP-01 challenge"))?;
    let (token, key_authorization) =
        (challenge.token.clone(), challenge.key_authorization().as_str().into());
    let is_base64url =
        token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_base64url || !(1..=256).contains(&token.len()) {
        return Err(refusal("the authority's token is not in base64url"));
    }
    publisher.publish(Challenge { hostname: hostname.into(), token, key_authorization }).await?;
    if challenge.status == ChallengeStatus::Pending {
        call(challenge.set_ready()).await?;
    }
    Ok(())
}

fn signing_request(hostname: &str, key: &Key) -> Result<Vec<u8>, Failure> {
    let mut params = CertificateParams::new([hostname.into()]).map_err(refusal)?;
    params.distinguished_name = DistinguishedName::new();
    let request = KeyPair::from_pem(&key.0).and_then(|key| params.serialize_request(&key));
    Ok(request.map_err(refusal)?.der().to_vec())
}

/// The challenge's own error says more than the order's.
async fn why_invalid(order: &mut Order) -> Failure {
    let of_challenge = async {
        let mut authorizations = order.authorizations();
        let mut authorization = authorizations.next().await?.ok()?;
        authorization.refresh().await.ok()?.challenges.iter().find_map(|it| it.error.clone())
    };
    match of_challenge.await.or(order.state().error.clone()) {
        Some(problem) => refusal(Failure::of_problem(&problem, 0).why),
        None => refusal("the authority has given up the order"),
    }
}
