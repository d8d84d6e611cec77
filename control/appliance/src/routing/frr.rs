//! Asks FRR about its BGP sessions, over bgpd's vty socket.

use std::{collections::HashMap, io, path::Path};

use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::session::Channel;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Neighbour {
    bgp_state: String,
    address_family_info: HashMap<String, Family>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Family {
    /// Absent unless both ends took the family.
    sent_prefix_counter: Option<u64>,
}

/// IPv4, then IPv6, in the default VRF. bgpd answers from counters, and walks no table.
pub(super) async fn channels(socket: &Path) -> io::Result<[Channel; 2]> {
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

fn parse(reply: &str) -> io::Result<[Channel; 2]> {
    let neighbours: HashMap<String, Neighbour> = serde_json::from_str(reply)?;
    Ok(["ipv4Unicast", "ipv6Unicast"].map(|family| {
        let established = neighbours.values().filter(|n| n.bgp_state == "Established");
        Channel::of_sessions(
            established.filter_map(|n| n.address_family_info.get(family)?.sent_prefix_counter),
        )
    }))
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

    async fn ask(reply: &str, end: &[u8]) -> io::Result<[Channel; 2]> {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("bgpd.vty");
        let listener = UnixListener::bind(&socket).unwrap();
        let answer = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            stream.read_until(0, &mut vec![]).await.unwrap();
            stream.write_all(&[reply.as_bytes(), end].concat()).await.unwrap();
        };
        tokio::join!(channels(&socket), answer).0
    }

    #[tokio::test]
    async fn only_a_whole_reply_is_believed() {
        assert_eq!(ask(BOTH_UP, &[0; 4]).await.unwrap(), [up(2), up(1)]);
        assert_eq!(ask(BOTH_UP, &[]).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        let refusal = ask("% Unknown command\n", &[0, 0, 0, 2]).await;
        assert_eq!(refusal.unwrap_err().to_string(), "% Unknown command");
    }

    #[test]
    fn a_family_that_the_peer_did_not_take_is_down() {
        assert_eq!(parse(SECOND_DOWN).unwrap(), [up(2), Channel::default()]);
    }

    #[test]
    fn a_daemon_that_is_not_configured_yet_has_no_sessions() {
        assert_eq!(parse("{}\n").unwrap(), [Channel::default(); 2]);
    }
}
