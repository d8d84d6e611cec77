//! The paths under `/.tenbin/`.

use std::{collections::HashMap, time::Duration};

use http::StatusCode;
use tenbin_route::OWN_PATHS;
use tenbin_site::limits::SESSION_SECONDS;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Answer, Guard, Refusal,
    login::{self, Login},
    policy::Policy,
    session::{self, Session},
    visit::Context,
};

/// Signing out waits so long for the issuer.
const REVOCATION: Duration = Duration::from_secs(2);
/// That are tried for one revocation.
const MOST_SECRETS: usize = 4;

pub(crate) async fn serve(guard: &Guard, context: &Context<'_>) -> Answer {
    match context.visit.request.path().strip_prefix(OWN_PATHS) {
        Some("callback") => callback(guard, context).await,
        Some("sign-out") => sign_out(guard, context).await,
        Some("jwks") => Answer::jwks(&context.keys.jwks()),
        _ => Answer::text(StatusCode::NOT_FOUND, "the proxy has no such path"),
    }
}

/// The sessions that the browser has, each with a policy that it is for.
fn sessions<'a>(guard: &'a Guard, context: &Context) -> Vec<(&'a Policy, Session)> {
    let mut policies = HashMap::new();
    guard.policies().for_each(|policy| _ = policies.insert(&*policy.client.cookie, policy));
    let held = context.jar.all().filter_map(|(name, _)| policies.remove(name));
    held.filter_map(|policy| Some((policy, Session::read(context, policy).ok()?))).collect()
}

async fn callback(guard: &Guard, context: &Context<'_>) -> Answer {
    let (visit, jar) = (context.visit, context.jar);
    let query = visit.request.query().trim_start_matches('?');
    let parameters: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let get = |name: &str| parameters.get(name).map(|value| &**value);
    let fail = |refusal, target: &str| {
        let held = sessions(guard, context);
        Answer::refusal(visit, refusal, held.first().map(|(_, session)| &session.user), target)
    };
    let Some(login) = get("state").and_then(|state| Login::open(context, state)) else {
        return fail(Refusal::BAD_STATE, "/");
    };
    let onward = || Answer::redirect(&format!("{}{}", context.origin, login.target));
    let spent = jar.clear(&login.cookie());
    let Some(policy) = guard.policies().find(|policy| policy.client.id == login.client) else {
        // The site has changed meanwhile, so its page knows best what is to be done.
        return onward().with_cookies([spent]);
    };
    let session = match finish(context, policy, &login, get).await {
        Ok(session) => session,
        // The browser's Back button.
        Err(Refusal::NO_LOGIN) if Session::read(context, policy).is_ok() => return onward(),
        Err(refusal) => return fail(refusal, &login.target).with_cookies([spent]),
    };
    let user = &session.user;
    match user.check_verified().and_then(|()| session.cookie(context, policy)) {
        Ok(cookie) => {
            let mark = jar.get(login::SIGNED_OUT).map(|_| jar.clear(login::SIGNED_OUT));
            onward().about(user).with_cookies([cookie, spent].into_iter().chain(mark))
        }
        Err(refusal) => {
            Answer::refusal(visit, refusal, Some(user), &login.target).with_cookies([spent])
        }
    }
}

async fn finish<'a>(
    context: &Context<'_>,
    policy: &Policy,
    login: &Login,
    get: impl Fn(&str) -> Option<&'a str>,
) -> Result<Session, Refusal> {
    let (secret, issuer) = (login.secret(context).ok_or(Refusal::NO_LOGIN)?, &policy.client.issuer);
    let must_be_named = issuer.known().await?.metadata.names_itself;
    if get("iss").map_or(must_be_named, |name| name != issuer.name) {
        return Err(Refusal::MIX_UP);
    }
    let code = get("code").filter(|_| get("error").is_none()).ok_or(match get("error") {
        Some("invalid_scope") => Refusal::BAD_SCOPE,
        Some("access_denied" | "login_required" | "consent_required") => Refusal::DECLINED,
        Some("unauthorized_client") => Refusal::BAD_CLIENT,
        _ => Refusal::BAD_ANSWER,
    })?;
    let grant = (code, &*context.callback());
    policy.client.sign_in(grant, &secret, &policy.shared.groups).await
}

async fn sign_out(guard: &Guard, context: &Context<'_>) -> Answer {
    let (held, jar) = (sessions(guard, context), context.jar);
    let user = held.first().map(|(_, session)| session.user.clone());
    if context.visit.is_cross_origin() {
        return Answer::sign_out_question(user.as_ref());
    }
    let mut revocations = JoinSet::new();
    for (policy, session) in held {
        // Those that share a session may differ in their secrets.
        let alike = guard.policies().filter(|it| it.client.cookie == policy.client.cookie);
        let clients: HashMap<_, _> = alike.map(|it| (it.client.id, it.client.clone())).collect();
        for client in clients.into_values().take(MOST_SECRETS) {
            let Some(token) = session.refresh_token.clone() else { break };
            revocations.spawn(async move { client.back_channel.revoke(&token).await });
        }
    }
    let _ = timeout(REVOCATION, async { while revocations.join_next().await.is_some() {} }).await;
    revocations.detach_all();
    let ours = jar.all().filter(|(name, _)| name.starts_with(session::COOKIE));
    let cookies = ours.take(tenbin_site::limits::ITEMS).map(|(name, _)| jar.clear(name));
    let mark = jar.set(login::SIGNED_OUT, "1", SESSION_SECONDS);
    Answer::signed_out(user.as_ref()).with_cookies(cookies.chain([mark]))
}
