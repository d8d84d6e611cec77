//! A site as an issuer's client: which of the issuer's answers it takes, and for whom.

mod authorization;
mod back_channel;

use std::sync::Arc;

use serde_json::json;
use tenbin_site::{Identity, unix_seconds};
use tokio::sync::Semaphore;

pub(crate) use self::authorization::Authorization;
use self::{
    authorization::Template,
    back_channel::{BackChannel, Tokens},
};
use crate::{
    Refusal, base64url, fingerprint,
    issuer::{Issuer, Metadata, Sender},
    login::Secret,
    renewals::Renewals,
    session::{self, Session},
    token::Claims,
    user::{GroupLists, Reading, User},
};

/// Before a renewal that was left half done is tried again.
const RETRY_SECONDS: u64 = 30;

const NONCE: Refusal = Refusal::unknown("the token is for another sign-in");
const SUBJECT: Refusal = Refusal::unknown("the issuer speaks of another user");

pub(crate) struct Client {
    /// Of all its settings.
    pub(crate) id: [u8; 16],
    /// The name of its sessions' cookie.
    pub(crate) cookie: String,
    pub(crate) issuer: Arc<Issuer>,
    pub(crate) renewals: Renewals,
    pub(crate) authorization: Template,
    pub(crate) back_channel: BackChannel,
    client_id: String,
    reading: Reading,
}

impl Client {
    /// Policies share a session only if they believe the same about the same issuer. A new secret
    /// signs nobody out.
    pub(crate) fn cookie_of(own: &Identity) -> String {
        let reading = (&own.scopes, &own.parameters, &own.groups_claim, own.assume_verified_emails);
        let settings = (
            &own.issuer,
            &own.client_id,
            own.ca.as_deref().map(tenbin_site::pem::certificates),
            reading,
        );
        format!("{}{}", session::COOKIE, base64url(fingerprint::<12>(settings)))
    }

    pub(crate) fn id_of(own: &Identity) -> [u8; 16] {
        fingerprint((Self::cookie_of(own), own.client_secret.as_ref().map(|it| it.0.trim())))
    }

    /// `room` is for its renewals.
    pub(crate) fn new(own: &Identity, issuer: Arc<Issuer>, room: Arc<Semaphore>) -> Self {
        Self {
            id: Self::id_of(own),
            cookie: Self::cookie_of(own),
            authorization: Template::new(own),
            back_channel: BackChannel::new(own, issuer.clone()),
            issuer,
            renewals: Renewals::new(room),
            client_id: own.client_id.clone(),
            reading: Reading {
                groups_claim: own.groups_claim.clone().unwrap_or("groups".into()),
                assumes_verified: own.assume_verified_emails,
            },
        }
    }

    /// The claims of an ID token (OpenID Connect Core, 3.1.3.7), and its expiry.
    async fn id_token(&self, token: &str) -> Result<(Claims, u64), Refusal> {
        let (claims, own) = (self.issuer.verify(token, Sender::Issuer).await?, &*self.client_id);
        let is_ours = |all: &[&str]| {
            all.contains(&own) && claims.text("azp").map_or(all.len() == 1, |party| party == own)
        };
        let expiry = claims.check(&self.issuer.name, is_ours, unix_seconds())?;
        Ok((claims, expiry))
    }

    /// Asks UserInfo for what the ID token lacks. In the code flow, that may be all but the subject.
    async fn complete(
        &self,
        metadata: &Metadata,
        tokens: &Tokens,
        claims: &mut Claims,
        lists: &GroupLists,
    ) -> Result<(), Refusal> {
        let has_email = claims.text("email").is_some()
            && (self.reading.assumes_verified || !claims.0["email_verified"].is_null());
        let has_groups = lists.is_empty() || claims.texts(&self.reading.groups_claim).is_some();
        let Some(url) = metadata.userinfo.as_ref().filter(|_| !(has_email && has_groups)) else {
            return Ok(());
        };
        let token = &tokens.access_token;
        let reply =
            self.issuer.fetcher.send(url, |http| http.get(url.clone()).bearer_auth(token)).await;
        let mut more: serde_json::Map<_, _> =
            self.issuer.note(reply.and_then(|reply| reply.json()))?;
        if more.get("sub") != claims.0.get("sub") {
            return Err(SUBJECT);
        }
        // An address and the word that it is verified must come from one source.
        if claims.text("email").is_none() {
            claims.0["email"] = more.remove("email").unwrap_or_default();
            claims.0["email_verified"] = more.remove("email_verified").unwrap_or_default();
        } else if more.get("email") != claims.0.get("email") {
            more.remove("email_verified");
        }
        for (name, value) in more {
            if claims.0[&name].is_null() {
                claims.0[name] = value;
            }
        }
        Ok(())
    }

