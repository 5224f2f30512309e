//! The routines that probes call: they test, number and log a hit, and trap only when the tracer
//! must look.
//!
//! They run on the thread's private stack, and keep the hit that they work on in `rsi`.

use std::mem::offset_of;

use iced_x86::code_asm::*;

use super::gate::{EXIT_DETOUR, EXIT_ENTERED, EXIT_RETURNED};
use super::pieces::{
    Assembled, HIT_BYTES, copy_hit, field, read_tsc, restore, restore_flags, save, save_flags,
    save_registers, saved_rax, set_label_at_end, watch_call,
};
use super::predicate::{ArgumentRegisters, C_ARGUMENTS, GO_ARGUMENTS, OperandSource, spilled};
use super::{moving_stacks, predicate};
use crate::engine::Site;
use crate::engine::software::area::{CURSOR_STEP, ProbeHit, Reentry, UNJUDGED, slot};
use crate::engine::software::assembly::gs;
use crate::engine::software::remote::abi::WORD_BYTES;
use crate::model::Condition;

/// `mov rax, [rax]`, with which a probe reads its function's return address.
pub(crate) const LOAD_CALLER: [u8; 3] = [0x48, 0x8b, 0x00];

/// What a probe stands at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    /// An instruction that is no function's entry.
    Inside,
    /// The entry of a function, which is the hit.
    Entry,
    /// The entry of a function whose return is the hit.
    Call,
    /// The same in Go, whose stacks move.
    CallOnMovingStack,
}

/// All that a probe's routine depends on. Probes that agree in it share one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProbeDesign {
    pub(super) kind: ProbeKind,
    /// As much of the site's condition as needs only registers.
    pub(super) test: Option<Condition>,
    /// A hit that passes the test gets no number. It stops the thread, for the tracer to judge.
    asks_tracer: bool,
    arguments: ArgumentRegisters,
}

impl ProbeDesign {
    pub(crate) fn new(site: &Site, kind: ProbeKind) -> Self {
        let (condition, reading) = (site.condition.as_ref(), site.reading.as_ref());
        Self {
            kind,
            test: condition.and_then(predicate::simple_part),
            asks_tracer: site.once_for_each_process
                || condition.is_some_and(|condition| !condition.is_simple())
                || reading.is_some_and(|reading| reading.groups_need_more_than_registers()),
            arguments: if site.has_go_registers() {
                GO_ARGUMENTS
            } else {
                C_ARGUMENTS
            },
        }
    }
}

/// The routine for a probe.
pub(super) fn routine(asm: &mut CodeAssembler, design: &ProbeDesign) -> Assembled {
    once_for_each_call(asm, |asm| match design.kind {
        ProbeKind::Inside | ProbeKind::Entry => on_hit(asm, design),
        ProbeKind::Call | ProbeKind::CallOnMovingStack => on_call(asm, design),
    })
}

/// Saves the flags and runs `body`, unless the thread is at its probe for the second time in one
/// call.
fn once_for_each_call(
    asm: &mut CodeAssembler,
    body: impl FnOnce(&mut CodeAssembler) -> Assembled,
) -> Assembled {
    let mut first_time = asm.create_label();
    let mut again = asm.create_label();
    let mut detour = asm.create_label();

    let reentry = dword_ptr(slot!(again)).gs();
    save_flags(asm)?;
    asm.cmp(reentry, Reentry::No as u32)?;
    asm.jne(again)?;

    asm.set_label(&mut first_time)?;
    body(asm)?;

    // The function has jumped back to its own entry, which is no new call.
    asm.set_label(&mut again)?;
    asm.cmp(reentry, Reentry::ByLoop as u32)?;
    asm.jne(detour)?;
    asm.mov(reentry, Reentry::No as u32)?;
    restore_flags(asm)?;
    asm.ret()?;

    // Only the tracer can tell the way back from a handler from a new call at the same depth.
    asm.set_label(&mut detour)?;
    asm.mov(rax, gs(slot!(guest_rsp)))?;
    asm.cmp(rax, gs(slot!(detour_rsp)))?;
    asm.jne(first_time)?;
    restore_flags(asm)?;
    leave_for_gate(asm, EXIT_DETOUR)
}

