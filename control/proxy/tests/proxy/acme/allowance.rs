//! The allowance under a shared domain. A proxy has no such domain, so this drives the client itself.

use std::{collections::BTreeMap, sync::Mutex};

use anyhow::Result;
use tenbin_acme::{
    Addresses, Allowance, Authority, CertificateRequest, Manager, State, Store, Subject,
};
use tenbin_lab::{PATIENCE, PebbleOptions};
use tokio::sync::{mpsc, watch};

use super::{NAME, Setup};

#[derive(Default)]
struct Memory(Mutex<BTreeMap<String, String>>);

impl Store for Memory {
    async fn list(&self) -> Result<Vec<(String, String)>> {
        Ok(self.0.lock().unwrap().clone().into_iter().collect())
    }

    async fn get(&self, name: &str) -> Result<Option<String>> {
        Ok(self.0.lock().unwrap().get(name).cloned())
    }

    async fn put(&self, name: &str, text: String) -> Result<()> {
        self.0.lock().unwrap().insert(name.into(), text);
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.0.lock().unwrap().remove(name);
        Ok(())
    }
}

#[tokio::test]
async fn an_order_that_is_refused_uses_none_of_the_week_and_one_that_is_open_does() {
    let config = serde_json::json!({"domainBlocklist": ["blocked.example"]});
    let setup = Setup::new(PebbleOptions { config, ..PebbleOptions::default() }, "");
    let names = ["blocked.example", NAME, "late.example"];
    setup.point(&names);
    let authority = Authority {
        directory: setup.pebble.directory(),
        contact: None,
        ca: Some(setup.rig.read("ca.pem")),
        external_account: None,
        resolvers: vec![setup.pebble.resolver],
        allowance: Allowance { orders_per_day: 9, shared_orders_per_week: 1 },
    };
    let request = CertificateRequest {
        authority: authority.into(),
        payer: "shop".into(),
        is_shared: true,
        addresses: Addresses { listed: [setup.rig.ip.into()].into(), has_this_machine: false },
        obstacle: None,
        published: None,
    };
    let (requests, (sender, mut reports)) = (watch::Sender::default(), mpsc::unbounded_channel());
    tokio::spawn(Manager::open(Memory::default()).await.unwrap().run(requests.subscribe(), sender));
    let mut all = BTreeMap::new();
    for (hostname, expected) in names.into_iter().zip(["Failed", "Ordering", "AllowanceUsed"]) {
        all.insert(Subject { tenant: "shop".into(), hostname: hostname.into() }, request.clone());
        requests.send_replace(all.clone().into());
        let state = loop {
            let (subject, report) =
                tokio::time::timeout(PATIENCE, reports.recv()).await.unwrap().unwrap();
            if subject.hostname == hostname && report.state != State::Pending {
                break report.state;
            }
        };
        assert_eq!(state.reason(), expected, "{hostname}");
    }
}
