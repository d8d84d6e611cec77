//! `tenbin-api`.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use reqwest::{StatusCode, Url};
use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer},
};
use serde::{Serialize, de::DeserializeOwned};
use strum::VariantArray;
use tenbin_api::*;
use tenbin_slice::{Forwarding, Invalid, Patch, Prefix, Protocol, ReadError, Slice};
use utoipa::{IntoParams, ToSchema};

use super::Async;

constants! { DEFAULT_SOCKET: &str, Problem::CONTENT_TYPE: &str }

functions! { secrets =>
    fn crypto() -> Arc<CryptoProvider>;
}

fields! { BackendStatus =>
    place: Place, weight: u32, health: Health, reason: String, takes_new_flows: bool,
    counts: Counts,
}

fields! { CaptureQuery =>
    vip: IpAddr, packets: Option<usize>, seconds: Option<u64>, snap_length: Option<u16>,
}

functions! { Client =>
    fn parse_url(text: &str) -> Result<Url, Error>;
    fn new(url: &str, credentials: &Credentials) -> Result<Client, Error>;
    fn local(socket: &Path) -> Result<Client, Error>;
    fn status(this: &Client) -> impl Async<Result<Status, Error>>;
    fn slice(this: &Client, label: &str) -> impl Async<Result<(Slice, String), Error>>;
    fn put(
        this: &Client, slice: &Slice, condition: &Condition
    ) -> impl Async<Result<Written, Error>>;
    fn patch(
        this: &Client, label: &str, patch: &Patch, condition: &Condition
    ) -> impl Async<Result<Written, Error>>;
    fn drain(this: &Client, drain: &Drain) -> impl Async<Result<Status, Error>>;
    fn undrain(this: &Client, drain: &Drain) -> impl Async<Result<Status, Error>>;
    fn backends(
        this: &Client, query: &ListenerQuery
    ) -> impl Async<Result<Vec<ListenerStatus>, Error>>;
    fn traffic(this: &Client, query: &ListenerQuery) -> impl Async<Result<Traffic, Error>>;
    fn flows(this: &Client, query: &FlowQuery) -> impl Async<Result<Flows, Error>>;
    fn explain(this: &Client, query: &ExplainQuery) -> impl Async<Result<Explanation, Error>>;
    fn capture(this: &Client, query: &CaptureQuery) -> impl Async<Result<Stream, Error>>;
    fn sync(this: &Client, version: u16, labels: &[String]) -> impl Async<Result<Stream, Error>>;
}

all_fields! { Condition => if_match: Option<String>, takeover: bool }

fields! { Counts =>
    packets_in: u64, bytes_in: u64, packets_out: u64, bytes_out: u64, new_flows: u64, flows: u64,
}

all_fields! { Credentials =>
    ca: Option<secrets::Secret>, token: Option<secrets::Secret>,
    identity: Option<(secrets::Secret, secrets::Secret)>,
}
functions! { Credentials =>
    fn read(
        ca: &Path, token: Option<&Path>, identity: Option<(&Path, &Path)>
    ) -> Result<Credentials, secrets::SecretError>;
}

fields! { Drain => labels: Vec<String>, force: bool }

all_variants! { Error =>
    Refused { 0: Problem }, Secret { 0: secrets::SecretError }, Transport { 0: String },
    Settings { 0: String },
}
functions! { Error => fn status(this: &Error) -> Option<u16>; }

fields! { ExplainQuery => protocol: Protocol, client: SocketAddr, vip: SocketAddr }

fields! { Explanation =>
    instance: String, forwarding: Forwarding, backend: Option<Place>, chosen: Option<Place>,
    slot: Option<usize>, table_size: u32, refused: Option<String>, pinned: Option<Flow>,
}

fields! { Flow =>
    label: String, protocol: Protocol, client: Place, vip: Place, backend: Place,
    nat: Option<Place>, phase: String, synced: bool, expires_in_seconds: u32,
}

fields! { FlowQuery =>
    label: Option<String>, protocol: Option<Protocol>, vip: Option<IpAddr>, port: Option<u16>,
    client: Option<Prefix>, backend: Option<Prefix>, limit: Option<usize>,
}

fields! { Flows => flows: Vec<Flow>, truncated: bool }

variants! { Health => Unchecked, Unprobed, Up, Down }

variants! { LabelState => Empty, Unconfirmed, Announced, Draining, Withdrawn }
functions! { LabelState => fn has_routes(this: LabelState) -> bool; }

fields! { LabelStatus =>
    name: String, preference: u16, vip_ranges: Vec<Prefix>, backend_ranges: Option<Vec<Prefix>>,
    nat_addresses: Vec<IpAddr>, digest: String, owner: Option<String>, generation: u64,
    instances: usize, file_owned: bool, confirmed: bool, pushed_at: Option<u64>, state: LabelState,
    reason: String,
}

