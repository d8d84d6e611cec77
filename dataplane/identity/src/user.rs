//! Whom an issuer vouches for, in few enough bytes for a cookie.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Refusal, fingerprint, token::Claims};

/// That a session holds.
const MOST_GROUPS: usize = 64;
/// Of a subject (OpenID Connect Core, 2), and so of an address.
const NAME_BYTES: usize = 255;

const NO_SUBJECT: Refusal = Refusal::unknown("the token has no usable subject or e-mail address");

pub(crate) type GroupId = [u8; 12];

pub(crate) fn group_id(name: &str) -> GroupId {
    fingerprint(name)
}

/// The `groups` of each of a site's policies that share a session.
pub(crate) struct GroupLists {
    lists: Vec<Vec<GroupId>>,
    pub(crate) digest: [u8; 8],
}

impl GroupLists {
    pub(crate) fn new<'a>(lists: impl Iterator<Item = &'a Vec<String>>) -> Self {
        let lists = lists.filter(|list| !list.is_empty());
        let mut lists: Vec<Vec<_>> =
            lists.map(|list| list.iter().map(|it| group_id(it)).collect()).collect();
        lists.sort_unstable();
        lists.dedup();
        Self { digest: fingerprint(&lists), lists }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// Of too many groups, first one for each list, since one is enough to be let in.
    fn choose(&self, own: &HashSet<GroupId>) -> Vec<GroupId> {
        let firsts = self.lists.iter().filter_map(|list| list.iter().find(|id| own.contains(*id)));
        let rest = self.lists.iter().flatten().filter(|id| own.contains(*id));
        let mut seen = HashSet::default();
        firsts.chain(rest).copied().filter(|&id| seen.insert(id)).take(MOST_GROUPS).collect()
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct User {
    pub(crate) subject: String,
    /// Only one that is verified.
    pub(crate) email: Option<String>,
    /// One that the issuer calls unverified. Such a user gets no session.
    #[serde(skip)]
    unverified: Option<String>,
    pub(crate) groups: Vec<GroupId>,
    /// Unless those are all its groups, the digest of the lists that they were chosen for.
    pub(crate) chosen_for: Option<[u8; 8]>,
}

/// How one client's claims are to be read.
pub(crate) struct Reading {
    pub(crate) groups_claim: String,
    pub(crate) assumes_verified: bool,
}

/// Headers get these as they are.
fn is_plain(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && !name.contains(char::is_control)
        && name.trim() == name
}

impl User {
    pub(crate) fn new(
        claims: &Claims,
        reading: &Reading,
        lists: &GroupLists,
    ) -> Result<Self, Refusal> {
        let email = claims.text("email").filter(|email| !email.is_empty());
        let subject = claims.text("sub").filter(|it| is_plain(it) && email.is_none_or(is_plain));
        let (email, unverified) = match &claims.0["email_verified"] {
            Value::Null => (email.filter(|_| reading.assumes_verified), None),
            // Some issuers send it as text.
            said if *said == true || *said == "true" => (email, None),
            _ => (None, email),
        };
        let names = claims.texts(&reading.groups_claim).unwrap_or_default();
        let own: HashSet<_> = names.into_iter().map(group_id).collect();
        // With no list, the issuer was not asked for them.
        let has_all = !lists.is_empty() && own.len() <= MOST_GROUPS;
        Ok(Self {
            subject: subject.ok_or(NO_SUBJECT)?.into(),
            email: email.map(Into::into),
            unverified: unverified.map(Into::into),
            groups: if has_all { own.into_iter().collect() } else { lists.choose(&own) },
            chosen_for: (!has_all).then_some(lists.digest),
        })
    }

    pub(crate) fn check_verified(&self) -> Result<(), Refusal> {
        self.unverified.as_ref().map_or(Ok(()), |_| Err(Refusal::UNVERIFIED))
    }

    /// For pages and the log.
    pub(crate) fn name(&self) -> &str {
        self.email.as_ref().or(self.unverified.as_ref()).unwrap_or(&self.subject)
    }
}
