use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tenbin_sync::{Beat, COPIED_FRAME, Frame, PREAMBLE, Record, put_beat, put_flows};

use crate::{batch, decode, flows, read};

fn version_1() -> Vec<u8> {
    let beat = br#"{"chassis":"a","incarnation":1,"clock":2,"unixMillis":3,"labels":[],"asks":4,"grants":[5]}"#;
    let flows = hex::decode(concat!(
        "0200000058",
        "0161",
        "080300",
        "00000007",
        "00000009",
        "c00002010050",
        "cb0071020003",
        "c63364040005",
        "c00002410006",
        "130202",
        "00000007",
        "00000009",
        "20010db80000000000000000000000010035",
        "20010db80000000000000000000000020003",
        "c63364040005",
    ));
    let mut flows = flows.unwrap();
    flows[4] = (flows.len() - 5).try_into().unwrap();
    let head = [1, 0, 0, 0, beat.len().try_into().unwrap()];
    [&b"tenbin flows 1\n"[..], &head, beat, &flows, &[3, 0, 0, 0, 0]].concat()
}

#[test]
fn every_release_reads_and_writes_version_1() {
    let (chassis, grants) = ("a".into(), vec![5]);
    let beat = Beat {
        chassis,
        incarnation: 1,
        clock: 2,
        unix_millis: 3,
        labels: vec![],
        asks: Some(4),
        grants,
        withheld: vec![],
    };
    let mut written = PREAMBLE.to_vec();
    put_beat(&mut written, &beat);
    put_flows(&mut written, "a", &flows().each_ref());
    assert_eq!([&written, COPIED_FRAME].concat(), version_1());

    let with_a_new_kind = [PREAMBLE, &[99, 0, 0, 0, 1, 0], &version_1()[PREAMBLE.len()..]].concat();
    let expected = [Frame::Beat(beat), Frame::Flows("a".into(), flows().into()), Frame::Copied];
    for piece_len in [1, 7, 1000] {
        assert_eq!(decode(&with_a_new_kind, piece_len).unwrap(), expected);
    }
}

#[test]
fn a_damaged_stream_gives_errors_and_no_panic() {
    let refusal = |stream: &[u8]| decode(stream, 64).unwrap_err().to_string();
    assert!(refusal(b"tenbin flows 2\n").contains("not version 1"));
    assert!(refusal(&[PREAMBLE, &[2, 255, 0, 0, 0]].concat()).contains("past the limit"));
    let mut random = SmallRng::seed_from_u64(5);
    let refused = (0..5000).filter(|_| {
        let mut stream = version_1();
        let at = random.random_range(PREAMBLE.len()..stream.len());
        stream[at] = random.random();
        decode(&stream, 64).is_err()
    });
    assert!(refused.count() > 1000);
}

#[test]
fn a_record_in_an_unknown_state_is_skipped() {
    // The first record's phase, and who saw it.
    for at in [8, 9] {
        let mut frame = vec![];
        put_flows(&mut frame, "a", &flows().each_ref());
        frame[at] = 99;
        let (stream, [_, flow]) = ([PREAMBLE, &frame].concat(), flows());
        assert_eq!(decode(&stream, 7).unwrap(), [Frame::Flows("a".into(), vec![flow])]);
        assert_eq!(read(&stream, 7).unwrap(), [batch(&[Record { flow, detail: None }], 1)]);
    }
}
