//! A pool of proxies behind a platform's chassis.

use std::{fs, net::IpAddr};

use serde_json::{Value, json};

use super::{Cluster, Platform, store::BATCH};
use crate::{
    Host, Process, binary,
    lab::plug,
    output_of,
    plan::{Family, GATEWAY, LAN, MANAGEMENT, NAT},
    wait_until,
};

/// Puts the first proxy at 198.51.100.21, as in the example.
const PROXY_OFFSET: u8 = 20;
const API_PORT: u16 = 7443;

/// A `tenbin-proxy` on the chassis's link. Proxies are numbered from 1 to 9.
pub struct Proxy {
    pub process: Process,
    pub host: Host,
}

impl Proxy {
    /// Where the chassis's connections and probes come from.
    pub fn senders() -> Value {
        json!([NAT.prefixed(0), LAN.prefixed(0)].concat())
    }

    pub fn address(number: u8) -> IpAddr {
        LAN.host(Family::V4, PROXY_OFFSET + number)
    }

    /// Waits until a new connection of a [store's load](super::Store::under_load) has come to it.
    pub fn await_requests(&self) {
        let count = || self.process.log().matches("/client").count();
        let before = count();
        wait_until("a proxy to serve", || count() > before + BATCH);
    }
}

impl Platform {
    /// Starts proxies, and makes them the pool of the GatewayClass `application`.
    pub fn with_proxies(&self, count: u8) -> Vec<Proxy> {
        self.add_application_class("tenbin-system");
        let proxies = (1..=count).map(|number| self.start_proxy(number)).collect();
        self.set_pool(&Vec::from_iter(1..=count));
        self.expect("proxypool shared", "", &["Ready=True/Ready"]);
        proxies
    }

    /// Applies `conf/kubernetes/examples/proxies.yaml` for a controller in this namespace, and issues
    /// the certificate `proxy-api.pem`.
    pub fn add_application_class(&self, namespace: &str) {
        self.fleet.site.authority.issue(&self.fleet.site.path("proxy-api"), "tenbin-proxy");
        self.cluster.install_application_kinds();
        self.cluster.run(&format!(
            "create secret generic tenbin-proxy -n {namespace} --from-file=ca.crt=ca.pem --from-file=token"
        ));
        self.cluster.apply(Cluster::example("proxies").replace("tenbin-system", namespace));
    }

    pub fn set_pool(&self, numbers: &[u8]) {
        let addresses: Value = numbers.iter().map(|&n| json!(Proxy::address(n))).collect();
        self.patch_pool(json!({"addresses": addresses}));
    }

    pub fn patch_pool(&self, spec: Value) {
        let mut patch = self.cluster.kubectl("patch proxypool shared --type=merge -p");
        output_of(patch.arg(json!({"spec": spec}).to_string()));
    }

    /// The controller reaches it through the management network.
    pub fn add_proxy_host(&self, number: u8) -> Host {
        let (site, name, own) = (&self.fleet.site, format!("px{number:02}"), PROXY_OFFSET + number);
        let host = site.lab.add_host(&name);
        plug(&host, "management", &site.operator, &name, 1500);
        host.sh(&[
            // A redirect would tie its replies to one chassis.
            "sysctl -qw net.ipv4.conf.all.accept_redirects=0 net.ipv4.conf.eth0.accept_redirects=0 \
             net.ipv6.conf.eth0.accept_redirects=0\n"
                .into(),
            LAN.assign(own, "eth0") + &LAN.route(None, GATEWAY),
            MANAGEMENT.assign(own, "management"),
        ]
        .concat());
        for (address, via) in LAN.hosts(own).iter().zip(MANAGEMENT.hosts(own)) {
            site.operator.sh(&format!("ip route add {address} via {via}"));
        }
        host
    }

    /// It is in no pool yet.
    pub fn start_proxy(&self, number: u8) -> Proxy {
        let (site, name) = (&self.fleet.site, format!("px{number:02}"));
        let (host, chassis) = (self.add_proxy_host(number), Proxy::senders());
        let config = format!(
            "name = '{name}'\nstate_dir = '{name}'\nthreads = 1\n\
             [[listen]]\naddress = '[::]:7080'\nproxy_protocol_from = {chassis}\n\
             [api]\nlisten = '[::]:{API_PORT}'\ncertificate = 'proxy-api.pem'\n\
             key = 'proxy-api.key'\ntoken_file = 'token'\n\
             [stop]\nnotice_seconds = 5\n"
        );
        let file = site.path(format!("{name}.toml"));
        fs::write(&file, config).expect("to write the proxy's file");
        let mut proxy = host.command(binary("tenbin-proxy"));
        proxy.current_dir(site.lab.folder()).arg("--config").arg(file);
        let mut process = Process::start(&mut proxy, &site.path(format!("{name}.log")));
        wait_until("the proxy's API", || {
            assert!(process.exit_status().is_none(), "the proxy has ended");
            host.listens_on(API_PORT)
        });
        Proxy { process, host }
    }
}
