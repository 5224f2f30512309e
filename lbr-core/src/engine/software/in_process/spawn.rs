//! Stubs for the system calls that make a thread or a process.
//!
//! The child must not share its parent's slots, so it leaves the cache at once:
//!
//! ```text
//!         syscall
//!         mov   rcx, rax
//!         jrcxz child
//!         jmp   gs:[after_spawn]     ; the parent goes back to the translation
//! child:  mov   rcx, next
//!         jmp   rcx                  ; the child goes on natively
//! ```

use crate::engine::software::area::slot;
use crate::engine::software::pages::{PageVec, page_vec};
use crate::engine::software::shared::SharedMemory;

const STUB_BYTES: usize = 27;

pub(super) struct SpawnStubs {
    memory: SharedMemory,
    /// For each stub, the address in the program after its system call.
    nexts: PageVec<u64>,
}

/// Where a thread stands in a stub.
pub(super) struct SpawnProgress {
    /// The address in the program after the system call.
    pub(super) next: u64,
    pub(super) has_made_call: bool,
}

impl SpawnStubs {
    pub(super) fn new(memory: SharedMemory) -> Self {
        Self {
            memory,
            nexts: page_vec(),
        }
    }

    /// The address of the stub for the call that ends at `next`, unless there is no room for it.
    ///
    /// A child may run its stub at any later time, so none is ever overwritten.
    pub(super) fn stub_for(&mut self, next: u64) -> Option<u64> {
        if let Some(index) = self.nexts.iter().position(|&known| known == next) {
            return Some(self.memory.address() + (index * STUB_BYTES) as u64);
        }

        let offset = self.nexts.len() * STUB_BYTES;
        if offset + STUB_BYTES > self.memory.len() {
            return None;
        }
        self.write_stub(offset, next);
        self.nexts.push(next);
        Some(self.memory.address() + offset as u64)
    }

    /// It runs in the gate, where the assembler cannot be used because it allocates.
    fn write_stub(&self, mut offset: usize, next: u64) {
        let pieces: [&[u8]; 8] = [
            &[0x0f, 0x05],             // syscall
            &[0x48, 0x89, 0xc1],       // mov rcx, rax
            &[0xe3, 8],                // jrcxz child
            &[0x65, 0xff, 0x24, 0x25], // jmp gs:[...]
            &slot!(after_spawn).to_le_bytes(),
            &[0x48, 0xb9], // child: mov rcx, ...
            &next.to_le_bytes(),
            &[0xff, 0xe1], // jmp rcx
        ];
        for piece in pieces {
            self.memory.write(offset, piece);
            offset += piece.len();
        }
    }

    /// How far a thread has come whose instruction pointer is `address`, if that is in a stub.
    pub(super) fn progress_at(&self, address: u64) -> Option<SpawnProgress> {
        let offset = self.memory.offset_of(address)?;
        Some(SpawnProgress {
            next: self.nexts[offset / STUB_BYTES],
            has_made_call: !offset.is_multiple_of(STUB_BYTES),
        })
    }
}
