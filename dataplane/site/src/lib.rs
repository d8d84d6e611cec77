//! A site is everything that a proxy serves for one Gateway: its types, validation and digest.

pub mod acme;
mod blank_keys;
mod digest;
mod document;
mod duration;
mod filter;
pub mod hostname;
mod identity;
pub mod limits;
mod matches;
mod pattern;
pub mod pem;
mod read;
mod session_keys;
mod tls;
mod validate;

pub use tenbin_slice::{Invalid, ReadError, Warning};

pub use self::{
    digest::Digest,
    document::{
        Backend, BackendProtocol, Listener, Patch, Protocol, Route, Rule, Site, Sites, Timeouts,
    },
    duration::Duration,
    filter::{
        Cors, Filter, FilterKind, Fraction, Header, HeaderModifier, Mirror, PathModifier,
        PathModifierKind, Redirect, Rewrite, Scheme,
    },
    identity::{Allow, Guarded, Identity, IssuerNetworks, issuer_url, literal_address},
    limits::Limits,
    matches::{GrpcMatch, Match, MatchKind, PathKind, PathMatch, ValueMatch},
    pattern::{Compiled, Pattern, Patterns},
    session_keys::{KeyRing, SessionKey, unix_seconds},
    tls::{AltName, BackendTls, Certificate, ClientCertificates, Key},
};

/// What a proxy answers to a PROXY header with the command LOCAL, and beside its metrics: 200 while
/// it has its sites and is not stopping, and otherwise 503.
pub const HEALTH_PATH: &str = "/healthz";
