#![no_main]

libfuzzer_sys::fuzz_target!(|input: tenbin_fuzz::sync_stream::Input| {
    tenbin_fuzz::sync_stream::run(&input);
});
