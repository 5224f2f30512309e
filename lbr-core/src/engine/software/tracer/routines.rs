//! The code that probes call: it tests, numbers and logs a hit, and traps only when the tracer must
//! look.
//!
//! All of it is position-independent, so one copy serves every traced process.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::gate::{EXIT_DETOUR, EXIT_ENTERED, EXIT_RETURNED, Gate};
use super::predicate::{ARGUMENTS, Operands, spilled_rcx};
use super::{moving_stacks, predicate};
use crate::engine::software::area::{CURSOR_STEP, ProbeHit, Reentry, slot};
use crate::engine::software::assembly::gs;
use crate::model::Condition;
use crate::{Error, ErrorKind, Result};

/// The room for all routines, and for the table of their addresses.
pub(super) const CODE_BYTES: usize = 1 << 20;
pub(super) const MAX_ROUTINES: usize = 1024;
/// What a thread's private stack can spare for a condition.
const MAX_STACK_WORDS: usize = 512;

/// With `at_return`, the first routine is the one for landing pads, and this is the next.
pub(super) const MOVING_RETURN_ROUTINE: usize = 1;

pub(super) const HIT_BYTES: i32 = size_of::<ProbeHit>() as i32;

/// `mov rax, [rax]`, with which a probe reads its function's return address.
pub(super) const LOAD_CALLER: [u8; 3] = [0x48, 0x8b, 0x00];

/// Pushed after `rax` and the flags.
const SAVED: [AsmRegister64; 3] = [rcx, rdx, rsi];

pub(super) type Assembled<T = ()> = std::result::Result<T, IcedError>;

/// Which hits count.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Selection {
    pub(super) at_return: bool,
    /// In ticks of the time-stamp counter.
    pub(super) slower_than: Option<u64>,
    pub(super) skip: u64,
    pub(super) count: u64,
}

impl Selection {
    /// Whether the hit with this number, from 1 on, is wanted.
    pub(super) fn holds(self, number: u64) -> bool {
        number > self.skip && number - self.skip <= self.count
    }
}

/// What a probe stands at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ProbeKind {
    Inside,
    Entry,
    /// The entry of a function whose return is the hit.
    Call,
    CallOnMovingStack,
}

pub(super) struct Routines {
    pub(super) gate: Gate,
    /// The offset of the instruction with which threads make our system calls.
    pub(super) syscall: u64,
    /// Where calls are timed, the offsets of the code through which a thread goes back into the
    /// cache.
    pub(super) clock_starter: Option<Range<u64>>,
    selection: Selection,
    /// All of the above, and then each routine. It only grows.
    pub(super) code: Vec<u8>,
    /// Where each routine starts.
    pub(super) offsets: Vec<usize>,
    /// What each probe's routine was made for, and its index.
    made_for: Vec<(Option<Condition>, ProbeKind, usize)>,
}

pub(super) fn field(base: AsmRegister64, offset: usize) -> AsmMemoryOperand {
    qword_ptr(base + offset)
}

fn failed(error: IcedError) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("cannot assemble a probe: {error}"),
    )
}

impl Routines {
    pub(super) fn new(selection: Selection) -> Result<Self> {
        const INT3: u8 = 0xcc;
        let gate = Gate::assemble(selection.at_return).map_err(failed)?;
        // A thread that sets `SIGTRAP` to be ignored discards another's pending trap, so the gate
        // traps until it is seen.
        const JUMP_BACK_TO_TRAP: [u8; 2] = [0xeb, -3i8 as u8];
        let mut code = [&gate.code[..], &JUMP_BACK_TO_TRAP].concat();
        let syscall = code.len() as u64;
        code.extend([0x0f, 0x05, INT3]);

        let mut clock_starter = None;
        if selection.at_return {
            let start = code.len() as u64;
            code.extend(assemble_clock_starter().map_err(failed)?);
            clock_starter = Some(start..code.len() as u64);
        }

        let (offsets, made_for) = (Vec::new(), Vec::new());
        let mut routines = Self {
            gate,
            syscall,
            clock_starter,
            selection,
            code,
            offsets,
            made_for,
        };
        if selection.at_return {
            routines.add(Self::on_return)?;
            routines.add(|_, asm| moving_stacks::on_return(asm))?;
        }
        Ok(routines)
    }

