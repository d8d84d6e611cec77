//! Whether the lack of an ICMP error means that a UDP port is open.
//!
//! Linux sends one address a burst of six errors, and then one a second (`icmp_ratelimit`). So a
//! closed port that is probed often is mostly silent. A host's closed ports therefore share less
//! than that rate, and one counts as open again only if the host was free to say otherwise.

use std::{
    cell::{Cell, RefCell},
    collections::hash_map::Entry,
    net::IpAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{probe::Probe, tenant::Tenant};

/// This long after its last error, a host can send another.
const ICMP_RATELIMIT: Duration = Duration::from_secs(1);
/// Between datagrams to a host's closed ports. It leaves errors over for ports that close later.
const SPACING: Duration = Duration::from_millis(1500);
/// How long a port whose turn has come waits for its host to have an error to spare.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// So many silences in a row do too, or other checks that use up the errors would keep a port down.
const DOUBTFUL_SILENCES: u8 = 8;

#[derive(Default)]
struct Host {
    last_error: Cell<Option<Instant>>,
    /// Of each tenant that has any.
    closed_ports: RefCell<HashMap<Tenant, u32>>,
}

impl Host {
    fn is_limited(&self, at: Instant) -> bool {
        self.last_error.get().is_some_and(|error| at < error + ICMP_RATELIMIT)
    }
}

/// By backend, and whether probes go to it over IPv4.
#[derive(Default)]
pub(super) struct Hosts(HashMap<(IpAddr, bool), Rc<Host>>);

fn key(probe: &Probe) -> (IpAddr, bool) {
    (probe.backend(), probe.target.address.is_ipv4())
}

impl Hosts {
    pub(super) fn port(&mut self, probe: &Probe) -> UdpPort {
        UdpPort::new(self.0.entry(key(probe)).or_default().clone())
    }

    /// Call this when a probe's port has been dropped.
    pub(super) fn prune(&mut self, probe: &Probe) {
        if let Entry::Occupied(host) = self.0.entry(key(probe))
            && Rc::strong_count(host.get()) == 1
        {
            host.remove();
        }
    }
}

#[derive(Clone, Copy)]
struct Closed {
    tenant: Tenant,
    next_datagram: Instant,
    silences: u8,
}

/// What one probe knows of its port.
pub(super) struct UdpPort {
    host: Rc<Host>,
    /// As of its latest attempt.
    pub(super) tenant: Cell<Tenant>,
    closed: Cell<Option<Closed>>,
}

impl UdpPort {
    fn new(host: Rc<Host>) -> Self {
        Self { host, tenant: Cell::new(Tenant::SHARED), closed: Cell::new(None) }
    }

    /// Whether it is closed, and too early to ask again.
    pub(super) fn awaits_its_turn(&self, now: Instant) -> bool {
        self.closed.get().is_some_and(|Closed { next_datagram, .. }| {
            now < next_datagram || now < next_datagram + LONGEST_WAIT && self.host.is_limited(now)
        })
    }

    /// For a check that wants a reply, and so needs no pacing itself.
    pub(super) fn count_error(&self, now: Instant) {
        self.host.last_error.set(Some(now));
    }

    pub(super) fn set_unreachable(&self, now: Instant) {
        self.count_error(now);
        self.set_closed(0, now);
    }

    /// For a datagram that drew no error. Returns whether the port counts as open.
    pub(super) fn set_silent(&self, sent: Instant) -> bool {
        let was_limited = self.host.is_limited(sent);
        match self.closed.get() {
            Some(Closed { silences, .. }) if was_limited && silences + 1 < DOUBTFUL_SILENCES => {
                self.set_closed(silences + 1, sent)
            }
            _ => self.set_open(),
        }
        self.closed.get().is_none()
    }

    pub(super) fn set_open(&self) {
        let mut counts = self.host.closed_ports.borrow_mut();
        if let Some(Closed { tenant, .. }) = self.closed.take()
            && let Entry::Occupied(mut count) = counts.entry(tenant)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// Tenants have equal parts of the host's rate, and their ports equal parts of those.
    fn set_closed(&self, silences: u8, now: Instant) {
        self.set_open();
        let (tenant, mut counts) = (self.tenant.get(), self.host.closed_ports.borrow_mut());
        let own = *counts.entry(tenant).and_modify(|count| *count += 1).or_insert(1);
        // Varied, so that two ports don't stay in step.
        let turns = f64::from(own) * counts.len() as f64 * rand::random_range(1.0..1.2);
        let next_datagram = now + SPACING.mul_f64(turns);
        self.closed.set(Some(Closed { tenant, next_datagram, silences }));
    }
}

impl Drop for UdpPort {
    fn drop(&mut self) {
        self.set_open();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports<const N: usize>() -> ([UdpPort; N], impl Fn(u64) -> Instant) {
        let (host, start) = (Rc::<Host>::default(), Instant::now());
        let ports = [(); N].map(|()| UdpPort::new(host.clone()));
        (ports, move |millis| start + Duration::from_millis(millis))
    }

    #[test]
    fn closed_ports_share_their_hosts_rate() {
        let ([first, second, open], at) = ports();
        first.set_unreachable(at(0));
        second.set_unreachable(at(0));
        let waiting = |millis| [&first, &second, &open].map(|p| p.awaits_its_turn(at(millis)));
        assert_eq!([waiting(1400), waiting(2900)], [[true, true, false], [false, true, false]]);
        drop(first);
        second.set_unreachable(at(4000));
        assert!(!second.awaits_its_turn(at(5900)));
    }

    #[test]
    fn a_tenants_many_closed_ports_take_only_its_own_turns() {
        let ([modest, many @ ..], at) = ports::<31>();
        modest.tenant.set(Tenant::of("a", "modest/web"));
        many.iter().chain([&modest]).for_each(|port| port.set_unreachable(at(0)));
        assert!(!modest.awaits_its_turn(at(3700)) && many[29].awaits_its_turn(at(44_000)));
    }

    #[test]
    fn a_port_waits_a_while_for_its_host_to_have_an_error_to_spare() {
        let ([closed, other], at) = ports();
        closed.set_unreachable(at(0));
        other.count_error(at(1900));
        assert!(closed.awaits_its_turn(at(2000)) && !closed.awaits_its_turn(at(2900)));
        other.count_error(at(4800));
        assert!(!closed.awaits_its_turn(at(4900)));
    }

    #[test]
    fn silence_reopens_a_port_only_if_its_host_could_have_sent_an_error() {
        let ([closed, open, other], at) = ports();
        closed.set_unreachable(at(0));
        other.count_error(at(1500));
        assert!(open.set_silent(at(2000)) && !closed.set_silent(at(2000)));
        assert!(closed.set_silent(at(4000)));
    }

    #[test]
    fn a_host_that_is_always_at_its_limit_keeps_no_port_down_for_ever() {
        let ([closed, other], at) = ports();
        closed.set_unreachable(at(0));
        let reopened = (1..100).find(|round| {
            other.count_error(at(2000 * round));
            closed.set_silent(at(2000 * round))
        });
        assert_eq!(reopened, Some(DOUBTFUL_SILENCES.into()));
    }
}
