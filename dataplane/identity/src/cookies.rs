//! The proxy's own cookies, which no route matches on and no backend gets.

use tenbin_route::Fields;

const PREFIX: &str = "tenbin-";
/// A browser lets no other host set such a cookie, and other tenants' hosts are siblings.
const SECURE_PREFIX: &str = "__Host-tenbin-";
/// With its name and attributes (RFC 6265, 6.1).
pub(crate) const MOST_BYTES: usize = 4096;

/// Each pair, with a `;` after it.
#[derive(Default)]
pub struct Cookies(pub(crate) Vec<u8>);

fn pairs(fields: &Fields) -> impl Iterator<Item = &[u8]> {
    let all = fields.all("cookie").flat_map(|line| line.split(|&byte| byte == b';'));
    all.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

fn is_ours(pair: &[u8]) -> bool {
    [PREFIX, SECURE_PREFIX].iter().any(|prefix| pair.starts_with(prefix.as_bytes()))
}

impl Cookies {
    /// Takes them out of a request.
    #[inline]
    pub fn take(fields: &mut Fields) -> Self {
        if fields.get("cookie").is_none() { Self::default() } else { Self::separate(fields) }
    }

    fn separate(fields: &mut Fields) -> Self {
        let (mut ours, mut has_others) = (vec![], false);
        for pair in pairs(fields) {
            if is_ours(pair) {
                ours.reserve(pair.len() + 1);
                ours.extend_from_slice(pair);
                ours.push(b';');
            } else {
                has_others = true;
            }
        }
        if !ours.is_empty() {
            let others =
                || Vec::from_iter(pairs(fields).filter(|pair| !is_ours(pair))).join(&b"; "[..]);
            let others = has_others.then(others);
            fields.remove("cookie");
            others.into_iter().for_each(|others| fields.add("cookie", others));
        }
        Self(ours)
    }
}

/// The cookies of one scheme, by their names without the prefix.
#[derive(Clone, Copy)]
pub(crate) struct Jar<'a> {
    pub(crate) cookies: &'a Cookies,
    pub(crate) is_secure: bool,
}

impl<'a> Jar<'a> {
    fn prefix(self) -> &'static str {
        if self.is_secure { SECURE_PREFIX } else { PREFIX }
    }

    /// A browser sends the oldest first.
    pub(crate) fn all(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.cookies.0.split(|&byte| byte == b';').flat_map(str::from_utf8);
        let pairs = pairs.filter_map(move |pair| pair.strip_prefix(self.prefix())?.split_once('='));
        // A name may be sent back, to clear its cookie.
        pairs.filter(|(name, _)| {
            name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        })
    }

    pub(crate) fn get(self, name: &str) -> Option<&'a str> {
        self.all().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// The value of a `Set-Cookie`. It must be `Lax` to come along from the issuer's page.
    pub(crate) fn set(self, name: &str, value: &str, seconds: u64) -> String {
        let (prefix, secure) = (self.prefix(), if self.is_secure { "; Secure" } else { "" });
        format!("{prefix}{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }

    pub(crate) fn clear(self, name: &str) -> String {
        self.set(name, "", 0)
    }
}
