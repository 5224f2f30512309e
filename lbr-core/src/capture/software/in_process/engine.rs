//! One code cache with its ring or stream, used by one thread at a time.

use std::io;

use libc::{SYS_arch_prctl, SYS_clone, SYS_clone3, SYS_fork, SYS_vfork};

use super::super::area::{Area, AreaPlan, Gprs, Recording};
use super::super::locator::Locator;
use super::super::memory_calls::{Changed, is_about_gs};
use super::super::pages::{PAGE, PageVec, page_vec};
use super::super::regions::{Region, Regions};
use super::super::shared::Shared;
use super::super::translator::x86::{R10, RAX};
use super::super::translator::{Options, Reason, Refusal, TABLE_BYTES, Translator, take_cursor};
use super::gate::{self, SPAWN_STUB_BYTES};
use super::log::{Keep, Log};
use super::own_process::{self, Inside};
use super::{Marker, stop_marker};
use crate::capture::process::has_restartable_sequences;
use crate::{Error, ErrorKind, Result};

/// The program's signal handlers may run on it too.
const STACK_BYTES: usize = 1 << 20;
const SPAWNS: [i64; 4] = [SYS_clone, SYS_clone3, SYS_fork, SYS_vfork];
const ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];

/// Why a thread went on natively before the end of its capture.
enum Failure {
    Refused(Refusal),
    Undecodable,
    NotCode,
    System(io::Error),
}

pub(super) struct Engine {
    pub(super) translator: Translator,
    pub(super) area: Area,
    pub(super) locator: Locator,
    pub(super) log: Log,
    regions: Regions,
    host: Inside,
    start: u64,
    start_source: u32,
    spawn_stubs: Shared,
    /// For each of those, the address after its system call.
    spawns: PageVec<u64>,
    unloads: u64,
    failure: Option<(Failure, u64)>,
}

fn cannot_map(error: io::Error) -> Error {
    Error::io("map memory for translated code", error).with_remedy(
        "mount /proc, raise `ulimit -v`, and allow this process memory that is writable and executable",
    )
}

