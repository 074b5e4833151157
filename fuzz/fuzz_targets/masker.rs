#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| chanbox_fuzz::check_masker(input));
