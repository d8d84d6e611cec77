//! An issuer's JWTs: their signatures, and the claims that every one must have.

use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, crypto, jwk::Jwk};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{Refusal, from_base64url};

/// For an issuer whose clock is ahead. An expiry gets none.
const SKEW_SECONDS: f64 = 60.0;
const MOST_KEYS: usize = 64;
/// Of a field that is kept. It is enough for RSA of 8,192 bits.
const FIELD_BYTES: usize = 2048;
/// For one token, which may have no key ID.
const MOST_TRIES: usize = 4;

const MALFORMED: Refusal = Refusal::unknown("the token is not a JWT");
const ALGORITHM: Refusal =
    Refusal::unknown("the token is not signed with a public key's algorithm");
const SIGNATURE: Refusal = Refusal::unknown("no key of the issuer has signed the token");
const ISSUER: Refusal = Refusal::unknown("the token is another issuer's");
const AUDIENCE: Refusal = Refusal::unknown("the token is for another audience");
const EXPIRED: Refusal = Refusal::unknown("the token has expired");
const EARLY: Refusal = Refusal::unknown("the token is not valid yet");
const EVENT: Refusal = Refusal::unknown("the token tells of an event, and stands for no user");

struct PublicKey {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

/// The keys of a JWKS that verify signatures. Any other is passed over (RFC 7517, 5).
#[derive(Deserialize)]
#[serde(from = "Jwks")]
pub(crate) struct KeySet(Vec<PublicKey>);

#[derive(Deserialize)]
struct Jwks {
    keys: Vec<Value>,
}

impl From<Jwks> for KeySet {
    fn from(jwks: Jwks) -> Self {
        let signing = jwks.keys.iter().filter(|key| key["use"].is_null() || key["use"] == "sig");
        let is_long = |field: &Value| field.as_str().is_some_and(|it| it.len() > FIELD_BYTES);
        let is_small =
            |key: &&Value| !["kid", "n", "e", "x", "y"].iter().any(|it| is_long(&key[it]));
        let keys = signing.filter(is_small).filter_map(|fields| {
            Some(PublicKey {
                id: fields["kid"].as_str().map(Into::into),
                algorithm: Option::deserialize(&fields["alg"]).ok()?,
                key: DecodingKey::from_jwk(&Jwk::deserialize(fields).ok()?).ok()?,
            })
        });
        Self(keys.filter(|it| it.key.family() != AlgorithmFamily::Hmac).take(MOST_KEYS).collect())
    }
}

pub(crate) struct Token<'a> {
    algorithm: Algorithm,
    key_id: Option<String>,
    signed: &'a str,
    payload: &'a str,
    signature: &'a str,
}

impl<'a> Token<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Header {
            alg: String,
            kid: Option<String>,
            crit: Option<IgnoredAny>,
        }
        let (signed, signature) = text.rsplit_once('.').ok_or(MALFORMED)?;
        let (header, payload) = signed.split_once('.').ok_or(MALFORMED)?;
        let header = from_base64url(header).and_then(|json| serde_json::from_slice(&json).ok());
        let Header { alg, kid, .. } =
            header.filter(|it: &Header| it.crit.is_none()).ok_or(MALFORMED)?;
        let algorithm = alg.parse().ok().filter(|_| !alg.starts_with("HS")).ok_or(ALGORITHM)?;
        Ok(Self { algorithm, key_id: kid, signed, payload, signature })
    }

    pub(crate) fn verify(&self, keys: &KeySet) -> Result<Claims, Refusal> {
        let fitting = keys.0.iter().filter(|it| {
            (self.key_id.is_none() || it.id == self.key_id)
                && it.algorithm.is_none_or(|own| own == self.algorithm)
                && it.key.family().algorithms().contains(&self.algorithm)
        });
        let has_signed = |it: &&PublicKey| {
            crypto::verify(self.signature, self.signed.as_bytes(), &it.key, self.algorithm)
                .unwrap_or(false)
        };
        fitting.take(MOST_TRIES).find(has_signed).ok_or(SIGNATURE)?;
        let claims =
            from_base64url(self.payload).and_then(|json| serde_json::from_slice(&json).ok());
        claims.filter(Value::is_object).map(Claims).ok_or(MALFORMED)
    }
}

/// Always an object.
pub(crate) struct Claims(pub(crate) Value);

impl Claims {
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0[name].as_str()
    }

    /// Of a claim that is one string or several. A name with dots may be a path through objects.
    pub(crate) fn texts(&self, name: &str) -> Option<Vec<&str>> {
        let nested = || name.split('.').try_fold(&self.0, |within, part| within.get(part));
        let value = self.0.get(name).or_else(nested)?;
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        Some(items.iter().filter_map(Value::as_str).collect())
    }

    /// Returns when the token expires.
    pub(crate) fn check(
        &self,
        issuer: &str,
        is_ours: impl Fn(&[&str]) -> bool,
        now: u64,
    ) -> Result<u64, Refusal> {
        let (time, now) = (|name: &str| self.0[name].as_f64(), now as f64);
        let expiry = time("exp").filter(|&expiry| now < expiry);
        let expiry = expiry.and_then(|it| std::time::Duration::try_from_secs_f64(it).ok());
        if self.text("iss") != Some(issuer) {
            Err(ISSUER)
        } else if !is_ours(&self.texts("aud").unwrap_or_default()) {
            Err(AUDIENCE)
        } else if ["nbf", "iat"].into_iter().filter_map(time).any(|at| at > now + SKEW_SECONDS) {
            Err(EARLY)
        } else if self.0.get("events").is_some() {
            Err(EVENT)
        } else {
            expiry.map(|expiry| expiry.as_secs()).ok_or(EXPIRED)
        }
    }
}
