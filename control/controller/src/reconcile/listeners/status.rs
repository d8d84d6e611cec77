//! What a listener is told, of a Gateway or of a ListenerSet.

use super::GatewayListener;
use crate::{
    index::Entry,
    kinds::{
        Finding,
        gateway_api::{GROUP, ListenerStatus, Reference},
        restamp,
    },
    names::{Key, Owner},
    reconcile::{acme, routes::RouteKind},
    state::View,
};

const OVERLAPPING: &str = "OverlappingTLSConfig";

impl<'a> GatewayListener<'a> {
    /// `old` and `generation` are of the object that has it.
    pub(crate) fn status(
        &self,
        view: &View<'a>,
        (gateway, is_programmed): (&Key, bool),
        old: &[ListenerStatus],
        generation: Option<i64>,
    ) -> ListenerStatus {
        let conflict = self.conflict.clone().filter(|_| self.is_of_set());
        let unusable = self.fault().map(|(_, why)| why).or_else(|| self.tls.unusable.clone());
        let pending = || ("Pending", "the Gateway is not programmed".into());
        let reason = if self.awaits_certificate() { "Pending" } else { "Invalid" };
        let unprogrammed =
            conflict.or(unusable.map(|why| (reason, why))).or((!is_programmed).then(pending));
        let (reason, message) = self.conflict.clone().unwrap_or(("NoConflicts", String::new()));
        let mut findings = vec![
            Finding::unless("Accepted", self.fault()),
            Finding::unless("ResolvedRefs", self.unresolved()),
            Finding::unless("Programmed", unprogrammed),
            Finding { kind: "Conflicted", holds: self.conflict.is_some(), reason, message },
        ];
        findings.extend(self.tls.overlaps.then(|| {
            let message = "another listener on its port has some of its hosts";
            Finding::that(OVERLAPPING, "OverlappingHostnames", message)
        }));
        let issued = self
            .tls
            .acme
            .as_ref()
            .map(|names| acme::finding(view, &Owner::Gateway(gateway.clone()), names));
        findings.extend(issued);
        let old = old.iter().find(|old| old.name == self.spec.name);
        let old = old.map_or(&[][..], |old| &old.conditions);
        let reference = |route: &&RouteKind| Reference {
            group: Some(GROUP.into()),
            kind: Some(route.kind.to_string()),
            ..Reference::default()
        };
        let verdicts = view.site(gateway).map(|site| &site.verdicts);
        let is_accepted = |route: &Entry| {
            let verdict = verdicts.and_then(|all| all.get(&(route.kind, route.key.clone())));
            verdict.is_none_or(|verdict| verdict.refusal.is_none())
        };
        let routes = self.attached(view);
        let attached = routes.iter().filter(|(entry, read)| read.is_ok() && is_accepted(entry));
        ListenerStatus {
            name: self.spec.name.clone(),
            attached_routes: attached.count().try_into().unwrap_or(i64::MAX),
            supported_kinds: self.allowed.iter().map(reference).collect(),
            conditions: restamp(
                old,
                &[OVERLAPPING, acme::CONDITION],
                findings,
                generation,
                view.now,
            ),
        }
    }
}
