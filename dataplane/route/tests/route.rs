//! From sites and a URL to a rule, and to what that rule does.

use std::{collections::BTreeMap, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tenbin_route::{Action, Explanation, Fields, Miss, Question, Request, Router, Table};
use tenbin_site::{Patterns, Sites};

fn routers(sites: &str) -> Vec<Arc<Router>> {
    let sites = Sites::parse(sites).unwrap().sites;
    sites.into_iter().map(|site| Router::new(site, None).into()).collect()
}

/// On port 8080.
fn with_routes(routes: &str) -> Arc<Router> {
    let listeners = "[{name: http, port: 8080, protocol: HTTP}]";
    routers(&format!("sites: [{{name: shop, listeners: {listeners}, routes: [{routes}]}}]"))
        .remove(0)
}

fn with_rule(rule: &str) -> Arc<Router> {
    with_routes(&format!("{{name: web, rules: [{rule}]}}"))
}

/// A method, a host with its target, and headers, separated by `|`.
fn question(text: &str) -> Question {
    let mut parts = text.split('|').map(String::from);
    let (method, url) = (parts.next(), parts.next().unwrap().replacen('/', ":8080/", 1));
    Question { method, url: format!("http://{url}"), headers: parts.collect(), address: None }
}

fn request(text: &str) -> Request {
    let (Question { method, url, headers, .. }, mut fields) = (question(text), Fields::default());
    headers
        .iter()
        .filter_map(|line| line.split_once(": "))
        .for_each(|(name, value)| fields.add(name, value));
    let (host, target) = url["http://".len()..].split_once(":8080").unwrap();
    Request::new(method.unwrap().parse().unwrap(), host.as_bytes(), target.as_bytes(), fields)
        .unwrap()
}

fn explain(router: &Arc<Router>, text: &str) -> Explanation {
    Table::default().with([router]).unwrap().explain(&question(text)).unwrap()
}

const PRECEDENCE: &str = r#"
    {name: any, rules: [
        {name: root},
        {name: api, matches: [{path: {value: /api}}]},
        {name: query, matches: [{path: {value: /api/}, queryParams: [{name: v, value: "a b"}]}]},
        {name: header, matches: [{path: {value: /api}, headers: [{name: Tier, value: gold}, {name: tier, value: ignored}]}]},
        {name: headers, matches: [{path: {value: /api}, headers: [{name: tier, value: gold}, {type: RegularExpression, name: id, value: "\\d+"}]}]},
        {name: method, matches: [{path: {value: /api}, method: POST}]},
        {name: longer, matches: [{path: {value: /api/v2}}, {path: {value: /café}}, {path: {value: /a%2fb}}]},
        {name: pattern, matches: [{path: {type: RegularExpression, value: "/api/v[0-9]/x+"}}]},
        {name: exact, matches: [{path: {type: Exact, value: /api/v2/x}}]}]},
    {name: later, rules: [{name: tie, matches: [{path: {value: /api}}]}]},
    {name: wild, hostnames: ["*.example"], rules: [{name: wild, matches: [{path: {value: /api/v2}}]}]},
    {name: nearer, hostnames: ["*.shop.example"], rules: [{name: nearer, matches: [{method: PUT}]}]},
    {name: named, hostnames: [www.shop.example], rules: [{name: named, matches: [{headers: [{name: tier, value: tin}]}]}]},
    {name: grpc, hostnames: [grpc], rules: [
        {name: any-service, matches: [{grpc: {method: Get}}]},
        {name: service, matches: [{grpc: {service: a.Cart}}]},
        {name: call, matches: [{grpc: {service: a.Cart, method: Add}}]},
        {name: like, matches: [{grpc: {type: RegularExpression, service: "b\\..*"}}]}]}"#;

#[test]
fn the_rule_that_gateway_api_prefers_wins_and_explain_agrees() {
    let router = with_routes(PRECEDENCE);
    for (text, rule) in [
        ("GET|a/apiary", "root"),
        ("GET|a/API", "root"),
        ("GET|a/api", "api"),
        ("GET|a/api/", "api"),
        ("GET|a/api?v=a+b", "query"),
        ("GET|a/api?v=c&v=a%20b", "api"),
        ("GET|a/api?v=a+b|tier: gold", "header"),
        ("GET|a/api|tier: gold|id: 12x", "header"),
        ("GET|a/api|tier: gold|id: 12", "headers"),
        ("POST|a/api|tier: gold|id: 12", "method"),
        ("POST|a/api/v2/y", "longer"),
        ("GET|a/caf%c3%a9/menu", "longer"),
        ("GET|a/a%2Fb", "longer"),
        ("GET|a/api/v2/xx", "pattern"),
        ("GET|a/api/v2/x", "exact"),
        ("GET|a/api/v2/x/", "longer"),
        ("GET|example/api/v2/x", "exact"),
        ("GET|www.shop.example/api/v2/x", "wild"),
        ("PUT|www.shop.example/api/v2/x", "nearer"),
        ("PUT|shop.example/api/v2/x", "wild"),
        ("PUT|www.shop.example/api/v2/x|tier: tin", "named"),
        ("GET|www.shop.example/api", "api"),
        ("POST|grpc/a.Cart/Add", "call"),
        ("POST|grpc/a.Cart/Get", "service"),
        ("POST|grpc/a.Carts/Get", "any-service"),
        ("POST|grpc/b.Till/Get", "like"),
        ("POST|grpc/c/Put", "root"),
    ] {
        assert_eq!(router.find(0, &request(text)).unwrap().rule_name(), rule, "{text}");
        let winners = explain(&router, text).rules.into_iter().filter(|verdict| verdict.wins);
        assert_eq!(Vec::from_iter(winners.map(|verdict| verdict.rule)), [rule], "{text}");
    }
}

#[test]
fn explain_says_why_each_other_rule_lost() {
    let rules = explain(&with_routes(PRECEDENCE), "GET|a/x/../api|tier: gold").rules;
    let reasons: BTreeMap<_, _> =
        rules.iter().map(|verdict| (&*verdict.rule, &*verdict.reason)).collect();
    for (rule, reason) in [
        ("exact", "the path differs"),
        ("method", "the method differs"),
        ("headers", "header id is absent or differs"),
        ("query", "parameter \"v\" is absent or differs"),
        ("tie", "it matches, but the winner matches more headers"),
        ("root", "it matches, but the winner has a longer prefix"),
    ] {
        assert_eq!(reasons[rule], reason);
    }
    assert!(
        rules.iter().any(|v| v.wins && v.matches == "path is under /api, header tier is \"gold\"")
    );
}

#[test]
fn paths_are_replaced_as_gateway_apis_table_has_it() {
    for (path, prefix, replacement, expected) in [
        ("/foo/bar", "/foo", "/xyz", "/xyz/bar"),
        ("/foo/bar", "/foo/", "/xyz/", "/xyz/bar"),
        ("/foo", "/foo", "/xyz", "/xyz"),
        ("/foo/", "/foo", "/xyz", "/xyz/"),
        ("/foo/bar", "/foo", "", "/bar"),
        ("/foo", "/foo", "", "/"),
        ("/foo/", "/foo", "/", "/"),
        ("/foo//other.example", "/foo", "/", "/other.example"),
        ("/bar", "/", "/xyz", "/xyz/bar"),
    ] {
        let path_modifier =
            format!("{{type: ReplacePrefixMatch, replacePrefixMatch: '{replacement}'}}");
        let router = with_rule(&format!(
            "{{matches: [{{path: {{value: {prefix}}}}}], backends: [{{endpoints: ['192.0.2.1:80']}}],
            filters: [{{type: URLRewrite, urlRewrite: {{path: {path_modifier}}}}}]}}"
        ));
        assert_eq!(
            explain(&router, &format!("GET|a{path}?q")).outcome,
            format!("sent on as a:8080{expected}?q")
        );
    }
}

