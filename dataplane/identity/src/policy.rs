//! One `identity`, ready for use.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenbin_route::OpenPaths;
use tenbin_site::Identity;

use crate::{
    Refusal,
    client::Client,
    user::{GroupId, GroupLists, User, group_id},
};

const LIFETIME_SECONDS: u64 = 12 * 3600;

pub(crate) struct Policy {
    pub(crate) client: Arc<Client>,
    pub(crate) shared: Arc<Shared>,
    /// In seconds.
    pub(crate) lifetime: u64,
    pub(crate) open_paths: OpenPaths,
    pub(crate) audiences: Vec<String>,
    emails: HashSet<String>,
    domains: HashSet<String>,
    groups: HashMap<GroupId, String>,
}

/// What holds for all of a site's policies that share a session.
pub(crate) struct Shared {
    pub(crate) groups: GroupLists,
    pub(crate) longest_lifetime: u64,
}

fn lifetime(identity: &Identity) -> u64 {
    identity.session_lifetime.map_or(LIFETIME_SECONDS, |own| own.0.as_secs())
}

impl Shared {
    pub(crate) fn new(all: &[&Identity]) -> Self {
        Self {
            groups: GroupLists::new(all.iter().map(|identity| &identity.allow.groups)),
            longest_lifetime: all.iter().copied().map(lifetime).max().unwrap_or_default(),
        }
    }
}

impl Policy {
    pub(crate) fn new(identity: &Identity, client: Arc<Client>, shared: Arc<Shared>) -> Self {
        // Only ASCII's case is folded, or the Kelvin sign would pass for a k.
        let folded = |list: &[String]| list.iter().map(|it| it.to_ascii_lowercase()).collect();
        Self {
            client,
            shared,
            lifetime: lifetime(identity),
            open_paths: OpenPaths::new(&identity.open_paths),
            audiences: identity.audiences.clone(),
            emails: folded(&identity.allow.emails),
            domains: folded(&identity.allow.domains),
            groups: identity.allow.groups.iter().map(|it| (group_id(it), it.clone())).collect(),
        }
    }

    /// Those of the user's that it lists.
    pub(crate) fn groups_of<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a str> {
        user.groups.iter().filter_map(|id| self.groups.get(id)).map(String::as_str)
    }

    pub(crate) fn admit(&self, user: &User) -> Result<(), Refusal> {
        user.check_verified()?;
        let is_listed = user.email.as_deref().map(str::to_ascii_lowercase).is_some_and(|email| {
            let domain = email.split_once('@').map(|(_, domain)| domain);
            self.emails.contains(&email) || domain.is_some_and(|it| self.domains.contains(it))
        });
        let may_have_more = user.chosen_for.is_some_and(|lists| lists != self.shared.groups.digest);
        if is_listed || self.groups_of(user).next().is_some() {
            Ok(())
        } else if may_have_more && !self.groups.is_empty() {
            Err(Refusal::NEW_GROUPS)
        } else if user.email.is_none() && !(self.emails.is_empty() && self.domains.is_empty()) {
            Err(Refusal::NO_ADDRESS)
        } else {
            Err(Refusal::NOT_LISTED)
        }
    }
}
