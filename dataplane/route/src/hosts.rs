//! Values by hostname, with Gateway API's wildcards.

use foldhash::HashMap;

#[derive(Clone)]
pub(crate) struct Hosts<T> {
    /// `*.example` is under `.example`, which no host is.
    named: HashMap<Box<str>, T>,
    has_wildcards: bool,
    any: Option<T>,
}

impl<T> Default for Hosts<T> {
    fn default() -> Self {
        Self { named: HashMap::default(), has_wildcards: false, any: None }
    }
}

impl<T> Hosts<T> {
    /// `None` is for every host.
    pub(crate) fn get_or_insert(&mut self, name: Option<&str>, new: impl FnOnce() -> T) -> &mut T {
        let Some(name) = name else { return self.any.get_or_insert_with(new) };
        self.has_wildcards |= name.starts_with('*');
        self.named.entry(name.trim_start_matches('*').into()).or_insert_with(new)
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.named.retain(|_, value| keep(value));
        self.any.take_if(|value| !keep(value));
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.named.values().chain(&self.any)
    }

    /// The most specific first.
    #[inline]
    pub(crate) fn matching<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a T> {
        let searched = if self.has_wildcards { host } else { "" };
        let suffixes = searched.bytes().enumerate().filter(|&(_, byte)| byte == b'.');
        let names = [host].into_iter().chain(suffixes.map(move |(at, _)| &host[at..]));
        names.filter_map(|name| self.named.get(name)).chain(&self.any)
    }
}
