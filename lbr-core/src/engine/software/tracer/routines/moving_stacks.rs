//! Open calls of Go functions, whose stacks move as they grow and whose goroutines move between
//! threads.
//!
//! So a call waits in a table that all threads share, under its goroutine and its depth in that
//! goroutine's stack. Each `ret` of the function moves it to the open calls of the thread that is
//! there, whose landing pad ends it. Go keeps the goroutine in `r14`
//! (src/cmd/compile/abi-internal.md), and its stack's bounds first (runtime2.go).

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::pieces::{
    Assembled, HIT_BYTES, copy_hit, field, restore, save, set_label_at_end, watch_call,
};
use crate::engine::software::area::{ProbeHit, slot};
use crate::engine::software::assembly::gs;
use crate::engine::software::pages::PAGE;
use crate::engine::software::remote::abi::WORD_BYTES;

/// The offset of `stack.hi` in Go's `g`.
const STACK_TOP_IN_GOROUTINE: i32 = 8;
/// A row holds a key, which is 0 while the row is free, and then a [`ProbeHit`].
const ROW_SHIFT: u32 = 7;
const ROW_BYTES: i32 = 1 << ROW_SHIFT;
const KEY_BYTES: i32 = 8;
const _: () = assert!(KEY_BYTES + HIT_BYTES <= ROW_BYTES);
const INDEX_BITS: u32 = 18;
/// A call is in one of this many rows from where its key points. If they are all taken, it is
/// counted as lost.
const ROWS_SEARCHED: usize = 16;
/// A key has the depth above the goroutine's address. Go's heap lies below 2^40, and a depth is a
/// multiple of 8.
const DEPTH_SHIFT: u32 = 40 - 3;
/// 2^64 divided by the golden ratio, which spreads similar keys over the rows.
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const RETURN_ADDRESS_BYTES: i32 = WORD_BYTES as i32;

/// The size of the table. Its last page takes the searches that run past the end.
pub(crate) fn moving_calls_bytes(watches_returns: bool) -> usize {
    if watches_returns {
        (1 << (INDEX_BITS + ROW_SHIFT)) + PAGE
    } else {
        0
    }
}

/// Leaves the call's key in `rcx` and its first row in `rdx`. The stack pointer has risen by
/// `popped` since entry.
fn find_rows(asm: &mut CodeAssembler, popped: i32) -> Assembled {
    asm.mov(rcx, qword_ptr(r14 + STACK_TOP_IN_GOROUTINE))?;
    asm.sub(rcx, gs(slot!(guest_rsp)))?;
    asm.add(rcx, popped)?;
    asm.shl(rcx, DEPTH_SHIFT)?;
    asm.xor(rcx, r14)?;

    asm.mov(rdx, HASH_MULTIPLIER)?;
    asm.imul_2(rdx, rcx)?;
    asm.shr(rdx, u64::BITS - INDEX_BITS)?;
    asm.shl(rdx, ROW_SHIFT)?;
    asm.add(rdx, gs(slot!(moving_calls)))
}

/// Puts the call at `rsi` in the table, in place of one with the same key that a panic left there.
pub(crate) fn store_call(asm: &mut CodeAssembler) -> Assembled {
    let mut found = asm.create_label();
    let mut done = asm.create_label();

    // An open call has no use for its cursor, so that says on which thread it began.
    asm.mov(rax, gs(slot!(address)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, cursor)), rax)?;

    // Claim the first row that is free or has this key.
    find_rows(asm, 0)?;
    for _ in 0..ROWS_SEARCHED {
        asm.xor(eax, eax)?;
        asm.lock().cmpxchg(qword_ptr(rdx), rcx)?;
        asm.je(found)?;
        asm.cmp(rax, rcx)?;
        asm.je(found)?;
        asm.add(rdx, ROW_BYTES)?;
    }
    asm.inc(gs(slot!(calls_lost)))?;
    asm.jmp(done)?;

    asm.set_label(&mut found)?;
    asm.add(rdx, KEY_BYTES)?;
    copy_hit(asm, rdx, rsi)?;
    set_label_at_end(asm, &mut done)
}

/// The routine that a `ret` calls once it has popped its address.
pub(crate) fn on_return(asm: &mut CodeAssembler) -> Assembled {
    let mut found = asm.create_label();
    let mut same_thread = asm.create_label();
    let mut done = asm.create_label();

    save(asm)?;
    asm.mov(rsi, gs(slot!(innermost_call)))?;
    asm.cmp(rsi, gs(slot!(last_call)))?;
    asm.jae(done)?;

    find_rows(asm, RETURN_ADDRESS_BYTES)?;
    for _ in 0..ROWS_SEARCHED {
        asm.cmp(qword_ptr(rdx), rcx)?;
        asm.je(found)?;
        asm.add(rdx, ROW_BYTES)?;
    }
    asm.jmp(done)?;

    // Move the call to this thread's open calls, with the stack pointer as it is now.
    asm.set_label(&mut found)?;
    asm.add(rsi, HIT_BYTES)?;
    asm.mov(gs(slot!(innermost_call)), rsi)?;
    asm.add(rdx, KEY_BYTES)?;
    copy_hit(asm, rsi, rdx)?;
    asm.mov(qword_ptr(rdx - KEY_BYTES), 0)?;
    asm.mov(rax, gs(slot!(guest_rsp)))?;
    asm.sub(rax, RETURN_ADDRESS_BYTES)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, sp)), rax)?;
    watch_call(asm)?;

    // Another thread's pauses say nothing of this one's, so the call then counts from its true
    // start.
    asm.mov(rax, gs(slot!(address)))?;
    asm.cmp(rax, field(rsi, offset_of!(ProbeHit, cursor)))?;
    asm.je(same_thread)?;
    asm.mov(rax, field(rsi, offset_of!(ProbeHit, tsc)))?;
    asm.sub(rax, gs(slot!(paused_ticks)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, entry_tsc)), rax)?;
    set_label_at_end(asm, &mut same_thread)?;

    asm.set_label(&mut done)?;
    restore(asm)?;
    asm.ret()
}
