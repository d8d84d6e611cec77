#![no_main]

libfuzzer_sys::fuzz_target!(|input: tenbin_fuzz::pipeline::Input| {
    tenbin_fuzz::pipeline::run(&input);
});
