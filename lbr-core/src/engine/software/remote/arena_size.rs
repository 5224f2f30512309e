//! The size of the code cache's arenas, which a user can set.

use crate::engine::software::translator::MIN_ARENA_BYTES;
use crate::{Error, ErrorKind, Result};

const ARENA_VARIABLE: &str = "LBR_CODE_CACHE_MIB";
const MIB: usize = 1 << 20;
const MAX_ARENA_MIB: usize = 512;

pub(crate) fn arena_bytes(default_mib: usize) -> Result<usize> {
    let Some(text) = std::env::var_os(ARENA_VARIABLE) else {
        return Ok(default_mib * MIB);
    };
    let least = MIN_ARENA_BYTES / MIB;
    match text.to_string_lossy().trim().parse::<usize>() {
        Ok(mebibytes) if (least..=MAX_ARENA_MIB).contains(&mebibytes) => Ok(mebibytes * MIB),
        _ => {
            let cause = format!("{ARENA_VARIABLE} is {text:?}");
            let remedy = format!("set it to a number from {least} to {MAX_ARENA_MIB}, or unset it");
            Err(Error::new(ErrorKind::Usage, cause).with_remedy(remedy))
        }
    }
}
