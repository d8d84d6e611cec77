//! Linux's nexthop objects, which FRR's routes name. `rtnetlink` has no messages for them.

use std::{collections::BTreeMap, net::IpAddr, pin::Pin};

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt};
use rtnetlink::{
    MulticastGroup,
    packet_core::{
        DecodeError, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader,
        NetlinkMessage, NetlinkPayload, NetlinkSerializable, NlasIterator, parse_ip, parse_u32,
    },
    proto::{self, ConnectionHandle},
    sys::{AsyncSocket, SocketAddr, protocols::NETLINK_ROUTE},
};
use tenbin_server::Supervisor;

use super::supervise;

// From `linux/rtnetlink.h` and `linux/nexthop.h`.
const RTM_GETNEXTHOP: u16 = 106;
const HEADER_LEN: usize = 8;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const NHA_ENCAP: u16 = 8;

/// As a request, it asks for all of them.
#[derive(Clone, Debug, Default)]
struct Object {
    id: u32,
    interface: Option<u32>,
    gateway: Option<IpAddr>,
    is_encapsulated: bool,
    /// Other objects, with their weights.
    group: Vec<(u32, u16)>,
}

impl NetlinkSerializable for Object {
    fn message_type(&self) -> u16 {
        RTM_GETNEXTHOP
    }

    fn buffer_len(&self) -> usize {
        HEADER_LEN
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.fill(0);
    }
}

impl NetlinkDeserializable for Object {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let member = |&[a, b, c, d, weight, ..]: &[u8; 8]| {
            (u32::from_ne_bytes([a, b, c, d]), u16::from(weight) + 1)
        };
        let mut object = Self::default();
        for attribute in NlasIterator::new(payload.get(HEADER_LEN..).unwrap_or_default()) {
            let attribute = attribute?;
            match (attribute.kind(), attribute.value()) {
                (NHA_ID, id) => object.id = parse_u32(id)?,
                (NHA_OIF, index) => object.interface = Some(parse_u32(index)?),
                (NHA_GATEWAY, address) => object.gateway = Some(parse_ip(address)?),
                (NHA_ENCAP, _) => object.is_encapsulated = true,
                (NHA_GROUP, all) => object.group = all.as_chunks().0.iter().map(member).collect(),
                _ => {}
            }
        }
        Ok(object)
    }
}

/// An interface's index, a gateway and a weight.
pub(crate) type Path = (u32, Option<IpAddr>, u16);

pub(crate) struct Nexthops {
    requests: ConnectionHandle<Object>,
    events: Pin<Box<dyn Stream<Item = ()> + Send + Sync>>,
}

impl Nexthops {
    pub(crate) fn subscribe(supervisor: &Supervisor) -> Result<Self> {
        let (connection, requests, _) = proto::new_connection(NETLINK_ROUTE)?;
        supervise(supervisor, connection);
        let (mut connection, _, events) = proto::new_connection::<Object>(NETLINK_ROUTE)?;
        let socket = connection.socket_mut().socket_mut();
        socket.bind(&SocketAddr::new(0, 1 << (MulticastGroup::Nexthop as u32 - 1)))?;
        supervise(supervisor, connection);
        Ok(Self { requests, events: Box::pin(events.map(drop)) })
    }

    /// Returns when one has changed, or news of that has been lost.
    pub(crate) async fn changed(&mut self) -> Result<()> {
        self.events.next().await.context("the kernel's events have ended")
    }

    /// Each object's plain paths. A kernel before 5.3 has none.
    pub(crate) async fn read(&self) -> Result<BTreeMap<u32, Vec<Path>>> {
        let payload = NetlinkPayload::InnerMessage(Object::default());
        let mut request = NetlinkMessage::new(NetlinkHeader::default(), payload);
        request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        let replies = self.requests.request(request, SocketAddr::new(0, 0));
        let objects: BTreeMap<_, _> = (replies.context("read the kernel's nexthops")?)
            .filter_map(async |reply| match reply.payload {
                NetlinkPayload::InnerMessage(object) => Some((object.id, object)),
                _ => None,
            })
            .collect()
            .await;
        let path = |&(id, weight): &(u32, u16)| {
            let object = objects.get(&id).filter(|object| !object.is_encapsulated)?;
            Some((object.interface?, object.gateway, weight))
        };
        let paths = |Object { id, group, .. }: &Object| {
            (*id, [(*id, 1)].iter().chain(group).filter_map(path).collect())
        };
        Ok(objects.values().map(paths).collect())
    }
}
