use tenbin_forward::{Flow, FlowDetail, Millis, ProxyHeader, State};
use tenbin_sync::{COPIED_FRAME, Format, Frame, Message, Record};

use crate::{batch, decode, flows, framed, read};

const PREAMBLE: &[u8] = b"tenbin flows 2\n";
/// The first of [`detailed`], without its length.
const NAT: &str = "00 06 03 00 01 00000009 00000001 00000002 00000003 00000004 00000005
    04 c0000201 0050  04 cb007102 0003  04 c6336404 0005  06 20010db8000000000000000000000041 0006";
const TUNNELLED: &str = "01 11 02 02 00 00000009 00000000 00000000 00000000 00000000 00000000
    06 20010db8000000000000000000000001 0035  06 20010db8000000000000000000000002 0003
    04 c6336404 0005  00";

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(String::from_iter(text.split_whitespace())).unwrap()
}

fn detailed() -> [(Flow, FlowDetail); 2] {
    let [nat, tunnelled] = flows();
    let detail = FlowDetail {
        started_at: Millis(1),
        client_initial: 2,
        backend_initial: 3,
        client_next: 4,
        acknowledged: 5,
        proxy_header: ProxyHeader::Pending,
    };
    // Version 1 can't say that the NAT address is of another family than the client.
    let nat = Flow { nat: Some("[2001:db8::41]:6".parse().unwrap()), ..nat };
    [(nat, detail), (tunnelled, FlowDetail::default())]
}

fn as_read((flow, detail): (Flow, FlowDetail)) -> Record {
    Record {
        flow: Flow { state: State { sequence: 0, ..flow.state }, ..flow },
        detail: Some(detail),
    }
}

fn stream_of(records: &[Vec<u8>]) -> Vec<u8> {
    let mut payload = b"\x01a".to_vec();
    for record in records {
        payload.extend(u16::try_from(record.len()).unwrap().to_be_bytes().iter().chain(record));
    }
    [PREAMBLE, &framed(4, &payload)].concat()
}

#[test]
fn records_are_written_and_read_as_documented() {
    let mut written = Format::Version2.preamble().to_vec();
    Format::Version2.put_flows(&mut written, "a", &detailed());
    assert_eq!(written, stream_of(&[NAT, TUNNELLED].map(bytes)));
    written.extend([&framed(99, b"new")[..], COPIED_FRAME].concat());
    for piece_len in [1, 7, 1000] {
        let expected = [batch(&detailed().map(as_read), 0), Message::Copied];
        assert_eq!(read(&written, piece_len).unwrap(), expected);
    }
}

#[test]
fn further_fields_are_skipped() {
    let longer = [NAT, TUNNELLED].map(|record| [bytes(record), vec![0xff; 300]].concat());
    assert_eq!(read(&stream_of(&longer), 7).unwrap(), [batch(&detailed().map(as_read), 0)]);
}

#[test]
fn a_record_that_is_not_understood_is_counted_and_the_next_is_read() {
    // The flags, protocol, phase, who saw it, PROXY header, and each endpoint's family.
    let unknown = [0, 1, 2, 3, 4, 29, 36, 43, 50].map(|at| {
        let mut record = bytes(NAT);
        record[at] = 99;
        record
    });
    let short = (0..bytes(NAT).len()).map(|len| bytes(NAT)[..len].to_vec());
    for record in unknown.into_iter().chain(short) {
        let found = read(&stream_of(&[record, bytes(TUNNELLED)]), 7).unwrap();
        assert_eq!(found, [batch(&[as_read(detailed()[1])], 1)]);
    }
}

#[test]
fn broken_framing_and_unknown_versions_are_errors() {
    let refusal = |stream: &[u8]| format!("{:#}", read(stream, 64).unwrap_err());
    assert!(refusal(b"tenbin flows 3\n").contains("version 1 to 2"));
    assert!(refusal(&[PREAMBLE, &framed(4, b"\x01a\0\x02x")].concat()).contains("past its frame"));
}

#[test]
fn a_reader_gets_the_latest_version_that_both_ends_know() {
    let [first, second] = [Format::Version1, Format::Version2].map(Some);
    assert_eq!([0, 1, 2, 3].map(Format::for_reader), [None, first, second, second]);
}

#[test]
fn a_stored_stream_gives_each_flow_once_to_a_reader_of_either_version() {
    // More than a frame holds.
    let flows = flows().repeat(600);
    let stored = Vec::from_iter(flows.iter().map(|&flow| (flow, detailed()[0].1)));
    let mut stream = Format::Stored.preamble().to_vec();
    Format::Stored.put_flows(&mut stream, "a", &stored);

    let frames = flows.chunks(1024).map(|flows| Frame::Flows("a".into(), flows.into()));
    assert_eq!(decode(&stream, 4096).unwrap(), Vec::from_iter(frames));
    let records = Vec::from_iter(stored.into_iter().map(as_read));
    let batches = records.chunks(1024).map(|records| batch(records, 0));
    assert_eq!(read(&stream, 4096).unwrap(), Vec::from_iter(batches));
}

#[test]
fn version_1_leaves_out_a_flow_whose_families_it_cannot_say() {
    let mut written = Format::Version1.preamble().to_vec();
    Format::Version1.put_flows(&mut written, "a", &detailed());
    let [Frame::Flows(_, flows)] = &decode(&written, 7).unwrap()[..] else { panic!("one batch") };
    assert_eq!(Vec::from_iter(flows.iter().map(|flow| flow.client)), [detailed()[1].0.client]);
}
