//! An issuer that can be made to misbehave, as no certified one will.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use aws_lc_rs::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use tenbin_site::unix_seconds;

use crate::rig::{Backend, Message, Peer, Rig};

pub(super) const SECRET: &str = "s3cret: of+the/client";

pub(super) struct Issuer {
    pub(super) url: String,
    pub(super) server: Backend,
    state: Arc<Mutex<State>>,
}

pub(super) struct State {
    pub(super) metadata: Value,
    key: (usize, EcdsaKeyPair),
    /// By code: the authorization request, and the claims.
    codes: HashMap<String, (HashMap<String, String>, Value)>,
    /// The claims of each refresh token that is still good.
    pub(super) grants: HashMap<String, Value>,
    /// What is merged into each answer of the token endpoint.
    pub(super) extras: Value,
    pub(super) has_refresh_tokens: bool,
    pub(super) userinfo: Value,
    pub(super) is_down: bool,
    /// It answers no request whose target or body has this.
    pub(super) ignores: Option<&'static str>,
    /// Every code and token that it has made.
    pub(super) secrets: Vec<String>,
}

pub(super) fn base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub(super) fn query_of(url: &str) -> HashMap<String, String> {
    form_urlencoded::parse(url.split_once('?').unwrap().1.as_bytes()).into_owned().collect()
}

/// A null takes a field out.
pub(super) fn merged(mut base: Value, changes: &Value) -> Value {
    changes.as_object().into_iter().flatten().for_each(|(name, value)| base[name] = value.clone());
    base.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    base
}

fn new_key() -> EcdsaKeyPair {
    EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap()
}

impl State {
    pub(super) fn rotate(&mut self) {
        self.key = (self.key.0 + 1, new_key());
    }

    /// The claim `header` changes the header, and with `forged` a stranger's key signs.
    pub(super) fn token(&mut self, claims: &Value) -> String {
        let header =
            merged(json!({"alg": "ES256", "kid": self.key.0.to_string()}), &claims["header"]);
        let usual = json!({"iss": self.metadata["issuer"], "aud": "wiki", "iat": unix_seconds(), "exp": unix_seconds() + 3600});
        let signed =
            [&header, &merged(usual, claims)].map(|part| base64url(part.to_string())).join(".");
        let stranger = new_key();
        let key = if claims["forged"] == true { &stranger } else { &self.key.1 };
        let signature = base64url(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap());
        self.secrets.push(signature.clone());
        format!("{signed}.{}", if header["alg"] == "none" { "" } else { &signature })
    }

    fn random(&mut self) -> String {
        self.secrets.push(base64url(rand::random::<[u8; 16]>()));
        self.secrets.last().unwrap().clone()
    }

    fn redeem(&mut self, request: &Message) -> Result<Value, &'static str> {
        let form = query_of(&format!("?{}", request.text()));
        let basic = format!("Basic {}", BASE64_STANDARD.encode("wiki:s3cret%3A+of%2Bthe%2Fclient"));
        let is_posted =
            self.metadata["token_endpoint_auth_methods_supported"] == json!(["client_secret_post"]);
        let (posted, header) =
            (form.get("client_secret").map(String::as_str), request.header("authorization"));
        if (posted, &*header) != if is_posted { (Some(SECRET), "") } else { (None, &basic) } {
            return Err("invalid_client");
        }
        let claims = match form.get("code") {
            Some(code) => {
                let (asked, claims) = self.codes.remove(code).ok_or("invalid_grant")?;
                let challenge = base64url(digest(&SHA256, form["code_verifier"].as_bytes()));
                let fits = asked["code_challenge"] == challenge
                    && asked["redirect_uri"] == form["redirect_uri"];
                fits.then(|| merged(json!({"nonce": asked["nonce"]}), &claims))
                    .ok_or("invalid_grant")?
            }
            None => self.grants.remove(&form["refresh_token"]).ok_or("invalid_grant")?,
        };
        let refresh_token = self.has_refresh_tokens.then(|| self.random());
        self.grants.extend(refresh_token.clone().map(|token| (token, claims.clone())));
        let tokens = json!({"id_token": self.token(&claims), "access_token": self.random(), "refresh_token": refresh_token});
        Ok(merged(tokens, &self.extras))
    }

    fn answer(&mut self, peer: &mut Peer, request: &Message) {
        if self.ignores.is_some_and(|it| (request.text() + request.target()).contains(it)) {
            return;
        }
        let (status, body) = match request.target() {
            _ if self.is_down => (503, Value::Null),
            "/.well-known/openid-configuration" => (200, self.metadata.clone()),
            "/jwks" => {
                let (x, y) = self.key.1.public_key().as_ref()[1..].split_at(32);
                let ours = json!({"kty": "EC", "crv": "P-256", "kid": self.key.0.to_string(), "x": base64url(x), "y": base64url(y)});
                (
                    200,
                    json!({"keys": [{"kty": "oct", "k": "c2VjcmV0", "kid": "0"}, {"kty": "new"}, ours]}),
                )
            }
            "/token" => self
                .redeem(request)
                .map_or_else(|error| (400, json!({"error": error})), |it| (200, it)),
            "/userinfo" => (200, self.userinfo.clone()),
            other => {
                let to = &query_of(other)["to"];
                peer.send(format!("HTTP/1.1 302 X\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n"));
                return;
            }
        };
        peer.answer(status, &body.to_string());
    }
}

impl Issuer {
    pub(super) fn start(rig: &Rig) -> Self {
        let server = Backend::absent();
        let url = format!("https://{}", server.address);
        rig.certificate("issuer", &server.address.ip().to_string());
        let metadata = json!({
            "issuer": url, "authorization_endpoint": format!("{url}/authorize?tenant=1"),
            "token_endpoint": format!("{url}/token"), "jwks_uri": format!("{url}/jwks"),
            "scopes_supported": ["openid", "email", "groups"],
            "authorization_response_iss_parameter_supported": true,
        });
        let (codes, grants, extras, userinfo, secrets) = Default::default();
        let state = State {
            metadata,
            key: (0, new_key()),
            codes,
            grants,
            extras,
            has_refresh_tokens: false,
            userinfo,
            is_down: false,
            ignores: None,
            secrets,
        };
        let (state, tls) = (Arc::new(Mutex::new(state)), Some(rig.server_config("issuer", false)));
        let shared = state.clone();
        let server = server.answering(tls, move |peer, request| {
            (shared.lock().unwrap().answer(peer, request), true).1
        });
        Self { url, server, state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn calls(&self, target: &str) -> usize {
        self.server.targets().iter().filter(|it| *it == target).count()
    }

    /// Signs somebody in at the URL that a proxy has redirected to, and returns the callback's target.
    pub(super) fn authorize(&self, url: &str, claims: &Value) -> String {
        assert!(url.starts_with(&format!("{}/authorize?tenant=1&", self.url)), "{url:?}");
        let (asked, mut state) = (query_of(url), self.state());
        assert_eq!(
            [&*asked["response_type"], &asked["code_challenge_method"], &asked["client_id"]],
            ["code", "S256", "wiki"]
        );
        let (code, mut query) = (state.random(), form_urlencoded::Serializer::new(String::new()));
        query.extend_pairs([("code", &code), ("state", &asked["state"]), ("iss", &self.url)]);
        state.codes.insert(code, (asked, claims.clone()));
        format!("/.tenbin/callback?{}", query.finish())
    }
}