    /// The index of the routine for a probe.
    pub(super) fn for_probe(
        &mut self,
        condition: Option<&Condition>,
        kind: ProbeKind,
    ) -> Result<usize> {
        let known = self
            .made_for
            .iter()
            .find(|made| made.0.as_ref() == condition && made.1 == kind);
        if let Some(&(_, _, index)) = known {
            return Ok(index);
        }
        if condition.is_some_and(|condition| predicate::stack_words(condition) > MAX_STACK_WORDS) {
            return Err(
                Error::new(ErrorKind::Usage, "the condition is nested too deeply")
                    .with_remedy("simplify it"),
            );
        }
        self.add(|_, asm| {
            once_for_each_call(asm, |asm| match kind {
                ProbeKind::Inside | ProbeKind::Entry => {
                    on_hit(asm, condition, kind == ProbeKind::Entry)
                }
                ProbeKind::Call | ProbeKind::CallOnMovingStack => on_call(asm, condition, kind),
            })
        })?;
        let index = self.offsets.len() - 1;
        self.made_for.push((condition.cloned(), kind, index));
        Ok(index)
    }

    fn add(&mut self, write: impl FnOnce(&Self, &mut CodeAssembler) -> Assembled) -> Result<()> {
        let mut asm = CodeAssembler::new(64).map_err(failed)?;
        let code = write(self, &mut asm)
            .and_then(|()| asm.assemble(0))
            .map_err(failed)?;
        let offset = self.code.len().next_multiple_of(64);
        if offset + code.len() > CODE_BYTES || self.offsets.len() == MAX_ROUTINES {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the condition has to be compiled for too many signatures",
            )
            .with_remedy("name fewer functions, or cast the condition's operands"));
        }
        self.code.resize(offset, 0xcc);
        self.code.extend(code);
        self.offsets.push(offset);
        Ok(())
    }

    /// Called from a landing pad when the stack pointer has passed an open call. Those that it has
    /// passed have returned if the target, in `r10`, is their return address; otherwise `longjmp`
    /// or an exception skipped them.
    fn on_return(&self, asm: &mut CodeAssembler) -> Assembled {
        let (mut next, mut abandoned, mut done) =
            (asm.create_label(), asm.create_label(), asm.create_label());
        save(asm)?;
        asm.set_label(&mut next)?;
        asm.mov(rsi, gs(slot!(innermost_call)))?;
        asm.mov(rax, gs(slot!(guest_rsp)))?;
        asm.cmp(rax, field(rsi, offset_of!(ProbeHit, sp)))?;
        asm.jbe(done)?;
        asm.sub(gs(slot!(innermost_call)), HIT_BYTES)?;
        asm.cmp(r10, field(rsi, offset_of!(ProbeHit, return_address)))?;
        asm.jne(abandoned)?;
        asm.mov(rax, field(rsp, 8 * (SAVED.len() + 1)))?;
        asm.mov(field(rsi, offset_of!(ProbeHit, ret)), rax)?;
        asm.call(field(rsi, offset_of!(ProbeHit, test)))?;
        asm.test(rax, rax)?;
        asm.jz(next)?;
        read_tsc(asm)?;
        asm.mov(field(rsi, offset_of!(ProbeHit, tsc)), rax)?;
        // The call's start moves up by as long as the thread has been paused since.
        asm.mov(rcx, gs(slot!(paused_ticks)))?;
        asm.add(field(rsi, offset_of!(ProbeHit, entry_tsc)), rcx)?;
        if let Some(ticks) = self.selection.slower_than {
            asm.sub(rax, field(rsi, offset_of!(ProbeHit, entry_tsc)))?;
            asm.mov(rcx, ticks)?;
            asm.cmp(rax, rcx)?;
            asm.jle(next)?;
        }
        number(asm, next)?;
        // The return itself is written, but not yet counted.
        asm.lea(rax, r11 + CURSOR_STEP as i32)?;
        asm.mov(field(rsi, offset_of!(ProbeHit, cursor)), rax)?;
        asm.mov(rdx, gs(slot!(next_hit)))?;
        copy_hit(asm, rdx, rsi)?;
        asm.add(gs(slot!(next_hit)), HIT_BYTES)?;
        asm.jmp(next)?;
        asm.set_label(&mut abandoned)?;
        asm.inc(gs(slot!(calls_abandoned)))?;
        asm.jmp(next)?;
        asm.set_label(&mut done)?;
        watch(asm)?;
        trap_if_due(asm, EXIT_RETURNED)?;
        restore(asm)?;
        asm.ret()
    }
}