impl Engine {
    pub(super) fn create(recording: Recording) -> Result<&'static mut Self> {
        Self::with_options(Options::new(recording))
    }

    fn with_options(mut options: Options) -> Result<&'static mut Self> {
        static USES_RSEQ: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| has_restartable_sequences(own_process::this_thread().tid as i32));
        if *USES_RSEQ {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "this program uses restartable sequences, which translation would break",
            )
            .with_remedy("link it without tcmalloc or librseq, or trace it with the `lbr` command"));
        }
        let plan = AreaPlan { recording: options.recording, watches_returns: false, batches_hits: false };
        let mut host = Inside::new();
        let mut low = host.map_near(0, TABLE_BYTES + 2 * PAGE).map_err(cannot_map)?;
        if low.addresses().end > 1 << 31 {
            return Err(cannot_map(io::ErrorKind::OutOfMemory.into()));
        }
        let (tables, routines) = (low.take(TABLE_BYTES), low.take(PAGE));
        options.leave_at = Some(stop_marker as Marker as usize as u64);
        let mut translator = Translator::new(
            options,
            tables,
            routines.address(),
            &[&SPAWNS[..], &Changed::CALLS, &[SYS_arch_prctl]].concat(),
        );
        let start_source = translator.ends.intern(0, 0, false);
        let assembled = gate::assemble(on_exit, tables.address() as u32, start_source).map_err(|error| {
            Error::new(ErrorKind::Unsupported, format!("cannot assemble the gate: {error}"))
        })?;
        routines.write(0, &assembled.code);

        let mut memory = own_process::map(None, STACK_BYTES + plan.bytes(), false).map_err(cannot_map)?;
        let stack = memory.take(STACK_BYTES);
        let mut area = Area::new(memory, plan, routines.address() + assembled.gate);
        area.slots().private_stack = stack.addresses().end;
        Ok(Box::leak(Box::new(Self {
            translator,
            area,
            locator: Locator::default(),
            log: Log::new(),
            regions: Regions::new(),
            host,
            start: routines.address() + assembled.start,
            start_source,
            spawn_stubs: low,
            spawns: page_vec(),
            unloads: own_process::unloads(),
            failure: None,
        })))
    }

    pub(super) fn prepare(&mut self, keep: Keep) -> Result<()> {
        if !own_process::claim_gs(self.area.slots().address) {
            return Err(self.error(Failure::Refused(Refusal::UsesGs), None));
        }
        let unloads = own_process::unloads();
        if std::mem::replace(&mut self.unloads, unloads) != unloads {
            self.translator.forget(self.regions.remove(0..u64::MAX));
        }
        self.area.rewind();
        self.log.restart(keep);
        self.failure = None;
        Ok(())
    }

    pub(super) fn start_marker(&mut self) -> Marker {
        self.area.slots().argument[0] = &raw mut *self as u64;
        // SAFETY: the routine keeps the C calling convention.
        unsafe { std::mem::transmute::<u64, Marker>(self.start) }
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        own_process::catch_up(&mut self.locator, &self.regions);
        if let Some((failure, pc)) = self.failure.take() {
            return Err(self.error(failure, Some(pc)));
        }
        match self.area.recording() {
            Recording::Ring => self.log.copy_ring(self.area.ring(), self.start_source),
            _ => self.drain(),
        }
        Ok(())
    }

    fn error(&self, failure: Failure, pc: Option<u64>) -> Error {
        let what = match failure {
            Failure::Refused(refusal) => refusal.describe(),
            Failure::Undecodable => "has an instruction that lbr cannot decode",
            Failure::NotCode => "jumps to memory that is not executable",
            Failure::System(error) => return cannot_map(error),
        };
        let cause = match pc.map(|pc| self.locator.live_address(&self.regions, pc).place) {
            Some(place) => {
                let module = own_process::modules().get(place.module);
                format!("the closure {what} ({}+{}), so it ran on untraced", module.name(), place.offset)
            }
            None => format!("this thread {what}"),
        };
        Error::new(ErrorKind::Unsupported, cause)
            .with_remedy("leave that code out, or use the hardware engine")
    }

    fn drain(&mut self) {
        let position = self.area.position();
        self.log.append(self.area.streamed(0..position), &self.translator.ends);
        self.area.rewind();
    }

    fn region_at(&mut self, pc: u64) -> std::result::Result<Region, Failure> {
        if self.regions.at(pc).is_none() {
            self.regions.add_new(self.host.read_maps().map_err(Failure::System)?, |line| {
                !line.range.contains(&pc) && !line.is_file()
            });
        }
        self.regions.at(pc).ok_or(Failure::NotCode)
    }

    /// Deals with an exit, and returns where the thread goes on with `registers`.
    fn on_exit(&mut self, registers: &mut Gprs) -> u64 {
        // The thread left these at the exit at which they became full.
        while let Some(arena) = self.host.full_arenas.pop() {
            self.translator.drop_arena(arena);
            // SAFETY: nothing leads into it any more.
            unsafe { own_process::unmap(arena) };
        }
        let (pc, result) = match self.translator.exit(self.area.slots().exit) {
            None => {
                let target = registers[usize::from(R10)];
                let pad = self.region_at(target).and_then(|region| {
                    self.translator.pad(&mut self.host, region, target).map_err(Failure::System)
                });
                if pad.is_err() {
                    self.translator.finish_lookup(registers, &mut self.area, |entry| entry);
                }
                (target, pad)
            }
            Some(exit) => {
                exit.at.restore(registers, &mut self.area);
                (exit.at.pc, self.go_on(exit.reason, exit.at.pc, registers))
            }
        };
        result.unwrap_or_else(|failure| {
            own_process::forget_gs();
            self.failure = Some((failure, pc));
            pc
        })
    }

    /// `registers` are the program's, before the instruction at `pc`.
    fn go_on(&mut self, reason: Reason, pc: u64, registers: &mut Gprs) -> std::result::Result<u64, Failure> {
        if self.area.is_full() {
            self.drain();
        }
        match reason {
            Reason::Untranslated | Reason::StreamFull => {}
            Reason::Stale { unit } => self.translator.forget_unit(unit),
            Reason::Syscall { instruction } => return self.on_syscall(pc, instruction, registers),
            Reason::Undecodable => return Err(Failure::Undecodable),
            Reason::Refused(refusal) => return Err(Failure::Refused(refusal)),
        }
        let region = self.region_at(pc)?;
        let body = self.translator.body(&mut self.host, region, pc, false).map_err(Failure::System)?;
        take_cursor(registers, &mut self.area);
        Ok(body)
    }

    fn on_syscall(
        &mut self,
        pc: u64,
        instruction: u64,
        registers: &Gprs,
    ) -> std::result::Result<u64, Failure> {
        let (number, args) =
            (i64::from(registers[usize::from(RAX)] as i32), ARGUMENTS.map(|index| registers[index]));
        if number == SYS_arch_prctl && is_about_gs(args[0]) {
            return Err(Failure::Refused(Refusal::UsesGs));
        }
        if SPAWNS.contains(&number) {
            self.area.slots().after_spawn = instruction + 2;
            return self.spawn_stub(pc + 2);
        }
        for range in Changed::by(number, args).ranges() {
            let void = self.regions.remove(range);
            if !void.is_empty() {
                self.translator.forget(void);
            }
        }
        Ok(instruction)
    }

    /// A child may run its stub at any later time, so none is ever overwritten.
    fn spawn_stub(&mut self, next: u64) -> std::result::Result<u64, Failure> {
        let offset = SPAWN_STUB_BYTES
            * self.spawns.iter().position(|&known| known == next).unwrap_or(self.spawns.len());
        if offset == SPAWN_STUB_BYTES * self.spawns.len() {
            if offset + SPAWN_STUB_BYTES > self.spawn_stubs.len() {
                return Err(Failure::System(io::ErrorKind::OutOfMemory.into()));
            }
            self.spawn_stubs.write(offset, &gate::spawn_stub(next));
            self.spawns.push(next);
        }
        Ok(self.spawn_stubs.address() + offset as u64)
    }
}

