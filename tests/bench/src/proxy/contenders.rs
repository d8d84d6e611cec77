//! The proxies. Each has one thread, no access log, a pool of connections to the backend, and
//! tells it the client's address and scheme.

use std::{fs, net::SocketAddr, path::Path};

use anyhow::Result;
use tenbin_api::{Client, Condition, proxy::ProxyClient};
use tenbin_lab::{Process, binary, unpacked, wait_until};
use tenbin_site::Sites;

use super::{Bench, backend};

pub(super) const HTTP: u16 = 80;
pub(super) const HTTPS: u16 = 443;

pub(super) struct Contender {
    pub(super) name: &'static str,
    pub(super) process: Process,
    number: u8,
}

fn address(number: u8, port: u16) -> SocketAddr {
    ([127, 0, 1, number + 1], port).into()
}

impl Contender {
    pub(super) fn address(&self, port: u16) -> SocketAddr {
        address(self.number, port)
    }

    /// In the kernel too, over all its threads.
    pub(super) fn cpu_seconds(&self) -> Result<f64> {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(
            self.process.id().cast_signed(),
        ))?;
        Ok(std::time::Duration::from(clock.now()?).as_secs_f64())
    }
}

impl Bench<'_> {
    /// `config` has `PLAIN`, `SECURE` and `BACKEND` for their addresses. Its path comes last.
    fn start(
        &self,
        name: &'static str,
        number: u8,
        program: &Path,
        flags: &[&str],
        config: &str,
    ) -> Result<Contender> {
        let [plain, secure] = [HTTP, HTTPS].map(|port| address(number, port).to_string());
        let config = config.replace("PLAIN", &plain).replace("SECURE", &secure);
        let path = self.folder.join(format!("{number}.conf"));
        fs::write(&path, config.replace("BACKEND", &backend::address(0).to_string()))?;
        let mut command = self.host.command("taskset");
        command.current_dir(self.folder).arg("--cpu-list").arg(self.cpu.to_string());
        let process = Process::start(
            command.arg(program).args(flags).arg(&path),
            &path.with_extension("log"),
        );
        wait_until(name, || std::net::TcpStream::connect(&secure).is_ok());
        Ok(Contender { name, process, number })
    }

    pub(super) fn api(&self, tenbin: &Contender) -> Result<ProxyClient> {
        let socket = self.folder.join(format!("{}/api.sock", tenbin.number));
        wait_until("its API", || socket.exists());
        Ok(ProxyClient(Client::local(&socket)?))
    }

    pub(super) async fn tenbin(&self, number: u8, sites: &Sites) -> Result<Contender> {
        let config = format!(
            "name = 'bench'\nstate_dir = '{number}'\nthreads = 1\naccess_log = 'off'\n\
             listen = [{{address = 'PLAIN'}}, {{address = 'SECURE'}}]"
        );
        let tenbin =
            self.start("Tenbin", number, &binary("tenbin-proxy"), &["--config"], &config)?;
        // The first site also has the port with TLS.
        let mut sites = sites.clone();
        let [chain, key] =
            ["site.pem", "site.key"].map(|name| fs::read_to_string(self.folder.join(name)));
        let listeners = &mut std::sync::Arc::make_mut(&mut sites.sites[0]).listeners;
        listeners.push(tenbin_site::Listener {
            name: "https".into(),
            port: HTTPS,
            protocol: tenbin_site::Protocol::Https,
            certificates: Some(vec![tenbin_site::Certificate::new(chain?, key?)]),
            ..listeners[0].clone()
        });
        self.api(&tenbin)?.put(&sites, &Condition::default()).await?;
        Ok(tenbin)
    }

    pub(super) fn haproxy(&self, number: u8) -> Result<Contender> {
        let [chain, key] = ["site.pem", "site.key"].map(|name| fs::read(self.folder.join(name)));
        fs::write(self.folder.join("haproxy.pem"), [chain?, key?].concat())?;
        let config = "
            global
                nbthread 1
                maxconn 2000
                tune.pipesize 524288
            defaults
                mode http
                timeout connect 5s
                timeout client 75s
                timeout server 60s
                http-reuse always
                option forwardfor
                option splice-response
            listen plain
                bind PLAIN
                http-request set-header X-Forwarded-Proto http
                server one BACKEND
            listen secure
                bind SECURE ssl crt haproxy.pem alpn h2,http/1.1
                http-request set-header X-Forwarded-Proto https
                server one BACKEND\n";
        self.start("HAProxy", number, &unpacked("usr/sbin/haproxy"), &["-db", "-f"], config)
    }

    pub(super) fn nginx(&self, number: u8) -> Result<Contender> {
        let config = "
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events { worker_connections 4096; multi_accept on; }
            http {
                access_log off;
                client_body_temp_path temp; proxy_temp_path temp;
                fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
                keepalive_requests 1000000000;
                upstream one { server BACKEND; keepalive 256; keepalive_requests 1000000000; }
                server {
                    listen PLAIN;
                    listen SECURE ssl http2;
                    ssl_protocols TLSv1.3;
                    ssl_certificate site.pem;
                    ssl_certificate_key site.key;
                    location / {
                        proxy_pass http://one;
                        proxy_http_version 1.1;
                        proxy_set_header Connection '';
                        proxy_set_header Host $host;
                        proxy_set_header X-Forwarded-For $remote_addr;
                        proxy_set_header X-Forwarded-Proto $scheme;
                        proxy_buffer_size 64k;
                        proxy_buffers 16 64k;
                        proxy_max_temp_file_size 0;
                    }
                }
            }";
        self.start(
            "nginx",
            number,
            &unpacked("usr/sbin/nginx"),
            &["-e", "stderr", "-p", ".", "-c"],
            config,
        )
    }
}
