//! The code flow, from the first redirect to signing out.

use serde_json::json;
use tenbin_lab::{output_of, wait_until};

use super::{Browser, HOST, ORIGIN, Setup, issuer::query_of, second_proxy, user, verdict};
use crate::rig::{Backend, HTTP, HTTPS, Rig, http2, loopback};

#[test]
fn a_certified_provider_signs_users_in_from_a_file_and_renews_their_sessions_until_they_sign_out() {
    let (mut rig, backend) = (Rig::new(), Backend::named("wiki"));
    let (origin, place) = (format!("https://{HOST}:{HTTPS}"), (None, (loopback(), 8443).into()));
    let issuer = tenbin_lab::Issuer::start(place, (&rig.path(""), &rig.authority), &origin, 2);
    rig.certificate("wiki", HOST);
    rig.write("secret", format!("\u{feff}{}\r\n", tenbin_lab::Issuer::CLIENT_SECRET));
    let sites = format!(
        "sites:
  - name: shop/wiki
    listeners: [{{name: https, port: {HTTPS}, protocol: HTTPS, certificates: [{{certificateFile: wiki.pem, keyFile: wiki.key}}]}}]
    routes:
      - name: wiki
        rules: [{{backends: [{}]}}]
        identity:
          issuer: {}
          clientId: wiki
          clientSecretFile: secret
          caFile: ca.pem
          allow: {{emails: [User@Shop.example], groups: [team-499]}}",
        backend.reference(),
        issuer.url
    );
    rig.write("sites.yaml", sites);
    rig.configure("sites = 'sites.yaml'", "");
    rig.start();
    let curl = |jar: &str| tenbin_lab::Issuer::curl(&rig.path(""), jar, (HOST, rig.at(HTTPS)));
    let url = format!("{origin}/plans?year=1");
    for (email, page) in [
        ("staff@other.example", "wiki"),
        ("other@shop.example", "Access refused"),
        ("user@shop.example", "wiki"),
    ] {
        let found = tenbin_lab::Issuer::sign_in(|| curl(email), &url, email);
        assert!(found.contains(page), "{email}: {found}");
    }
    assert_eq!(backend.targets(), ["/plans?year=1"; 2]);
    assert_eq!(backend.last().header("x-forwarded-email"), "user@shop.example");

    // Each refresh token is good once, and to show one twice ends the session.
    wait_until("two renewals", || {
        let page =
            output_of(curl("user@shop.example").args(["--parallel", &format!("{origin}/[1-6]")]));
        assert_eq!(page, "wiki".repeat(6));
        issuer.renewals() >= 2
    });
    rig.write("copy", rig.read("user@shop.example"));
    let page = output_of(curl("user@shop.example").arg(format!("{origin}/.tenbin/sign-out")));
    assert!(page.contains("You were signed in as user@shop.example."), "{page}");
    wait_until("the copy to end", || {
        output_of(curl("copy").arg(&url)).contains("the issuer has ended the session")
    });
    // The provider still knows the user, and must ask all the same.
    assert_eq!(
        tenbin_lab::Issuer::sign_in(|| curl("user@shop.example"), &url, "user@shop.example"),
        "wiki"
    );
}

#[test]
fn i3_the_user_ends_on_the_same_host_whatever_was_asked_for() {
    let setup = Setup::new();
    let long = format!("/long?{}", "x".repeat(3000));
    for (asked, landed) in [
        ("/a/b?c=d&e=//other.example", "/a/b?c=d&e=//other.example"),
        ("//other.example/", "/other.example/"),
        ("/\\other.example", "/%5Cother.example"),
        ("/.//other.example", "/other.example"),
        ("/https://other.example", "/https:/other.example"),
        ("/%0d%0aLocation:%20//other.example", "/%0D%0ALocation:%20/other.example"),
        (&long, "/long"),
    ] {
        let mut browser = Browser::default();
        let to = browser.open(&setup.rig, asked).header("location");
        let callback = setup.issuer.authorize(&to, &user("a@shop.example")) + "&rd=//other.example";
        assert_eq!(
            browser.open(&setup.rig, &callback).header("location"),
            format!("{ORIGIN}{landed}")
        );
    }
    let out = Browser::default().open(&setup.rig, "/.tenbin/sign-out?rd=//other.example");
    assert!(out.status() == 200 && !out.text().contains("other.example"));
}

