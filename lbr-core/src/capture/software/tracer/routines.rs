//! The code that probes call: it tests, numbers and logs a hit, and traps only when the tracer must look.
//!
//! All of it is position-independent, so one copy serves every traced process.

use std::mem::offset_of;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::super::area::{CURSOR_STEP, Hit, slot};
use super::super::assembly::gs;
use super::gate::{EXIT_ENTERED, EXIT_RETURNED, Gate};
use super::predicate::{self, ARGUMENTS, Operands, spilled_rcx};
use crate::capture::Condition;
use crate::{Error, ErrorKind, Result};

/// The room for all routines, and for the table of their addresses.
pub(super) const CODE_BYTES: usize = 1 << 20;
pub(super) const MAX_ROUTINES: usize = 1024;
/// What a thread's private stack can spare for a condition.
const MAX_STACK_WORDS: usize = 512;

const HIT_BYTES: i32 = size_of::<Hit>() as i32;

/// Pushed after `rax` and the flags.
const SAVED: [AsmRegister64; 3] = [rcx, rdx, rsi];

type Assembled<T = ()> = std::result::Result<T, IcedError>;

/// Which hits count.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Selection {
    pub(super) at_return: bool,
    /// In ticks of the time-stamp counter.
    pub(super) slower_than: Option<u64>,
    pub(super) skip: u64,
    pub(super) count: u64,
}

pub(super) struct Routines {
    pub(super) gate: Gate,
    selection: Selection,
    /// The gate, and then each routine. It only grows.
    pub(super) code: Vec<u8>,
    /// Where each routine starts. With `at_return`, the first is the one for returns.
    pub(super) offsets: Vec<usize>,
    /// What the others were made for: a condition, and whether the probe is at a function's entry.
    made_for: Vec<(Option<Condition>, bool)>,
}

fn field(base: AsmRegister64, offset: usize) -> AsmMemoryOperand {
    qword_ptr(base + offset)
}

fn failed(error: IcedError) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot assemble a probe: {error}"))
}

impl Routines {
    pub(super) fn new(selection: Selection) -> Result<Self> {
        let gate = Gate::assemble().map_err(failed)?;
        let code = [&gate.code[..], &[0xcc]].concat();
        let mut routines = Self { gate, selection, code, offsets: Vec::new(), made_for: Vec::new() };
        if selection.at_return {
            routines.add(Self::on_return)?;
        }
        Ok(routines)
    }

    /// The index of the routine for a probe.
    pub(super) fn for_probe(&mut self, condition: Option<&Condition>, at_entry: bool) -> Result<usize> {
        let known = self.made_for.iter().position(|made| made.0.as_ref() == condition && made.1 == at_entry);
        if let Some(index) = known {
            return Ok(index + usize::from(self.selection.at_return));
        }
        if condition.is_some_and(|condition| predicate::stack_words(condition) > MAX_STACK_WORDS) {
            return Err(
                Error::new(ErrorKind::Usage, "the condition is nested too deeply").with_remedy("simplify it")
            );
        }
        self.add(|this, asm| match this.selection.at_return {
            true => this.on_call(asm, condition),
            false => this.on_hit(asm, condition, at_entry),
        })?;
        self.made_for.push((condition.cloned(), at_entry));
        Ok(self.offsets.len() - 1)
    }

