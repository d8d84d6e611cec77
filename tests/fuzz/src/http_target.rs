//! A request's host and target, and the durations in a site.

use arbitrary::Arbitrary;
use tenbin_route::{Fields, Request, Router};
use tenbin_site::{Duration, Sites};

const WORDS: [&str; 20] = [
    "/", "/", ".", "..", "%2e", "%2F", "%5c", "%25", "%", "\\", ";", "%3B", "?", "admin", "%61",
    "a", "é", "1h", "20ms", "7",
];
const SITE: &str = "sites: [{name: a, listeners: [{name: a, port: 80, protocol: HTTP}], routes: [
    {name: admin, rules: [{matches: [{path: {value: /admin}}]}]}, {name: public, rules: [{}]}]}]";

#[derive(Debug, Arbitrary)]
pub struct Input {
    host: Option<Vec<u8>>,
    /// Each is a word, or else a byte.
    target: Vec<Result<u8, u8>>,
}

thread_local! {
    static ROUTER: Router = Router::new(Sites::parse(SITE).expect("a site").sites.remove(0), None);
}

/// As the laxest of servers resolves a path.
fn segments(path: &str) -> Vec<String> {
    let plain = [("%2F", "/"), ("%5C", "/"), ("%3B", ";")];
    let path =
        plain.iter().fold(path.to_owned(), |path, (escape, plain)| path.replace(escape, plain));
    let names = path.split('/').filter_map(|segment| segment.split(';').next());
    names.filter(|name| !name.is_empty()).map(Into::into).collect()
}

/// Returns 1 if it made a request.
pub fn run(Input { host, target }: &Input) -> usize {
    let bytes = target.iter().flat_map(|piece| match piece {
        Ok(index) => WORDS[usize::from(*index) % WORDS.len()].as_bytes(),
        Err(byte) => std::slice::from_ref(byte),
    });
    let bytes = Vec::from_iter(b"/".iter().chain(bytes).copied());
    if let Ok(duration) = String::from_utf8_lossy(&bytes[1..]).parse::<Duration>() {
        assert_eq!(duration.to_string().parse(), Ok(duration));
    }

    let new = |host: &[u8], target: &[u8]| {
        Request::new(Default::default(), host, target, Fields::default())
    };
    let Ok(request) = new(host.as_deref().unwrap_or(b"a"), &bytes) else { return 0 };
    let sent = [request.path(), request.query()].concat();
    assert!([&*sent, request.authority()].concat().bytes().all(|byte| byte.is_ascii_graphic()));
    let again = new(request.authority().as_bytes(), sent.as_bytes()).expect("what was sent");
    assert_eq!(
        (again.host(), again.path(), again.query()),
        (request.host(), request.path(), request.query())
    );

    let segments = segments(request.path());
    assert!(!segments.iter().any(|segment| segment == "." || segment == ".."));
    ROUTER.with(|router| {
        let is_admins = segments.first().is_some_and(|first| first == "admin");
        assert!(
            router
                .find(0, &request)
                .ok()
                .is_none_or(|found| (&*found.route.name == "admin") == is_admins)
        );
    });
    1
}
