//! A sign-in that is under way. Its `state` is sealed, and holds only with a cookie of its own, so
//! any proxy can finish it and any number of tabs can each have one.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Answer, Refusal, base64url, client::Authorization, policy::Policy, visit::Context};

pub(crate) const COOKIE: &str = "login-";
/// It has the next sign-in ask who the user is, though the issuer may still know.
pub(crate) const SIGNED_OUT: &str = "signed-out";
const PURPOSE: &str = "login 1";
const SECONDS: u64 = 1800;
/// In one browser. The oldest give way.
const MOST_AT_ONCE: usize = 32;
/// The issuer gets it in a URL.
const TARGET_BYTES: usize = 2000;

#[derive(Deserialize, Serialize)]
pub(crate) struct Login {
    pub(crate) client: [u8; 16],
    /// Of the secret in its cookie.
    binding: [u8; 16],
    expires_at: u64,
    /// A normalised path, and perhaps a query.
    pub(crate) target: String,
}

/// Known only to the browser that began the sign-in, and never in a URL.
pub(crate) struct Secret<'a>(&'a str);

impl Secret<'_> {
    fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new_with_prefix(purpose).chain_update(self.0).finalize().into()
    }

    fn binding(&self) -> [u8; 16] {
        let hash = self.derive("state ");
        std::array::from_fn(|index| hash[index])
    }

    pub(crate) fn nonce(&self) -> String {
        base64url(self.derive("nonce "))
    }

    /// PKCE's (RFC 7636).
    pub(crate) fn verifier(&self) -> String {
        base64url(self.derive("verifier "))
    }
}

impl Login {
    /// The redirect to the issuer.
    pub(crate) async fn begin(context: &Context<'_>, policy: &Policy) -> Result<Answer, Refusal> {
        let (known, jar) = (policy.client.issuer.known().await?, context.jar);
        let random = base64url(rand::random::<[u8; 32]>());
        let (secret, targets) =
            (Secret(&random), [&context.target(), context.visit.request.path()]);
        let login = Self {
            client: policy.client.id,
            binding: secret.binding(),
            expires_at: context.keys.now + SECONDS,
            target: targets.into_iter().find(|it| it.len() <= TARGET_BYTES).unwrap_or("/").into(),
        };
        let authorization = Authorization {
            redirect_uri: &context.callback(),
            state: &context.keys.seal(PURPOSE, &login).ok_or(Refusal::INVALID)?,
            nonce: &secret.nonce(),
            challenge: &base64url(Sha256::digest(secret.verifier())),
            wants_groups: !policy.shared.groups.is_empty(),
            asks_again: jar.get(SIGNED_OUT).is_some(),
        };
        let url = policy.client.authorization.url(&known.metadata, &authorization);
        let others: Vec<_> = jar.all().filter(|(name, _)| name.starts_with(COOKIE)).collect();
        let oldest = others.iter().take((others.len() + 1).saturating_sub(MOST_AT_ONCE));
        let cookies = oldest.take(MOST_AT_ONCE).map(|(name, _)| jar.clear(name));
        Ok(Answer::redirect(url.as_str()).with_cookies(cookies.chain([jar.set(
            &login.cookie(),
            &random,
            SECONDS,
        )])))
    }

    pub(crate) fn open(context: &Context, state: &str) -> Option<Self> {
        context.keys.open(PURPOSE, state)
    }

    pub(crate) fn cookie(&self) -> String {
        format!("{COOKIE}{}", base64url(&self.binding[..6]))
    }

    /// `None` unless this browser began it, and not too long ago.
    pub(crate) fn secret<'a>(&self, context: &Context<'a>) -> Option<Secret<'a>> {
        let secret = Secret(context.jar.get(&self.cookie())?);
        (secret.binding() == self.binding && context.keys.now < self.expires_at).then_some(secret)
    }
}
