//! A peer's stream, in either version: however it is cut up it reads the same, and what is read can
//! be written again in every format that can hold it.

use arbitrary::Arbitrary;
use tenbin_forward::{Flow, FlowDetail, State};
use tenbin_sync::{Batch, COPIED_FRAME, Decoder, Format, Frame, Message, Reader, Record};

/// Mutations would take long to find a beat's field names.
const BEAT: &[u8] = br#"{"chassis":"a","incarnation":1,"clock":2,"unixMillis":3,"asks":4,"grants":[5],"labels":[
    {"name":"a","preference":1,"vipRanges":["192.0.2.0/24"],"natAddresses":["2001:db8::1"],"digest":"",
     "generation":1,"instances":1,"fileOwned":false,"confirmed":true,"state":"announced","reason":"",
     "families":[{"family":"ipv6","state":"draining","reason":"","listenersInDoubt":1}]}]}"#;

#[derive(Arbitrary, Debug)]
pub struct Input {
    /// `None` has no preamble.
    is_version_2: Option<bool>,
    piece_len: u8,
    parts: Vec<Part>,
}

#[derive(Arbitrary, Debug)]
enum Part {
    Bytes(Vec<u8>),
    Framed(u8, Vec<u8>),
    /// A sound one, with these bytes put in at these places.
    Beat(Vec<(u16, u8)>),
    Records(Vec<Fields>),
}

/// A record of version 2. Each code is now and then one that no release knows.
#[derive(Arbitrary, Debug)]
struct Fields {
    codes: [u8; 5],
    numbers: [u8; 24],
    endpoints: [(bool, [u8; 18]); 4],
    has_nat: bool,
    further: Option<[u8; 3]>,
}

impl Fields {
    fn encode(&self) -> Vec<u8> {
        let [flags, protocol, phase, seen_by, header] = self.codes;
        let known = |code: u8, count| if code < 250 { code % count } else { code };
        let protocol = 6 + known(protocol, 2).min(9) * 11;
        let mut record = vec![known(flags, 2), protocol, known(phase, 8)];
        record.extend([known(seen_by, 3), known(header, 3)].iter().chain(&self.numbers));
        for (is_v6, bytes) in &self.endpoints[..3 + usize::from(self.has_nat)] {
            let (family, len) = if *is_v6 { (6, 18) } else { (4, 6) };
            record.extend([family].iter().chain(&bytes[..len]));
        }
        record.extend((!self.has_nat).then_some(0).iter().chain(self.further.iter().flatten()));
        let len = u16::try_from(record.len()).expect("a small record");
        [&len.to_be_bytes()[..], &record].concat()
    }
}

fn framed(kind: u8, payload: &[u8]) -> Vec<u8> {
    let len = u32::try_from(payload.len()).expect("a small input");
    [&[kind], &len.to_be_bytes()[..], payload].concat()
}

impl Part {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Framed(kind, payload) => framed(kind % 6, payload),
            Self::Beat(edits) => {
                let mut beat = BEAT.to_vec();
                edits
                    .iter()
                    .for_each(|&(at, byte)| beat.insert(usize::from(at) % BEAT.len(), byte));
                framed(1, &beat)
            }
            Self::Records(records) => {
                let records = records.iter().flat_map(Fields::encode);
                framed(4, &Vec::from_iter(b"\x01a".iter().copied().chain(records)))
            }
        }
    }
}

/// What `next` gives up to the first error, and whether there was one.
fn take_all<R: Default, T, E>(
    stream: &[u8],
    piece_len: usize,
    feed: fn(&mut R, &[u8]),
    next: fn(&mut R) -> Result<Option<T>, E>,
) -> (Vec<T>, bool) {
    let (mut reader, mut found) = (R::default(), vec![]);
    for piece in stream.chunks(piece_len) {
        feed(&mut reader, piece);
        while let Some(item) = next(&mut reader).transpose() {
            let Ok(item) = item else { return (found, true) };
            found.push(item);
        }
    }
    (found, false)
}

fn read(stream: &[u8], piece_len: usize) -> (Vec<Message>, bool) {
    take_all(stream, piece_len, Reader::feed, Reader::next_message)
}

/// As the first release reads.
fn decode(stream: &[u8], piece_len: usize) -> (Vec<Frame>, bool) {
    take_all(stream, piece_len, Decoder::feed, Decoder::next_frame)
}

/// With the format's preamble.
fn write(format: Format, put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut stream = format.preamble().to_vec();
    put(&mut stream);
    stream
}

fn records_in(stream: &[u8]) -> Vec<Record> {
    let records = |message| match message {
        Message::Flows(Batch { records, skipped: 0, .. }) => records,
        other => panic!("{other:?}"),
    };
    read(stream, usize::MAX).0.into_iter().flat_map(records).collect()
}

fn check_flows(Batch { label, records, .. }: &Batch, format: Format) {
    let fits_version_1 = |Flow { service, client, nat, .. }: &Flow| {
        nat.iter().chain([client]).all(|end| end.is_ipv6() == service.address.is_ipv6())
    };
    let flows = records.iter().map(|record| (record.flow, record.detail.unwrap_or_default()));
    let flows: Vec<_> =
        flows.filter(|(flow, _)| format == Format::Version2 || fits_version_1(flow)).collect();
    let stream = write(format, |out| format.put_flows(out, label, &flows));

    let as_read = |&(flow, detail): &(Flow, FlowDetail)| match format {
        Format::Version1 => Record { flow, detail: None },
        _ => Record {
            flow: Flow { state: State { sequence: 0, ..flow.state }, ..flow },
            detail: Some(detail),
        },
    };
    assert_eq!(records_in(&stream), Vec::from_iter(flows.iter().map(as_read)));
    if format != Format::Version2 {
        let found = decode(&stream, usize::MAX).0.into_iter().flat_map(|frame| match frame {
            Frame::Flows(_, flows) => flows,
            other => panic!("{other:?}"),
        });
        assert!(found.eq(flows.iter().map(|(flow, _)| *flow)));
    }
}

fn check_round_trip(message: &Message, format: Format) {
    let stream = match message {
        Message::Flows(batch) => return check_flows(batch, format),
        Message::Beat(beat) => write(format, |out| format.put_beat(out, beat)),
        _ => write(format, |out| out.extend(COPIED_FRAME)),
    };
    assert_eq!(read(&stream, usize::MAX).0.first(), Some(message));
    assert_eq!(decode(&stream, usize::MAX).1, format == Format::Version2);
}

/// Returns how many messages were read.
pub fn run(Input { is_version_2, piece_len, parts }: &Input) -> usize {
    let format = is_version_2.map(|is_2| if is_2 { Format::Version2 } else { Format::Version1 });
    let mut stream = format.map_or(vec![], |format| format.preamble().into());
    stream.extend(parts.iter().flat_map(Part::encode));
    let (whole, piece_len) = (read(&stream, usize::MAX), 1 + usize::from(*piece_len));
    assert_eq!(read(&stream, piece_len), whole);
    assert_eq!(decode(&stream, piece_len), decode(&stream, usize::MAX));
    for format in [Format::Version1, Format::Version2, Format::Stored] {
        whole.0.iter().for_each(|message| check_round_trip(message, format));
    }
    whole.0.len()
}
