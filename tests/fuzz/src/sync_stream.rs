//! A peer's stream: however it is cut up it reads the same, and what is read can be written again.

use arbitrary::Arbitrary;
use tenbin_sync::{COPIED_FRAME, Decoder, Frame, PREAMBLE, put_beat, put_flows};

/// Mutations would take long to find a beat's field names.
const BEAT: &[u8] = br#"{"chassis":"a","incarnation":1,"clock":2,"unixMillis":3,"asks":4,"grants":[5],"labels":[
    {"name":"a","preference":1,"vipRanges":["192.0.2.0/24"],"natAddresses":["2001:db8::1"],"digest":"",
     "generation":1,"instances":1,"fileOwned":false,"confirmed":true,"state":"announced","reason":""}]}"#;

#[derive(Arbitrary, Debug)]
pub struct Input {
    lacks_preamble: bool,
    piece_len: u8,
    parts: Vec<Part>,
}

#[derive(Arbitrary, Debug)]
enum Part {
    Bytes(Vec<u8>),
    Framed(u8, Vec<u8>),
    /// A sound one, with these bytes put in at these places.
    Beat(Vec<(u16, u8)>),
}

fn framed(kind: u8, payload: &[u8]) -> Vec<u8> {
    let len = u32::try_from(payload.len()).expect("a small input");
    [&[kind], &len.to_be_bytes()[..], payload].concat()
}

/// The frames up to the first error, and whether there was one.
fn decode(stream: &[u8], piece_len: usize) -> (Vec<Frame>, bool) {
    let (mut decoder, mut frames) = (Decoder::default(), vec![]);
    for piece in stream.chunks(piece_len) {
        decoder.feed(piece);
        while let Some(frame) = decoder.next_frame().transpose() {
            let Ok(frame) = frame else { return (frames, true) };
            frames.push(frame);
        }
    }
    (frames, false)
}

/// Returns how many frames were read.
pub fn run(Input { lacks_preamble, piece_len, parts }: &Input) -> usize {
    let mut stream = if *lacks_preamble { vec![] } else { PREAMBLE.to_vec() };
    stream.extend(parts.iter().flat_map(|part| match part {
        Part::Bytes(bytes) => bytes.clone(),
        Part::Framed(kind, payload) => framed(kind % 5, payload),
        Part::Beat(edits) => {
            let mut beat = BEAT.to_vec();
            edits.iter().for_each(|&(at, byte)| beat.insert(usize::from(at) % BEAT.len(), byte));
            framed(1, &beat)
        }
    }));
    let whole = decode(&stream, usize::MAX);
    assert_eq!(decode(&stream, 1 + usize::from(*piece_len)), whole);

    // A batch with no flows is not written.
    let (mut frames, mut again) = (whole.0, PREAMBLE.to_vec());
    frames.retain(|frame| !matches!(frame, Frame::Flows(_, flows) if flows.is_empty()));
    for frame in &frames {
        match frame {
            Frame::Beat(beat) => put_beat(&mut again, beat),
            Frame::Flows(label, flows) => put_flows(&mut again, label, &Vec::from_iter(flows)),
            Frame::Copied => again.extend(COPIED_FRAME),
        }
    }
    let (reread, failed) = decode(&again, usize::MAX);
    assert_eq!((&reread, failed), (&frames, false));
    frames.len()
}
