//! All that `tenbin status` lists as wrong with the sites.

use tenbin_acme::State;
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

/// With issuers that fail, and certificates that are awaited.
pub(crate) fn now<'a>(sites: &'a Sites, progress: &'a Progress) -> impl Iterator<Item = Fault> {
    let awaited = progress.iter().filter_map(|(name, state)| match (&name.refusal, state) {
        (Some(why), _) => Some(of_name(name, why)),
        (_, State::Issued { .. }) => None,
        (_, State::PointsElsewhere(_)) => {
            let advice = "point it to the site's address, or list that address in [acme] addresses";
            Some(of_name(name, format_args!("{state}; {advice}")))
        }
        _ => Some(of_name(name, state)),
    });
    sites.faults().cloned().chain(sites.guarded().flat_map(|site| site.troubles())).chain(awaited)
}
