//! One chassis's API, for code that would rather wait than await.

use serde_json::Value;
use tenbin_api::{
    Client, Condition, Drain, Error, Flow, FlowQuery, LabelState, LabelStatus, ListenerQuery,
    ListenerStatus, Status, Written,
};
use tokio::runtime::Runtime;

use crate::{Host, wait_for};

pub struct Remote<'a> {
    from: &'a Host,
    client: Client,
    runtime: Runtime,
}

impl<'a> Remote<'a> {
    pub fn new(from: &'a Host, client: Client) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Self { from, client, runtime: runtime.expect("a runtime") }
    }

    pub fn call<T: Send>(&self, request: impl AsyncFnOnce(&Client) -> T + Send) -> T {
        self.from.enter(|| self.runtime.block_on(request(&self.client)))
    }

    pub fn try_put(&self, slice: &Value) -> Result<Written, Error> {
        let slice = serde_json::from_value(slice.clone()).expect("a slice");
        self.call(async |client| client.put(&slice, &Condition::default()).await)
    }

    #[track_caller]
    pub fn put(&self, slice: &Value) -> Written {
        self.try_put(slice).expect("the slice to be taken")
    }

    /// Whatever its owner and generation.
    #[track_caller]
    pub fn take_over(&self, slice: &Value) -> Written {
        let slice = serde_json::from_value(slice.clone()).expect("a slice");
        let condition = Condition { takeover: true, ..Condition::default() };
        self.call(async |client| client.put(&slice, &condition).await).expect("the takeover")
    }

    /// Of all its labels.
    pub fn drain(&self, force: bool) -> Result<Status, Error> {
        self.call(async |client| client.drain(&Drain { force, ..Drain::default() }).await)
    }

    pub fn patch(&self, label: &str, patch: &Value) -> Result<Written, Error> {
        let patch = serde_json::from_value(patch.clone()).expect("a patch");
        self.call(async |client| client.patch(label, &patch, &Condition::default()).await)
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        self.call(async |client| client.status().await).expect("the status")
    }

    #[track_caller]
    pub fn backends(&self, query: &ListenerQuery) -> Vec<ListenerStatus> {
        self.call(async |client| client.backends(query).await).expect("the backends")
    }

    /// Up to the default limit.
    #[track_caller]
    pub fn flows(&self) -> Vec<Flow> {
        self.call(async |client| client.flows(&FlowQuery::default()).await)
            .expect("the flows")
            .flows
    }

    /// The first worker's time on packets.
    #[track_caller]
    pub fn busy_seconds(&self) -> f64 {
        let traffic = self.call(async |client| client.traffic(&ListenerQuery::default()).await);
        traffic.expect("the counters").busy_seconds[0]
    }

    /// `None` if the chassis doesn't answer or doesn't hold the label.
    pub fn try_label(&self, name: &str) -> Option<LabelStatus> {
        self.call(async |client| client.status().await).ok()?.label(name).cloned()
    }

    #[track_caller]
    pub fn label(&self, name: &str) -> LabelStatus {
        self.try_label(name).expect("the label's status")
    }

    #[track_caller]
    pub fn label_when(&self, name: &str, state: LabelState) -> LabelStatus {
        wait_for(&format!("{name} to be {state}"), || {
            self.try_label(name).filter(|l| l.state == state)
        })
    }
}