/// # Safety
/// `engine` is the one whose gate the calling thread is in.
unsafe extern "C" fn on_exit(engine: *mut ()) -> u64 {
    // SAFETY: the traced code is paused, and holds no reference to the engine. It may be about to read `errno`.
    unsafe {
        let (engine, errno) = (&mut *engine.cast::<Engine>(), *libc::__errno_location());
        let mut registers = engine.area.slots().at_gate;
        let resume = engine.on_exit(&mut registers);
        engine.area.slots().at_gate = registers;
        *libc::__errno_location() = errno;
        resume
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// A machine only ever uses its own vendor's landing pads, so this runs both.
    #[test]
    fn both_kinds_of_landing_pad_record_the_same() {
        let [intel, amd] = [false, true].map(|loop_is_fast| {
            let engine =
                Engine::with_options(Options::new(Recording::Stream).with_fast_loop(loop_is_fast)).unwrap();
            engine.prepare(Keep::Counts { route_limit: 1 << 20 }).unwrap();
            let mut values: [u32; 200] = std::array::from_fn(|index| index as u32 * 77 % 200);
            // SAFETY: the engine is prepared on this thread.
            unsafe { engine.start_marker()(std::ptr::null_mut()) };
            black_box(&mut values).sort_unstable();
            // SAFETY: always safe.
            unsafe { stop_marker(std::ptr::null_mut()) };
            engine.finish().unwrap();
            assert!(values.is_sorted());
            let branches = engine
                .log
                .entries
                .iter()
                .skip(1)
                .map(|&entry| engine.locator.branch(&engine.translator.ends, entry));
            branches.collect::<Vec<_>>()
        });
        assert!(intel.len() > 500 && intel == amd);
    }
}
