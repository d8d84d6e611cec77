//! The commands that talk to running chassis and proxies.

pub(crate) mod backends;
pub(crate) mod capture;
pub(crate) mod diff;
pub(crate) mod drain;
pub(crate) mod flows;
pub(crate) mod get;
mod harm;
pub(crate) mod history;
pub(crate) mod push;
pub(crate) mod rollback;
pub(crate) mod status;
pub(crate) mod top;

use std::net::IpAddr;

use tenbin_api::ListenerQuery;

#[derive(clap::Args)]
struct ListenerFilter {
    /// Only this label
    #[arg(long)]
    label: Option<String>,
    /// Only this instance
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// Only this VIP
    #[arg(long, value_name = "ADDRESS")]
    vip: Option<IpAddr>,
    /// Only this port of a VIP
    #[arg(long)]
    port: Option<u16>,
}

impl From<ListenerFilter> for ListenerQuery {
    fn from(ListenerFilter { label, instance, vip, port }: ListenerFilter) -> Self {
        Self { label, instance, vip, port, backend: None }
    }
}