#[test]
fn a_redirect_takes_its_port_from_the_filter_the_scheme_or_the_listener() {
    for (filter, outcome) in [
        ("{}", "302: a redirect to http://a:8080/p?q"),
        ("{scheme: https, statusCode: 301}", "301: a redirect to https://a/p?q"),
        ("{scheme: https, port: 80}", "302: a redirect to https://a:80/p?q"),
        (
            "{hostname: b, port: 80, path: {type: ReplaceFullPath, replaceFullPath: /é}}",
            "302: a redirect to http://b/%C3%A9?q",
        ),
    ] {
        let router = with_rule(&format!(
            "{{filters: [{{type: RequestRedirect, requestRedirect: {filter}}}]}}"
        ));
        assert_eq!(explain(&router, "GET|a/p?q").outcome, outcome);
    }
}

#[test]
fn backends_and_mirrors_get_their_shares() {
    let router = with_rule(
        "{backends: [{endpoints: ['192.0.2.1:1'], weight: 6}, {endpoints: ['192.0.2.1:2'], weight: 0},
                     {invalid: true, weight: 3}, {endpoints: []}],
          filters: [{type: RequestMirror, requestMirror: {backend: {endpoints: ['192.0.2.1:3']}, fraction: {numerator: 1, denominator: 4}}}]}",
    );
    let (mut random, mut counts) = (StdRng::seed_from_u64(1), BTreeMap::<_, u32>::new());
    for _ in 0..10_000 {
        let mut request = request("GET|a/");
        let (action, decision) =
            router.find(0, &request).unwrap().decide(&mut request, random.random());
        let mirrors = decision.mirrors(|| random.random());
        let outcome = match action {
            Action::Forward(backend) => backend.endpoints[0].port().to_string(),
            Action::Fail(why) => format!("{why:?}"),
            Action::Respond(_) => panic!("it has no redirect"),
        };
        for name in mirrors.iter().map(|_| "mirror".into()).chain([outcome]) {
            *counts.entry(name).or_default() += 1;
        }
    }
    let shares: Vec<_> =
        counts.iter().map(|(name, count)| (&**name, (count + 250) / 500 * 5)).collect();
    assert_eq!(shares, [("1", 60), ("Invalid", 30), ("NoEndpoints", 10), ("mirror", 25)]);
}

