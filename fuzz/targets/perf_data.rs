#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lbr_fuzz::read_and_store(&[b"PERFILE2", bytes.get(8..).unwrap_or_default()].concat());
});