#[test]
fn a_callback_counts_only_in_the_browser_that_began_it_and_from_the_issuer_that_was_asked() {
    let setup = Setup::new();
    let (rig, mut victim) = (&setup.rig, Browser::default());
    let begin = |browser: &mut Browser| {
        setup.issuer.authorize(&browser.open(rig, "/").header("location"), &user("a@shop.example"))
    };
    let (own, theirs) = (begin(&mut victim), begin(&mut Browser::default()));
    let injected = own.replace(&query_of(&own)["code"], &query_of(&theirs)["code"]);
    let (unnamed, _) = own.split_once("&iss=").unwrap();
    for (callback, expected) in [
        (&*theirs, "400 the sign-in is over, or was begun in another browser"),
        (&own.replace("state=", "state=A"), "400 the sign-in was not begun on this site"),
        ("/.tenbin/callback?code=x", "400 the sign-in was not begun on this site"),
        (unnamed, "400 the answer does not name the issuer that was asked"),
        (
            &format!("{unnamed}&iss=https://other.example"),
            "400 the answer does not name the issuer that was asked",
        ),
        (
            &format!("{own}&error=access_denied&error_description=<script>"),
            "403 the issuer has declined the sign-in",
        ),
        // PKCE.
        (&injected, "400 the issuer has refused the code"),
    ] {
        let mut copy = victim.clone();
        let answer = copy.open(rig, callback);
        assert_eq!(verdict(&answer), expected);
        assert!(
            answer.text().contains("You are not signed in.") && !answer.text().contains("<script")
        );
        assert_eq!(copy.fetch(rig, "/"), "401 not signed in");
    }
    assert_eq!(setup.issuer.calls("/token"), 1);
    for _back_button in 0..2 {
        assert_eq!(victim.open(rig, &own).header("location"), format!("{ORIGIN}/"));
    }
    assert_eq!((victim.fetch(rig, "/"), victim.cookies.len()), ("200".into(), 1));
}

#[test]
fn i8_ten_tabs_finish_over_two_proxies_though_one_restarts() {
    let mut setup = Setup::new();
    setup.change(|site| site["sessionKeys"] = json!([{"secret": "k".repeat(32)}]));
    let (second, mut browser) = (second_proxy(&setup.rig, &setup.site), Browser::default());
    // None of them sees another's cookie.
    let begin =
        |tab: usize| Browser::default().open([&setup.rig, &second][tab % 2], &format!("/tab{tab}"));
    let redirects: Vec<_> = (0..10).map(begin).collect();
    redirects.iter().for_each(|redirect| browser.keep(redirect));
    setup.rig.start();
    for (tab, redirect) in redirects.iter().enumerate().rev() {
        let callback =
            setup.issuer.authorize(&redirect.header("location"), &user("a@shop.example"));
        let answer = browser.open([&setup.rig, &second][tab / 5], &callback);
        assert_eq!(answer.header("location"), format!("{ORIGIN}/tab{tab}"));
        assert_eq!([&setup.rig, &second].map(|rig| browser.fetch(rig, "/")), ["200"; 2]);
    }
    assert_eq!((setup.issuer.calls("/token"), browser.cookies.len()), (10, 1));

    let mut restless = Browser::default();
    (0..50).for_each(|_| drop(restless.open(&second, "/")));
    assert_eq!(restless.cookies.len(), 32);
}

#[tokio::test]
async fn i9_a_script_a_websocket_and_a_grpc_call_get_401_and_a_form_gets_a_page() {
    let setup = Setup::new();
    for (start, headers) in [
        ("GET /", "Accept: */*\r\n"),
        ("GET /", "Accept: text/html\r\nSec-Fetch-Mode: cors\r\n"),
        ("GET /", "Accept: text/html\r\nX-Requested-With: XMLHttpRequest\r\n"),
        (
            "GET /",
            "Accept: text/html\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a\r\n",
        ),
        ("POST /form", "Accept: text/html\r\nContent-Length: 0\r\n"),
    ] {
        let answer = Browser::default().send(&setup.rig, start, headers);
        assert_eq!(verdict(&answer), "401 not signed in", "{headers}");
        assert_eq!(answer.header("www-authenticate"), format!("Bearer realm=\"{HOST}\""));
        assert_eq!(answer.text().contains("<a href=\"/form\">Sign in</a>"), start == "POST /form");
    }
    let sender = setup.rig.h2(HOST).await;
    let call = |more: &[_]| {
        http2::request(
            "POST",
            &format!("{ORIGIN}/a.B/C"),
            &[&[("content-type", "application/grpc")], more].concat(),
        )
    };
    let unknown = http2::ask(&sender, call(&[])).await;
    assert_eq!((unknown.status(), &*unknown.header("grpc-status")), (401, "16"));
    let token = format!("Bearer {}", setup.issuer.state().token(&user("a@other.example")));
    let unlisted = http2::ask(&sender, call(&[("authorization", &token)])).await;
    assert_eq!((unlisted.status(), &*unlisted.header("grpc-status")), (403, "7"));
    assert!(setup.backend.seen().is_empty());
}

