//! Netlink sockets whose end is a failure, and dumps that the kernel filters.

mod filter;
mod nexthops;

use std::{collections::BTreeSet, net::IpAddr, pin::Pin};

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use nix::{
    errno::Errno,
    sys::socket::{setsockopt, sockopt::RcvBufForce},
};
use rtnetlink::{
    Handle, MulticastGroup,
    packet_core::{
        NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage,
        NetlinkPayload,
    },
    packet_route::{
        AddressFamily, RouteNetlinkMessage,
        address::{AddressAttribute, AddressMessage},
        route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol},
    },
    sys::AsyncSocket,
};
use socket2::SockRef;
use tenbin_api::Family;
use tenbin_server::Supervisor;
use tokio::task::AbortHandle;

pub(crate) use self::{filter::Filter, nexthops::Nexthops};

pub(crate) const MAIN_TABLE: u32 = RouteHeader::RT_TABLE_MAIN as u32;
/// Marks announcements as ours. Linux has given this number to nobody.
const ANNOUNCEMENT: u8 = 179;
pub(crate) const ANNOUNCEMENT_PROTOCOL: RouteProtocol = RouteProtocol::Other(ANNOUNCEMENT);
/// Linux doubles it, which makes room for about 8,000 messages.
const EVENT_BUFFER_BYTES: usize = 4 << 20;

pub(crate) fn is_errno(error: &rtnetlink::Error, errno: Errno) -> bool {
    matches!(error, rtnetlink::Error::NetlinkError(e) if e.raw_code() == -(errno as i32))
}

pub(crate) fn address_family(family: Family) -> AddressFamily {
    [AddressFamily::Inet, AddressFamily::Inet6][family as usize]
}

pub(crate) fn unspecified(family: Family) -> IpAddr {
    [IpAddr::from([0_u8; 4]), IpAddr::from([0_u8; 16])][family as usize]
}

pub(crate) fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

fn supervise(supervisor: &Supervisor, connection: impl Future + Send + 'static) -> AbortHandle {
    supervisor.spawn("netlink", connection.map(|_| bail!("its socket has closed")))
}

/// For requests. With strict checking, Linux applies the filters of a dump.
pub(crate) fn connect(supervisor: &Supervisor) -> Result<Handle> {
    let (mut connection, netlink, _) = rtnetlink::new_connection().context("open netlink")?;
    connection.socket_mut().socket_ref().set_netlink_get_strict_chk(true)?;
    supervise(supervisor, connection);
    Ok(netlink)
}

/// The routes of a table, in both families, with the protocol, kind or interface that `select` sets.
pub(crate) async fn dump_routes(
    netlink: &Handle,
    table: u32,
    select: impl Fn(&mut RouteMessage),
) -> Result<Vec<RouteMessage>> {
    let mut routes = vec![];
    for family in Family::ALL {
        let mut request = RouteMessage::default();
        request.header.address_family = address_family(family);
        request.attributes.push(RouteAttribute::Table(table));
        select(&mut request);
        let dump = netlink.route().get(request).execute().try_collect::<Vec<_>>();
        routes.extend(dump.await.context("read the kernel's routes")?);
    }
    Ok(routes)
}

pub(crate) async fn dump_addresses(
    netlink: &Handle,
    interface_index: u32,
) -> Result<Vec<AddressMessage>, rtnetlink::Error> {
    let mut request = netlink.address().get();
    request.message_mut().header.index = interface_index;
    request.execute().try_collect().await
}

/// Those of all interfaces.
pub(crate) async fn local_addresses(
    netlink: &Handle,
) -> Result<BTreeSet<IpAddr>, rtnetlink::Error> {
    // `Address` is the peer's where there is a `Local` too, which IPv6 has only then.
    let local = |message: &AddressMessage| {
        let ranked = message.attributes.iter().filter_map(|attribute| match attribute {
            AddressAttribute::Local(address) => Some((0, *address)),
            AddressAttribute::Address(address) => Some((1, *address)),
            _ => None,
        });
        ranked.min().map(|(_, address)| address)
    };
    Ok(dump_addresses(netlink, 0).await?.iter().filter_map(local).collect())
}

/// Adds a route beside any others with its prefix and metric, which `rtnetlink` has no call for.
pub(crate) async fn append_route(
    netlink: &Handle,
    route: RouteMessage,
) -> Result<(), rtnetlink::Error> {
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::NewRoute(route));
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND;
    match netlink.clone().request(request)?.next().await.map(|reply| reply.payload) {
        Some(NetlinkPayload::Error(error)) => Err(rtnetlink::Error::NetlinkError(error)),
        _ => Ok(()),
    }
}

pub(crate) enum Event {
    Message {
        message: RouteNetlinkMessage,
        replaces: bool,
    },
    /// The socket overran. Later events are from after that was noticed.
    Lost,
}

/// Events have a socket of their own, so that a burst of them can't crowd out a reply.
pub(crate) struct Events {
    messages: Pin<Box<dyn Stream<Item = NetlinkMessage<RouteNetlinkMessage>> + Send + Sync>>,
    connection: AbortHandle,
    supervisor: Supervisor,
    groups: &'static [MulticastGroup],
    filter: Filter,
}

impl Events {
    pub(crate) fn subscribe(
        supervisor: &Supervisor,
        groups: &'static [MulticastGroup],
        filter: Filter,
    ) -> Result<Self> {
        let (mut connection, _, events) = rtnetlink::new_multicast_connection(groups)?;
        let socket = connection.socket_mut().socket_ref();
        SockRef::from(socket).attach_filter(&filter.compile()).context("filter netlink")?;
        // A user namespace may not. An overrun then costs a full read, and loses nothing.
        let _ = setsockopt(socket, RcvBufForce, &EVENT_BUFFER_BYTES);
        let (messages, connection) =
            (Box::pin(events.map(|(message, _)| message)), supervise(supervisor, connection));
        Ok(Self { messages, connection, supervisor: supervisor.clone(), groups, filter })
    }

    pub(crate) async fn next(&mut self) -> Result<Event> {
        let NetlinkMessage { header, payload, .. } =
            self.messages.next().await.context("the kernel's events have ended")?;
        Ok(match payload {
            NetlinkPayload::InnerMessage(message) => {
                Event::Message { message, replaces: header.flags & NLM_F_REPLACE != 0 }
            }
            // Linux reports an overrun ahead of the older messages, which would undo the full read.
            _ => {
                self.connection.abort();
                *self = Self::subscribe(&self.supervisor, self.groups, self.filter.clone())?;
                Event::Lost
            }
        })
    }

    pub(crate) fn try_next(&mut self) -> Result<Option<Event>> {
        self.next().now_or_never().transpose()
    }
}
