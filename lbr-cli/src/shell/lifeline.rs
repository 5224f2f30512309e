//! The pipe from the front to the tracer. Only the front can write to it. Signals travel on it, and
//! its end tells the tracer that the front was killed.

use std::io::{PipeReader, PipeWriter, Read, Write};

/// The tracer sends this to the front, to have it back after every signal that the front had by
/// then. The kernel delivers real-time signals after the others (signal(7)).
pub fn echo_signal() -> i32 {
    libc::SIGRTMIN()
}

/// A signal on its way along the lifeline.
#[derive(Clone, Copy)]
pub struct Forwarded {
    pub signal: i32,
    /// The terminal signals the whole process group, so a launched command has had it already.
    pub is_from_terminal: bool,
}

impl Forwarded {
    pub fn send(self, mut lifeline: &PipeWriter) {
        // If the tracer has ended, SIGCHLD is about to say so.
        let _ = lifeline.write_all(&[self.signal as u8, self.is_from_terminal.into()]);
    }

    /// Waits for the next one. `None` means that the front is dead.
    pub fn receive(mut lifeline: &PipeReader) -> Option<Self> {
        let mut bytes = [0; 2];
        lifeline.read_exact(&mut bytes).ok()?;
        Some(Self {
            signal: bytes[0].into(),
            is_from_terminal: bytes[1] != 0,
        })
    }
}
