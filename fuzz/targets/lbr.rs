#![no_main]

const HEADER: &[u8] = b"\x89LBR\r\n\x1a\n\x01\0\0\0";

// No mutation gets past a checksum, so an input that is no whole file is taken as the records of
// one chunk.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(HEADER) {
        return lbr_fuzz::read_and_store(bytes);
    }
    let stored = lz4_flex::block::compress(bytes);
    let sizes = [stored.len(), bytes.len()]
        .map(|size| (size as u32).to_le_bytes())
        .concat();
    let checksum = crc32fast::hash(&[&sizes[..], &stored].concat()).to_le_bytes();
    lbr_fuzz::read_and_store(&[HEADER, &sizes, &checksum, &stored].concat());
});