/// Saves the flags and runs `body`, unless the thread is at its probe for the second time in one
/// call.
fn once_for_each_call(
    asm: &mut CodeAssembler,
    body: impl FnOnce(&mut CodeAssembler) -> Assembled,
) -> Assembled {
    let (mut first_time, mut again, mut detour) =
        (asm.create_label(), asm.create_label(), asm.create_label());
    let how = dword_ptr(slot!(again)).gs();
    save_flags(asm)?;
    asm.cmp(how, Reentry::No as u32)?;
    asm.jne(again)?;
    asm.set_label(&mut first_time)?;
    body(asm)?;

    asm.set_label(&mut again)?;
    asm.cmp(how, Reentry::ByLoop as u32)?;
    asm.jne(detour)?;
    asm.mov(how, Reentry::No as u32)?;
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
fn on_hit(asm: &mut CodeAssembler, condition: Option<&Condition>, at_entry: bool) -> Assembled {
    let mut done = asm.create_label();
    // Most hits fail their test, so it comes before all else.
    if let Some(condition) = condition {
        let mut passed = asm.create_label();
        asm.mov(spilled_rcx(), rcx)?;
        predicate::compile(asm, condition, Operands::Live)?;
        asm.mov(rcx, spilled_rcx())?;
        asm.test(rax, rax)?;
        asm.jnz(passed)?;
        restore_flags(asm)?;
        asm.ret()?;
        asm.set_label(&mut passed)?;
    }

    SAVED.iter().try_for_each(|&register| asm.push(register))?;
    asm.mov(rax, gs(slot!(next_hit)))?;
    store_arguments(asm)?;
    number(asm, done)?;
    describe_call(asm, at_entry)?;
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
fn on_call(asm: &mut CodeAssembler, condition: Option<&Condition>, kind: ProbeKind) -> Assembled {
    let (mut too_deep, mut done, mut test) =
        (asm.create_label(), asm.create_label(), asm.create_label());
    SAVED.iter().try_for_each(|&register| asm.push(register))?;
    asm.mov(rax, gs(slot!(innermost_call)))?;
    asm.cmp(rax, gs(slot!(last_call)))?;
    asm.jae(too_deep)?;
    asm.add(rax, HIT_BYTES)?;
    store_arguments(asm)?;
    describe_call(asm, true)?;
    asm.lea(rax, ptr(test))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, test)), rax)?;
    read_tsc(asm)?;
    asm.mov(field(rsi, offset_of!(ProbeHit, tsc)), rax)?;
    asm.sub(rax, gs(slot!(paused_ticks)))?;
    asm.mov(field(rsi, offset_of!(ProbeHit, entry_tsc)), rax)?;

    if kind == ProbeKind::CallOnMovingStack {
        moving_stacks::store_call(asm)?;
    } else {
        asm.mov(gs(slot!(innermost_call)), rsi)?;
        watch(asm)?;
    }
    asm.set_label(&mut done)?;
    restore(asm)?;
    asm.ret()?;

    asm.set_label(&mut too_deep)?;
    asm.inc(gs(slot!(calls_lost)))?;
    asm.jmp(done)?;

    asm.set_label(&mut test)?;
    predicate::compile(
        asm,
        condition.unwrap_or(&Condition::Constant(1)),
        Operands::Stored,
    )?;
    asm.ret()
}