/// A probe whose hit is now.
fn on_hit(asm: &mut CodeAssembler, design: &ProbeDesign) -> Assembled {
    let mut done = asm.create_label();
    // Most hits fail their test, so it comes before all else.
    if let Some(test) = &design.test {
        let mut passed = asm.create_label();
        if design.arguments.contains(&rax) {
            // It is under the flags.
            asm.mov(rax, field(rsp, WORD_BYTES))?;
            asm.mov(spilled(rax), rax)?;
        }
        asm.mov(spilled(rcx), rcx)?;
        predicate::compile(asm, test, OperandSource::Live(design.arguments))?;
        asm.mov(rcx, spilled(rcx))?;
        asm.test(rax, rax)?;
        asm.jnz(passed)?;
        restore_flags(asm)?;
        asm.ret()?;
        asm.set_label(&mut passed)?;
    }

    // Fill in the next record of the log, which only counts once `next_hit` has passed it.
    save_registers(asm)?;
    asm.mov(rax, gs(slot!(next_hit)))?;
    store_arguments(asm, design.arguments)?;
    if design.asks_tracer {
        asm.mov(field(rsi, offset_of!(ProbeHit, number)), UNJUDGED as i32)?;
        asm.mov(gs(slot!(hit_limit)), 0)?;
    } else {
        take_number(asm, done)?;
    }
    describe_call(asm, design.kind == ProbeKind::Entry)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, cursor)), r11)?;
    read_tsc(asm)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, tsc)), rax)?;
    asm.add(gs(slot!(next_hit)), HIT_BYTES)?;
    trap_if_due(asm, EXIT_ENTERED)?;

    asm.set_label(&mut done)?;
    restore(asm)?;
    asm.ret()
}

/// A probe at the entry of a function whose return is the hit: it adds an open call.
fn on_call(asm: &mut CodeAssembler, design: &ProbeDesign) -> Assembled {
    let mut too_deep = asm.create_label();
    let mut done = asm.create_label();
    let mut test = asm.create_label();

    save_registers(asm)?;
    asm.mov(rax, gs(slot!(innermost_call)))?;
    asm.cmp(rax, gs(slot!(last_call)))?;
    asm.jae(too_deep)?;

    // Fill in the record after the innermost open call.
    asm.add(rax, HIT_BYTES)?;
    store_arguments(asm, design.arguments)?;
    let number = if design.asks_tracer { UNJUDGED } else { 0 };
    asm.mov(field(rsi, offset_of!(ProbeHit, number)), number as i32)?;
    describe_call(asm, true)?;
    asm.lea(rax, ptr(test))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, test)), rax)?;
    read_tsc(asm)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, tsc)), rax)?;
    asm.sub(rax, gs(slot!(paused_ticks)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, entry_tsc)), rax)?;

    if design.kind == ProbeKind::CallOnMovingStack {
        moving_stacks::store_call(asm)?;
    } else {
        asm.mov(gs(slot!(innermost_call)), rsi)?;
        watch_call(asm)?;
    }
    asm.set_label(&mut done)?;
    restore(asm)?;
    asm.ret()?;

    asm.set_label(&mut too_deep)?;
    asm.inc(gs(slot!(calls_lost)))?;
    asm.jmp(done)?;

    // The routine for returns calls this, to test the condition.
    asm.set_label(&mut test)?;
    let always = Condition::Constant(1);
    predicate::compile(
        asm,
        design.test.as_ref().unwrap_or(&always),
        OperandSource::Stored,
    )?;
    asm.ret()
}

