//! A UDP socket that answers from the address that was asked. One that listens on all addresses
//! would answer from whichever the kernel's routes prefer, and resolvers throw such a reply away.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::SocketAddr,
    os::fd::AsRawFd,
};

use nix::{
    cmsg_space,
    libc::{in_pktinfo, in6_pktinfo},
    sys::socket::{
        ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
        setsockopt,
        sockopt::{Ipv4PacketInfo, Ipv6RecvPacketInfo},
    },
};
use tokio::{io::Interest, net::UdpSocket};

pub(super) struct Socket(UdpSocket);

/// The two ends of a query.
pub(super) struct Path {
    pub(super) client: SocketAddr,
    local: Option<ControlMessageOwned>,
}

impl Socket {
    pub(super) async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        match address {
            SocketAddr::V4(_) => setsockopt(&socket, Ipv4PacketInfo, &true),
            // It reports an IPv4 query too, with a mapped address.
            SocketAddr::V6(_) => setsockopt(&socket, Ipv6RecvPacketInfo, &true),
        }?;
        Ok(Self(socket))
    }

    pub(super) async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Path)> {
        let mut control = cmsg_space!(in6_pktinfo);
        let receive = || {
            let (mut parts, flags) = ([IoSliceMut::new(buffer)], MsgFlags::empty());
            let message = recvmsg::<SockaddrStorage>(
                self.0.as_raw_fd(),
                &mut parts,
                Some(&mut control),
                flags,
            )?;
            let client = message.address.and_then(|from| {
                let v4 = from.as_sockaddr_in().map(|&v4| v4.into());
                v4.or_else(|| Some((*from.as_sockaddr_in6()?).into()))
            });
            let (client, local) =
                (client.ok_or(io::ErrorKind::InvalidData)?, message.cmsgs()?.next());
            Ok((message.bytes, Path { client, local }))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    /// The routes still choose the interface.
    pub(super) async fn reply(&self, bytes: &[u8], path: &Path) -> io::Result<usize> {
        let send = || {
            let (v4, v6);
            let source = match path.local {
                Some(ControlMessageOwned::Ipv4PacketInfo(asked)) => {
                    v4 = in_pktinfo { ipi_ifindex: 0, ..asked };
                    Some(ControlMessage::Ipv4PacketInfo(&v4))
                }
                Some(ControlMessageOwned::Ipv6PacketInfo(asked)) => {
                    v6 = in6_pktinfo { ipi6_ifindex: 0, ..asked };
                    Some(ControlMessage::Ipv6PacketInfo(&v6))
                }
                _ => None,
            };
            let (parts, client) = ([IoSlice::new(bytes)], SockaddrStorage::from(path.client));
            Ok(sendmsg(
                self.0.as_raw_fd(),
                &parts,
                source.as_slice(),
                MsgFlags::empty(),
                Some(&client),
            )?)
        };
        self.0.async_io(Interest::WRITABLE, send).await
    }
}
