//! Policies for sign-in, and the keys of their sessions.

use tenbin_slice::require;

use super::{check_hostname, check_name, each, rule::check_path, site::check_no_file};
use crate::{Allow, Identity, Invalid, SessionKey, issuer_url, limits};

/// The proxy sets these itself, or they would change the flow.
const RESERVED_PARAMETERS: [&str; 11] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "request",
    "request_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];
const LEAST_SECRET_BYTES: usize = 32;

pub(super) fn check(identity: &Option<Box<Identity>>) -> Result<(), Invalid> {
    identity.iter().try_for_each(|identity| identity.validate()).map_err(|e| e.under("identity"))
}

impl Identity {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.invalid {
            require!(*self == Self::closed(), "invalid", "goes with no other field");
            return Ok(());
        }
        let issuer = &self.issuer;
        require!(!issuer.is_empty(), "", "needs `issuer`");
        check_name("issuer", issuer)?;
        let url = issuer_url(issuer).map_err(|why| Invalid::new("issuer", why))?;
        require!(
            url.query().is_none() && !issuer.contains(' '),
            "issuer",
            "may have no query or space"
        );
        require!(!issuer.contains("/.well-known/"), "issuer", "must end before /.well-known/");
        require!(!self.client_id.is_empty(), "", "needs `clientId`");
        check_name("clientId", &self.client_id)?;
        check_no_file("ca", &self.ca_file)?;
        self.allow.validate().map_err(|error| error.under("allow"))?;
        each("openPaths", &self.open_paths, limits::ITEMS, |path| {
            check_name("", path).and_then(|()| check_path("", path))?;
            require!(!path.contains('*'), "", "{path:?} is a prefix, and takes no *");
            Ok(())
        })?;
        let seconds = self.session_lifetime.map(|lifetime| lifetime.0.as_secs());
        let fits = seconds.is_none_or(|seconds| (1..=limits::SESSION_SECONDS).contains(&seconds));
        require!(fits, "sessionLifetime", "must be from 1s to {}h", limits::SESSION_SECONDS / 3600);
        self.check_request()?;
        check_no_file("clientSecret", &self.client_secret_file)?;
        let no_secret = || Invalid::new("", "needs `clientSecret` or `clientSecretFile`");
        let secret = self.client_secret.as_ref().ok_or_else(no_secret)?.0.trim();
        let most = limits::NAME_BYTES;
        let fits = (1..=most).contains(&secret.len()) && !secret.contains(char::is_control);
        require!(fits, "clientSecret", "takes one line of 1 to {most} bytes");
        Ok(())
    }

    /// What is asked of the issuer.
    fn check_request(&self) -> Result<(), Invalid> {
        each("scopes", self.scopes.as_deref().unwrap_or_default(), limits::ITEMS, |scope| {
            check_name("", scope)?;
            require!(!scope.contains(' '), "", "{scope:?} has a space; list each scope apart");
            Ok(())
        })?;
        each("parameters", &Vec::from_iter(&self.parameters), limits::ITEMS, |(name, value)| {
            require!(
                !RESERVED_PARAMETERS.contains(&name.as_str()),
                "",
                "{name:?} is the proxy's to set"
            );
            check_name("", name).and_then(|()| check_name("", value))
        })?;
        self.groups_claim.iter().try_for_each(|claim| check_name("groupsClaim", claim))?;
        each("audiences", &self.audiences, limits::ITEMS, |audience| check_name("", audience))
    }
}

impl Allow {
    fn validate(&self) -> Result<(), Invalid> {
        each("emails", &self.emails, limits::ALLOWED, |email| {
            check_name("", email)?;
            let parts =
                email.split_once('@').filter(|(user, at)| !user.is_empty() && !at.is_empty());
            let is_one = parts.is_some_and(|(_, domain)| !domain.contains('@'))
                && !email.contains(char::is_whitespace);
            require!(is_one, "", "{email:?} is not one e-mail address");
            require!(!email.starts_with("*@"), "", "takes no wildcard; use `domains`");
            Ok(())
        })?;
        each("domains", &self.domains, limits::ALLOWED, |domain| {
            require!(!domain.contains(['@', '*']), "", "{domain:?} takes no @ or wildcard");
            check_hostname("", &domain.to_ascii_lowercase(), false)
        })?;
        each("groups", &self.groups, limits::ALLOWED, |group| check_name("", group))
    }
}

impl SessionKey {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        check_no_file("secret", &self.secret_file)?;
        let (least, most) = (LEAST_SECRET_BYTES, limits::NAME_BYTES);
        let fits = (least..=most).contains(&self.bytes().len());
        require!(fits, "secret", "takes {least} to {most} random characters");
        Ok(())
    }
}
