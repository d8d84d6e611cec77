//! What DNS must say of a name before an order for it can succeed.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::rr::{RData, RecordType, rdata::CAA},
};

use crate::{Addresses, State};

const PATIENCE: Duration = Duration::from_secs(2);
/// Those that RFC 8659 and its heirs define. One that is critical and unknown keeps every authority out.
const CAA_TAGS: [&str; 7] =
    ["issue", "issuewild", "iodef", "issuemail", "issuevmc", "contactemail", "contactphone"];

/// It is made for one check, so it remembers no earlier answer.
pub(crate) struct Resolver(TokioResolver);

fn unresolved(error: NetError) -> State {
    State::Unresolved(match error.is_no_records_found() {
        true => "it has no A or AAAA record".into(),
        false => format!("it can't be looked up ({error})"),
    })
}

impl Addresses {
    fn contains(&self, address: IpAddr) -> bool {
        let is_local = || !address.is_unspecified() && UdpSocket::bind((address, 0)).is_ok();
        self.listed.contains(&address) || self.has_this_machine && is_local()
    }
}

impl Resolver {
    pub(crate) fn new(servers: &[SocketAddr]) -> Result<Self, State> {
        let server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|it| it.port = address.port());
            server
        };
        let mut builder = match servers {
            [] => TokioResolver::builder_tokio().map_err(unresolved)?,
            _ => {
                let config =
                    ResolverConfig::from_name_servers(servers.iter().map(server).collect());
                TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            }
        };
        let options = builder.options_mut();
        (options.timeout, options.attempts) = (PATIENCE, 1);
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        if !servers.is_empty() {
            options.use_hosts_file = ResolveHosts::Never;
        }
        builder.build().map(Self).map_err(unresolved)
    }

    /// The authority may ask at any of its addresses, in either family.
    pub(crate) async fn check_addresses(
        &self,
        hostname: &str,
        ours: &Addresses,
    ) -> Result<(), State> {
        let found = self.0.lookup_ip(format!("{hostname}.")).await.map_err(unresolved)?;
        let stray = found.iter().filter(|&address| !ours.contains(address)).min();
        stray.map_or(Ok(()), |address| Err(State::PointsElsewhere(address)))
    }

    /// `identities` are the authority's. A lookup that fails here may not fail there.
    pub(crate) async fn check_caa(
        &self,
        hostname: &str,
        identities: &[String],
    ) -> Result<(), State> {
        let domains = std::iter::successors(Some(hostname), |name| Some(name.split_once('.')?.1));
        for domain in domains.filter(|_| !identities.is_empty()) {
            let found = match self.0.lookup(format!("{domain}."), RecordType::CAA).await {
                Ok(found) => found,
                Err(error) if error.is_no_records_found() => continue,
                Err(_) => break,
            };
            let records = found
                .answers()
                .iter()
                .filter_map(|it| if let RData::CAA(caa) = &it.data { Some(caa) } else { None });
            match &records.collect::<Vec<_>>()[..] {
                [] => {}
                records if permits(records, identities) => break,
                _ => {
                    let why = format!("the CAA records of {domain} don't allow {}", identities[0]);
                    return Err(State::Forbidden(why));
                }
            }
        }
        Ok(())
    }
}

fn permits(records: &[&CAA], identities: &[String]) -> bool {
    let is_known = |caa: &&CAA| CAA_TAGS.iter().any(|tag| caa.tag.eq_ignore_ascii_case(tag));
    let mut issuers = records.iter().filter(|caa| caa.tag.eq_ignore_ascii_case("issue")).peekable();
    let names_it = |caa: &&CAA| {
        let issuer = caa.value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        identities.iter().any(|own| issuer.eq_ignore_ascii_case(own.as_bytes()))
    };
    records.iter().all(|caa| is_known(caa) || !caa.issuer_critical)
        && (issuers.peek().is_none() || issuers.any(names_it))
}
