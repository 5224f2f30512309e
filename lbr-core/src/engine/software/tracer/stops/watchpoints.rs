//! Writes to watched variables, which each thread's debug registers catch.

use std::ops::Range;

use super::StoppedThread;
use super::symptoms::SymptomHit;
use crate::engine::software::remote::abi::WORD_BYTES;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::thread::StopTask;
use crate::engine::software::tracer::trail::OWN_BYTES;
use crate::engine::software::translator::CachePosition;
use crate::linux::follower::Next;
use crate::linux::process::ProcStatus;
use crate::{Error, ErrorKind};

impl StoppedThread<'_, '_> {
    /// Has it watch what its space does. If it cannot, the capture ends.
    pub(super) fn update_debug_registers(&mut self) {
        let pieces = self.space.data.watched_pieces().map(|(_, piece)| piece);
        let wanted: Vec<_> = pieces.collect();
        if wanted == self.thread.symptoms.watched {
            return;
        }
        if let Err(error) = self.thread.tracee.watch_writes(&wanted)
            && !self.thread.tracee.was_killed()
        {
            let cause = format!("cannot set a debug register: {error}");
            let remedy = "watch an address in user memory, and end any perf or debugger that uses \
                          the registers";
            self.capture
                .output
                .fail(Error::new(ErrorKind::Unavailable, cause).with_remedy(remedy));
        }
        self.thread.symptoms.watched = wanted;
    }

    /// They would stay set after it is let go, and their signal would kill it.
    pub(super) fn clear_debug_registers(&mut self) -> Attempt {
        if !std::mem::take(&mut self.thread.symptoms.watched).is_empty() {
            self.thread.tracee.watch_writes(&[])?;
        }
        Ok(())
    }

    /// Whether the signal for a write is still to come. An interrupt is reported before it.
    pub(super) fn has_unreported_write(&self) -> bool {
        if self.thread.symptoms.watched.is_empty() {
            return false;
        }
        let status = ProcStatus::of(self.thread.tracee.0);
        status.has_signal("SigPnd", libc::SIGTRAP) && !status.has_signal("SigBlk", libc::SIGTRAP)
    }

    /// It has just written to what a debug register watches.
    pub(super) fn on_watchpoint(&mut self) -> Attempt<Next> {
        if self.is_pushing_return_address() {
            return Ok(self.resume(0));
        }
        let registers = self.thread.tracee.debug_registers_hit()?;
        self.pursue(StopTask::Watch { registers })
    }

    /// A call writes its return address before its point of no return. If the thread came out
    /// there, it would write it again, and again.
    fn is_pushing_return_address(&self) -> bool {
        let registers = &self.thread.registers;
        let Some(CachePosition::At(at)) = self.space.translator.position(registers.rip) else {
            return false;
        };
        let pushed = registers.rsp.wrapping_sub(WORD_BYTES as u64);
        let is_there = |piece: &Range<u64>| piece.start < registers.rsp && pushed < piece.end;
        if !self.thread.symptoms.watched.iter().any(is_there) {
            return false;
        }
        let mut code = [0; crate::arch::decode::MAX_INSTRUCTION_BYTES];
        self.space.process.memory.read(at.pc, &mut code);
        let instruction = iced_x86::Decoder::new(64, &code, 0).decode();
        instruction.mnemonic() == iced_x86::Mnemonic::Call
    }

    /// Reports a hit for each variable that any of these debug `registers` watch.
    pub(super) fn report_write(&mut self, registers: u8) -> Attempt<Next> {
        self.come_out()?;
        let was_written = |piece: &Range<u64>| {
            let mut own = self.thread.symptoms.watched.iter().enumerate();
            own.any(|(index, watched)| watched == piece && registers >> index & 1 != 0)
        };
        let pieces = self.space.data.watched_pieces();
        let written = pieces.filter(|(_, piece)| was_written(piece));
        let mut written: Vec<_> = written.map(|(index, _)| index).collect();
        written.dedup();

        for index in written {
            let watch = &mut self.space.data.watches[index];
            let old = watch.bytes.clone();
            self.space
                .process
                .memory
                .read(watch.address, &mut watch.bytes);
            let hit = SymptomHit {
                args: [OWN_BYTES, OWN_BYTES + old.len() as u64, 0, 0, 0, 0],
                own_bytes: &[&watch.bytes[..], &old].concat(),
                is_past: true,
                ..SymptomHit::default()
            };
            let (site, registers) = (watch.site.clone(), self.thread.registers);
            self.report(&site, &registers, &hit);
        }
        self.pursue(StopTask::Enter)
    }
}
