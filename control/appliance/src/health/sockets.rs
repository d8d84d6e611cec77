//! Probes' sockets, and how many each tenant may have.

use std::{
    collections::hash_map::Entry,
    io,
    net::{Shutdown, SocketAddr},
    os::fd::AsRawFd,
    time::Duration,
};

use foldhash::HashMap;
use mio::{Interest, Registry, Token, unix::SourceFd};
use nix::{
    errno::Errno,
    sys::socket::{setsockopt, sockopt::IpBindAddressNoPort},
};
use socket2::{Domain, Socket, Type};
use tenbin_slice::Protocol;

use super::tenant::Tenant;
use crate::config::PROBE_TABLE;

/// With fewer left, no probe keeps its socket between attempts.
const SPARE_FILES: u64 = 4096;

/// A socket that is bound and registered. Making one costs as much as the rest of a probe, so a
/// TCP probe keeps its own from one attempt to the next.
pub(super) struct BoundSocket {
    pub(super) socket: Socket,
    /// With a port only for a probe of a VIP.
    pub(super) source: SocketAddr,
}

impl BoundSocket {
    pub(super) fn open(
        (protocol, source): (Protocol, SocketAddr),
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let (kind, interest) = match protocol {
            Protocol::Tcp => (Type::STREAM, Interest::READABLE | Interest::WRITABLE),
            Protocol::Udp => (Type::DGRAM, Interest::READABLE),
        };
        let socket = Socket::new(Domain::for_address(source), kind.nonblocking(), None)?;
        socket.set_mark(PROBE_TABLE)?;
        // Probes of other VIPs have the same port.
        socket.set_reuse_address(source.port() != 0)?;
        if protocol == Protocol::Tcp {
            // A socket that is dropped must not live on, since the next may need the same ports.
            socket.set_linger(Some(Duration::ZERO))?;
            socket.set_tcp_nodelay(true)?;
            // Or each connection in TIME-WAIT would take a port from the probes of all backends.
            setsockopt(&socket, IpBindAddressNoPort, &true)?;
        }
        socket.bind(&source.into())?;
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, interest)?;
        Ok(Self { socket, source })
    }

    pub(super) fn begin_connecting(&self, target: SocketAddr) -> io::Result<()> {
        match self.socket.connect(&target.into()) {
            Err(error) if error.raw_os_error() == Some(Errno::EINPROGRESS as i32) => Ok(()),
            connected => connected,
        }
    }

    /// From the end of the handshake until both sides have closed.
    pub(super) fn is_connected(&self) -> bool {
        self.socket.peer_addr().is_ok()
    }

    pub(super) fn send_fin(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    /// Resets the connection if it is still open, and makes the socket fit for another.
    pub(super) fn reset(&self) -> io::Result<()> {
        Ok(rustix::net::connect_unspec(&self.socket)?)
    }
}

/// Counts a thread's sockets. A tenant may have no more in use than are left for the others.
pub(super) struct SocketQuota {
    free_files: u64,
    /// How many more may be in use. It bounds the memory of attempts too.
    free_slots: u64,
    in_use: HashMap<Tenant, u64>,
}

impl SocketQuota {
    pub(super) fn new(files: u64, most_in_use: u64) -> Self {
        Self { free_files: files, free_slots: most_in_use, in_use: HashMap::default() }
    }

    /// For an attempt. Returns whether it may have them.
    pub(super) fn take(&mut self, tenant: Tenant, count: u64) -> bool {
        let wanted = self.in_use.get(&tenant).copied().unwrap_or(0) + count;
        let is_allowed = wanted <= self.free_files.min(self.free_slots);
        if is_allowed {
            self.in_use.insert(tenant, wanted);
            self.free_files -= count;
            self.free_slots -= count;
        }
        is_allowed
    }

    pub(super) fn release(&mut self, tenant: Tenant, count: u64) {
        self.free_files += count;
        self.free_slots += count;
        if let Entry::Occupied(mut in_use) = self.in_use.entry(tenant) {
            *in_use.get_mut() -= count;
            if *in_use.get() == 0 {
                in_use.remove();
            }
        }
    }

    /// For a socket between attempts. Returns whether it may stay open.
    pub(super) fn keep(&mut self) -> bool {
        let has_plenty = self.free_files > SPARE_FILES;
        self.free_files -= u64::from(has_plenty);
        has_plenty
    }

    pub(super) fn release_kept(&mut self) {
        self.free_files += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(quota: &mut SocketQuota, instance: &str) -> usize {
        (0..).take_while(|_| quota.take(Tenant::of("a", instance), 1)).count()
    }

    #[test]
    fn each_tenant_leaves_as_many_as_it_takes() {
        for (files, most_in_use) in [(1000, 50_000), (50_000, 1000)] {
            let quota = &mut SocketQuota::new(files, most_in_use);
            let taken = ["a/web/0", "a/mail/0", "b/web/0"].map(|name| take_all(quota, name));
            assert_eq!(taken, [500, 0, 250]);
            quota.release(Tenant::of("a", "b"), 250);
            assert_eq!(take_all(quota, "c"), 250);
        }
    }

    #[test]
    fn sockets_are_kept_only_while_there_are_plenty() {
        let quota = &mut SocketQuota::new(SPARE_FILES + 2, 100);
        assert_eq!([(); 3].map(|()| quota.keep()), [true, true, false]);
        quota.release_kept();
        assert!(quota.keep());
    }
}
