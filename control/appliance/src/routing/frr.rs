//! Asks FRR about its BGP sessions, over bgpd's vty socket.

use std::{collections::BTreeMap, io, net::Ipv6Addr, path::Path};

use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::session::{Channel, Report};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Neighbour {
    bgp_state: String,
    address_family_info: BTreeMap<String, Family>,
    host_local: String,
    nexthop_global: String,
}

impl Neighbour {
    fn is_established(&self) -> bool {
        self.bgp_state == "Established"
    }

    /// A session from a global IPv6 address has that as its next hop. If the address is deleted,
    /// bgpd 8.4 keeps the session with an IPv4-mapped one, even after the address has come back.
    fn lacks_next_hop(&self) -> bool {
        match [&self.host_local, &self.nexthop_global].map(|text| text.parse::<Ipv6Addr>()) {
            [Ok(local), Ok(next_hop)] => !local.is_unicast_link_local() && next_hop != local,
            _ => false,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Family {
    /// Absent unless both ends took the family.
    sent_prefix_counter: Option<u64>,
}

/// Of the default VRF. bgpd answers from counters, and walks no table.
pub(super) async fn report(socket: &Path) -> io::Result<Report> {
    let mut stream = BufReader::new(UnixStream::connect(socket).await?);
    // The summary is shorter, but calls a session Established in a family that the peer refused.
    stream.write_all(b"show bgp neighbors json\0").await?;
    // A reply ends with three zeros and a status.
    let (mut reply, mut rest) = (vec![], [0; 3]);
    stream.read_until(0, &mut reply).await?;
    stream.read_exact(&mut rest).await?;
    reply.pop();
    // A neighbour's description can be any bytes.
    let reply = String::from_utf8_lossy(&reply);
    if rest == [0; 3] { parse(&reply) } else { Err(io::Error::other(reply.trim())) }
}

fn parse(reply: &str) -> io::Result<Report> {
    let neighbours: BTreeMap<String, Neighbour> = serde_json::from_str(reply)?;
    let established = || neighbours.iter().filter(|(_, n)| n.is_established());
    let channels = ["ipv4Unicast", "ipv6Unicast"].map(|family| {
        Channel::of_sessions(established().filter_map(|(_, neighbour)| {
            let sent = neighbour.address_family_info.get(family)?.sent_prefix_counter?;
            Some(if family == "ipv6Unicast" && neighbour.lacks_next_hop() { 0 } else { sent })
        }))
    });
    Ok(Report {
        channels,
        // Dynamic neighbours are listed only while they are connected.
        may_lack_addresses: established().count() < neighbours.len().max(1),
        lacks_next_hop: established()
            .find(|(_, n)| n.lacks_next_hop())
            .map(|(name, _)| name.clone()),
    })
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    /// The kernel has two IPv4 VIPs and one IPv6 VIP. One session offers both families, and its
    /// peer takes IPv4. The other has IPv6.
    const BOTH_UP: &str = include_str!("replies/frr-10.3.json");
    const SECOND_DOWN: &str = include_str!("replies/frr-8.4.json");

    fn up(exported: u64) -> Channel {
        Channel { is_up: true, exported }
    }

    async fn ask(reply: &str, end: &[u8]) -> io::Result<Report> {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("bgpd.vty");
        let listener = UnixListener::bind(&socket).unwrap();
        let answer = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            stream.read_until(0, &mut vec![]).await.unwrap();
            stream.write_all(&[reply.as_bytes(), end].concat()).await.unwrap();
        };
        tokio::join!(report(&socket), answer).0
    }

    #[tokio::test]
    async fn only_a_whole_reply_is_believed() {
        assert_eq!(ask(BOTH_UP, &[0; 4]).await.unwrap(), [up(2), up(1)].into());
        assert_eq!(ask(BOTH_UP, &[]).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        let refusal = ask("% Unknown command\n", &[0, 0, 0, 2]).await;
        assert_eq!(refusal.unwrap_err().to_string(), "% Unknown command");
    }

    #[test]
    fn a_family_that_the_peer_did_not_take_is_down() {
        let report = parse(SECOND_DOWN).unwrap();
        assert_eq!(report.channels, [up(2), Channel::default()]);
        assert!(report.may_lack_addresses);
    }

    #[test]
    fn a_daemon_that_is_not_configured_yet_has_no_sessions() {
        assert_eq!(parse("{}\n").unwrap().channels, [Channel::default(); 2]);
    }
}
