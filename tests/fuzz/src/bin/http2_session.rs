#![no_main]

libfuzzer_sys::fuzz_target!(|input: tenbin_fuzz::http2_session::Input| {
    tenbin_fuzz::http2_session::run(&input);
});
