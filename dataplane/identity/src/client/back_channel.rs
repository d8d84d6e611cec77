//! The requests that carry the client's secret: for tokens, and to revoke one.

use std::sync::Arc;

use form_urlencoded::{Serializer, byte_serialize};
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::Value;
use tenbin_site::{Identity, Key};
use url::Url;

use crate::{
    Refusal, cookies,
    issuer::{Issuer, Metadata, Reply, Trouble},
};

/// For tokens that don't say when they expire.
const TOKEN_SECONDS: u64 = 3600;

pub(crate) struct BackChannel {
    issuer: Arc<Issuer>,
    client_id: String,
    secret: Key,
}

#[derive(Deserialize)]
pub(super) struct Tokens {
    pub(super) id_token: Option<String>,
    pub(super) access_token: String,
    refresh_token: Option<String>,
    #[serde(default)]
    expires_in: Value,
}

impl Tokens {
    /// One that no cookie could hold is not kept in memory either.
    pub(super) fn refresh_token(&self) -> Option<String> {
        self.refresh_token.as_ref().filter(|it| it.len() < cookies::MOST_BYTES).cloned()
    }

    pub(super) fn expiry(&self, now: u64) -> u64 {
        now.saturating_add(self.expires_in.as_u64().unwrap_or(TOKEN_SECONDS))
    }
}

impl BackChannel {
    pub(super) fn new(own: &Identity, issuer: Arc<Issuer>) -> Self {
        let secret = Key(own.client_secret.as_ref().map_or("", |secret| secret.0.trim()).into());
        Self { issuer, client_id: own.client_id.clone(), secret }
    }

    /// With the client's credentials.
    async fn post(
        &self,
        metadata: &Metadata,
        url: &Url,
        form: &[(&str, &str)],
    ) -> Result<Reply, Trouble> {
        let credentials = [("client_id", &*self.client_id), ("client_secret", &self.secret.0)];
        let posted = credentials.iter().filter(|_| metadata.wants_secret_posted);
        let body = Serializer::new(String::new()).extend_pairs(form.iter().chain(posted)).finish();
        // Each is escaped first (RFC 6749, 2.3.1).
        let [id, secret] =
            credentials.map(|(_, it)| byte_serialize(it.as_bytes()).collect::<String>());
        let request = |http: &reqwest::Client| {
            let post =
                http.post(url.clone()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            if metadata.wants_secret_posted { post } else { post.basic_auth(id, Some(secret)) }
                .body(body)
        };
        self.issuer.fetcher.send(url, request).await
    }

    /// `None` if the issuer refuses the code or the refresh token.
    pub(super) async fn redeem(
        &self,
        metadata: &Metadata,
        form: &[(&str, &str)],
    ) -> Result<Option<Tokens>, Refusal> {
        let redeemed = self.post(metadata, &metadata.token, form).await.and_then(|reply| {
            let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
            match body["error"].as_str().filter(|_| matches!(reply.status.as_u16(), 400..=403)) {
                Some("invalid_client" | "unauthorized_client") => Err(reply
                    .trouble(Refusal::BAD_CLIENT, "refuses the client; check its ID and secret")),
                Some("temporarily_unavailable" | "server_error") | None => reply.json().map(Some),
                Some(_) => Ok(None),
            }
        });
        self.issuer.note(redeemed)
    }

    /// So that a copy of the cookie ends at its next renewal (RFC 7009).
    pub(crate) async fn revoke(&self, token: &str) -> Option<()> {
        let metadata = &self.issuer.known().await.ok()?.metadata;
        let form = [("token", token), ("token_type_hint", "refresh_token")];
        self.post(metadata, metadata.revocation.as_ref()?, &form).await.ok().map(drop)
    }
}
