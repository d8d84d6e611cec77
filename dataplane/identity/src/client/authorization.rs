//! The request that a browser takes to the issuer.

use std::collections::BTreeMap;

use tenbin_site::Identity;
use url::Url;

use crate::issuer::Metadata;

/// What every one of a client's has.
pub(crate) struct Template {
    client_id: String,
    scopes: Option<Vec<String>>,
    parameters: BTreeMap<String, String>,
}

/// What one sign-in adds.
pub(crate) struct Authorization<'a> {
    pub(crate) redirect_uri: &'a str,
    pub(crate) state: &'a str,
    pub(crate) nonce: &'a str,
    pub(crate) challenge: &'a str,
    pub(crate) wants_groups: bool,
    pub(crate) asks_again: bool,
}

impl Template {
    pub(super) fn new(own: &Identity) -> Self {
        Self {
            client_id: own.client_id.clone(),
            scopes: own.scopes.clone(),
            parameters: own.parameters.clone(),
        }
    }

    pub(crate) fn url(&self, metadata: &Metadata, asked: &Authorization) -> Url {
        let mut scopes = vec!["openid"];
        match &self.scopes {
            Some(own) => scopes.extend(own.iter().map(String::as_str).filter(|&it| it != "openid")),
            None if asked.wants_groups && metadata.has_groups_scope => {
                scopes.extend(["email", "groups"])
            }
            None => scopes.push("email"),
        }
        let mut more = self.parameters.clone();
        if asked.asks_again {
            let prompt = more.entry("prompt".into()).or_default();
            if !prompt.contains("login") && !prompt.contains("select_account") {
                *prompt = format!("login {prompt}").trim_end().into();
            }
        }
        let mut url = metadata.authorization.clone();
        url.query_pairs_mut().extend_pairs(more).extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", asked.redirect_uri),
            ("scope", &scopes.join(" ")),
            ("state", asked.state),
            ("nonce", asked.nonce),
            ("code_challenge", asked.challenge),
            ("code_challenge_method", "S256"),
        ]);
        url
    }
}
