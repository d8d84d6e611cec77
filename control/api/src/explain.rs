//! Where a flow goes, and why.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use tenbin_slice::{
    Affinity, Balance, ConnectionId, Forwarding, Instance, Listener, PerSource, Prefix, Protocol,
    ProxyProtocol, Quic, fields::is_default,
};
use utoipa::{IntoParams, ToSchema};

use crate::{Flow, Place};

#[derive(Clone, Copy, Debug, Deserialize, Serialize, IntoParams)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    pub protocol: Protocol,
    /// With its port.
    #[param(value_type = String)]
    pub client: SocketAddr,
    /// With its port.
    #[param(value_type = String)]
    pub vip: SocketAddr,
    /// The destination connection ID of a QUIC packet, in hex.
    #[serde(default, skip_serializing_if = "is_default")]
    #[param(value_type = Option<String>)]
    pub connection_id: Option<ConnectionId>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub instance: String,
    pub forwarding: Forwarding,
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy_protocol: Option<ProxyProtocol>,
    /// Where the flow's next packet goes: `named`, or else its pinned backend, or else `chosen`.
    pub backend: Option<Place>,
    /// Where a new flow goes.
    pub chosen: Option<Place>,
    pub slot: Option<usize>,
    pub table_size: u32,
    /// The drop reason, if a new flow would be refused.
    pub refused: Option<String>,
    pub pinned: Option<Flow>,
    /// The backend that the connection ID names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: Option<Place>,
    /// The entry of `deniedSources` that has the client.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(value_type = Option<String>)]
    pub denied_by: Option<Prefix>,
    /// Whether `chosen` is a backup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: bool,
    /// How much of its weight `chosen` has reached, during a slow start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slow_start_percent: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: ListenerSettings,
}

impl Explanation {
    /// With all that the slice alone says, and no backend yet.
    pub fn new(instance: &Instance, listener: &Listener, client: IpAddr) -> Self {
        Self {
            instance: instance.name.clone(),
            forwarding: listener.forwarding,
            proxy_protocol: listener.proxy_protocol,
            backend: None,
            chosen: None,
            slot: None,
            table_size: listener.table_size,
            refused: None,
            pinned: None,
            named: None,
            denied_by: listener.denied_sources.iter().find(|it| it.0.contains(&client)).copied(),
            backup: false,
            slow_start_percent: None,
            settings: ListenerSettings::of(instance, listener),
        }
    }

    /// `choice` is a backend and its slot, or the name of a drop reason.
    pub fn with_choice(
        self,
        listener: &Listener,
        choice: Result<(SocketAddr, usize), &str>,
        (named, pinned): (Option<SocketAddr>, Option<Flow>),
    ) -> Self {
        let chosen = choice.ok().map(|(backend, _)| Place::from(backend));
        // An ID lets in no source that is kept out.
        let is_kept_out = choice.is_err_and(|reason| !["rejected", "no_backend"].contains(&reason));
        let named = named.filter(|_| !is_kept_out || pinned.is_some()).map(Place::from);
        let is_chosen = |backend: &&tenbin_slice::Backend| {
            chosen.is_some_and(|Place { address, port }| {
                address == backend.address
                    && (listener.ports().len() > 1 || port == listener.port_of(backend))
            })
        };
        Self {
            backend: named.or(pinned.as_ref().map(|flow| flow.backend)).or(chosen),
            chosen,
            slot: choice.ok().map(|(_, slot)| slot),
            refused: choice.err().map(Into::into),
            backup: listener.backends.iter().find(is_chosen).is_some_and(|backend| backend.backup),
            named,
            pinned,
            ..self
        }
    }
}

/// Those of a listener's fields that bear on where its flows go, as the slice has them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerSettings {
    /// Its first and last port, if it has a range.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Option<[u16; 2]>,
    #[serde(skip_serializing_if = "is_default")]
    pub balance: Balance,
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Affinity,
    #[serde(skip_serializing_if = "is_default")]
    pub slow_start_seconds: Option<u32>,
    /// How many prefixes `deniedSources` has.
    #[serde(skip_serializing_if = "is_default")]
    pub denied_prefixes: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub per_source: Option<PerSource>,
    #[serde(skip_serializing_if = "is_default")]
    pub preserve_source: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub translate_family: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub quic: Option<Quic>,
    /// Its instance's.
    #[serde(skip_serializing_if = "is_default")]
    pub withdraw_when_down: bool,
}

impl ListenerSettings {
    pub fn of(instance: &Instance, listener: &Listener) -> Self {
        let ports = listener.ports();
        Self {
            ports: (ports.len() > 1).then(|| ports.into_inner().into()),
            balance: listener.balance,
            affinity: listener.affinity,
            slow_start_seconds: listener.slow_start_seconds,
            denied_prefixes: listener.denied_sources.len(),
            per_source: listener.per_source,
            preserve_source: listener.preserve_source,
            translate_family: listener.translate_family,
            quic: listener.quic,
            withdraw_when_down: instance.withdraw_when_down,
        }
    }
}
