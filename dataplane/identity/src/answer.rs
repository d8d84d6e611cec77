//! The proxy's own answers: redirects, pages for people, and plain text for programs.

use html_escape::{encode_quoted_attribute, encode_text};
use http::StatusCode;
use serde_json::Value;
use tenbin_route::Response;

use crate::{Refusal, Visit, user::User};

const PAGE: &str = include_str!("page.html");
const SIGN_OUT: &str = "/.tenbin/sign-out";

pub struct Answer {
    pub response: Response,
    pub body: String,
    /// These two are for the log.
    pub refusal: Option<Refusal>,
    pub user: Option<String>,
}

/// All of it is text, which is escaped.
struct Page<'a> {
    title: &'a str,
    paragraphs: [&'a str; 2],
    /// A label, and a path.
    link: (&'a str, &'a str),
}

fn who(user: Option<&User>) -> String {
    user.map_or("You are not signed in.".into(), |user| {
        format!("You are signed in as {}.", user.name())
    })
}

impl Answer {
    fn new(status: StatusCode, kind: Option<&str>, body: String) -> Self {
        let mut response = Response::new(status);
        kind.iter().for_each(|kind| response.fields.add("content-type", kind));
        response.fields.add("cache-control", "no-store");
        // A callback's URL has a code in it.
        response.fields.add("referrer-policy", "no-referrer");
        response.fields.add("x-content-type-options", "nosniff");
        Self { response, body, refusal: None, user: None }
    }

    pub(crate) fn redirect(to: &str) -> Self {
        let mut answer = Self::new(StatusCode::FOUND, None, String::new());
        answer.response.fields.add("location", to);
        answer
    }

    pub(crate) fn text(status: StatusCode, why: &str) -> Self {
        Self::new(status, Some("text/plain; charset=utf-8"), format!("{status}: {why}\n"))
    }

    pub(crate) fn jwks(keys: &Value) -> Self {
        let mut answer = Self::new(StatusCode::OK, Some("application/json"), keys.to_string());
        answer.response.fields.set("cache-control", "max-age=300");
        answer
    }

    fn page(status: StatusCode, Page { title, paragraphs, link: (label, to) }: Page) -> Self {
        let [title, first, second, label] =
            [title, paragraphs[0], paragraphs[1], label].map(encode_text);
        let to = encode_quoted_attribute(to);
        let body = format!(
            "{PAGE}<title>{title}</title>\n<h1>{title}</h1>\n<p>{first}</p>\n<p>{second}</p>\n<a href=\"{to}\">{label}</a>\n"
        );
        let mut answer = Self::new(status, Some("text/html; charset=utf-8"), body);
        let policy =
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";
        answer.response.fields.add("content-security-policy", policy);
        answer
    }

    /// `target` is what the client had asked for.
    pub(crate) fn refusal(
        visit: &Visit,
        refusal: Refusal,
        user: Option<&User>,
        target: &str,
    ) -> Self {
        let Refusal { status, reason } = refusal;
        let mut answer = if visit.request.is_grpc() {
            Self::for_grpc(refusal)
        } else if visit.wants_page() {
            Self::for_person(refusal, user, target)
        } else {
            Self::text(status, reason)
        };
        let (fields, error) = (&mut answer.response.fields, refusal.error());
        fields.add("proxy-status", format!("tenbin; error={error}; details=\"{reason}\""));
        if status == StatusCode::UNAUTHORIZED {
            let fault = visit.bearer_token().map_or("", |_| ", error=\"invalid_token\"");
            fields.add(
                "www-authenticate",
                format!("Bearer realm=\"{}\"{fault}", visit.request.host()),
            );
        }
        // So that a page which may call the site learns that it must sign in.
        visit.found.inspect(|found| found.mark_for_cors(visit.request, fields));
        answer.because(refusal, user)
    }

    /// A client takes either status to the same end.
    fn for_grpc(Refusal { status, reason }: Refusal) -> Self {
        let (permission_denied, unavailable, unauthenticated) = ("7", "14", "16");
        let code = match status {
            StatusCode::UNAUTHORIZED => unauthenticated,
            StatusCode::FORBIDDEN => permission_denied,
            _ => unavailable,
        };
        let mut answer = Self::new(status, Some("application/grpc"), String::new());
        answer.response.fields.add("grpc-status", code);
        answer.response.fields.add("grpc-message", reason);
        answer
    }

    fn for_person(refusal: Refusal, user: Option<&User>, target: &str) -> Self {
        let other_account = ("Use another account", SIGN_OUT);
        let (title, next, link) = match refusal {
            Refusal::NOT_LISTED => {
                ("Access refused", "Ask whoever runs this site to add you", other_account)
            }
            Refusal::UNVERIFIED => {
                ("Access refused", "Verify it with your sign-in provider", other_account)
            }
            Refusal::DECLINED | Refusal::NO_ADDRESS => {
                ("Access refused", "Ask whoever runs this site for access", other_account)
            }
            Refusal::CROSS_ORIGIN => {
                ("Access refused", "Start from this site's own page", ("Go to the site", "/"))
            }
            _ if refusal.status.is_server_error() => (
                "Sign-in failed",
                "If that goes on, tell whoever runs this site",
                ("Try again", target),
            ),
            _ => (
                "Sign-in failed",
                "Allow cookies for this site, and start again",
                ("Sign in", target),
            ),
        };
        let user = user.filter(|_| refusal.status != StatusCode::UNAUTHORIZED);
        let advice = format!("The reason: {}. {next}.", refusal.reason);
        Self::page(refusal.status, Page { title, paragraphs: [&who(user), &advice], link })
    }

    /// For a link on another origin's page, which must not sign anyone out.
    pub(crate) fn sign_out_question(user: Option<&User>) -> Self {
        let paragraphs = [&*who(user), "Another site has sent you here to sign out."];
        Self::page(
            StatusCode::OK,
            Page { title: "Sign out?", paragraphs, link: ("Sign out", SIGN_OUT) },
        )
    }

    pub(crate) fn signed_out(user: Option<&User>) -> Self {
        let was = user.map_or(who(None), |user| format!("You were signed in as {}.", user.name()));
        let paragraphs = [&*was, "You may still be signed in with your sign-in provider."];
        let page = Self::page(
            StatusCode::OK,
            Page { title: "Signed out", paragraphs, link: ("Sign in again", "/") },
        );
        Self { user: user.map(|user| user.name().into()), ..page }
    }

    pub(crate) fn about(self, user: &User) -> Self {
        Self { user: Some(user.name().into()), ..self }
    }

    pub(crate) fn because(self, refusal: Refusal, user: Option<&User>) -> Self {
        Self { refusal: Some(refusal), user: user.map(|user| user.name().into()), ..self }
    }

    pub(crate) fn with_cookies(mut self, cookies: impl IntoIterator<Item = String>) -> Self {
        cookies.into_iter().for_each(|cookie| self.response.fields.add("set-cookie", cookie));
        self
    }
}
