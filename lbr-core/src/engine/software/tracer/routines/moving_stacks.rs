//! Open calls of Go functions, whose stacks move as they grow and whose goroutines move between
//! threads.
//!
//! So a call waits in a table that all threads share, under its goroutine and its depth in that
//! goroutine's stack. Each `ret` of the function moves it to the open calls of the thread that is
//! there, whose landing pad ends it. Go keeps the goroutine in `r14`
//! (src/cmd/compile/abi-internal.md), and its stack's bounds first (runtime2.go).

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::pieces::{Assembled, HIT_BYTES, copy_hit, field, restore, save, watch};
use crate::engine::software::area::{ProbeHit, slot};
use crate::engine::software::assembly::gs;
use crate::engine::software::pages::PAGE;

const STACK_TOP_IN_GOROUTINE: i32 = 8;
/// A key, which is 0 while the row is free, and then a [`ProbeHit`].
const ROW_SHIFT: u32 = 7;
const KEY_BYTES: i32 = 8;
const _: () = assert!(KEY_BYTES + HIT_BYTES <= 1 << ROW_SHIFT);
const INDEX_BITS: u32 = 18;
/// A call is in one of this many rows from where its key points. If they are all taken, it is
/// counted as lost.
const ROWS_SEARCHED: usize = 16;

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
    // Go's heap lies below 2^40, and a depth is a multiple of 8.
    asm.shl(rcx, 37)?;
    asm.xor(rcx, r14)?;

    asm.mov(rdx, 0x9e37_79b9_7f4a_7c15_u64)?;
    asm.imul_2(rdx, rcx)?;
    asm.shr(rdx, 64 - INDEX_BITS)?;
    asm.shl(rdx, ROW_SHIFT)?;
    asm.add(rdx, gs(slot!(moving_calls)))
}

/// Puts the call at `rsi` in the table, in place of one with the same key that a panic left there.
pub(crate) fn store_call(asm: &mut CodeAssembler) -> Assembled {
    let (mut found, mut done) = (asm.create_label(), asm.create_label());
    asm.mov(rax, gs(slot!(address)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, cursor)), rax)?;
    find_rows(asm, 0)?;
    for _ in 0..ROWS_SEARCHED {
        asm.xor(eax, eax)?;
        asm.lock().cmpxchg(qword_ptr(rdx), rcx)?;
        asm.je(found)?;
        asm.cmp(rax, rcx)?;
        asm.je(found)?;
        asm.add(rdx, 1 << ROW_SHIFT)?;
    }
    asm.inc(gs(slot!(calls_lost)))?;
    asm.jmp(done)?;

    asm.set_label(&mut found)?;
    asm.add(rdx, KEY_BYTES)?;
    copy_hit(asm, rdx, rsi)?;
    asm.set_label(&mut done)?;
    asm.zero_bytes()
}

/// The routine that a `ret` calls once it has popped its address.
pub(crate) fn on_return(asm: &mut CodeAssembler) -> Assembled {
    let (mut found, mut same_thread, mut done) =
        (asm.create_label(), asm.create_label(), asm.create_label());
    save(asm)?;
    asm.mov(rsi, gs(slot!(innermost_call)))?;
    asm.cmp(rsi, gs(slot!(last_call)))?;
    asm.jae(done)?;
    find_rows(asm, 8)?;
    for _ in 0..ROWS_SEARCHED {
        asm.cmp(qword_ptr(rdx), rcx)?;
        asm.je(found)?;
        asm.add(rdx, 1 << ROW_SHIFT)?;
    }
    asm.jmp(done)?;

    asm.set_label(&mut found)?;
    asm.add(rsi, HIT_BYTES)?;
    asm.mov(gs(slot!(innermost_call)), rsi)?;
    asm.add(rdx, KEY_BYTES)?;
    copy_hit(asm, rsi, rdx)?;
    asm.mov(qword_ptr(rdx - KEY_BYTES), 0)?;
    asm.mov(rax, gs(slot!(guest_rsp)))?;
    asm.sub(rax, 8)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, sp)), rax)?;
    watch(asm)?;

    // Another thread's pauses say nothing of this one's, so the call then counts from its true
    // start.
    asm.mov(rax, gs(slot!(address)))?;
    asm.cmp(rax, field(rsi, offset_of!(ProbeHit, cursor)))?;
    asm.je(same_thread)?;
    asm.mov(rax, field(rsi, offset_of!(ProbeHit, tsc)))?;
    asm.sub(rax, gs(slot!(paused_ticks)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, entry_tsc)), rax)?;
    asm.set_label(&mut same_thread)?;
    asm.zero_bytes()?;

    asm.set_label(&mut done)?;
    restore(asm)?;
    asm.ret()
}
