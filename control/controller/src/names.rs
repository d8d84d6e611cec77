//! Whose a VIP is, and every name that is made from that. None depends on a UID, so all survive a
//! rebuilt cluster.

use std::net::IpAddr;

use hickory_proto::rr::Name;
use kube::{Resource, ResourceExt};
use sha2::{Digest, Sha256};

use crate::{kinds::Claim, settings::Settings};

const LABEL_LEN: usize = 63;
const HASH_LEN: usize = 12;
/// No Gateway's name has a slash, so no release takes a Service's claim for a Gateway's.
const SERVICE_PREFIX: &str = "service/";
const SERVICE_DOMAIN: &str = "svc";

/// A namespace, which is empty for a cluster-scoped object, and a name.
pub(crate) type Key = (String, String);

pub(crate) fn key_of(object: &impl Resource) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

pub(crate) fn global(name: &str) -> Key {
    (String::new(), name.into())
}

/// What asks for a load balancer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Owner {
    Gateway(Key),
    Service(Key),
}

/// One DNS label of at most `len` characters, for a name that may have dots or up to 253.
fn label(name: &str, len: usize) -> String {
    if name.len() <= len && !name.contains('.') {
        return name.into();
    }
    let stem: String = name.replace('.', "-").chars().take(len - HASH_LEN - 1).collect();
    format!("{stem}-{}", &hex::encode(Sha256::digest(name))[..HASH_LEN])
}

impl Owner {
    /// From [`Self::qualified_name`].
    pub(crate) fn new(namespace: &str, name: &str) -> Self {
        match name.strip_prefix(SERVICE_PREFIX) {
            Some(name) => Self::Service((namespace.into(), name.into())),
            None => Self::Gateway((namespace.into(), name.into())),
        }
    }

    pub(crate) fn of(claim: &Claim) -> Self {
        Self::new(&claim.namespace, &claim.gateway)
    }

    /// With the replica's number. `None` for a name that no controller made.
    pub(crate) fn from_slice(instance: &str) -> Option<(Self, u32)> {
        let (namespace, rest) = instance.split_once('/')?;
        let (name, replica) = rest.rsplit_once('/')?;
        let owner = Self::new(namespace, name);
        (!owner.key().1.contains('/')).then_some((owner, replica.parse().ok()?))
    }

    pub(crate) fn key(&self) -> &Key {
        let (Self::Gateway(key) | Self::Service(key)) = self;
        key
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.key().0
    }

    /// As a claim and a slice have it.
    pub(crate) fn qualified_name(&self) -> String {
        match self {
            Self::Gateway((_, name)) => name.clone(),
            Self::Service((_, name)) => format!("{SERVICE_PREFIX}{name}"),
        }
    }

    /// What the name of each of its instances starts with, in a slice.
    pub(crate) fn slice_prefix(&self) -> String {
        format!("{}/{}/", self.namespace(), self.qualified_name())
    }

    pub(crate) fn in_slice(&self, replica: u32) -> String {
        format!("{}{replica}", self.slice_prefix())
    }

    /// Of a GatewayInstance. Only a Service's has a dot.
    pub(crate) fn instance_key(&self, replica: u32) -> Key {
        let (namespace, name) = self.key();
        let suffix = if matches!(self, Self::Service(_)) { ".service" } else { "" };
        (namespace.clone(), format!("{}-{replica}{suffix}", label(name, LABEL_LEN)))
    }

    /// `None` if it is a name server's, or no DNS name, as in a slice that somebody else wrote.
    pub(crate) fn host(&self, settings: &Settings) -> Option<Name> {
        // As bytes, since text would be read as an internationalized name.
        let under = |parent: &Name, label: &str| parent.prepend_label(label.as_bytes()).ok();
        let parent = under(&settings.zone, self.namespace())?;
        let host = match self {
            Self::Gateway((_, name)) => under(&parent, &label(name, LABEL_LEN)),
            Self::Service((_, name)) => {
                let len = LABEL_LEN - SERVICE_DOMAIN.len() - 1;
                under(&under(&parent, SERVICE_DOMAIN)?, &label(name, len))
            }
        };
        host.filter(|host| settings.nameserver.iter().all(|(server, _)| server != host))
    }

    pub(crate) fn hostname(&self, settings: &Settings) -> Option<String> {
        Some(self.host(settings)?.to_ascii().trim_end_matches('.').into())
    }
}

/// One spelling for each address, since the name is what keeps a VIP from being given out twice.
pub(crate) fn claim(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:04x}")).join("-"),
    }
}

/// Of a Gateway's site on the proxies.
pub(crate) fn site((namespace, name): &Key) -> String {
    format!("{namespace}/{name}")
}

/// `None` for a name that no controller made.
pub(crate) fn gateway_of_site(name: &str) -> Option<Key> {
    name.split_once('/').map(|(namespace, name)| (namespace.into(), name.into()))
}

/// Of the Service that is an alias of a Gateway's DNS name. It must start with a letter.
pub(crate) fn alias(gateway: &str) -> String {
    const PREFIX: &str = "gateway-";
    format!("{PREFIX}{}", label(gateway, LABEL_LEN - PREFIX.len()))
}

/// A Gateway's name, as far as a label's value holds it.
pub(crate) fn label_value(gateway: &str) -> String {
    if gateway.len() <= LABEL_LEN { gateway.into() } else { label(gateway, LABEL_LEN) }
}