/// Gives the hit at `rsi` its number, or goes to `unwanted`.
fn number(asm: &mut CodeAssembler, unwanted: CodeLabel) -> Assembled {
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

/// Counts the time since the thread stopped as paused, and goes on to `resume`. Only the thread
/// itself can tell how long it took to wake up.
fn assemble_clock_starter() -> Assembled<Vec<u8>> {
    let asm = &mut CodeAssembler::new(64)?;
    asm.mov(gs(slot!(guest_rsp)), rsp)?;
    asm.mov(rsp, gs(slot!(private_stack)))?;
    save_flags(asm)?;
    asm.push(rdx)?;
    read_tsc(asm)?;
    asm.sub(rax, gs(slot!(paused_at)))?;
    asm.add(gs(slot!(paused_ticks)), rax)?;
    asm.mov(gs(slot!(paused_at)), 0)?;
    asm.pop(rdx)?;
    restore_flags(asm)?;
    asm.mov(rsp, gs(slot!(guest_rsp)))?;
    asm.jmp(gs(slot!(resume)))?;
    asm.assemble(0)
}

/// Uses `rax`.
pub(super) fn copy_hit(
    asm: &mut CodeAssembler,
    to: AsmRegister64,
    from: AsmRegister64,
) -> Assembled {
    for offset in (0..size_of::<ProbeHit>()).step_by(8) {
        asm.mov(rax, field(from, offset))?;
        asm.mov(field(to, offset), rax)?;
    }
    Ok(())
}

/// Pushes `rax` and the flags, which go through `ah` and `al` because `popf` is slow.
fn save_flags(asm: &mut CodeAssembler) -> Assembled {
    asm.push(rax)?;
    asm.lahf()?;
    asm.seto(al)?;
    asm.push(rax)
}

fn restore_flags(asm: &mut CodeAssembler) -> Assembled {
    asm.pop(rax)?;
    asm.add(al, 0x7f)?;
    asm.sahf()?;
    asm.pop(rax)
}

pub(super) fn save(asm: &mut CodeAssembler) -> Assembled {
    save_flags(asm)?;
    SAVED.iter().try_for_each(|&register| asm.push(register))
}

pub(super) fn restore(asm: &mut CodeAssembler) -> Assembled {
    SAVED
        .iter()
        .rev()
        .try_for_each(|&register| asm.pop(register))?;
    restore_flags(asm)
}

/// Stores the argument registers in the hit at `rax`, and moves its address to `rsi`.
fn store_arguments(asm: &mut CodeAssembler) -> Assembled {
    for (index, register) in ARGUMENTS.into_iter().enumerate() {
        asm.mov(field(rax, offset_of!(ProbeHit, args) + 8 * index), register)?;
    }
    asm.mov(rsi, rax)
}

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

/// Has the landing pads watch the open call at `rsi`.
pub(super) fn watch(asm: &mut CodeAssembler) -> Assembled {
    asm.mov(rax, field(rsi, offset_of!(ProbeHit, sp)))?;
    asm.not(rax)?;
    asm.mov(gs(slot!(not_watched_sp)), rax)
}

pub(super) fn read_tsc(asm: &mut CodeAssembler) -> Assembled {
    asm.rdtsc()?;
    asm.shl(rdx, 32)?;
    asm.or(rax, rdx)
}

/// Leaves for the gate if the log has reached its limit.
fn trap_if_due(asm: &mut CodeAssembler, exit: u32) -> Assembled {
    let mut not_yet = asm.create_label();
    asm.mov(rax, gs(slot!(next_hit)))?;
    asm.cmp(rax, gs(slot!(hit_limit)))?;
    asm.jb(not_yet)?;
    restore(asm)?;
    leave_for_gate(asm, exit)?;
    asm.set_label(&mut not_yet)?;
    asm.zero_bytes()
}

/// For a routine that has restored the registers.
fn leave_for_gate(asm: &mut CodeAssembler, exit: u32) -> Assembled {
    asm.pop(gs(slot!(resume)))?;
    asm.mov(rsp, gs(slot!(guest_rsp)))?;
    asm.mov(dword_ptr(slot!(exit)).gs(), exit)?;
    asm.jmp(gs(slot!(gate)))
}
