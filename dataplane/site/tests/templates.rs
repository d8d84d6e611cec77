//! Sites as templates write them: with values in quotes, and keys whose value was missing.

use serde_json::json;
use tenbin_site::{Patch, Sites};
use tenbin_slice::Syntax;

const EVERY_FIELD: &str = include_str!("every-field.yaml");

/// The numbers and booleans that the other lacks.
const THE_REST: &str = "
sites:
  - name: '1'
    identity: {invalid: true, assumeVerifiedEmails: true}
    sessionKeys: [{notBefore: 1700000000}]
    listeners: [{name: a, port: 443, protocol: HTTPS, acme: true, invalid: true}]
    routes:
      - name: b
        rules:
          - filters:
              - type: RequestMirror
                requestMirror: {backend: {}, fraction: {numerator: 1, denominator: 3}}";

/// With quotes around each value that is a number or a boolean.
fn quoted(json: &serde_json::Value) -> String {
    let quote = |line: &str| match line.trim_end_matches(',').split_once("\": ") {
        Some((key, value)) if value.chars().all(char::is_alphanumeric) => {
            format!("{key}\": \"{value}\"{}", if line.ends_with(',') { "," } else { "" })
        }
        _ => line.into(),
    };
    format!("{json:#}").lines().map(quote).collect()
}

#[test]
fn numbers_and_booleans_may_be_in_quotes() {
    for text in [EVERY_FIELD, THE_REST] {
        let sites: Sites = Syntax::Yaml.parse(text).unwrap();
        let patch = Patch { generation: 4, upsert: sites.sites.clone(), ..Patch::default() };
        assert!(quoted(&json!(sites)).contains(r#""port": "443""#));
        for syntax in [Syntax::Yaml, Syntax::Json] {
            assert_eq!(syntax.parse(&quoted(&json!(sites))).as_ref(), Ok(&sites));
            assert_eq!(syntax.parse(&quoted(&json!(patch))).as_ref(), Ok(&patch));
        }
    }
    let error = Sites::parse(&EVERY_FIELD.replace("weight: 9", "weight: 'most'")).unwrap_err();
    assert_eq!(error.field, "sites[0].routes[0].rules[0].backends[0].weight");
    assert!(error.reason.contains("\"most\", expected a whole number"), "{error}");
}

#[test]
fn a_key_with_nothing_after_it_gets_a_warning() {
    assert_eq!(Sites::warnings(EVERY_FIELD), []);
    let text = EVERY_FIELD.replace("{ca: authority, optional: true}", "");
    let text = text.replace("{invalid: true}", "{invalid: true, tls: }");
    assert_eq!(Sites::parse(&text).unwrap().sites[0].listeners[1].client_certificates, None);
    assert_eq!(
        Vec::from_iter(Sites::warnings(&text).iter().map(ToString::to_string)),
        [
            "sites[0].listeners[1].clientCertificates at line 27 has nothing after it, so clients need no certificate",
            "sites[0].routes[0].rules[0].backends[1].tls at line 68 has nothing after it, so the backend is reached without TLS",
        ]
    );
}

#[test]
fn protocols_may_be_in_lower_case_as_in_a_slice() {
    let lower =
        ["HTTPS", "HTTP2", "HTTP", "TLS"].iter().fold(EVERY_FIELD.to_owned(), |text, name| {
            text.replace(
                &format!("protocol: {name}"),
                &format!("protocol: {}", name.to_lowercase()),
            )
        });
    assert_eq!(Sites::parse(&lower), Ok(Sites::parse(EVERY_FIELD).unwrap()));
}
