//! Leads the prober's packets into the first tap that is up, whatever the main table says.
//!
//! Otherwise a probe could leave by the management network, and one for a VIP on the port's own
//! subnet would wait for an ARP reply that never comes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use rtnetlink::{
    Handle, RouteMessageBuilder,
    packet_route::{AddressFamily, neighbour::NeighbourState, rule::RuleAction},
};
use tenbin_forward::PROBE_MAC;

use super::tap::Taps;

/// On the prober's sockets. It is also the number of their routing table.
pub(crate) const PROBE_MARK: u32 = 0x7eb1;
const RULE_PRIORITY: u32 = 100;
/// The IPv4 one is RFC 7600's dummy address. Neither is ever on a wire.
const GATEWAYS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8)),
    IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0x7eb1)),
];

pub(super) async fn install(netlink: &Handle, taps: &Taps, own: &[IpAddr]) -> Result<()> {
    for gateway in GATEWAYS.into_iter().filter(|g| own.iter().any(|a| a.is_ipv4() == g.is_ipv4())) {
        let (family, anywhere) = match gateway {
            IpAddr::V4(_) => (AddressFamily::Inet, IpAddr::from([0_u8; 4])),
            IpAddr::V6(_) => (AddressFamily::Inet6, IpAddr::from([0_u8; 16])),
        };
        for (metric, tap) in (1..).zip(taps.iter()) {
            let neighbour =
                netlink.neighbours().add(tap.index, gateway).link_layer_address(&PROBE_MAC);
            neighbour.state(NeighbourState::Permanent).replace().execute().await?;
            let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(anywhere, 0)?;
            let route = route.gateway(gateway)?.output_interface(tap.index).table_id(PROBE_MARK);
            let route = if gateway.is_ipv4() { route.onlink() } else { route };
            netlink.route().add(route.priority(metric).build()).replace().execute().await?;
        }
        let mut rule = netlink.rule().add().fw_mark(PROBE_MARK).table_id(PROBE_MARK);
        rule.message_mut().header.family = family;
        match rule.priority(RULE_PRIORITY).action(RuleAction::ToTable).execute().await {
            Err(error) if super::is_errno(&error, nix::errno::Errno::EEXIST) => {}
            added => added?,
        }
    }
    Ok(())
}
