//! Capture files, and tshark's opinion of them.

use std::{fs::File, io::BufWriter, path::Path, process::Command, time::Duration};

use pcap_file::pcap::{PcapPacket, PcapReader, PcapWriter};

pub fn write<'a>(path: &Path, frames: impl IntoIterator<Item = (Duration, &'a [u8])>) {
    let file = BufWriter::new(File::create(path).expect("a new file"));
    let mut writer = PcapWriter::new(file).expect("a pcap header");
    for (time, frame) in frames {
        let packet = PcapPacket::new(time, frame.len().try_into().expect("a frame"), frame);
        writer.write_packet(&packet.expect("a packet")).expect("room on the disk");
    }
}

pub fn read(path: &Path) -> Vec<Vec<u8>> {
    let reader = PcapReader::new(File::open(path).expect("a file")).expect("a pcap header");
    reader.into_iter().map(|packet| packet.expect("a whole packet").data().into()).collect()
}

/// One line for each frame that tshark finds malformed, or in which it finds a bad checksum.
pub fn faults<'a>(frames: impl IntoIterator<Item = &'a [u8]>) -> String {
    // tshark sums the quote in an ICMP error as if it were the whole packet, so that is left out.
    const FAULTY: &str = "_ws.malformed || ip.checksum.status == 0 || icmp.checksum.status == 0 \
        || icmpv6.checksum.status == 0 || (!icmp && !icmpv6 && (tcp.checksum.status == 0 \
        || udp.checksum.status == 0 || _ws.expert.severity == error))";
    const PREFERENCES: [&str; 6] = [
        "ip.check_checksum:TRUE",
        "tcp.check_checksum:TRUE",
        "udp.check_checksum:TRUE",
        // Tests reuse tuples and fragment IDs, which would read as clashes.
        "tcp.analyze_sequence_numbers:FALSE",
        "ip.defragment:FALSE",
        "ipv6.defragment:FALSE",
    ];
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    let mut all = vec![];
    for frame in frames {
        // tshark 4.0 doesn't know GUE, so it is also shown the inner packet by itself.
        if let Some(inner) = inside_gue(frame) {
            all.push(inner);
        }
        all.push(frame.to_vec());
    }
    write(file.path(), all.iter().map(|frame| (Duration::ZERO, &frame[..])));

    let mut tshark = Command::new("tshark");
    tshark.args(["-n", "-Y", FAULTY, "-r"]).arg(file.path());
    tshark.args(PREFERENCES.iter().flat_map(|preference| ["-o", preference]));
    // Payloads are patterns, not the protocols that their ports suggest.
    for ports in ["tcp.port==1-1023,echo", "udp.port==1-1023,echo", "udp.port==6080,echo"] {
        tshark.args(["-d", ports]);
    }
    let output = tshark.output().expect("tshark is installed: run scripts/setup");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn inside_gue(frame: &[u8]) -> Option<Vec<u8>> {
    let packet = etherparse::SlicedPacket::from_ethernet(frame).ok()?;
    let Some(etherparse::TransportSlice::Udp(udp)) = packet.transport else { return None };
    let (header, inner) =
        udp.payload().split_at_checked(4).filter(|_| udp.destination_port() == 6080)?;
    Some([&frame[..12], if header[1] == 4 { &[0x08, 0x00] } else { &[0x86, 0xdd] }, inner].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Packet, SYN, ip_frame, ping};

    #[test]
    fn tshark_finds_each_kind_of_fault() {
        let (from, to) = ("192.0.2.1:4000".parse().unwrap(), "192.0.2.2:443".parse().unwrap());
        let [tcp, udp] =
            [Packet::tcp(from, to, SYN), Packet::udp(from, to)].map(|p| p.sized(60).frame());
        let gre = ip_frame(from.ip(), to.ip(), 47, &[&[0, 0, 8, 0], &tcp[14..]].concat());
        let gue = Packet {
            payload: [&[0, 4, 0, 0], &tcp[14..]].concat(),
            ..Packet::udp(from, (to.ip(), 6080).into())
        };
        let mut gue = gue.frame();
        gue[40..42].fill(0);
        let mut frames = [tcp, udp, gre, gue, ping(from.ip(), to.ip(), b"x")];
        assert_eq!(faults(frames.iter().map(|frame| &frame[..])), "");
        frames.iter_mut().for_each(|frame| *frame.last_mut().unwrap() ^= 1);
        assert_eq!(faults(frames.iter().map(|frame| &frame[..])).lines().count(), frames.len());
    }
}