/// Called from a landing pad when the stack pointer has passed an open call. Those that it has
/// passed have returned if the target, in `r10`, is their return address; otherwise `longjmp`
/// or an exception skipped them.
pub(super) fn on_return(asm: &mut CodeAssembler, slower_than: Option<u64>) -> Assembled {
    let mut next = asm.create_label();
    let mut log = asm.create_label();
    let mut unjudged = asm.create_label();
    let mut abandoned = asm.create_label();
    let mut done = asm.create_label();
    save(asm)?;

    // Take the innermost open call off the list, if the stack pointer has passed it.
    asm.set_label(&mut next)?;
    asm.mov(rsi, gs(slot!(innermost_call)))?;
    asm.mov(rax, gs(slot!(guest_rsp)))?;
    asm.cmp(rax, field(rsi, offset_of!(ProbeHit, sp)))?;
    asm.jbe(done)?;
    asm.sub(gs(slot!(innermost_call)), HIT_BYTES)?;
    asm.cmp(r10, field(rsi, offset_of!(ProbeHit, return_address)))?;
    asm.jne(abandoned)?;

    // Test its condition, now that the result is known.
    asm.mov(rax, saved_rax())?;
    asm.mov(field(rsi, offset_of!(ProbeHit, ret)), rax)?;
    asm.call(field(rsi, offset_of!(ProbeHit, test)))?;
    asm.test(rax, rax)?;
    asm.jz(next)?;

    // Time it. Its start moves up by as long as the thread has been paused since.
    read_tsc(asm)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, tsc)), rax)?;
    asm.mov(rcx, gs(slot!(paused_ticks)))?;
    asm.add(field(rsi, offset_of!(ProbeHit, entry_tsc)), rcx)?;
    if let Some(ticks) = slower_than {
        asm.sub(rax, field(rsi, offset_of!(ProbeHit, entry_tsc)))?;
        asm.mov(rcx, ticks)?;
        asm.cmp(rax, rcx)?;
        asm.jle(next)?;
    }

    asm.cmp(field(rsi, offset_of!(ProbeHit, number)), UNJUDGED as i32)?;
    asm.je(unjudged)?;
    take_number(asm, next)?;

    // The return's own entry is written, but the cursor has not passed it yet.
    asm.set_label(&mut log)?;
    asm.lea(rax, r11 + CURSOR_STEP as i32)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, cursor)), rax)?;
    asm.mov(rdx, gs(slot!(next_hit)))?;
    copy_hit(asm, rdx, rsi)?;
    asm.add(gs(slot!(next_hit)), HIT_BYTES)?;
    asm.jmp(next)?;

    asm.set_label(&mut unjudged)?;
    asm.mov(gs(slot!(hit_limit)), 0)?;
    asm.jmp(log)?;

    asm.set_label(&mut abandoned)?;
    asm.inc(gs(slot!(calls_abandoned)))?;
    asm.jmp(next)?;

    asm.set_label(&mut done)?;
    watch_call(asm)?;
    trap_if_due(asm, EXIT_RETURNED)?;
    restore(asm)?;
    asm.ret()
}

/// Gives the hit at `rsi` its number, or goes to `unwanted` if that is not among those selected.
fn take_number(asm: &mut CodeAssembler, unwanted: CodeLabel) -> Assembled {
    asm.mov(rcx, gs(slot!(hit_counter)))?;
    asm.mov(eax, 1)?;
    asm.lock().xadd(qword_ptr(rcx), rax)?;
    asm.lea(rdx, rax + 1)?;

    asm.sub(rax, gs(slot!(hits_to_skip)))?;
    asm.jb(unwanted)?;
    asm.cmp(rax, gs(slot!(hits_to_take)))?;
    asm.jae(unwanted)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, number)), rdx)
}

/// Stores the argument registers in the hit at `rax`, and moves its address to `rsi`.
fn store_arguments(asm: &mut CodeAssembler, arguments: ArgumentRegisters) -> Assembled {
    let offset_of = |index| offset_of!(ProbeHit, args) + WORD_BYTES * index;
    for (index, register) in arguments.into_iter().enumerate() {
        asm.mov(field(rax, offset_of(index)), register)?;
    }
    asm.mov(rsi, rax)?;

    if let Some(index) = arguments.iter().position(|&register| register == rax) {
        asm.mov(rax, saved_rax())?;
        asm.mov(field(rsi, offset_of(index)), rax)?;
    }
    Ok(())
}

/// Notes the probe and the stack pointer in the hit at `rsi` and, `at_entry`, the return address.
fn describe_call(asm: &mut CodeAssembler, at_entry: bool) -> Assembled {
    asm.mov(eax, dword_ptr(slot!(probe)).gs())?;
    asm.mov(field(rsi, offset_of!(ProbeHit, probe)), rax)?;
    asm.mov(rax, gs(slot!(guest_rsp)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, sp)), rax)?;
    if at_entry {
        asm.db(&LOAD_CALLER)?;
        asm.mov(field(rsi, offset_of!(ProbeHit, return_address)), rax)?;
    }
    Ok(())
}

/// Leaves for the gate if the log has reached its limit.
fn trap_if_due(asm: &mut CodeAssembler, exit: u32) -> Assembled {
    let mut not_yet = asm.create_label();
    asm.mov(rax, gs(slot!(next_hit)))?;
    asm.cmp(rax, gs(slot!(hit_limit)))?;
    asm.jb(not_yet)?;
    restore(asm)?;
    leave_for_gate(asm, exit)?;
    set_label_at_end(asm, &mut not_yet)
}

/// Goes to the gate instead of returning. The registers must have been restored.
fn leave_for_gate(asm: &mut CodeAssembler, exit: u32) -> Assembled {
    asm.pop(gs(slot!(resume)))?;
    asm.mov(rsp, gs(slot!(guest_rsp)))?;
    asm.mov(dword_ptr(slot!(exit)).gs(), exit)?;
    asm.jmp(gs(slot!(gate)))
}
