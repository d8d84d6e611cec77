//! The controller's flags.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
};

use hickory_proto::rr::Name;

#[derive(Clone, clap::Args)]
pub(crate) struct Settings {
    /// The DNS zone under which Gateways get their names
    #[arg(long, env = "TENBIN_ZONE", value_parser = zone)]
    pub(crate) zone: Name,
    /// A name server of the zone, with an address if it is inside the zone; by default ns.ZONE
    #[arg(long, env = "TENBIN_NAMESERVERS", value_name = "NAME[=ADDRESS]", value_delimiter = ',', value_parser = nameserver)]
    pub(crate) nameserver: Vec<(Name, Option<IpAddr>)>,
    /// A server that may transfer the zone, and is told of changes
    #[arg(long, env = "TENBIN_SECONDARIES", value_name = "ADDRESS[:PORT]", value_delimiter = ',', value_parser = secondary)]
    pub(crate) secondary: Vec<SocketAddr>,
    /// Of every record
    #[arg(long, env = "TENBIN_TTL_SECONDS", default_value_t = 30, value_parser = 1..=86_400)]
    pub(crate) ttl_seconds: i64,
    /// How long a VIP goes on forwarding after it has left DNS and the TTL has passed
    #[arg(long, env = "TENBIN_DRAIN_SECONDS", default_value_t = 300, value_parser = 0..=604_800)]
    pub(crate) drain_seconds: i64,
    /// For DNS, over UDP and TCP
    #[arg(long, env = "TENBIN_DNS_LISTEN", default_value = "0.0.0.0:5353")]
    pub(crate) dns_listen: SocketAddr,
    /// For /metrics, /healthz and /readyz
    #[arg(long, env = "TENBIN_HTTP_LISTEN", default_value = "0.0.0.0:9465")]
    pub(crate) http_listen: SocketAddr,
    /// Of the controller's Lease, ledger and Secret, and of policies on GatewayClasses
    #[arg(long, env = "TENBIN_NAMESPACE", default_value = "tenbin-system")]
    pub(crate) namespace: String,
    /// The Secret with ca.crt, and token or tls.crt and tls.key, for the chassis's APIs
    #[arg(long, env = "TENBIN_SECRET", default_value = "tenbin-chassis")]
    pub(crate) secret: String,
    /// The controllerName of the GatewayClasses to serve
    #[arg(
        long,
        env = "TENBIN_CONTROLLER_NAME",
        default_value = "tenbin.example/gateway-controller"
    )]
    pub(crate) controller_name: String,
    /// The GatewayClass for Services of type LoadBalancer that have no loadBalancerClass; by default they are left alone
    #[arg(long, env = "TENBIN_DEFAULT_SERVICE_CLASS", value_name = "CLASS")]
    pub(crate) default_service_class: Option<String>,
    /// The most VIPs that one namespace may hold, with those that are retiring or resting
    #[arg(long, env = "TENBIN_VIPS_PER_NAMESPACE", value_name = "COUNT")]
    pub(crate) vips_per_namespace: Option<NonZeroUsize>,
    /// How long a new HTTPRoute or GRPCRoute waits for an IdentityPolicy that is applied with it
    #[arg(long, env = "TENBIN_ROUTE_DELAY_SECONDS", default_value_t = 2, value_parser = 0..=600)]
    pub(crate) route_delay_seconds: i64,
    /// How long a leader that has died keeps the others waiting
    #[arg(long, env = "TENBIN_LEASE_SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u16).range(3..))]
    pub(crate) lease_seconds: u16,
}

fn name(text: &str) -> Result<Name, String> {
    let name = Name::from_ascii(format!("{}.", text.trim_end_matches('.').to_lowercase()));
    name.ok().filter(|name| !name.is_root()).ok_or_else(|| "expected a DNS name".into())
}

/// A Gateway's name and its namespace take up to 63 characters each.
fn zone(text: &str) -> Result<Name, String> {
    name(text).and_then(|zone| {
        if zone.len() <= 125 { Ok(zone) } else { Err("is over 124 characters".into()) }
    })
}

fn nameserver(text: &str) -> Result<(Name, Option<IpAddr>), String> {
    match text.split_once('=') {
        None => Ok((name(text)?, None)),
        Some((host, address)) => {
            Ok((name(host)?, Some(address.parse().or(Err("expected an address after ="))?)))
        }
    }
}

fn secondary(text: &str) -> Result<SocketAddr, &'static str> {
    let with_port =
        text.parse().or_else(|_| text.parse().map(|address| SocketAddr::new(address, 53)));
    with_port.or(Err("expected an address, with a port unless it is 53"))
}
