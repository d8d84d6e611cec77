//! Asks BIRD 2 or 3 about its BGP sessions, over its control socket.

use std::{io, path::Path};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::session::Channel;

/// IPv4, then IPv6. BIRD answers from counters, and walks no table.
pub(super) async fn channels(socket: &Path) -> io::Result<[Channel; 2]> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(b"show protocols all\n").await?;
    let (mut lines, mut reply) = (BufReader::new(stream).split(b'\n'), String::new());
    while let Some(line) = lines.next_segment().await? {
        // A line starts with a four-digit code and a dash, or with a space for the same code as
        // before. A code and a space mark a reply's last line.
        let line = String::from_utf8_lossy(&line);
        match line.split_at_checked(4).filter(|_| !line.starts_with(' ')) {
            // The greeting.
            Some(("0001", _)) => {}
            Some(("0000", _)) => return Ok(parse(&reply)),
            Some((_, text)) if text.starts_with(' ') => {
                return Err(io::Error::other(text.trim()));
            }
            _ => reply.extend(["\n", &line]),
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// A channel of any protocol, in BIRD's sense of both.
struct ProtocolChannel<'a> {
    /// Such as `BGP` or `Kernel`.
    protocol: &'a str,
    is_established: bool,
    name: &'a str,
    details: &'a str,
}

impl ProtocolChannel<'_> {
    /// `direction` is `imported` or `exported`.
    fn routes(&self, direction: &str) -> u64 {
        let mut counts = field(self.details, "Routes:").unwrap_or_default().split(',');
        counts.find_map(|count| count.strip_suffix(direction)?.trim().parse().ok()).unwrap_or(0)
    }

    /// Whether routes from the kernel can reach a table this way. Pipes and aggregators may bring
    /// them from another table.
    fn may_feed(&self, table: Option<&str>) -> bool {
        let is_source = match self.protocol {
            "Kernel" => self.routes("imported") > 0,
            protocol => ["Pipe", "Aggregator"].contains(&protocol),
        };
        is_source && ["Table:", "Peer table:"].iter().any(|key| field(self.details, key) == table)
    }
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        Some(line.trim_start_matches("1006-").trim_start().strip_prefix(key)?.trim())
    })
}

fn parse(reply: &str) -> [Channel; 2] {
    let mut all = vec![];
    // Code 1002 starts a protocol, with its name and its kind.
    for text in reply.split("\n1002-").skip(1) {
        let protocol = text.split_whitespace().nth(1).unwrap_or_default();
        let is_established = field(text, "BGP state:") == Some("Established");
        let channels = text.split("  Channel ").skip(1).filter_map(|rest| rest.split_once('\n'));
        all.extend(channels.map(|(name, details)| ProtocolChannel {
            protocol,
            is_established,
            name,
            details,
        }));
    }
    ["ipv4", "ipv6"].map(|family| {
        let up = all.iter().filter(|channel| {
            channel.is_established
                && channel.name == family
                && field(channel.details, "State:") == Some("UP")
        });
        Channel::of_sessions(up.map(|channel| {
            let table = field(channel.details, "Table:");
            let has_vips = all.iter().any(|source| source.may_feed(table));
            if has_vips { channel.routes("exported") } else { 0 }
        }))
    })
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::UnixListener};

    use super::*;

    /// The kernel has two IPv4 VIPs and one IPv6 VIP. `router4` offers both families, and its peer
    /// takes IPv4. `router6` has IPv6. `rack` is sent three static routes, from `master4`.
    const REPLIES: [&str; 2] =
        [include_str!("replies/bird-2.0.12.txt"), include_str!("replies/bird-3.1.txt")];

    fn up(exported: u64) -> Channel {
        Channel { is_up: true, exported }
    }

    fn without(reply: &str, name: &str) -> String {
        let others = reply.split("\n1002-").filter(|text| !text.starts_with(name));
        others.collect::<Vec<_>>().join("\n1002-")
    }

    async fn ask(reply: &[u8]) -> io::Result<[Channel; 2]> {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("bird.ctl");
        let listener = UnixListener::bind(&socket).unwrap();
        let answer = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.read_exact(&mut [0; 19]).await.unwrap();
            stream.write_all(reply).await.unwrap();
        };
        tokio::join!(channels(&socket), answer).0
    }

    #[tokio::test]
    async fn only_a_whole_reply_is_believed() {
        for reply in REPLIES {
            assert_eq!(ask(reply.as_bytes()).await.unwrap(), [up(2), up(1)]);
            let cut = ask(&reply.as_bytes()[..reply.len() - "0000 \n".len()]).await;
            assert_eq!(cut.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        }
        let refusal = ask(b"0001 BIRD 2.0.12 ready.\n8003 No protocols match\n").await;
        assert_eq!(refusal.unwrap_err().to_string(), "No protocols match");
    }

    #[test]
    fn a_family_that_the_peer_did_not_take_is_down() {
        for reply in REPLIES {
            assert_eq!(parse(&without(reply, "router6")), [up(2), Channel::default()]);
        }
    }

    #[test]
    fn a_session_counts_only_routes_that_can_be_the_kernels() {
        let pipe = "\n1002-pipe1      Pipe       ---        up     11:21:21.499  vips4 <=> master4\n\
                    1006-  Channel main\n     Table:          vips4\n     Peer table:     master4\n";
        for reply in REPLIES {
            assert_eq!(parse(&without(reply, "router4")), [up(0), up(1)]);
            assert_eq!(parse(&(without(reply, "router4") + pipe)), [up(3), up(1)]);
        }
    }

    #[test]
    fn filtered_routes_are_not_taken_for_exported_ones() {
        let reply = REPLIES[0].replace("imported, ", "imported, 7 filtered, ");
        assert_eq!(parse(&reply), [up(2), up(1)]);
    }
}
