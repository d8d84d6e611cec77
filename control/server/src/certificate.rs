//! What a certificate says of itself, and whether it can take another's place.

use std::{
    collections::BTreeSet,
    net::{IpAddr, UdpSocket},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use humantime::format_rfc3339_seconds;
use rustls::pki_types::CertificateDer;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// Of the whole chain.
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
    subject: String,
    /// Its DNS names and addresses.
    names: BTreeSet<String>,
    is_authority: bool,
    /// By its extended key usage: for a server, and for a client.
    usages: [bool; 2],
}

#[derive(Clone, Copy)]
pub enum Usage {
    /// On this address.
    Server(IpAddr),
    Client,
}

fn name(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(ipv4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

impl Certificate {
    /// The first of the chain. Of the rest only its issuer counts, since a client may find its own
    /// way from there.
    pub fn read(chain: &[CertificateDer]) -> Result<Self> {
        let parse =
            |der| Ok(parse_x509_certificate(der).context("it holds a damaged certificate")?.1);
        let chain = chain.iter().map(|der| parse(der)).collect::<Result<Vec<_>>>()?;
        let own = chain.first().context("it holds no certificate")?;
        let issuers = chain.iter().filter(|other| other.subject() == own.issuer());
        let issuer = issuers.map(|it| it.validity().not_after).max();
        let (not_before, not_after) = (own.validity().not_before, own.validity().not_after);
        let [not_before, not_after] =
            [not_before, not_after.min(issuer.unwrap_or(not_after))].map(|at| {
                SystemTime::UNIX_EPOCH + Duration::from_secs(at.timestamp().try_into().unwrap_or(0))
            });
        let names = own.subject_alternative_name().ok().flatten();
        let names = names.iter().flat_map(|it| &it.value.general_names).filter_map(name).collect();
        let usages = own.extended_key_usage().ok().flatten();
        let usages = usages.map_or([true; 2], |it| [it.value.server_auth, it.value.client_auth]);
        let (subject, is_authority) = (own.subject().to_string(), own.is_ca());
        Ok(Self { not_before, not_after, subject, names, is_authority, usages })
    }

    /// Its subject and its first name.
    pub(crate) fn holder(&self) -> String {
        let parts = [&self.subject].into_iter().chain(self.names.first());
        Vec::from_iter(parts.filter(|part| !part.is_empty()).map(String::as_str)).join(", ")
    }

    pub fn check_dates(&self) -> Result<()> {
        let (now, [from, to]) = (SystemTime::now(), [self.not_before, self.not_after]);
        ensure!(now <= to, "it expired at {}", format_rfc3339_seconds(to));
        ensure!(now >= from, "it is not valid until {}", format_rfc3339_seconds(from));
        Ok(())
    }

    /// As `tenbin`, the controller and peers judge it.
    pub(crate) fn check_usage(&self, usage: Usage) -> Result<()> {
        let [for_servers, for_clients] = self.usages;
        ensure!(!self.is_authority, "it is an authority's: it needs basicConstraints=CA:FALSE");
        match usage {
            Usage::Server(_) => ensure!(for_servers, "its extendedKeyUsage lacks serverAuth"),
            Usage::Client => ensure!(for_clients, "its extendedKeyUsage lacks clientAuth"),
        }
        Ok(())
    }

    fn listed(&self) -> String {
        let names = Vec::from_iter(self.names.iter().take(8).map(|name| format!("{name:?}")));
        if names.is_empty() { "no name".into() } else { names.join(", ") }
    }

    /// Callers may use any name of the `old` one's, so it must keep one. It must also keep each
    /// address that leads to a server that has it.
    pub fn check_replaces(&self, old: &Self, usage: Usage) -> Result<()> {
        self.check_dates()?;
        // Other clients are less strict, and may be all that there are.
        if old.check_usage(usage).is_ok() {
            self.check_usage(usage)?;
        }
        let leads_here = |address: IpAddr| match usage {
            Usage::Server(any) if any.is_unspecified() => UdpSocket::bind((address, 0)).is_ok(),
            Usage::Server(listen) => listen == address,
            Usage::Client => false,
        };
        let is_lost =
            |name: &String| !self.names.contains(name) && name.parse().is_ok_and(leads_here);
        let is_stranger = !old.names.is_empty() && self.names.is_disjoint(&old.names);
        ensure!(
            !is_stranger && !old.names.iter().any(is_lost),
            "it is for {}, and the one in use for {}; only a restart changes that",
            self.listed(),
            old.listed()
        );
        Ok(())
    }

    /// For a server with no earlier one. Callers may reach it by a DNS name that it has.
    pub(crate) fn check_address(&self, listen: IpAddr) -> Result<()> {
        let may_fit = |name: &String| {
            name.parse()
                .map_or(true, |address: IpAddr| address == listen || listen.is_unspecified())
        };
        ensure!(self.names.iter().any(may_fit), "it is for {}, not for {listen}", self.listed());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair};

    use super::*;

    fn naming(names: &str) -> Certificate {
        let names = Vec::from_iter(names.split(' ').map(String::from));
        let signed =
            CertificateParams::new(names).unwrap().self_signed(&KeyPair::generate().unwrap());
        Certificate::read(&[signed.unwrap().der().clone()]).unwrap()
    }

    #[test]
    fn a_new_certificate_must_let_in_those_whom_the_old_one_did() {
        for (old, new, listen, is_taken) in [
            ("192.0.2.1", "192.0.2.1 a.example", "192.0.2.1", true),
            ("192.0.2.1", "192.0.2.2", "192.0.2.1", false),
            ("192.0.2.1 localhost", "192.0.2.2 localhost", "192.0.2.1", false),
            ("192.0.2.1 a.example", "192.0.2.1", "192.0.2.1", true),
            ("A.example", "a.example b.example", "192.0.2.1", true),
            ("a.example", "b.example", "0.0.0.0", false),
            ("127.0.0.1 a.example", "a.example", "0.0.0.0", false),
            ("2001:db8::1", "2001:db8:0::1", "2001:db8::1", true),
        ] {
            let verdict =
                naming(new).check_replaces(&naming(old), Usage::Server(listen.parse().unwrap()));
            assert_eq!(verdict.is_ok(), is_taken, "{old} to {new}: {verdict:?}");
        }
    }
}
