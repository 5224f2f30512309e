//! What a perf.data file says about itself: its events' names, build ids, the CPU and the command.

use std::path::PathBuf;

use crate::base::bytes::{ByteReader, path_from_bytes};
use crate::linux::perf_records::abi::{RECORD_HEADER, misc};
use crate::model::BuildId;

/// The room for a build id, after which comes its length.
const LONGEST_BUILD_ID: usize = 20;

/// A length, and that many bytes of text and padding.
pub(super) fn string(bytes: &mut ByteReader<'_>) -> Option<String> {
    let length = bytes.u32()?;
    Some(String::from_utf8_lossy(ByteReader(bytes.take(length.into())?).c_string()).into())
}

pub(super) fn strings(mut bytes: ByteReader<'_>) -> Option<Vec<String>> {
    (0..bytes.u32()?).map(|_| string(&mut bytes)).collect()
}

/// The name of each event, in order.
pub(super) fn event_names(mut bytes: ByteReader<'_>) -> Option<Vec<String>> {
    let (count, attr_size) = (bytes.u32()?, bytes.u32()?);
    let mut names = Vec::new();
    for _ in 0..count {
        let _attr = bytes.take(attr_size.into())?;
        let id_count = bytes.u32()?;
        names.push(string(&mut bytes)?);
        let _ids = bytes.items::<8>(id_count.into())?;
    }
    Some(names)
}

/// Takes one `perf_record_header_build_id`.
pub(super) fn build_id(bytes: &mut ByteReader<'_>) -> Option<(PathBuf, BuildId)> {
    let (_kind, misc, size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
    let mut body = ByteReader(bytes.take(size.checked_sub(RECORD_HEADER as u16)?.into())?);
    let (_pid, id) = (body.u32()?, body.take(24)?);
    let length = if misc & misc::BUILD_ID_SIZE != 0 {
        usize::from(id[LONGEST_BUILD_ID]).min(LONGEST_BUILD_ID)
    } else {
        // Before perf 5.10, the ids of 8 and 16 bytes that linkers make were padded with zeros.
        [8, 16]
            .into_iter()
            .find(|&length| id[length..LONGEST_BUILD_ID].iter().all(|&byte| byte == 0))
            .unwrap_or(LONGEST_BUILD_ID)
    };
    Some((
        path_from_bytes(body.c_string()),
        BuildId(id[..length].to_vec()),
    ))
}
