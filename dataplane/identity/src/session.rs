//! A session, as its cookie has it.

use serde::{Deserialize, Serialize};
use tenbin_site::limits::SESSION_SECONDS;

use crate::{Refusal, cookies, policy::Policy, user::User, visit::Context};

pub(crate) const COOKIE: &str = "session-";

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Session {
    pub(crate) user: User,
    pub(crate) signed_in_at: u64,
    /// When the issuer last vouched for the user.
    pub(crate) confirmed_at: u64,
    /// Of the tokens that it gave then.
    pub(crate) tokens_expire_at: u64,
    pub(crate) refresh_token: Option<String>,
}

fn purpose(policy: &Policy) -> String {
    format!("session 1 {}", policy.client.cookie)
}

impl Session {
    /// It may have ended.
    pub(crate) fn read(context: &Context, policy: &Policy) -> Result<Self, Refusal> {
        let sealed = context.jar.get(&policy.client.cookie).ok_or(Refusal::NO_SESSION)?;
        context.keys.open(&purpose(policy), sealed).ok_or(Refusal::BAD_SESSION)
    }

    /// The value of a `Set-Cookie`. A refresh token that doesn't fit is left out.
    pub(crate) fn cookie(&self, context: &Context, policy: &Policy) -> Result<String, Refusal> {
        let sealed = context.keys.seal(&purpose(policy), self).ok_or(Refusal::INVALID)?;
        let cookie =
            context.jar.set(&policy.client.cookie, &sealed, policy.shared.longest_lifetime);
        if cookie.len() > cookies::MOST_BYTES && self.refresh_token.is_some() {
            return Self { refresh_token: None, ..self.clone() }.cookie(context, policy);
        }
        Ok(cookie)
    }

    /// Each policy has a lifetime of its own.
    pub(crate) fn ends_at(&self, policy: &Policy) -> u64 {
        (self.confirmed_at + policy.lifetime).min(self.signed_in_at + SESSION_SECONDS)
    }

    /// Early enough to ride out an issuer that is down.
    pub(crate) fn renews_at(&self, policy: &Policy) -> Option<u64> {
        let due = self.tokens_expire_at.min(self.confirmed_at + policy.lifetime / 2);
        self.refresh_token.as_ref().map(|_| due.max(self.confirmed_at + 1))
    }
}
