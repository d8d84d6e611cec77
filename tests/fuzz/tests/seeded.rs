//! The fuzz targets on seeded random input, so that they stay in working order.

use arbitrary::{Arbitrary, Unstructured};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// Sums what `run` returns.
fn over_random_inputs<I: for<'a> Arbitrary<'a>>(run: fn(&I) -> usize) -> usize {
    let mut random = StdRng::seed_from_u64(1);
    let mut input = || {
        let bytes: Vec<u8> = (0..400).map(|_| random.random()).collect();
        I::arbitrary(&mut Unstructured::new(&bytes)).expect("any bytes are an input")
    };
    (0..3000).map(|_| run(&input())).sum()
}

#[test]
fn the_pipeline_keeps_its_promises() {
    assert!(over_random_inputs(tenbin_fuzz::pipeline::run) > 1000);
}

#[test]
fn the_sync_decoder_keeps_its_promises() {
    assert!(over_random_inputs(tenbin_fuzz::sync_stream::run) > 100);
}

#[test]
fn the_http_parsers_keep_their_promises() {
    assert!(over_random_inputs(tenbin_fuzz::http2_session::run) > 100);
    assert!(over_random_inputs(tenbin_fuzz::http_stream::run) > 100);
    assert!(over_random_inputs(tenbin_fuzz::http_target::run) > 100);
}