fields! { ListenerQuery =>
    label: Option<String>, instance: Option<String>, vip: Option<IpAddr>, port: Option<u16>,
}

fields! { ListenerStatus =>
    label: String, instance: String, protocol: Protocol, vip: Place, forwarding: Forwarding,
    counts: Counts, backends: Option<Vec<BackendStatus>>,
}

fields! { PeerStatus =>
    url: String, name: Option<String>, in_sync: bool, lag_millis: Option<u32>, reason: String,
}

fields! { Place => address: IpAddr, port: u16 }

fields! { Problem =>
    r#type: String, title: String, status: u16, detail: String, field: Option<String>,
}
functions! { Problem => fn new(status: StatusCode, detail: impl Display) -> Problem; }

fields! { Status =>
    name: String, version: String, labels: Vec<LabelStatus>, peers: Vec<PeerStatus>, load: f64,
    fullness: f64,
}
functions! { Status => fn label['s](this: &'s Status, name: &str) -> Option<&'s LabelStatus>; }

functions! { Stream => fn next(this: &mut Stream) -> impl Async<Result<Option<Bytes>, Error>>; }

fields! { Traffic =>
    uptime_seconds: f64, busy_seconds: Vec<f64>, received: u64, dropped: BTreeMap<String, u64>,
    listeners: Vec<ListenerStatus>,
}

fields! { Written => label: String, digest: String, owner: Option<String>, generation: u64 }

functions! { secrets::Secret =>
    fn read(path: &Path) -> Result<secrets::Secret, secrets::SecretError>;
    fn new(origin: impl Into<PathBuf>, text: String) -> secrets::Secret;
    fn tokens(this: &secrets::Secret) -> Result<Vec<&str>, secrets::SecretError>;
    fn certificates(
        this: &secrets::Secret
    ) -> Result<Vec<CertificateDer<'static>>, secrets::SecretError>;
    fn roots(this: &secrets::Secret) -> Result<RootCertStore, secrets::SecretError>;
    fn key(this: &secrets::Secret) -> Result<PrivateKeyDer<'static>, secrets::SecretError>;
}

all_variants! { secrets::SecretError =>
    Read { 0: ReadError }, Unusable { origin: PathBuf, reason: &'static str },
}

implement! { [Clone]
    BackendStatus, Client, Condition, Credentials, Drain, Explanation, Flow, FlowQuery, Flows,
    LabelStatus, ListenerQuery, ListenerStatus, PeerStatus, Problem, Status, Traffic, Written,
    secrets::Secret,
}
implement! { [Copy] CaptureQuery, Counts, ExplainQuery, Health, LabelState, Place }
implement! { [Debug]
    BackendStatus, CaptureQuery, Condition, Counts, Drain, ExplainQuery, Explanation, Flow,
    FlowQuery, Flows, Health, LabelState, LabelStatus, ListenerQuery, ListenerStatus, PeerStatus,
    Place, Status, Traffic, Written,
}
implement! { [Default] Condition, Counts, Credentials, Drain, FlowQuery, ListenerQuery }
implement! { [DeserializeOwned + Serialize]
    BackendStatus, CaptureQuery, Counts, Drain, ExplainQuery, Explanation, Flow, FlowQuery, Flows,
    Health, LabelState, LabelStatus, ListenerQuery, ListenerStatus, PeerStatus, Place, Problem,
    Status, Traffic, Written,
}
implement! { [Display] Health, LabelState, Place }
implement! { [Eq]
    Credentials, Health, LabelState, LabelStatus, PeerStatus, Place, Problem, Written,
    secrets::Secret,
}
implement! { [From<Invalid>] Problem }
implement! { [From<Problem> + From<reqwest::Error> + From<secrets::SecretError>] Error }
implement! { [From<ReadError>] secrets::SecretError }
implement! { [From<SocketAddr>] Place }
implement! { [IntoParams] CaptureQuery, ExplainQuery, FlowQuery, ListenerQuery }
implement! { [PartialEq] Status }
implement! { [Send + Sync]
    BackendStatus, CaptureQuery, Client, Condition, Counts, Credentials, Drain, Error, ExplainQuery,
    Explanation, Flow, FlowQuery, Flows, Health, LabelState, LabelStatus, ListenerQuery,
    ListenerStatus, PeerStatus, Place, Problem, Status, Stream, Traffic, Written, secrets::Secret,
    secrets::SecretError,
}
implement! { [ToSchema]
    BackendStatus, Counts, Drain, Explanation, Flow, Flows, Health, LabelState, LabelStatus,
    ListenerStatus, PeerStatus, Place, Problem, Status, Traffic, Written,
}
implement! { [VariantArray] LabelState }
implement! { [std::error::Error] Error, Problem, secrets::SecretError }
