//! The parts that the API's routes read and ask.

use std::sync::Arc;

use axum::extract::State;
use tenbin_server::{Credentials, metrics::Results};
use tenbin_worker::Captures;
use tokio::sync::{Mutex, watch};

use crate::{
    maintenance::{BackendDrains, Maintenance},
    overview::Overview,
    readiness,
    workers::Scanner,
};

pub(super) type Shared = State<Arc<Api>>;

pub(crate) struct Api {
    pub(crate) overview: Overview,
    pub(crate) readiness: watch::Receiver<readiness::Snapshot>,
    pub(crate) maintenance: Maintenance,
    pub(crate) backend_drains: BackendDrains,
    pub(crate) scanner: Scanner,
    pub(crate) captures: Arc<Mutex<Captures>>,
    pub(crate) credentials: Credentials,
    pub(crate) pushes: Results,
}
