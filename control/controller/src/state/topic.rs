//! What a reconciler can depend on.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
};

use super::Need;
use crate::{
    index::{Entry, Kind, Link, Name},
    names::{Key, Owner},
};

#[derive(Clone, Copy, Hash)]
pub(super) enum Topic<'a> {
    Object(Kind, &'a Key),
    /// The objects that have a link.
    Linked(Kind, &'a Link),
    /// Any object of a kind.
    Any(Kind),
    Chassis(&'a str),
    Label(&'a str),
    /// Whether `withdrawWhenDown` keeps a VIP from being announced.
    Withdrawn(IpAddr),
    /// Which label each Target names.
    Targets,
    /// The fleet's own addresses.
    Reserved,
    /// An owner's instances on the chassis.
    Stored(&'a Owner),
    /// Any instance of a label on the chassis.
    StoredUnder(&'a str),
    /// A VIP may have become free.
    Pool,
    /// What the labels and the pools should hold.
    Contents,
    /// Whether the index can be trusted for DNS.
    KnowsNames,
    Named(&'a Name),
    /// A ProxyPool's settings and members.
    ProxyPool(&'a str),
    /// Whether each proxy of a pool has been read, and takes pushes.
    Proxies(&'a str),
    /// Whose sites each proxy of a pool has.
    ProxyOwners(&'a str),
    /// What has been worked out for a Gateway's site.
    Site(&'a Key),
    /// Of a Gateway, on one route.
    Verdict(&'a Key, &'a (Kind, Key)),
    /// Which version of a Gateway's site each proxy has.
    Pushed(&'a Key),
    /// Which proxies have any version of it.
    Held(&'a Key),
    /// Whether it has been read, and for the session keys what they are.
    Managed(Need),
    Certificate(&'a tenbin_acme::Subject),
}

/// A topic's hash. A collision only runs a reconciler that had nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicId(u64);

impl Topic<'_> {
    pub(super) fn id(self) -> TopicId {
        TopicId(BuildHasherDefault::<DefaultHasher>::default().hash_one(self))
    }
}

/// Something that may need a reconciler, though none has read it yet.
pub(crate) enum Subject {
    Object(Kind, Key),
    Owner(Owner),
    Label(String),
    /// The names that a Gateway wants certificates for.
    Names(Key),
}

/// What has changed since the reconcilers last looked.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) topics: Vec<TopicId>,
    pub(crate) subjects: Vec<Subject>,
    pub(crate) is_everything: bool,
}

impl Changes {
    pub(super) fn touch(&mut self, topic: Topic) {
        self.topics.push(topic.id());
    }

    pub(super) fn touch_object(&mut self, entry: &Entry) {
        self.touch(Topic::Object(entry.kind, &entry.key));
        self.touch(Topic::Any(entry.kind));
        for link in &entry.links {
            self.touch(Topic::Linked(entry.kind, link));
            if let Link::Owner(owner) = link {
                self.subjects.push(Subject::Owner(owner.clone()));
            }
        }
        self.subjects.push(Subject::Object(entry.kind, entry.key.clone()));
    }

    /// `name` is that of an instance in a slice.
    pub(super) fn touch_stored(&mut self, name: &str) {
        if let Some((owner, _)) = Owner::from_slice(name) {
            self.touch(Topic::Stored(&owner));
            self.subjects.push(Subject::Owner(owner));
        }
    }

    pub(super) fn touch_label(&mut self, name: &str) {
        self.touch(Topic::Label(name));
        self.subjects.push(Subject::Label(name.into()));
    }
}