#[test]
fn pages_say_who_is_signed_in_and_escape_it_and_no_other_origin_signs_anyone_out() {
    let setup = Setup::new();
    let (rig, mut browser) = (&setup.rig, setup.browser_of(&user("<b>&x@other.example")));
    let refused = browser.open(rig, "/");
    assert_eq!(verdict(&refused), "403 the user is not on the list");
    assert!(
        refused.text().contains("You are signed in as &lt;b&gt;&amp;x@other.example.")
            && refused.body.len() < 2048
    );
    assert!(refused.text().contains("href=\"/.tenbin/sign-out\""));
    assert!(refused.header("content-security-policy").starts_with("default-src 'none'"));
    let form = Browser::default().send(rig, "POST /a?'\"><b>", "Accept: text/html\r\n");
    assert!(form.text().contains("href=\"/a?&#x27;%22%3E%3Cb%3E\""), "{}", form.text());

    let asked = browser.send(rig, "GET /.tenbin/sign-out", "Sec-Fetch-Site: same-site\r\n");
    assert!(asked.text().contains("Sign out?") && asked.all("set-cookie").is_empty());
    assert!(
        browser.open(rig, "/.tenbin/sign-out").text().contains("You were signed in as &lt;b&gt;")
    );
    assert_eq!(browser.fetch(rig, "/"), "401 not signed in");
    assert_eq!(query_of(&browser.open(rig, "/").header("location"))["prompt"], "login");
}

#[test]
fn sign_in_moves_to_https_where_the_site_has_it_and_its_cookies_are_for_that_host_alone() {
    let mut setup = Setup::new();
    let plain = json!({"name": "http", "port": HTTP, "protocol": "HTTP"});
    setup.change(|site| site["listeners"].as_array_mut().unwrap().push(plain.clone()));
    let ask = |rig: &Rig| {
        rig.ask(format!("GET /a?b HTTP/1.1\r\nHost: {HOST}:{HTTP}\r\nAccept: text/html\r\n\r\n"))
    };
    assert_eq!(ask(&setup.rig).header("location"), format!("{ORIGIN}:{HTTPS}/a?b"));
    let callback = setup.sign_in(&mut Browser::default(), &user("a@shop.example"));
    let cookie = callback.all("set-cookie")[0];
    assert!(
        cookie.starts_with("__Host-")
            && cookie.ends_with("; Path=/; Max-Age=43200; HttpOnly; SameSite=Lax; Secure"),
        "{cookie}"
    );

    // Nor does it go in the clear while that listener waits for its certificate.
    let waiting = json!({"name": "https", "port": HTTPS, "protocol": "HTTPS", "hostname": HOST, "invalid": true});
    setup.change(|site| site["listeners"] = json!([waiting, plain]));
    setup.change(|site| site["routes"][0]["listeners"] = json!(["http"]));
    assert_eq!(ask(&setup.rig).header("location"), format!("{ORIGIN}:{HTTPS}/a?b"));

    // One for any host on an odd port may be anybody's.
    let odd = json!({"name": "odd", "port": HTTPS, "protocol": "HTTPS", "invalid": true});
    setup.change(|site| site["listeners"] = json!([plain, odd]));
    let redirect = ask(&setup.rig);
    assert_eq!(
        query_of(&redirect.header("location"))["redirect_uri"],
        format!("http://{HOST}:{HTTP}/.tenbin/callback")
    );
    assert!(!redirect.header("set-cookie").contains("Secure"));
}
