//! A request against the policies that apply to it, when no verdict on it is cached.

use std::{collections::BTreeSet, rc::Rc};

use http::StatusCode;
use serde::Serialize;

use crate::{
    Admission, Answer, Refusal, Verdict,
    admission::CACHE_SECONDS,
    login::Login,
    policy::Policy,
    renewals::{Renewal, Renewals},
    session::Session,
    user::User,
    visit::Context,
};

const JWT_SECONDS: u64 = 300;
/// While the issuer has not answered a renewal, a verdict is kept so long.
const OPEN_RENEWAL_SECONDS: u64 = 2;

/// What a backend's JWT says.
#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    iat: u64,
    exp: u64,
    sub: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    email: Option<&'a str>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    groups: BTreeSet<&'a str>,
    idp: &'a str,
    route: &'a str,
}

struct Check<'a> {
    context: &'a Context<'a>,
    /// Of sessions that were renewed, by the cookie's name.
    renewed: Vec<(&'a str, Session, String)>,
    /// As the last policy knows it.
    user: Option<User>,
    is_by_cookie: bool,
    is_by_token: bool,
    until: u64,
}

/// Each policy must let it in. `None` is one that is not valid.
pub(crate) async fn admit<'a>(
    context: &'a Context<'a>,
    policies: &[Option<&'a Policy>],
) -> Verdict {
    let until = context.keys.now + CACHE_SECONDS;
    let mut check = Check {
        context,
        renewed: vec![],
        user: None,
        is_by_cookie: false,
        is_by_token: false,
        until,
    };
    let outcome = match policies.iter().copied().collect::<Option<Vec<_>>>() {
        Some(policies) => check.all(&policies).await,
        None => Err((Refusal::INVALID, None)),
    };
    let cookies = check.renewed.into_iter().map(|(.., cookie)| cookie);
    match outcome {
        Ok(admission) => Verdict::Admitted(Rc::new(admission), cookies.collect()),
        Err((refusal, policy)) => {
            let answer = refuse(context, refusal, policy, check.user.as_ref()).await;
            Verdict::Answered(answer.with_cookies(cookies).into())
        }
    }
}

/// Sends a person to sign in, if that would help.
async fn refuse(
    context: &Context<'_>,
    refusal: Refusal,
    policy: Option<&Policy>,
    user: Option<&User>,
) -> Answer {
    let (visit, target) = (context.visit, context.target());
    let would_help = refusal.status == StatusCode::UNAUTHORIZED && visit.can_be_redirected();
    let redirect = match policy.filter(|_| would_help).map(|it| (it, visit.secure_origin())) {
        None => Err(refusal),
        Some((_, Some(secure))) => Ok(Answer::redirect(&(secure + &target))),
        Some((policy, None)) => Login::begin(context, policy).await,
    };
    match redirect {
        Ok(redirect) => redirect.because(refusal, user),
        Err(refusal) => Answer::refusal(visit, refusal, user, &target),
    }
}

impl<'a> Check<'a> {
    async fn all(
        &mut self,
        policies: &[&'a Policy],
    ) -> Result<Admission, (Refusal, Option<&'a Policy>)> {
        for &policy in policies {
            let user = self.identify(policy).await.map_err(|refusal| (refusal, Some(policy)))?;
            policy.admit(self.user.insert(user)).map_err(|refusal| (refusal, Some(policy)))?;
        }
        if self.is_by_cookie && self.context.visit.is_forged() {
            return Err((Refusal::CROSS_ORIGIN, None));
        }
        self.admission(policies).ok_or((Refusal::INVALID, None))
    }

    /// The session comes first, since a page may send its backend a bearer token of its own.
    async fn identify(&mut self, policy: &'a Policy) -> Result<User, Refusal> {
        match (self.session(policy).await, self.context.visit.bearer_token()) {
            (Ok(session), _) => {
                self.is_by_cookie = true;
                Ok(session.user)
            }
            (Err(_), Some(token)) => {
                let (user, expiry) =
                    policy.client.bearer(token, &policy.audiences, &policy.shared.groups).await?;
                (self.is_by_token, self.until) = (true, self.until.min(expiry));
                Ok(user)
            }
            (Err(refusal), None) => Err(refusal),
        }
    }

    async fn session(&mut self, policy: &'a Policy) -> Result<Session, Refusal> {
        let (context, cookie, now) = (self.context, &*policy.client.cookie, self.context.keys.now);
        let renewed = self.renewed.iter().find(|(name, ..)| *name == cookie).map(|it| it.1.clone());
        let is_renewed = renewed.is_some();
        let mut session = renewed.map_or_else(|| Session::read(context, policy), Ok)?;
        if session.ends_at(policy) <= now {
            self.user = Some(session.user);
            return Err(Refusal::EXPIRED);
        }
        let mut next = session.renews_at(policy).unwrap_or(u64::MAX);
        if next <= now && !is_renewed {
            match Renewals::renew(policy, &session).await {
                Renewal::Renewed(new) => {
                    self.renewed.push((cookie, new.clone(), new.cookie(context, policy)?));
                    session = new;
                }
                Renewal::Ended => {
                    self.user = Some(session.user);
                    return Err(Refusal::REVOKED);
                }
                Renewal::Open => next = now + OPEN_RENEWAL_SECONDS,
            }
        }
        self.until = self.until.min(next).min(session.ends_at(policy));
        Ok(session)
    }

    /// Of the user as the innermost policy knows it.
    fn admission(&self, policies: &[&Policy]) -> Option<Admission> {
        let (Context { visit, origin, keys, .. }, user) = (self.context, self.user.as_ref()?);
        let client = &policies.last()?.client;
        let alike = policies.iter().filter(|policy| policy.client.cookie == client.cookie);
        let jwt = keys.sign(&Claims {
            iss: origin,
            aud: origin,
            iat: keys.now,
            exp: keys.now + JWT_SECONDS,
            sub: &user.subject,
            email: user.email.as_deref(),
            groups: alike.flat_map(|policy| policy.groups_of(user)).collect(),
            idp: &client.issuer.name,
            route: visit.found.map_or("", |found| &found.route.name),
        })?;
        let Self { is_by_cookie, is_by_token, until, .. } = *self;
        Some(Admission { user: user.clone(), jwt, is_by_cookie, is_by_token, until })
    }
}
