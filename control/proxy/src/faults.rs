//! All that `tenbin status` lists as wrong with the sites.

use tenbin_acme::{Report, State};
use tenbin_http::Sites;
use tenbin_route::Fault;

use crate::acme::{Name, Progress, names};

fn of_name(name: &Name, why: impl std::fmt::Display) -> Fault {
    let hostname = Some(&name.subject.hostname).filter(|it| !it.is_empty());
    let reason =
        format!("acme{}: {why}", hostname.map(|it| format!(" for {it}")).unwrap_or_default());
    Fault { site: name.site.name.clone(), part: format!("listener {:?}", name.listener), reason }
}

/// Those that the files alone show.
pub(crate) fn of_files(sites: &Sites, has_authority: bool) -> Vec<Fault> {
    let refused = names(sites, has_authority)
        .into_iter()
        .filter_map(|it| Some(of_name(&it, it.refusal.as_ref()?)));
    sites.faults().cloned().chain(refused).collect()
}

fn awaited((name, report): &(Name, Report)) -> Option<Fault> {
    let advice = match (&name.refusal, &report.state) {
        (Some(why), _) => return Some(of_name(name, why)),
        (_, State::Issued { .. }) => return None,
        (_, State::PointsElsewhere(_)) => {
            "; point it to the site's address, or list that address in [acme] addresses"
        }
        _ => "",
    };
    Some(of_name(name, format_args!("{}{advice}{}", report.state, report.last_certificate())))
}

fn without_keys(sites: &Sites, site: &tenbin_site::Site) -> Option<Fault> {
    let needs_them = site.session_keys.is_empty() && site.identities().any(|(_, it)| !it.invalid);
    let reason = "the file session-keys in the state folder can't be used, so nobody can sign in; the log says why";
    (needs_them && sites.managed.session_keys.load().for_site(&site.name).is_empty())
        .then(|| Fault { site: site.name.clone(), part: "sign-in".into(), reason: reason.into() })
}

/// With what keeps users from signing in, and certificates that are awaited.
pub(crate) fn now<'a>(sites: &'a Sites, progress: &'a Progress) -> impl Iterator<Item = Fault> {
    let of_sign_in =
        sites.guarded().flat_map(|it| it.troubles().chain(without_keys(sites, &it.router.site)));
    sites.faults().cloned().chain(of_sign_in).chain(progress.iter().filter_map(awaited))
}
