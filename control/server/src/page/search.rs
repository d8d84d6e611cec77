//! Reads a search. Addresses, prefixes and ports match as what they are, and the rest as text.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use serde::Serialize;
use tenbin_slice::Prefix;

/// Each may be looked for in every backend of the daemon.
const MOST_TERMS: usize = 8;

/// A row must match every term. As JSON it tells the user how the words were read.
#[derive(Serialize)]
pub struct Search {
    terms: Vec<Term>,
    /// Words past the limit.
    ignored: usize,
}

pub enum Term {
    Text(Text),
    Sockets(Sockets),
}

/// In lower case.
pub struct Text(String);

/// Either part may be left open.
pub struct Sockets {
    prefix: Option<IpNet>,
    ports: Option<RangeInclusive<u16>>,
}

impl Search {
    pub(super) fn new(words: &str) -> Self {
        let words = words.to_lowercase();
        let mut terms = words.split('"').enumerate().flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().map(Term::new).collect(),
            _ => Vec::from_iter((!part.is_empty()).then(|| Term::Text(Text(part.into())))),
        });
        Self { terms: terms.by_ref().take(MOST_TERMS).collect(), ignored: terms.count() }
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter()
    }

    pub fn all(&self, matches: impl FnMut(&Term) -> bool) -> bool {
        self.terms.iter().all(matches)
    }

    /// Whether a term has this socket's address, and not only its port.
    pub fn names(&self, socket: SocketAddr) -> bool {
        self.terms.iter().any(|term| match term {
            Term::Sockets(sockets) => sockets.prefix.is_some() && sockets.has(socket),
            Term::Text(_) => false,
        })
    }
}

impl Term {
    fn new(word: &str) -> Self {
        // As it comes from a list, or from an address bar with its scheme or without.
        let word =
            Some(word.trim_end_matches([',', ';'])).filter(|it| !it.is_empty()).unwrap_or(word);
        let is_host = |host: &&str| host.contains('.') && host.contains(char::is_alphabetic);
        let authority = match word.split_once("://") {
            Some((_, rest)) => rest.split(['/', '?']).next(),
            None => word.split('/').next().filter(|it| is_host(it) && Sockets::new(word).is_none()),
        };
        let word = authority.map_or(word, |host| host.trim_end_matches('.'));
        let host = word.rsplit_once(':').filter(|(_, port)| ports(port).is_some());
        let text = || Text(host.map_or(word, |(host, _)| host).into());
        Sockets::new(word).map_or_else(|| Self::Text(text()), Self::Sockets)
    }
}

impl Text {
    pub fn is_in(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.0)
    }

    /// `*.example.com` also has every name under it.
    pub fn is_in_hostname(&self, hostname: &str) -> bool {
        let suffix = hostname.strip_prefix('*').filter(|suffix| suffix.len() < self.0.len());
        self.is_in(hostname) || suffix.is_some_and(|suffix| self.0.ends_with(suffix))
    }
}

impl Sockets {
    fn new(word: &str) -> Option<Self> {
        if let Some(ports) = ports(word.strip_prefix(':').unwrap_or(word)) {
            return Some(Self { prefix: None, ports: Some(ports) });
        }
        if let Some(prefix) = prefix(word) {
            return Some(Self { prefix: Some(prefix), ports: None });
        }
        let (host, port) = word.rsplit_once(':')?;
        let ports = if port.is_empty() { None } else { Some(ports(port)?) };
        Some(Self { prefix: Some(prefix(host)?), ports })
    }

    pub fn has(&self, socket: SocketAddr) -> bool {
        self.overlaps(Some(socket.ip()), socket.port()..=socket.port())
    }

    /// What has no address of its own is found only by its ports.
    pub fn overlaps(&self, address: Option<IpAddr>, ports: RangeInclusive<u16>) -> bool {
        let meets =
            |own: &RangeInclusive<_>| own.start() <= ports.end() && ports.start() <= own.end();
        let holds = |prefix: IpNet| address.is_some_and(|it| prefix.contains(&it.to_canonical()));
        self.ports.as_ref().is_none_or(meets) && self.prefix.is_none_or(holds)
    }
}

