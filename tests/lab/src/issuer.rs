//! An OpenID provider, and a backend that checks the proxy's JWT as the manual says. Both are Node's.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use serde_json::json;

use crate::{Authority, Host, Process, output_of, project, unpacked, wait_until};

pub struct Issuer {
    pub url: String,
    process: Process,
}

fn node(host: Option<&Host>, script: &str) -> Command {
    let mut node = Host::or_here(host, "node");
    node.current_dir(unpacked("issuer")).args(["--input-type=module", "--eval", script]);
    node
}

impl Issuer {
    pub const CLIENT_ID: &str = "wiki";
    pub const CLIENT_SECRET: &str = "a secret+that/no=log%may:show";

    /// For one site, at `origin`. Its access tokens last `seconds`, and its refresh tokens one use.
    pub fn start(
        (host, address): (Option<&Host>, SocketAddr),
        (folder, authority): (&Path, &Authority),
        origin: &str,
        seconds: u32,
    ) -> Self {
        let (url, stem) = (format!("https://{address}"), folder.join("issuer"));
        authority.issue(&stem, address.ip());
        let client = json!({
            "client_id": Self::CLIENT_ID, "client_secret": Self::CLIENT_SECRET,
            "redirect_uris": [format!("{origin}/.tenbin/callback")],
        });
        let settings =
            json!({"issuer": url, "stem": stem, "client": client, "tokenSeconds": seconds});
        let mut node = node(host, include_str!("../issuer/provider.mjs"));
        let process =
            Process::start(node.env("SETTINGS", settings.to_string()), &folder.join("issuer.log"));
        wait_until("the issuer", || process.log().contains("listening"));
        Self { url, process }
    }

    /// How often it has asked somebody who they are.
    pub fn questions(&self) -> usize {
        self.process.log().matches("asked ").count()
    }

    pub fn renewals(&self) -> usize {
        self.process.log().matches("granted refresh_token").count()
    }

    /// For a proxy on loopback. It trusts the folder's `ca.pem`, and keeps its cookies there in `jar`.
    pub fn curl(folder: &Path, jar: &str, (host, proxy): (&str, SocketAddr)) -> Command {
        let mut curl = Command::new("curl");
        curl.current_dir(folder).args(["-sS", "--noproxy", "*", "--cacert", "ca.pem"]);
        curl.args(["-b", jar, "-c", jar, "--resolve"]);
        curl.arg(format!("{host}:{}:{}", proxy.port(), proxy.ip()));
        curl
    }

    /// Asks for `url` as a browser would, answers the issuer's question, and returns the page that
    /// it ends on. `curl` must keep cookies.
    pub fn sign_in(curl: impl Fn() -> Command, url: &str, email: &str) -> String {
        let browse = || {
            let mut curl = curl();
            curl.args(["--location", "--header", "Accept: text/html"]);
            curl
        };
        let form = output_of(browse().args([
            "--output",
            "/dev/null",
            "--write-out",
            "%{url_effective}",
            url,
        ]));
        assert!(form.contains("/interaction/"), "it ends at {form}");
        output_of(browse().arg("--data-urlencode").arg(format!("email={email}")).arg(form))
    }
}

/// The manual's backend, for the site at `origin`, whose certificate is from `ca`. It resolves every
/// name to `proxy`.
pub(crate) fn start_manuals_backend(
    (host, port): (&Host, u16),
    (origin, issuer, ca): (&str, &str, &Path),
    proxy: std::net::IpAddr,
    log: &Path,
) -> Process {
    let manual = fs::read_to_string(project("docs/sign-in.md")).expect("the manual");
    let code = manual
        .split_once("```js\n")
        .and_then(|(_, rest)| rest.split_once("```"))
        .expect("its code")
        .0;
    let resolver = format!(
        "import dns from 'node:dns'; const lookup = dns.lookup; dns.lookup = (_, ...rest) => lookup('{proxy}', ...rest);\n"
    );
    let script = code
        .replace("8080", &port.to_string())
        .replace("https://wiki.shop.example", origin)
        .replace("https://login.shop.example", issuer);
    let process =
        Process::start(node(Some(host), &(resolver + &script)).env("NODE_EXTRA_CA_CERTS", ca), log);
    wait_until("the manual's backend", || host.listens_on(port));
    process
}
