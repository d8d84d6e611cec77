//! Something amiss that `tenbin status` has found.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "camelCase")]
#[value(rename_all = "camelCase")]
pub(super) enum Kind {
    DigestsDiffer,
    HolderLeftBehind,
    NatAddressesDiffer,
    VipRangesDiffer,
    NoSpare,
    SpareNotReady,
    NatTie,
    SeveralAnswer,
    NoHealthyBackend,
    HandshakesUnanswered,
    BackendDrained,
    BackendDrainsDiffer,
    PortDown,
    BondMemberDown,
    CertificateExpires,
    CredentialsRefused,
    ProxyDigestsDiffer,
    SiteFault,
}

#[derive(Serialize)]
pub(super) struct Finding<'a> {
    /// `None` for one about a whole chassis, or proxies.
    pub(super) label: Option<&'a str>,
    pub(super) kind: Kind,
    pub(super) message: String,
}

impl From<(Kind, String)> for Finding<'_> {
    fn from((kind, message): (Kind, String)) -> Self {
        Self { label: None, kind, message }
    }
}

impl fmt::Display for Finding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.label.iter().try_for_each(|label| write!(f, "{label}: "))?;
        f.write_str(&self.message)
    }
}
