#![no_main]

libfuzzer_sys::fuzz_target!(|input: tenbin_fuzz::http_target::Input| {
    tenbin_fuzz::http_target::run(&input);
});