#[test]
fn cors_answers_only_the_origins_that_it_lists() {
    let router = with_rule(
        "{backends: [{endpoints: ['192.0.2.1:1']}], filters: [{type: CORS, cors: {
            allowOrigins: ['https://*.shop.example', 'http://tool:80'], allowCredentials: true,
            allowMethods: ['*'], allowHeaders: [a, b], exposeHeaders: ['*']}}]}",
    );
    let answer = |text: &str| {
        let (mut request, mut fields, mut out) = (request(text), Fields::default(), vec![]);
        let (action, decision) = router.find(0, &request).unwrap().decide(&mut request, 0);
        match action {
            Action::Respond(response) => fields = response.fields,
            _ => [("total", "1"), ("access-control-allow-origin", "*")]
                .iter()
                .for_each(|(n, v)| fields.add(n, v)),
        }
        decision.filter_response(&request, &mut fields);
        fields.write(&mut out);
        String::from_utf8(out).unwrap().replace("access-control-", "").replace("\r\n", "; ")
    };
    let allowed = "total: 1; vary: Origin; expose-headers: total, vary; allow-origin: http://tool; allow-credentials: true; ";
    assert_eq!(answer("OPTIONS|a/|origin: http://tool"), allowed);
    let preflight =
        |origin| answer(&format!("OPTIONS|a/|origin: {origin}|access-control-request-method: PUT"));
    assert!(
        preflight("https://a.b.shop.example")
            .contains("allow-methods: PUT; allow-headers: a, b; max-age: 5")
    );
    for origin in [
        "https://shop.example",
        "http://a.shop.example",
        "https://a.shop.example:1",
        "https://evil/.shop.example",
        "null",
    ] {
        assert!(!preflight(origin).contains("allow-"), "{origin}");
        assert_eq!(answer(&format!("GET|a/|origin: {origin}")), "total: 1; vary: Origin; ");
    }
}

#[test]
fn a_destination_belongs_to_the_sites_that_name_it_and_a_host_to_one_listener() {
    let site = |name, more, hostname| {
        format!(
            "{{name: {name}, {more} listeners: [{{name: l, port: 8080, protocol: HTTP, {hostname}}}], routes: [{{name: r, rules: [{{}}]}}]}}"
        )
    };
    let mut sites = vec![
        site("any", "", ""),
        site("wild", "", "hostname: '*.example'"),
        site("vip", "addresses: [192.0.2.1],", "hostname: a.example"),
    ];
    let all = routers(&format!("sites: [{}]", sites.join(",")));
    let table = Table::default().with(&all).unwrap();
    let ask = |text, address: Option<&str>| {
        table
            .explain(&Question { address: address.map(|a| a.parse().unwrap()), ..question(text) })
            .map(|e| e.site)
    };
    assert_eq!(ask("GET|a.example/", Some("192.0.2.1")), Ok(Some("vip".into())));
    assert_eq!(ask("GET|b.example/", Some("192.0.2.1")), Ok(None));
    assert_eq!(ask("GET|a.example/", Some("192.0.2.2")), Ok(Some("wild".into())));
    assert_eq!(ask("GET|other/", None), Ok(Some("any".into())));
    assert!(ask("GET|a.example/", None).unwrap_err().contains("give its address"));

    sites.push(site("stream", "", "hostname: b").replace("HTTP", "TLS"));
    let conflict =
        Table::default().with(&routers(&format!("sites: [{}]", sites.join(",")))).err().unwrap();
    assert_eq!(
        (&*conflict.site, &*conflict.reason),
        ("stream", "site \"any\" has port 8080 for HTTP")
    );
}

