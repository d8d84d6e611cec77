//! Why a request is not let in.

use http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) status: StatusCode,
    /// It quotes nothing of the request, and has no `"`, `\` or `%`.
    pub reason: &'static str,
}

impl Refusal {
    pub(crate) const NO_SESSION: Self = Self::unknown("not signed in");
    pub(crate) const BAD_SESSION: Self = Self::unknown("the session is not for this site");
    pub(crate) const EXPIRED: Self = Self::unknown("the session has expired");
    pub(crate) const REVOKED: Self = Self::unknown("the issuer has ended the session");
    pub(crate) const NEW_GROUPS: Self =
        Self::unknown("the site's groups have changed since the sign-in");

    pub(crate) const NOT_LISTED: Self = Self::forbidden("the user is not on the list");
    pub(crate) const NO_ADDRESS: Self =
        Self::forbidden("the issuer has given no verified e-mail address");
    pub(crate) const UNVERIFIED: Self = Self::forbidden("the e-mail address is not verified");
    pub(crate) const CROSS_ORIGIN: Self =
        Self::forbidden("the request comes from another origin's page");
    pub(crate) const DECLINED: Self = Self::forbidden("the issuer has declined the sign-in");

    pub(crate) const BAD_STATE: Self = Self::failed("the sign-in was not begun on this site");
    pub(crate) const NO_LOGIN: Self =
        Self::failed("the sign-in is over, or was begun in another browser");
    pub(crate) const MIX_UP: Self =
        Self::failed("the answer does not name the issuer that was asked");
    pub(crate) const BAD_CODE: Self = Self::failed("the issuer has refused the code");

    pub(crate) const UNREACHABLE: Self = Self::issuer("the issuer can't be reached");
    pub(crate) const INSIDE: Self = Self::issuer("the issuer is at an address that is not allowed");
    pub(crate) const BAD_ANSWER: Self = Self::issuer("the issuer's answer can't be used");
    pub(crate) const BAD_CLIENT: Self = Self::issuer("the issuer has refused the site's client");
    pub(crate) const BAD_SCOPE: Self = Self::issuer("the issuer has refused the site's scopes");

    pub(crate) const INVALID: Self = Self {
        status: StatusCode::INTERNAL_SERVER_ERROR,
        reason: "the site's sign-in is not set up properly",
    };

    /// Signing in would help.
    pub(crate) const fn unknown(reason: &'static str) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, reason }
    }

    const fn forbidden(reason: &'static str) -> Self {
        Self { status: StatusCode::FORBIDDEN, reason }
    }

    const fn failed(reason: &'static str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, reason }
    }

    const fn issuer(reason: &'static str) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, reason }
    }

    /// Its type in `Proxy-Status` (RFC 9209).
    pub fn error(self) -> &'static str {
        match self.status {
            StatusCode::INTERNAL_SERVER_ERROR => "proxy_configuration_error",
            StatusCode::BAD_GATEWAY => "proxy_internal_response",
            _ => "http_request_denied",
        }
    }
}
