//! The x87 unit remembers the address of its last instruction, which a signal frame or native code
//! would show.

use std::io;

use crate::engine::software::translator::{CachePosition, Translator};
use crate::linux::process::Tracee;

/// If a stopped thread's unit remembers an address in the cache, has it remember the program's own.
pub(crate) fn show_own_pointer(tracee: Tracee, translator: &Translator) -> io::Result<()> {
    let mut state = tracee.x87_state()?;
    if let Some(CachePosition::At(at)) = translator.position(state.rip) {
        state.rip = at.pc;
        tracee.set_x87_state(&state)?;
    }
    Ok(())
}
