#![no_main]

libfuzzer_sys::fuzz_target!(|input: tenbin_fuzz::http_stream::Input| {
    tenbin_fuzz::http_stream::run(&input);
});
