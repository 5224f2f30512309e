//! Looking for a text in what a process writes, even if it is written in pieces.

use std::collections::HashMap;
use std::mem::offset_of;

use crate::linux::process::ProcessMemory;
use crate::values::LONGEST_TEXT;

/// One call writes no more pieces or messages: `UIO_MAXIOV` in include/uapi/linux/uio.h.
const MOST_PIECES: u64 = 1024;
/// So many bytes are searched at a time.
const CHUNK_BYTES: u64 = 1 << 20;
/// How much of its line is shown before the text.
const BYTES_BEFORE: usize = LONGEST_TEXT / 2;

/// The line that holds the text.
#[derive(Debug, Clone)]
pub(crate) struct Excerpt {
    pub(crate) line: Vec<u8>,
    /// How many bytes the same call writes after that.
    pub(crate) bytes_after: u64,
}

/// The last bytes that went to each descriptor of each process, for each text that is looked for.
#[derive(Default)]
pub(crate) struct WrittenTails(HashMap<(u32, i32, Vec<u8>), Vec<u8>>);

impl WrittenTails {
    /// Whether the system call that process `pid` is about to make writes the last byte of `text`.
    pub(crate) fn search(
        &mut self,
        pid: u32,
        memory: &ProcessMemory,
        (number, args): (i64, [u64; 6]),
        text: &[u8],
    ) -> Option<Excerpt> {
        let window = self
            .0
            .entry((pid, args[0] as i32, text.into()))
            .or_default();
        let mut found: Option<Excerpt> = None;

        for (mut address, mut left) in pieces_of(memory, number, args) {
            while left > 0 {
                let old = window.len();
                window.resize(old + left.min(CHUNK_BYTES) as usize, 0);
                let read = memory.read(address, &mut window[old..]);
                window.truncate(old + read);
                if read == 0 {
                    break;
                }

                match &mut found {
                    Some(excerpt) => excerpt.extend(&window[old..]),
                    None => found = Excerpt::find(window, old, text),
                }
                window.drain(..window.len().saturating_sub(text.len() + BYTES_BEFORE));
                (address, left) = (address.wrapping_add(read as u64), left - read as u64);
            }
        }
        window.shrink_to_fit();
        found
    }

    pub(crate) fn forget(&mut self, pid: u32) {
        self.0.retain(|&(owner, ..), _| owner != pid);
    }
}

impl Excerpt {
    /// Around the first `text` in `bytes` that ends after the `old` ones.
    fn find(bytes: &[u8], old: usize, text: &[u8]) -> Option<Self> {
        let from = (old + 1).saturating_sub(text.len());
        let start = from + memchr::memmem::find(&bytes[from..], text)?;
        let line_start = memchr::memrchr(b'\n', &bytes[..start]).map_or(0, |at| at + 1);
        let end = start + text.len();

        let mut excerpt = Self {
            line: bytes[line_start.max(start.saturating_sub(BYTES_BEFORE))..end].into(),
            bytes_after: 0,
        };
        excerpt.extend(&bytes[end..]);
        Some(excerpt)
    }

    /// Takes the next bytes of the same call.
    fn extend(&mut self, bytes: &[u8]) {
        let mut taken = 0;
        if self.bytes_after == 0 && !self.line.ends_with(b"\n") {
            let rest_of_line = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1);
            taken = rest_of_line.min((LONGEST_TEXT + 1).saturating_sub(self.line.len()));
        }
        self.line.extend(&bytes[..taken]);
        self.bytes_after += (bytes.len() - taken) as u64;
    }
}

/// The address and the length of each run of bytes that a call writes.
fn pieces_of(memory: &ProcessMemory, number: i64, args: [u64; 6]) -> Vec<(u64, u64)> {
    let [_, data, count, ..] = args;
    let word = |base: u64, offset: usize| memory.read_word(base.wrapping_add(offset as u64)).ok();
    let array = |base: u64, count: u64, size: usize| {
        (0..count.min(MOST_PIECES)).map(move |index| base.wrapping_add(index * size as u64))
    };
    let in_vector = |base, count| {
        let piece = |at| Some((word(at, 0)?, word(at, offset_of!(libc::iovec, iov_len))?));
        Vec::from_iter(array(base, count, size_of::<libc::iovec>()).map_while(piece))
    };
    let in_message = |at| {
        let base = word(at, offset_of!(libc::msghdr, msg_iov));
        let count = word(at, offset_of!(libc::msghdr, msg_iovlen));
        in_vector(base.unwrap_or(0), count.unwrap_or(0))
    };

    match number {
        libc::SYS_writev | libc::SYS_pwritev | libc::SYS_pwritev2 => in_vector(data, count),
        libc::SYS_sendmsg => in_message(data),
        libc::SYS_sendmmsg => {
            let messages = array(data, count, size_of::<libc::mmsghdr>());
            messages.flat_map(in_message).collect()
        }
        _ => vec![(data, count)],
    }
}