#[test]
fn no_rules_can_make_a_request_cost_much() {
    let rule = "{matches: [{headers: [{type: RegularExpression, name: a, value: '.*y'}]}]}";
    let router =
        with_routes(&format!("{{name: web, rules: [{}, {{name: last}}]}}", [rule; 200].join(",")));
    let find = |bytes| {
        let found = router.find(0, &request(&format!("GET|a/|a: {}", "x".repeat(bytes))));
        found.map(|found| found.rule_name())
    };
    assert_eq!([find(5000), find(20_000)], [Ok("last"), Err(Miss::TooCostly)]);

    let pattern = |text| <Patterns>::default().get(text, None).pattern;
    let uuid = "(?i)/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/[^/]{1,255}";
    assert!(pattern(uuid).unwrap().matches(b"/4BF92F35-77b3-4da6-a3ce-929d0e0e4736/a"));
    assert!(pattern("a|ab").unwrap().matches(b"ab") && !pattern("a|ab").unwrap().matches(b"abc"));
    for costly in [".*a.{30}", "(?:.*){500}abcdefghijklmnopqrstuvwxyz0123456789"] {
        assert!(pattern(costly).unwrap_err().contains("size limit"));
    }
}

/// With a rule for each regular expression.
fn pattern_route(name: &str, patterns: &[String]) -> String {
    let rule =
        |text| format!("{{matches: [{{path: {{type: RegularExpression, value: '{text}'}}}}]}}");
    format!("{{name: {name}, rules: [{}]}}", Vec::from_iter(patterns.iter().map(rule)).join(","))
}

#[test]
fn the_work_of_compiling_a_sites_expressions_is_bounded() {
    let faults = |count, pattern: &dyn Fn(usize) -> String| {
        let route = |number| pattern_route(&format!("r{number}"), &[pattern(number)]);
        let router = with_routes(&Vec::from_iter((0..count).map(route)).join(","));
        Vec::from_iter(router.faults.iter().map(|fault| fault.reason.clone()))
    };
    let weight = |text| <Patterns>::default().get(text, None).weight;
    assert_eq!(["/api/v[0-9]+/.*", "[^/]{1,255}"].map(weight), [1, 5]);
    assert_eq!(faults(1000, &|number| format!("/api/v[0-9]+/{number}/.*")), [""; 0]);

    // Those that turn out too large have been worked on too.
    for (length, are_usable) in [(250, true), (900, false)] {
        let faults = faults(100, &|number| format!("/{number:03}/[^/]{{1,{length}}}/[a-f][g-k]x"));
        let untried = faults.iter().filter(|why| why.contains("count as 1000")).count();
        assert!((20..=92).contains(&untried), "{untried}");
        assert_eq!(faults.len(), if are_usable { untried } else { 100 });
    }
    // Each repeat reads the alternatives again, and they make few states.
    let faults_of_long =
        faults(200, &|number| format!("/{number}(?:{}){{9999}}", "a|b".repeat(1000)));
    assert!(faults_of_long[100..].iter().all(|why| why.contains("count as 1000")));
    let names = ["/files/[a-zA-Z0-9._-]{1,255}", "/api/v1/namespaces/[a-z0-9.-]{1,253}/pods"];
    assert_eq!(faults(2, &|number| names[number].into()), [""; 0]);
    for unicode in [r"(?iu)\p{Any}", r"a(b|(?u:\w))"] {
        assert!(faults(1, &|_| unicode.into())[0].contains("no flag u"));
    }
}

#[test]
fn routes_keep_their_last_good_versions_when_one_has_used_up_the_work_of_compiling() {
    let admin = pattern_route("admin", &["/admin/[0-9]+".into()]);
    let with_first =
        |first: &[String]| with_routes(&format!("{},{admin}", pattern_route("first", first)));
    let costly = Vec::from_iter((0..100).map(|n| format!("/{n:03}/[^/]{{1,250}}/[a-f][g-k]x")));
    let (good, bad) = (with_first(&["/old/.*".into()]), with_first(&costly).site.clone());
    let once = Router::new(bad.clone(), Some(&good));
    for router in [&Router::new(bad, Some(&once)), &once] {
        assert_eq!(router.faults.len(), 2);
        assert!(
            router.faults.iter().all(|fault| fault.reason.ends_with("last good version stays"))
        );
        assert!(router.routes().map(|route| &*route.name).eq(["first", "admin", ""]));
    }
}

#[test]
fn explain_tells_of_sign_in_and_of_the_paths_that_the_proxy_takes_for_it() {
    let identity = "{issuer: 'https://login.example', clientId: a, clientSecret: b}";
    let router = with_routes(&format!(
        "{{name: wiki, hostnames: [wiki], rules: [{{}}], identity: {identity}}}, {{name: rest, rules: [{{}}]}}"
    ));
    let outcome = |text| explain(&router, text).outcome;
    assert!(outcome("GET|wiki/").starts_with("after sign-in at https://login.example"));
    assert!(outcome("GET|wiki/.tenbin/jwks").starts_with("answered by the proxy"));
    assert_eq!(outcome("GET|other/.tenbin/jwks"), outcome("GET|other/"));
}