    pub(crate) async fn sign_in(
        &self,
        (code, redirect_uri): (&str, &str),
        secret: &Secret<'_>,
        lists: &GroupLists,
    ) -> Result<Session, Refusal> {
        let metadata = &self.issuer.known().await?.metadata;
        let _turn = self.issuer.fetcher.limits.begin_sign_in().await.ok_or(Refusal::UNREACHABLE)?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", &secret.verifier()),
        ];
        let tokens = self.back_channel.redeem(metadata, &form).await?.ok_or(Refusal::BAD_CODE)?;
        let (mut claims, expiry) =
            self.id_token(tokens.id_token.as_ref().ok_or(Refusal::BAD_ANSWER)?).await?;
        if claims.text("nonce") != Some(&secret.nonce()) {
            return Err(NONCE);
        }
        self.complete(metadata, &tokens, &mut claims, lists).await?;
        let (user, now) = (User::new(&claims, &self.reading, lists)?, unix_seconds());
        let tokens_expire_at = tokens.expiry(now).min(expiry);
        Ok(Session {
            user,
            signed_in_at: now,
            confirmed_at: now,
            tokens_expire_at,
            refresh_token: tokens.refresh_token(),
        })
    }

    /// `Ok(None)` if the session is over. An error is no word on it.
    pub(crate) async fn renew(
        &self,
        old: Session,
        lists: &GroupLists,
    ) -> Result<Option<Session>, Refusal> {
        let metadata = &self.issuer.known().await?.metadata;
        let token = old.refresh_token.as_deref().unwrap_or_default();
        let form = [("grant_type", "refresh_token"), ("refresh_token", token)];
        let Some(tokens) = self.back_channel.redeem(metadata, &form).await? else {
            return Ok(None);
        };
        let confirmed = self.confirm(metadata, &tokens, &old.user, lists).await;
        let (now, refresh_token) = (unix_seconds(), tokens.refresh_token().or(old.refresh_token));
        Ok(match confirmed {
            Ok((user, expiry)) => {
                let tokens_expire_at = tokens.expiry(now).min(expiry);
                Some(Session { user, confirmed_at: now, tokens_expire_at, refresh_token, ..old })
            }
            // The old refresh token may be spent, so the new one is kept.
            Err(refusal) if refusal.status.is_server_error() => {
                Some(Session { tokens_expire_at: now + RETRY_SECONDS, refresh_token, ..old })
            }
            Err(_) => None,
        })
    }

    /// The user as the issuer has it now (OpenID Connect Core, 12.2), and until when.
    async fn confirm(
        &self,
        metadata: &Metadata,
        tokens: &Tokens,
        old: &User,
        lists: &GroupLists,
    ) -> Result<(User, u64), Refusal> {
        let (mut claims, expiry) = match &tokens.id_token {
            Some(token) => self.id_token(token).await?,
            None if metadata.userinfo.is_none() => return Ok((old.clone(), u64::MAX)),
            None => (Claims(json!({"sub": old.subject})), u64::MAX),
        };
        if claims.text("sub") != Some(&old.subject) {
            return Err(SUBJECT);
        }
        self.complete(metadata, tokens, &mut claims, lists).await?;
        let mut user = User::new(&claims, &self.reading, lists)?;
        user.check_verified()?;
        // Only ID tokens may have the groups, and then it takes a sign-in to learn them.
        if tokens.id_token.is_none()
            && claims.texts(&self.reading.groups_claim).is_none()
            && !old.groups.is_empty()
        {
            user.chosen_for = Some([0; 8]);
        }
        Ok((user, expiry))
    }

    /// Whom a bearer token stands for, and until when.
    pub(crate) async fn bearer(
        &self,
        token: &str,
        audiences: &[String],
        lists: &GroupLists,
    ) -> Result<(User, u64), Refusal> {
        let claims = self.issuer.verify(token, Sender::Stranger).await?;
        let is_ours =
            |all: &[&str]| audiences.iter().chain([&self.client_id]).any(|it| all.contains(&&**it));
        let expiry = claims.check(&self.issuer.name, is_ours, unix_seconds())?;
        Ok((User::new(&claims, &self.reading, lists)?, expiry))
    }
}
