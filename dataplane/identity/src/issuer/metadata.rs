//! What an issuer says of itself (OpenID Connect Discovery).

use serde::Deserialize;
use url::Url;

use super::{Fetcher, Trouble, fetch::checked_url};
use crate::Refusal;

#[derive(Deserialize)]
struct Document {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    revocation_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

pub(crate) struct Metadata {
    pub(crate) authorization: Url,
    pub(crate) token: Url,
    pub(crate) jwks: Url,
    pub(crate) userinfo: Option<Url>,
    pub(crate) revocation: Option<Url>,
    pub(crate) has_groups_scope: bool,
    /// It takes the client's secret only in the body.
    pub(crate) wants_secret_posted: bool,
    /// Its redirects have `iss` (RFC 9207).
    pub(crate) names_itself: bool,
}

impl Metadata {
    pub(super) async fn fetch(fetcher: &Fetcher, issuer: &str) -> Result<Self, Trouble> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let document: Document = fetcher.get(&checked_url("the issuer", &url)?).await?;
        if document.issuer != issuer {
            let own: String = document.issuer.chars().take(200).collect();
            let why = format!("the issuer calls itself {own:?}, and `issuer` must be just that");
            return Err(Trouble(Refusal::BAD_ANSWER, why));
        }
        let has = |list: &Option<Vec<String>>, name| list.iter().flatten().any(|it| it == name);
        let optional =
            |what, url: Option<String>| url.map(|url| checked_url(what, &url)).transpose();
        let methods = &document.token_endpoint_auth_methods_supported;
        Ok(Self {
            authorization: checked_url("authorization_endpoint", &document.authorization_endpoint)?,
            token: checked_url("token_endpoint", &document.token_endpoint)?,
            jwks: checked_url("jwks_uri", &document.jwks_uri)?,
            userinfo: optional("userinfo_endpoint", document.userinfo_endpoint)?,
            revocation: optional("revocation_endpoint", document.revocation_endpoint)?,
            has_groups_scope: has(&document.scopes_supported, "groups"),
            wants_secret_posted: has(methods, "client_secret_post")
                && !has(methods, "client_secret_basic"),
            names_itself: document.authorization_response_iss_parameter_supported == Some(true),
        })
    }
}
