//! Sign-in with OpenID Connect. A proxy keeps nothing of a session but a cache: all is in the cookie.
//!
//! A site's [`Guard`] gives each [`Visit`] a [`Verdict`]. Whatever goes wrong is a [`Refusal`].
//!
//! | Module | Has |
//! |---|---|
//! | `issuer` | An issuer's metadata and keys, and the only I/O |
//! | `token`, `user` | What a token must be like, and whom it stands for |
//! | `client`, `renewals` | The code flow, and refresh tokens |
//! | `cookies`, `keys`, `session`, `login` | What the browser keeps, and how it is sealed |
//! | `policy`, `guard` | A site's policies, ready for use |
//! | `admit`, `admission`, `endpoints` | A request's fate, and the paths under `/.tenbin/` |
//! | `refusal`, `answer` | What the proxy says itself |

mod admission;
mod admit;
mod answer;
mod client;
mod cookies;
mod endpoints;
mod guard;
mod issuer;
mod keys;
mod login;
mod policy;
mod refusal;
mod renewals;
mod session;
mod token;
mod user;
mod visit;

pub use self::{
    admission::{Admission, Admissions},
    answer::Answer,
    cookies::Cookies,
    guard::{Guard, Verdict},
    refusal::Refusal,
    visit::Visit,
};

/// The start of a SHA-256 of some settings or text.
fn fingerprint<const N: usize>(of: impl serde::Serialize) -> [u8; N] {
    use sha2::{Digest, Sha256};
    let hash = Sha256::digest(serde_json::to_vec(&of).expect("plain data"));
    std::array::from_fn(|index| hash[index])
}

fn base64url(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, bytes)
}

fn from_base64url(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, text).ok()
}
