#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| lbr_fuzz::read_and_store(bytes));
