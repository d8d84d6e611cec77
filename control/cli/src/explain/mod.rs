//! `tenbin explain`.

mod flow;
mod request;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use anyhow::Result;
use clap::error::ErrorKind;
use tenbin_api::{ExplainQuery, proxy::Question};
use tenbin_slice::{ConnectionId, Protocol};

use crate::{output::Output, targets::Targets};

#[derive(clap::Args)]
#[command(override_usage = "tenbin explain [OPTIONS] <PROTOCOL> <CLIENT> <VIP>
       tenbin explain [OPTIONS] <URL>")]
pub(crate) struct Arguments {
    /// Ask this YAML or JSON file instead of running chassis
    #[arg(long, requires = "vip")]
    slice: Option<PathBuf>,
    /// The destination connection ID of a QUIC packet, for a listener with `quic`
    #[arg(long, value_name = "HEX", requires = "vip")]
    connection_id: Option<ConnectionId>,
    /// tcp or udp, or a URL with the scheme http, https or tls
    #[arg(value_name = "PROTOCOL|URL", value_parser = subject, ignore_case = true)]
    subject: Subject,
    /// Such as 203.0.113.5:40000 or [2001:db8:c::5]:40000
    #[arg(value_parser = endpoint, required_if_eq_any = IS_FLOW)]
    client: Option<SocketAddr>,
    /// Such as 192.0.2.10:443
    #[arg(value_parser = endpoint, required_if_eq_any = IS_FLOW)]
    vip: Option<SocketAddr>,
    #[command(flatten)]
    request: Request,
}

const IS_FLOW: [(&str, &str); 2] = [("subject", "tcp"), ("subject", "udp")];

#[derive(clap::Args)]
#[group(conflicts_with_all = ["slice", "client"])]
#[command(next_help_heading = "With a URL")]
struct Request {
    /// Ask this YAML or JSON file instead of running proxies
    #[arg(long, value_name = "FILE")]
    sites: Option<PathBuf>,
    /// GET by default
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// Such as 'Accept: text/html'; repeat it for more
    #[arg(short = 'H', long)]
    header: Vec<String>,
    /// What the URL's host resolves to, if several sites could be meant
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
}

#[derive(Clone)]
enum Subject {
    Flow(Protocol),
    Url(String),
}

fn subject(text: &str) -> Result<Subject, &'static str> {
    let flow = text.parse().map(Subject::Flow);
    let url = text.contains("://").then(|| Subject::Url(text.into()));
    flow.ok().or(url).ok_or("expected tcp or udp, or a URL such as https://shop.example/")
}

pub(crate) fn protocol(text: &str) -> Result<Protocol, &'static str> {
    text.parse().or(Err("expected tcp or udp"))
}

fn endpoint(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("expected ADDRESS:PORT, with an IPv6 address in brackets"))
}

impl Arguments {
    pub(crate) async fn run(self, targets: &Targets, out: &mut Output) -> Result<()> {
        let Request { sites, method, header: headers, address } = self.request;
        match (self.subject, self.client, self.vip) {
            (Subject::Flow(protocol), Some(client), Some(vip)) => {
                let query =
                    ExplainQuery { protocol, client, vip, connection_id: self.connection_id };
                flow::run(query, self.slice, targets, out).await
            }
            (Subject::Url(url), None, None) => {
                request::run(&Question { url, method, headers, address }, sites, targets, out).await
            }
            _ => {
                let message = "give either PROTOCOL CLIENT VIP, or a URL alone\n";
                clap::Error::raw(ErrorKind::ArgumentConflict, message).exit()
            }
        }
    }
}