fn ports(word: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

fn prefix(word: &str) -> Option<IpNet> {
    let word = word.trim_start_matches('[').trim_end_matches([']', '/']);
    let whole = word.parse().ok().or_else(|| word.parse::<IpAddr>().ok().map(IpNet::from));
    whole.or_else(|| unfinished_address(word)).map(|net| Prefix(net.trunc()).unmapped().0)
}

/// Such as `192.0.2` or `2001:db8:`, which stand for every address that starts so.
fn unfinished_address(word: &str) -> Option<IpNet> {
    let parts = |separator| {
        let start = word.strip_suffix(separator).unwrap_or(word);
        Some((start, u8::try_from(start.split(separator).count()).ok()?))
    };
    if word.contains('.') {
        let (start, octets) = parts('.')?;
        let zeros = ".0".repeat(4_u8.checked_sub(octets)?.into());
        IpNet::new(IpAddr::V4(format!("{start}{zeros}").parse().ok()?), 8 * octets).ok()
    } else {
        // A routable address starts with four digits, and `db:80` is a host and its port.
        let (start, groups) = parts(':').filter(|_| word.find(':') == Some(4))?;
        IpNet::new(format!("{start}::").parse::<Ipv6Addr>().ok()?.into(), 16 * groups).ok()
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Sockets { prefix, ports } = match self {
            Self::Text(Text(text)) => return write!(f, "text \"{text}\""),
            Self::Sockets(sockets) => sockets,
        };
        let prefix = prefix.map(|net| match net.prefix_len() == net.max_prefix_len() {
            true => format!("address {}", net.addr()),
            false => format!("prefix {net}"),
        });
        let ports = ports.clone().map(|ports| match ports.into_inner() {
            (first, last) if first == last => format!("port {first}"),
            (first, last) => format!("ports {first}-{last}"),
        });
        f.write_str(&Vec::from_iter(prefix.into_iter().chain(ports)).join(" with "))
    }
}

impl Serialize for Term {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_is_read_as_what_it_is() {
        for (words, read) in [
            ("53 :53 8000-8100", "port 53, port 53, ports 8000-8100"),
            ("65536 9-1", r#"text "65536", text "9-1""#),
            ("192.0.2.1 ::ffff:192.0.2.1", "address 192.0.2.1, address 192.0.2.1"),
            ("192.0.2.1: 192.0.2.1/", "address 192.0.2.1, address 192.0.2.1"),
            ("192.0.2.1:20-21", "address 192.0.2.1 with ports 20-21"),
            (
                "192.0.2.9/29 192.0.2.0/24:53",
                "prefix 192.0.2.8/29, prefix 192.0.2.0/24 with port 53",
            ),
            ("192.0.2 192.", "prefix 192.0.2.0/24, prefix 192.0.0.0/8"),
            ("2001:DB8:0::0A [2001:db8::a]", "address 2001:db8::a, address 2001:db8::a"),
            ("2001:db8::a:53", "address 2001:db8::a:53"),
            ("[2001:db8::a]:53", "address 2001:db8::a with port 53"),
            ("2001:db8:100: 2001:db8::/48", "prefix 2001:db8:100::/48, prefix 2001:db8::/48"),
            ("192.0.2.256 1.2.3.4.5 cafe", r#"text "192.0.2.256", text "1.2.3.4.5", text "cafe""#),
            ("https://Shop.example:8443/a db:80", r#"text "shop.example", text "db""#),
            (
                "a.example/cart b.example. shop/web",
                r#"text "a.example", text "b.example", text "shop/web""#,
            ),
            ("192.0.2.1, ,", r#"address 192.0.2.1, text ",""#),
            ("http://192.0.2.1:80/a", "address 192.0.2.1 with port 80"),
            (r#""53" 53 "a B" "" "c"#, r#"text "53", port 53, text "a b", text "c""#),
        ] {
            let terms = Vec::from_iter(Search::new(words).terms.iter().map(Term::to_string));
            assert_eq!(terms.join(", "), read);
        }
        let long = Search::new(&"ffff:".repeat(200));
        assert!(matches!(long.terms[..], [Term::Text(_)]));
        let many = Search::new(&"a ".repeat(11));
        assert_eq!((many.terms.len(), many.ignored), (8, 3));
    }

    #[test]
    fn a_wildcard_has_the_names_under_it() {
        let found = ["a.b.shop.example", "shop", "myshop.example"]
            .map(|word| Text(word.into()).is_in_hostname("*.shop.example"));
        assert_eq!(found, [true, true, false]);
    }
}
