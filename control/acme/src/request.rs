//! What the host asks for each name, and what it is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tenbin_site::{Certificate, acme::Challenge, unix_seconds};

use crate::{Authority, record};

/// A certificate is its tenant's, whichever of the tenant's sites asks for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Subject {
    pub tenant: String,
    pub hostname: String,
}

pub type CertificateRequests = Arc<BTreeMap<Subject, CertificateRequest>>;

#[derive(Clone, Debug, PartialEq)]
pub struct CertificateRequest {
    pub authority: Arc<Authority>,
    /// Whose allowance its orders come out of.
    pub payer: String,
    /// It is under the domain that all tenants share.
    pub is_shared: bool,
    pub addresses: Addresses,
    /// Why no challenge could be answered just now.
    pub obstacle: Option<String>,
    /// The token of the challenge that every proxy has.
    pub published: Option<String>,
}

/// Where a name must point.
#[derive(Clone, Debug, PartialEq)]
pub struct Addresses {
    pub listed: BTreeSet<IpAddr>,
    /// Any of this machine's own will do too.
    pub has_this_machine: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// It may have expired.
    pub certificate: Option<Certificate>,
    pub challenge: Option<Challenge>,
    pub state: State,
}

impl Report {
    /// What to add to its state when that is not `Issued`.
    pub fn last_certificate(&self) -> String {
        let expiry = self.certificate.as_ref().and_then(record::expiry);
        let words = |at| format!(" (its last certificate is valid until {})", time(&at));
        expiry.map(words).unwrap_or_default()
    }
}

fn time(&at: &u64) -> impl fmt::Display + use<> {
    // The last second that RFC 3339 can write.
    let since_1970 = Duration::from_secs(at.min(253_402_300_799));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_1970)
}

/// With when to look again.
pub(crate) type StateUntil = (State, u64);

/// After the store has failed.
pub(crate) fn unstored(error: anyhow::Error) -> StateUntil {
    (State::Waiting(format!("{error:#}")), unix_seconds() + 5)
}

/// Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, strum::IntoStaticStr)]
pub enum State {
    /// No request for it has been looked at.
    #[default]
    Pending,
    /// For the request's obstacle.
    #[strum(to_string = "Pending")]
    Waiting(String),
    /// With an address of the name's that is not ours, or why it has none.
    #[strum(to_string = "DNSNotReady")]
    PointsElsewhere(IpAddr),
    #[strum(to_string = "DNSNotReady")]
    Unresolved(String),
    /// Why its CAA records keep the authority out.
    #[strum(to_string = "CAAForbids")]
    Forbidden(String),
    AllowanceUsed {
        until: u64,
    },
    Ordering,
    Failed {
        why: String,
        retry_at: u64,
    },
    Issued {
        expires_at: u64,
        renews_at: u64,
    },
}

impl State {
    /// One word, for a condition or a metric.
    pub fn reason(&self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("it is about to be looked at"),
            Self::Waiting(why) => f.write_str(why),
            Self::PointsElsewhere(address) => {
                write!(f, "it points to {address}, so no order is placed")
            }
            Self::Unresolved(why) | Self::Forbidden(why) => {
                write!(f, "{why}, so no order is placed")
            }
            Self::AllowanceUsed { until } => {
                write!(f, "the allowance of orders is used up until {}", time(until))
            }
            Self::Ordering => f.write_str("an order is under way"),
            Self::Failed { why, retry_at } => {
                write!(f, "{why}; the next try is at {}", time(retry_at))
            }
            Self::Issued { expires_at, renews_at } => {
                write!(f, "valid until {}, and renewed at {}", time(expires_at), time(renews_at))
            }
        }
    }
}
