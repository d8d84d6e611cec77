//! The tenant of `conf/kubernetes/examples/sign-in.yaml`, with an authority and an issuer around it.

use std::{fs, net::IpAddr, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::{Cluster, DNS, Platform, ZONE, manifests::service};
use crate::{
    Issuer, Pebble, PebbleOptions, Process,
    issuer::start_manuals_backend,
    lab::plug,
    plan::{Family::V4, GATEWAY, LAN, VIPS},
    wait_until,
};

/// On the chassis's link.
const AUTHORITY: u8 = 40;
const ISSUER: u8 = 41;
const BACKEND_PORT: u16 = 8090;

pub struct Wiki {
    pub name: String,
    pub vip: IpAddr,
    pub issuer: Issuer,
    /// The roots of both the issuer and the authority.
    pub roots: PathBuf,
    _backend: Process,
}

impl Platform {
    /// Starts Pebble beside the controller, with a route to the VIPs, and names it in the pool.
    pub fn with_authority(&self, config: Value) -> Pebble {
        let site = &self.fleet.site;
        plug(&site.operator, "eth0", &site.lab.router, "operator", 1500);
        site.operator.sh(&[
            "sysctl -qw net.ipv4.conf.all.accept_redirects=0 net.ipv4.conf.eth0.accept_redirects=0 \
             net.ipv6.conf.eth0.accept_redirects=0\n"
                .into(),
            LAN.assign(AUTHORITY, "eth0") + &LAN.route(Some(VIPS), GATEWAY),
        ]
        .concat());
        let delegation = format!("--server=/{ZONE}/127.0.0.1#{DNS}");
        let options = PebbleOptions { config, bad_nonces: 5, dns_flags: &[&delegation] };
        let place = (Some(&site.operator), [127, 0, 0, 1].into());
        let pebble = Pebble::start(place, (site.lab.folder(), &site.authority), options);
        let ca = fs::read_to_string(site.path("ca.pem")).expect("the lab's CA");
        self.patch_pool(json!({"acme": {"directory": pebble.directory(), "ca": ca, "resolvers": [pebble.resolver]}}));
        pebble
    }
}

impl Wiki {
    /// Returns once it has its certificate and its policy. Its backend is the manual's, which greets
    /// whomever the proxy's JWT names.
    pub fn open(platform: &Platform, pebble: &Pebble) -> Self {
        let (site, name) = (&platform.fleet.site, format!("wiki.default.{ZONE}"));
        let (origin, host, address) =
            (format!("https://{name}"), site.lab.add_host("issuer"), LAN.host(V4, ISSUER));
        host.sh(&(LAN.assign(ISSUER, "eth0") + &LAN.route(None, GATEWAY)));
        let issuer = Issuer::start(
            (Some(&host), (address, 8443).into()),
            (site.lab.folder(), &site.authority),
            &origin,
            3600,
        );
        platform.patch_pool(json!({"signIn": {"allowedIssuerNetworks": [address]}}));

        let [wiki, mut servers] = service("wiki", &[11]);
        servers["ports"][2]["port"] = BACKEND_PORT.into();
        platform.apply([wiki, servers]);
        fs::write(site.path("client-secret"), format!("{}\n", Issuer::CLIENT_SECRET))
            .expect("a file");
        platform.cluster.run("create secret generic wiki --from-file=client-secret");
        platform.cluster.run("create configmap login-ca --from-file=ca.crt=ca.pem");
        let own = format!("{}\n  caCertificateRefs: [{{name: login-ca}}]", issuer.url);
        platform
            .cluster
            .apply(Cluster::example("sign-in").replace("https://login.shop.example", &own));
        platform.expect(
            "gateway wiki",
            "/listeners/0",
            &["tenbin.example/CertificatesIssued=True/Issued"],
        );
        platform.expect("identitypolicy wiki", "/ancestors/0", &["Programmed=True/Programmed"]);
        platform.expect("httproute wiki", "/parents/0", &["Accepted=True/Accepted"]);
        let vip = platform.vips("wiki")[0];

        let (roots, both) = (site.path("roots.pem"), [site.path("ca.pem"), pebble.root()]);
        fs::write(&roots, both.map(|path| fs::read_to_string(path).expect("a root")).concat())
            .expect("a file");
        let place = (&site.lab.backends[0].host, BACKEND_PORT);
        let _backend = start_manuals_backend(
            place,
            (&origin, &issuer.url, &roots),
            vip,
            &site.path("wiki.log"),
        );
        let wiki = Self { name, vip, issuer, roots, _backend };
        wait_until("the certificate to be served", || {
            let asked = wiki.curl(platform, "nobody").arg(wiki.url("/")).output();
            asked.is_ok_and(|output| output.status.success())
        });
        wiki
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.name)
    }

    /// On the client, with the cookies of this name.
    pub fn curl(&self, platform: &Platform, jar: &str) -> Command {
        let (lab, Self { name, vip, .. }) = (platform.fleet.lab(), self);
        let (mut curl, jar) =
            (lab.client.command("curl"), lab.folder().join(format!("{jar}.cookies")));
        curl.args([
            "--silent",
            "--show-error",
            "--max-time",
            "30",
            "--resolve",
            &format!("{name}:443:{vip}"),
        ]);
        curl.arg("--cacert")
            .arg(&self.roots)
            .arg("--cookie")
            .arg(&jar)
            .arg("--cookie-jar")
            .arg(&jar);
        curl
    }

    /// The page that somebody ends on.
    pub fn sign_in(&self, platform: &Platform, email: &str, path: &str) -> String {
        Issuer::sign_in(|| self.curl(platform, email), &self.url(path), email)
    }
}
