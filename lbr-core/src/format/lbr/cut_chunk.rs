//! Unpacks the first part of a chunk, which is all that a full disk leaves of the last one.
//!
//! lz4_flex takes only whole blocks. The layout is that of `doc/lz4_Block_format.md` in LZ4's
//! source: sequences of a token, literal bytes, and a match that repeats earlier output.

use crate::base::bytes::ByteReader;

/// A length of this much in a token goes on in the bytes that follow.
const LONG: u8 = 15;
const SHORTEST_MATCH: usize = 4;

/// As many of a chunk's `size` bytes as follow from the first part of its `stored` bytes.
pub(super) fn unpack(stored: &[u8], size: usize) -> Vec<u8> {
    // No checksum vouches for these bytes, and after a crash a file may end in zeros that were
    // never written.
    let written = stored
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    let mut stored = ByteReader(&stored[..written]);

    let mut records = Vec::new();
    while records.len() < size && take_sequence(&mut stored, &mut records, size).is_some() {}
    records.truncate(size);
    records
}

/// `None` once the bytes run out or make no sense.
fn take_sequence(stored: &mut ByteReader<'_>, records: &mut Vec<u8>, size: usize) -> Option<()> {
    let token = *stored.0.split_off_first()?;

    let literals = take_length(stored, token >> 4)?.min(stored.0.len());
    records.extend_from_slice(stored.take(literals as u64)?);

    let distance = stored.u16().filter(|&distance| distance > 0)?;
    let start = records.len().checked_sub(distance.into())?;
    let length = SHORTEST_MATCH + take_length(stored, token & LONG)?;
    // Byte by byte, since a match may overlap what it adds.
    for index in start..start + length.min(size) {
        records.push(records[index]);
    }
    Some(())
}

fn take_length(stored: &mut ByteReader<'_>, in_token: u8) -> Option<usize> {
    let mut length = usize::from(in_token);
    let mut goes_on = in_token == LONG;
    while goes_on {
        let byte = *stored.0.split_off_first()?;
        length += usize::from(byte);
        goes_on = byte == u8::MAX;
    }
    Some(length)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_cut_gives_a_start_of_what_was_packed() {
        let mut whole: Vec<u8> = (0..3000u32).map(|n| (n * n / 50 % 251) as u8).collect();
        whole.extend([7; 700]);
        whole.extend(b"ends with bytes that match nothing");
        let stored = lz4_flex::block::compress(&whole);

        let mut longest = 0;
        for length in 0..=stored.len() {
            let start = super::unpack(&stored[..length], whole.len());
            assert!(
                whole.starts_with(&start) && start.len() >= longest,
                "cut at {length}"
            );
            longest = start.len();
        }
        assert_eq!(longest, whole.len());
    }
}