    fn add(&mut self, write: impl FnOnce(&Self, &mut CodeAssembler) -> Assembled) -> Result<()> {
        let mut asm = CodeAssembler::new(64).map_err(failed)?;
        let code = write(self, &mut asm).and_then(|()| asm.assemble(0)).map_err(failed)?;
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

    /// A probe whose hit is now.
    fn on_hit(&self, asm: &mut CodeAssembler, condition: Option<&Condition>, at_entry: bool) -> Assembled {
        let mut done = asm.create_label();
        save_flags(asm)?;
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
        self.number(asm, done)?;
        describe_call(asm, at_entry)?;
        asm.mov(field(rsi, offset_of!(Hit, cursor)), r11)?;
        read_tsc(asm)?;
        asm.mov(field(rsi, offset_of!(Hit, tsc)), rax)?;
        asm.add(gs(slot!(next_hit)), HIT_BYTES)?;
        trap_if_due(asm, EXIT_ENTERED)?;
        asm.set_label(&mut done)?;
        restore(asm)?;
        asm.ret()
    }

    /// A probe at the entry of a function whose return is the hit: it adds an open call.
    fn on_call(&self, asm: &mut CodeAssembler, condition: Option<&Condition>) -> Assembled {
        let (mut too_deep, mut done, mut test) = (asm.create_label(), asm.create_label(), asm.create_label());
        save(asm)?;
        asm.mov(rax, gs(slot!(innermost_call)))?;
        asm.cmp(rax, gs(slot!(last_call)))?;
        asm.jae(too_deep)?;
        asm.add(rax, HIT_BYTES)?;
        asm.mov(gs(slot!(innermost_call)), rax)?;
        store_arguments(asm)?;
        describe_call(asm, true)?;
        watch(asm)?;
        asm.lea(rax, ptr(test))?;
        asm.mov(field(rsi, offset_of!(Hit, test)), rax)?;
        read_tsc(asm)?;
        asm.mov(field(rsi, offset_of!(Hit, entry_tsc)), rax)?;
        asm.set_label(&mut done)?;
        restore(asm)?;
        asm.ret()?;
        asm.set_label(&mut too_deep)?;
        asm.inc(gs(slot!(calls_lost)))?;
        asm.jmp(done)?;
        asm.set_label(&mut test)?;
        predicate::compile(asm, condition.unwrap_or(&Condition::Constant(1)), Operands::Stored)?;
        asm.ret()
    }

    /// Called from a landing pad when the stack pointer has passed an open call. Those that it has passed have
    /// returned if the target, in `r10`, is their return address; otherwise `longjmp` or an exception skipped them.
    fn on_return(&self, asm: &mut CodeAssembler) -> Assembled {
        let (mut next, mut abandoned, mut done) =
            (asm.create_label(), asm.create_label(), asm.create_label());
        save(asm)?;
        asm.set_label(&mut next)?;
        asm.mov(rsi, gs(slot!(innermost_call)))?;
        asm.mov(rax, gs(slot!(guest_rsp)))?;
        asm.cmp(rax, field(rsi, offset_of!(Hit, sp)))?;
        asm.jbe(done)?;
        asm.sub(gs(slot!(innermost_call)), HIT_BYTES)?;
        asm.cmp(r10, field(rsi, offset_of!(Hit, return_address)))?;
        asm.jne(abandoned)?;
        asm.mov(rax, field(rsp, 8 * (SAVED.len() + 1)))?;
        asm.mov(field(rsi, offset_of!(Hit, ret)), rax)?;
        asm.call(field(rsi, offset_of!(Hit, test)))?;
        asm.test(rax, rax)?;
        asm.jz(next)?;
        read_tsc(asm)?;
        asm.mov(field(rsi, offset_of!(Hit, tsc)), rax)?;
        if let Some(ticks) = self.selection.slower_than {
            asm.sub(rax, field(rsi, offset_of!(Hit, entry_tsc)))?;
            asm.mov(rcx, ticks)?;
            asm.cmp(rax, rcx)?;
            asm.jle(next)?;
        }
        self.number(asm, next)?;
        // The return itself is written, but not yet counted.
        asm.lea(rax, r11 + CURSOR_STEP as i32)?;
        asm.mov(field(rsi, offset_of!(Hit, cursor)), rax)?;
        asm.mov(rdx, gs(slot!(next_hit)))?;
        for offset in (0..size_of::<Hit>()).step_by(8) {
            asm.mov(rax, field(rsi, offset))?;
            asm.mov(field(rdx, offset), rax)?;
        }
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

    /// Gives the hit at `rsi` its number, or goes to `unwanted`.
    fn number(&self, asm: &mut CodeAssembler, unwanted: CodeLabel) -> Assembled {
        asm.mov(rcx, gs(slot!(hit_counter)))?;
        asm.mov(eax, 1)?;
        asm.lock().xadd(qword_ptr(rcx), rax)?;
        asm.lea(rdx, rax + 1)?;
        asm.mov(rcx, self.selection.skip)?;
        asm.sub(rax, rcx)?;
        asm.jb(unwanted)?;
        asm.mov(rcx, self.selection.count)?;
        asm.cmp(rax, rcx)?;
        asm.jae(unwanted)?;
        asm.mov(field(rsi, offset_of!(Hit, number)), rdx)
    }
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

fn save(asm: &mut CodeAssembler) -> Assembled {
    save_flags(asm)?;
    SAVED.iter().try_for_each(|&register| asm.push(register))
}

fn restore(asm: &mut CodeAssembler) -> Assembled {
    SAVED.iter().rev().try_for_each(|&register| asm.pop(register))?;
    restore_flags(asm)
}

/// Stores the argument registers in the hit at `rax`, and moves its address to `rsi`.
fn store_arguments(asm: &mut CodeAssembler) -> Assembled {
    for (index, register) in ARGUMENTS.into_iter().enumerate() {
        asm.mov(field(rax, offset_of!(Hit, args) + 8 * index), register)?;
    }
    asm.mov(rsi, rax)
}

fn describe_call(asm: &mut CodeAssembler, at_entry: bool) -> Assembled {
    asm.mov(eax, dword_ptr(slot!(probe)).gs())?;
    asm.mov(field(rsi, offset_of!(Hit, probe)), rax)?;
    asm.mov(rax, gs(slot!(guest_rsp)))?;
    asm.mov(field(rsi, offset_of!(Hit, sp)), rax)?;
    if at_entry {
        asm.mov(rax, qword_ptr(rax))?;
        asm.mov(field(rsi, offset_of!(Hit, return_address)), rax)?;
    }
    Ok(())
}

/// Has the landing pads watch the open call at `rsi`.
fn watch(asm: &mut CodeAssembler) -> Assembled {
    asm.mov(rax, field(rsi, offset_of!(Hit, sp)))?;
    asm.not(rax)?;
    asm.mov(gs(slot!(not_watched_sp)), rax)
}

fn read_tsc(asm: &mut CodeAssembler) -> Assembled {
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
    asm.pop(gs(slot!(resume)))?;
    asm.mov(rsp, gs(slot!(guest_rsp)))?;
    asm.mov(dword_ptr(slot!(exit)).gs(), exit)?;
    asm.jmp(gs(slot!(gate)))?;
    asm.set_label(&mut not_yet)?;
    asm.zero_bytes()
}
