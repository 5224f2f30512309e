//! The code that probes call: it tests, numbers and logs a hit, and traps only when the tracer must
//! look.
//!
//! All of it is position-independent, so one copy serves every traced process.

mod gate;
mod moving_stacks;
mod pieces;
mod predicate;
mod probes;

use std::ops::Range;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

pub(super) use gate::{EXIT_DETOUR, EXIT_ENTERED, EXIT_MISS, EXIT_RETURNED};
use gate::{TrapGate, assemble_clock_starter};
pub(super) use moving_stacks::moving_calls_bytes;
use pieces::Assembled;
pub(super) use probes::{LOAD_CALLER, ProbeKind};

use crate::model::Condition;
use crate::{Error, ErrorKind, Result};

/// The room for all routines, and for the table of their addresses.
pub(crate) const CODE_BYTES: usize = 1 << 20;
pub(crate) const MAX_ROUTINES: usize = 1024;
/// What a thread's private stack can spare for a condition.
const MAX_STACK_WORDS: usize = 512;

/// With `at_return`, the first routine is the one for landing pads, and this is the next.
pub(crate) const MOVING_RETURN_ROUTINE: usize = 1;

/// Which hits count.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HitSelection {
    pub(crate) at_return: bool,
    /// In ticks of the time-stamp counter.
    pub(crate) slower_than: Option<u64>,
    pub(crate) skip: u64,
    pub(crate) count: u64,
}

impl HitSelection {
    /// Whether the hit with this number, from 1 on, is wanted.
    pub(crate) fn holds(self, number: u64) -> bool {
        number > self.skip && number - self.skip <= self.count
    }
}

pub(crate) struct Routines {
    pub(crate) gate: TrapGate,
    /// The offset of the instruction with which threads make our system calls.
    pub(crate) syscall: u64,
    /// Where calls are timed, the offsets of the code through which a thread goes back into the
    /// cache.
    pub(crate) clock_starter: Option<Range<u64>>,
    /// All of the above, and then each routine. It only grows.
    pub(crate) code: Vec<u8>,
    /// Where each routine starts.
    pub(crate) offsets: Vec<usize>,
    /// What each probe's routine was made for, and its index.
    made_for: Vec<(Option<Condition>, ProbeKind, usize)>,
}

fn failed(error: IcedError) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("cannot assemble a probe: {error}"),
    )
}

impl Routines {
    pub(crate) fn new(selection: HitSelection) -> Result<Self> {
        const INT3: u8 = 0xcc;
        let gate = TrapGate::assemble(selection.at_return).map_err(failed)?;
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
            code,
            offsets,
            made_for,
        };
        if selection.at_return {
            routines.add(|asm| probes::on_return(asm, selection.slower_than))?;
            routines.add(moving_stacks::on_return)?;
        }
        Ok(routines)
    }

    /// The index of the routine for a probe.
    pub(crate) fn for_probe(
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
        self.add(|asm| probes::routine(asm, condition, kind))?;
        let index = self.offsets.len() - 1;
        self.made_for.push((condition.cloned(), kind, index));
        Ok(index)
    }

    fn add(&mut self, write: impl FnOnce(&mut CodeAssembler) -> Assembled) -> Result<()> {
        let mut asm = CodeAssembler::new(64).map_err(failed)?;
        let code = write(&mut asm)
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
}
