//! What is made with a site's session keys: sealed values, and the JWTs that backends get.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    agreement::{self, ECDH_P256},
    hkdf::{HKDF_SHA256, Salt},
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tenbin_site::SessionKey;

use crate::{base64url, fingerprint, from_base64url};

const SALT_BYTES: usize = 24;

pub(crate) struct Keys<'a> {
    pub(crate) all: std::borrow::Cow<'a, [SessionKey]>,
    pub(crate) site: &'a str,
    /// A sealed value opens only for this host, and with TLS or without. A cookie knows no port.
    pub(crate) place: (&'a str, bool),
    pub(crate) now: u64,
}

impl Keys<'_> {
    fn derive(&self, key: &SessionKey, salt: &[u8], purpose: &str) -> Option<[u8; 32]> {
        let (info, mut derived) = ([purpose.as_bytes(), b"\0", self.site.as_bytes()], [0; 32]);
        let secret = Salt::new(HKDF_SHA256, salt).extract(key.bytes());
        secret.expand(&info, HKDF_SHA256).ok()?.fill(&mut derived).ok().map(|()| derived)
    }

    /// Anyone can have values sealed without end, so each gets a key of its own and needs no nonce.
    fn cipher(&self, key: &SessionKey, salt: &[u8], purpose: &str) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&AES_256_GCM, &self.derive(key, salt, purpose)?).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
    }

    fn binding(&self) -> Aad<Vec<u8>> {
        let (host, is_secure) = self.place;
        Aad::from([&[is_secure.into()], host.as_bytes()].concat())
    }

    /// `purpose` also names the value's format, with its version.
    pub(crate) fn seal(&self, purpose: &str, value: &impl Serialize) -> Option<String> {
        let (salt, mut bytes) =
            (rand::random::<[u8; SALT_BYTES]>(), postcard::to_stdvec(value).ok()?);
        let (key, nonce) =
            self.cipher(SessionKey::current(&self.all, self.now)?, &salt, purpose)?;
        key.seal_in_place_append_tag(nonce, self.binding(), &mut bytes).ok()?;
        Some(base64url([&salt, &bytes[..]].concat()))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        let bytes = from_base64url(sealed)?;
        let (salt, sealed) = bytes.split_at_checked(SALT_BYTES)?;
        self.all.iter().rev().find_map(|key| {
            let ((key, nonce), mut copy) = (self.cipher(key, salt, purpose)?, sealed.to_vec());
            postcard::from_bytes(key.open_in_place(nonce, self.binding(), &mut copy).ok()?).ok()
        })
    }

    /// A P-256 key and its public point. One number in 2^32 is no key, and then the next is tried.
    fn signing_key(&self, key: &SessionKey) -> Option<([u8; 32], Vec<u8>)> {
        (0..4).find_map(|attempt| {
            let scalar = self.derive(key, &[attempt], "ES256 1")?;
            let private = agreement::PrivateKey::from_private_key(&ECDH_P256, &scalar).ok()?;
            Some((scalar, private.compute_public_key().ok()?.as_ref().to_vec()))
        })
    }

    pub(crate) fn sign(&self, claims: &impl Serialize) -> Option<String> {
        let (scalar, point) = self.signing_key(SessionKey::current(&self.all, self.now)?)?;
        let pair = EcdsaKeyPair::from_private_key_and_public_key(
            &ECDSA_P256_SHA256_FIXED_SIGNING,
            &scalar,
            &point,
        );
        let header = json!({"alg": "ES256", "kid": key_id(&point)}).to_string();
        let signed =
            format!("{}.{}", base64url(header), base64url(serde_json::to_vec(claims).ok()?));
        let signature = pair.ok()?.sign(&SystemRandom::new(), signed.as_bytes()).ok()?;
        Some(format!("{signed}.{}", base64url(signature)))
    }

    /// With those that will sign, and those that did.
    pub(crate) fn jwks(&self) -> Value {
        let keys = self.all.iter().filter_map(|key| self.signing_key(key)).map(|(_, point)| {
            let (x, y) = point[1..].split_at(32);
            json!({
                "kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig",
                "kid": key_id(&point), "x": base64url(x), "y": base64url(y),
            })
        });
        json!({"keys": keys.collect::<Value>()})
    }
}

fn key_id(point: &[u8]) -> String {
    base64url(fingerprint::<6>(point))
}
