//! What a backend is told of a user, and a worker's cache of it: most requests then need no
//! cryptography.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use foldhash::HashMap;
use tenbin_route::Fields;

use crate::{Visit, user::User};

/// The longest that a verdict is kept. A change to the site ends it at once.
pub(crate) const CACHE_SECONDS: u64 = 60;
const CACHE_BYTES: usize = 32 << 20;

pub struct Admission {
    pub(crate) user: User,
    pub(crate) jwt: String,
    /// It rests on a cookie, which a browser adds to anyone's request.
    pub(crate) is_by_cookie: bool,
    /// It rests on a bearer token, which the backend could use elsewhere.
    pub(crate) is_by_token: bool,
    pub(crate) until: u64,
}

impl Admission {
    pub fn user(&self) -> &str {
        self.user.name()
    }

    /// Before the filters, which may set an `Authorization` of their own.
    #[inline]
    pub fn remove_token(&self, fields: &mut Fields) {
        if self.is_by_token {
            fields.remove("authorization");
        }
    }

    /// After the filters, so that none can speak for the proxy.
    #[inline]
    pub fn vouch(&self, fields: &mut Fields) {
        fields.retain(|name| {
            !matches!(name, b"x-forwarded-user" | b"x-forwarded-email" | b"tenbin-identity")
        });
        fields.add("x-forwarded-user", &self.user.subject);
        self.user.email.iter().for_each(|email| fields.add("x-forwarded-email", email));
        fields.add("tenbin-identity", &self.jwt);
    }
}

/// All that decides a request's verdict, but for its credentials and its host.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    /// Of one version of one site.
    pub(crate) guard: u64,
    /// A bit for each policy that applies.
    pub(crate) policies: u8,
}

#[derive(Default)]
pub struct Admissions {
    all: RefCell<HashMap<Box<[u8]>, Rc<Admission>>>,
    key: RefCell<Vec<u8>>,
    bytes: Cell<usize>,
    swept_at: Cell<u64>,
}

fn bytes(key: &[u8], admission: &Admission) -> usize {
    key.len() + 2 * admission.jwt.len() + size_of_val(&admission.user.groups[..])
}

impl Admissions {
    #[inline]
    fn with_key<T>(&self, scope: Scope, visit: &Visit, then: impl FnOnce(&[u8]) -> T) -> T {
        let (mut key, route) =
            (self.key.borrow_mut(), visit.found.map_or(usize::MAX, |it| it.place));
        key.clear();
        key.extend_from_slice(&scope.guard.to_ne_bytes());
        key.extend_from_slice([visit.listener, route].map(usize::to_ne_bytes).as_flattened());
        key.push(scope.policies);
        let token = visit.request.fields.get("authorization").unwrap_or_default();
        for part in [visit.request.authority().as_bytes(), &visit.cookies.0, token] {
            key.extend_from_slice(part);
            key.push(b'\n');
        }
        then(&key)
    }

    #[inline]
    pub(crate) fn get(&self, scope: Scope, visit: &Visit, now: u64) -> Option<Rc<Admission>> {
        let found = self.with_key(scope, visit, |key| self.all.borrow().get(key).cloned());
        found.filter(|admission| now < admission.until)
    }

    pub(crate) fn insert(&self, scope: Scope, visit: &Visit, admission: Rc<Admission>, now: u64) {
        let mut all = self.all.borrow_mut();
        let is_full = self.bytes.get() > CACHE_BYTES;
        if is_full || now.abs_diff(self.swept_at.get()) > CACHE_SECONDS {
            all.retain(|_, kept| !is_full && now < kept.until);
            self.bytes.set(all.iter().map(|(key, kept)| bytes(key, kept)).sum());
            self.swept_at.set(now);
        }
        self.with_key(scope, visit, |key| {
            self.bytes.update(|sum| sum + bytes(key, &admission));
            all.insert(key.into(), admission);
        });
    }
}
