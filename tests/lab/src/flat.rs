//! The manual's flat pair, from its own files: two chassis with no routing daemon.

use std::{
    fs,
    net::{IpAddr, Ipv6Addr},
};

use serde_json::{Value, json};
use tenbin_api::{LabelState, LabelStatus};

use crate::{
    Chassis, Host, Options, Site, Switch,
    crowd::Crowd,
    documented, for_the_lab, listener,
    plan::{FAMILIES, Family, LAN},
    replaced, wait_until,
};

pub const LABEL: &str = "dataplane1";
/// An echo listener in each mode.
const PORTS: [(&str, u16); 2] = [("l2", 7), ("nat", 8)];

pub struct FlatPair {
    pub chassis: [Chassis; 2],
    pub switch: Switch,
    pub site: Site,
}

impl FlatPair {
    /// In service, with two of three backends. `extra` goes at the end of each chassis file.
    pub fn new(extra: &str) -> Self {
        crate::allow_many_files();
        let (site, switch) =
            (Site::new(Options { backends: 3, ..Options::new(2, &["l2"]) }), Switch::default());
        for backend in &site.lab.backends {
            backend
                .host
                .sh(&Self::vips().map(|vip| format!("ip address add {vip} dev lo\n")).concat());
        }
        switch.wire_router(&site.lab.router, "uplink", 1500);
        let hosts = [1, 2].map(|number| {
            let host = Host::default();
            switch.wire_chassis((&host, "eth0"), &format!("lb{number:02}"));
            site.connect(&host, number);
            (number, host)
        });
        switch.sh(&documented("deploying.md", "add-port br0 lb01"));

        let first = for_the_lab(include_str!("../../../conf/flat.toml")) + extra;
        let changes = [
            ("\"lb01\"", "'lb02'"),
            (".2/25", ".3/25"),
            ("::2/64", "::3/64"),
            ("101:443", "102:443"),
            ("= 200\n", "= 100\n"),
        ];
        let second =
            changes.iter().fold(first.clone(), |text, (from, to)| replaced(&text, from, to));
        let chassis = hosts.map(|(number, host)| {
            let folder = site.folder_of(number);
            for name in ["token", "ca.pem"] {
                fs::copy(site.path(name), folder.join(name)).expect("a copy");
            }
            let config = folder.join("tenbind.toml");
            fs::write(&config, if number == 1 { &first } else { &second })
                .expect("the chassis file");
            Chassis::start(host, config)
        });
        let pair = Self { chassis, switch, site };
        pair.push(&pair.slice(2));
        pair.await_spare(1);
        pair
    }

    pub fn vips() -> [IpAddr; 2] {
        [LAN.host(Family::V4, 100), Self::numbered_vip(0)]
    }

    /// In IPv6.
    pub fn numbered_vip(number: u16) -> IpAddr {
        Ipv6Addr::new(0x2001, 0xdb8, 0x100, 0, 0, 0, 1, number).into()
    }

    /// With the first `backends`, whose count is also its generation.
    pub fn slice(&self, backends: usize) -> Value {
        let listeners = PORTS.map(|(mode, port)| {
            let mut echo = listener(
                "TCP",
                port,
                mode,
                self.site.lab.backend_addresses(&FAMILIES).drain(..2 * backends),
            );
            (0..2 * backends).for_each(|index| echo["backends"][index]["port"] = 7.into());
            echo
        });
        let instance = json!({"name": "echo", "addresses": Self::vips(), "listeners": listeners});
        json!({"label": LABEL, "generation": backends, "instances": [instance]})
    }

    pub fn push(&self, slice: &Value) {
        [1, 2].into_iter().for_each(|number| drop(self.site.remote(number).put(slice)));
    }

    /// This many connections in each mode, over both families.
    pub fn crowds(&self, count: u32) -> [Crowd; 2] {
        PORTS.map(|(_, port)| Crowd::open(&self.site.lab.client, &Self::vips(), port, count))
    }

    /// Over its own socket, so also without the management network.
    pub fn label(&self, number: u8) -> LabelStatus {
        self.chassis[usize::from(number) - 1].local_api().label(LABEL)
    }

    /// Until each of these chassis says, for both families, that this one answers.
    #[track_caller]
    pub fn await_answerer(&self, answerer: u8, witnesses: &[u8]) {
        let name = Some(format!("lb{answerer:02}"));
        wait_until(&format!("{witnesses:?} to know that {name:?} answers"), || {
            let mut labels = witnesses.iter().map(|&number| self.label(number).families);
            labels.all(|families| families.iter().map(|it| &it.answered_by).eq([&name; 2]))
        });
    }

    /// Until this one answers, and the other could take over.
    #[track_caller]
    pub fn await_spare(&self, answerer: u8) {
        wait_until("the spare", || {
            let [own, other] = [answerer, 3 - answerer].map(|number| self.label(number));
            [own.state, other.state] == [LabelState::Announced; 2]
                && own.spare.is_some_and(|it| it.ready)
        });
        self.await_answerer(answerer, &[1, 2]);
    }
}
