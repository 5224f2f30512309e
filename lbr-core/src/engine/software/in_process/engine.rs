//! One code cache with its ring or stream, used by one thread at a time.

use std::cell::Cell;
use std::io;

use libc::{SYS_arch_prctl, SYS_clone, SYS_clone3, SYS_fork, SYS_rt_sigaction, SYS_vfork};

use super::gate::{EXIT_SIGNAL, GateLayout, SPAWN_STUB_BYTES};
use super::handlers::HandlerScans;
use super::log::{BranchLog, Retention};
use super::own_process::InProcessHost;
use super::{gate, handlers, own_process, stop_marker, x87};
use crate::engine::in_process::{MarkerFn, modules};
use crate::engine::software::area::{AreaPlan, BranchEntry, Gprs, RecordingMode, ThreadArea};
use crate::engine::software::locator::BranchLocator;
use crate::engine::software::memory_calls::{ChangedMemory, is_about_gs};
use crate::engine::software::pages::{PAGE, PageVec, page_vec};
use crate::engine::software::regions::{CodeRegion, CodeRegions};
use crate::engine::software::shared::SharedMemory;
use crate::engine::software::translator::x86::{R10, R11, RAX};
use crate::engine::software::translator::{
    EXIT_LEFT, ExitReason, Refusal, TABLE_BYTES, Translator, TranslatorOptions, take_cursor,
};
use crate::linux::process::has_restartable_sequences;
use crate::{Error, ErrorKind, Result};

/// The program's handlers for faults may run on it too.
const STACK_BYTES: usize = 1 << 20;
const SPAWNS: [i64; 4] = [SYS_clone, SYS_clone3, SYS_fork, SYS_vfork];
const ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];

thread_local! {
    /// The engine that this thread is capturing with, except while the engine's own code runs.
    pub(super) static RUNNING: Cell<*mut ThreadEngine> = const { Cell::new(std::ptr::null_mut()) };
}

/// Where the branch into the closure comes from.
pub(super) const START_PC: u64 = 0;

/// A thread's way out of the cache for a signal handler, and back.
#[derive(Clone, Copy)]
pub(super) struct SignalDetour {
    /// The instruction that was to run next.
    pub(super) from: u64,
    /// The one that is to run next now, which differs if the handler changed its context.
    pub(super) to: u64,
}

/// Why a thread went on natively before the end of its capture.
enum CaptureFailure {
    Refused(Refusal),
    Undecodable,
    NotCode,
    System(io::Error),
}

pub(super) struct ThreadEngine {
    pub(super) translator: Translator,
    pub(super) area: ThreadArea,
    pub(super) locator: BranchLocator,
    pub(super) log: BranchLog,
    regions: CodeRegions,
    host: InProcessHost,
    pub(super) routines: GateLayout,
    start_source: u32,
    pub(super) spawn_stubs: SharedMemory,
    /// For each of those, the address after its system call.
    pub(super) spawns: PageVec<u64>,
    /// How many captures it has begun.
    pub(super) captures: u64,
    /// Set from a signal until the thread is back in the cache.
    pub(super) detour: Option<SignalDetour>,
    scans: HandlerScans,
    unloads: u64,
    failure: Option<(CaptureFailure, u64)>,
}

fn cannot_map(error: io::Error) -> Error {
    Error::io("map memory for translated code", error).with_remedy(
        "mount /proc, raise `ulimit -v`, and allow this process memory that is writable and executable",
    )
}

impl ThreadEngine {
    pub(super) fn create(recording: RecordingMode) -> Result<&'static mut Self> {
        Self::with_options(TranslatorOptions::new(recording))
    }

    fn with_options(mut options: TranslatorOptions) -> Result<&'static mut Self> {
        static USES_RSEQ: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            has_restartable_sequences(own_process::this_thread().tid as i32)
        });
        if *USES_RSEQ {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "this program uses restartable sequences, which translation would break",
            )
            .with_remedy(
                "link it without tcmalloc or librseq, or trace it with the `lbr` command",
            ));
        }
        let plan = AreaPlan {
            recording: options.recording,
            watches_returns: false,
            batches_hits: false,
        };
        let mut host = InProcessHost::new();
        let mut low = host
            .map_near(0, TABLE_BYTES + 2 * PAGE)
            .map_err(cannot_map)?;
        if low.addresses().end > 1 << 31 {
            return Err(cannot_map(io::ErrorKind::OutOfMemory.into()));
        }
        let (tables, routines) = (low.take(TABLE_BYTES), low.take(PAGE));
        options.leave_at = Some(stop_marker as MarkerFn as usize as u64);
        let mut translator = Translator::new(
            options,
            tables,
            routines.address(),
            &[
                &SPAWNS[..],
                &ChangedMemory::CALLS,
                &[SYS_arch_prctl, SYS_rt_sigaction],
            ]
            .concat(),
        );
        let start_source = translator.ends.intern(START_PC, 0, false);
        let assembled = gate::assemble(
            routines.address(),
            on_exit,
            tables.address() as u32,
            start_source,
        );
        let (code, layout) = assembled.map_err(|error| {
            Error::new(
                ErrorKind::Unsupported,
                format!("cannot assemble the gate: {error}"),
            )
        })?;
        routines.write(0, &code);
        handlers::keep_loaded();

        let mut memory =
            own_process::map(None, STACK_BYTES + plan.bytes(), false).map_err(cannot_map)?;
        let stack = memory.take(STACK_BYTES);
        let mut area = ThreadArea::new(memory, plan, layout.gate);
        area.slots().private_stack = stack.addresses().end;
        Ok(Box::leak(Box::new(Self {
            translator,
            area,
            locator: BranchLocator::default(),
            log: BranchLog::new(),
            regions: CodeRegions::new(),
            host,
            routines: layout,
            start_source,
            spawn_stubs: low,
            spawns: page_vec(),
            captures: 0,
            detour: None,
            scans: HandlerScans::default(),
            unloads: own_process::unloads(),
            failure: None,
        })))
    }

    pub(super) fn prepare(&mut self, keep: Retention) -> Result<()> {
        if !own_process::claim_gs(self.area.slots().address) {
            return Err(self.error(CaptureFailure::Refused(Refusal::UsesGs), None));
        }
        let unloads = own_process::unloads();
        if std::mem::replace(&mut self.unloads, unloads) != unloads {
            self.translator.forget(self.regions.remove(0..u64::MAX));
        }
        self.area.rewind();
        self.log.restart(keep);
        self.failure = None;
        self.detour = None;
        self.captures += 1;
        self.area.slots().exit = 0;
        self.scans.before_capture();
        Ok(())
    }

    pub(super) fn start_marker(&mut self) -> MarkerFn {
        self.area.slots().argument[0] = &raw mut *self as u64;
        RUNNING.set(self);
        // SAFETY: the routine keeps the C calling convention.
        unsafe { std::mem::transmute::<u64, MarkerFn>(self.routines.start) }
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        RUNNING.set(std::ptr::null_mut());
        x87::correct_live_pointer(self.area.slots());
        own_process::catch_up(&mut self.locator, &self.regions);
        if let Some((failure, pc)) = self.failure.take() {
            return Err(self.error(failure, Some(pc)));
        }
        if self.area.slots().exit != EXIT_LEFT {
            let cause = "the closure ran on untraced, after a signal handler that did not return or in a forked child";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .with_remedy("trace it with the `lbr` command, which follows both"));
        }
        match self.area.recording() {
            RecordingMode::Ring => self.log.copy_ring(self.area.ring(), self.start_source),
            _ => self.drain(),
        }
        Ok(())
    }

    fn error(&self, failure: CaptureFailure, pc: Option<u64>) -> Error {
        let what = match failure {
            CaptureFailure::Refused(refusal) => refusal.describe(),
            CaptureFailure::Undecodable => "has an instruction that lbr cannot decode",
            CaptureFailure::NotCode => "jumps to memory that is not executable",
            CaptureFailure::System(error) => return cannot_map(error),
        };
        let cause = match pc.map(|pc| self.locator.live_address(&self.regions, pc).place) {
            Some(place) => {
                let module = modules().get(place.module);
                format!(
                    "the closure {what} ({}+{}), so it ran on untraced",
                    module.name(),
                    place.offset
                )
            }
            None => format!("this thread {what}"),
        };
        Error::new(ErrorKind::Unsupported, cause)
            .with_remedy("leave that code out, or use the hardware engine")
    }

    fn drain(&mut self) {
        let position = self.area.position();
        self.log
            .append(self.area.streamed(0..position), &self.translator.ends);
        self.area.rewind();
    }

    fn region_at(&mut self, pc: u64) -> std::result::Result<CodeRegion, CaptureFailure> {
        if self.regions.at(pc).is_none() {
            self.regions.add_new(
                self.host.read_code_maps().map_err(CaptureFailure::System)?,
                |line| !line.range.contains(&pc) && !line.is_file(),
            );
        }
        self.regions.at(pc).ok_or(CaptureFailure::NotCode)
    }

    /// Deals with an exit, and returns where the thread goes on with `registers`.
    fn on_exit(&mut self, registers: &mut Gprs) -> u64 {
        // The thread left these at the exit at which they became full.
        while let Some(arena) = self.host.full_arenas.pop() {
            self.translator.drop_arena(arena);
            // SAFETY: nothing leads into it any more.
            unsafe { own_process::unmap(arena) };
        }
        let id = self.area.slots().exit;
        let (pc, result) = match self.translator.exit(id) {
            None if id == EXIT_SIGNAL => {
                let detour = self.detour.take().expect("a handler's wrapper has set it");
                self.record_detour(detour);
                (
                    detour.to,
                    self.go_on(ExitReason::Untranslated, detour.to, registers),
                )
            }
            None => {
                self.scans.before_translating();
                let target = registers[usize::from(R10)];
                let pad = self.region_at(target).and_then(|region| {
                    self.translator
                        .pad(&mut self.host, region, target)
                        .map_err(CaptureFailure::System)
                });
                if pad.is_err() {
                    self.translator
                        .finish_lookup(registers, &mut self.area, |entry| entry);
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

    /// A handler that sends the thread elsewhere makes a branch, without which the counts would not
    /// add up.
    fn record_detour(&mut self, SignalDetour { from, to }: SignalDetour) {
        if from == to {
            return;
        }
        if self.area.is_full() {
            self.drain();
        }
        let [source, target] = [(from, from != START_PC), (to, false)].map(|(pc, interrupted)| {
            let tag = self.region_at(pc).map_or(0, |region| region.tag);
            self.translator.ends.intern(pc, tag, interrupted)
        });
        self.area.push(BranchEntry::new(source, target));
    }

    /// Whether the last exit sent the thread on natively.
    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// `registers` are the program's, before the instruction at `pc`.
    fn go_on(
        &mut self,
        reason: ExitReason,
        pc: u64,
        registers: &mut Gprs,
    ) -> std::result::Result<u64, CaptureFailure> {
        if self.area.is_full() {
            self.drain();
        }
        match reason {
            ExitReason::Untranslated => self.scans.before_translating(),
            ExitReason::StreamFull => {}
            ExitReason::Stale { unit } => self.translator.forget_unit(unit),
            ExitReason::Syscall { instruction } => {
                return self.on_syscall(pc, instruction, registers);
            }
            ExitReason::Undecodable => return Err(CaptureFailure::Undecodable),
            ExitReason::Refused(refusal) => return Err(CaptureFailure::Refused(refusal)),
        }
        let region = self.region_at(pc)?;
        let body = self
            .translator
            .body(&mut self.host, region, pc, false)
            .map_err(CaptureFailure::System)?;
        take_cursor(registers, &mut self.area);
        Ok(body)
    }

    fn on_syscall(
        &mut self,
        pc: u64,
        instruction: u64,
        registers: &mut Gprs,
    ) -> std::result::Result<u64, CaptureFailure> {
        let (number, args) = (
            i64::from(registers[usize::from(RAX)] as i32),
            ARGUMENTS.map(|index| registers[index]),
        );
        if number == SYS_arch_prctl && is_about_gs(args[0]) {
            return Err(CaptureFailure::Refused(Refusal::UsesGs));
        }
        if number == SYS_rt_sigaction {
            // SAFETY: these are the arguments of the program's own call.
            registers[usize::from(RAX)] = unsafe { handlers::sigaction_for_program(args) } as u64;
            // `syscall` leaves the flags in r11. The gate has pushed them first on its stack.
            // SAFETY: that stack is ours, and in use.
            registers[usize::from(R11)] =
                unsafe { *(self.area.slots().private_stack as *const u64).sub(1) };
            return Ok(instruction + 2);
        }
        if SPAWNS.contains(&number) {
            self.area.slots().after_spawn = instruction + 2;
            return self.spawn_stub(pc + 2);
        }
        for range in ChangedMemory::by(number, args).ranges() {
            let void = self.regions.remove(range);
            if !void.is_empty() {
                self.translator.forget(void);
            }
        }
        Ok(instruction)
    }

    /// A child may run its stub at any later time, so none is ever overwritten.
    fn spawn_stub(&mut self, next: u64) -> std::result::Result<u64, CaptureFailure> {
        let offset = SPAWN_STUB_BYTES
            * self
                .spawns
                .iter()
                .position(|&known| known == next)
                .unwrap_or(self.spawns.len());
        if offset == SPAWN_STUB_BYTES * self.spawns.len() {
            if offset + SPAWN_STUB_BYTES > self.spawn_stubs.len() {
                return Err(CaptureFailure::System(io::ErrorKind::OutOfMemory.into()));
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
    // SAFETY: the traced code is paused, and holds no reference to the engine. It may be about to
    // read `errno`.
    unsafe {
        let (engine, errno) = (
            &mut *engine.cast::<ThreadEngine>(),
            *libc::__errno_location(),
        );
        let running = RUNNING.replace(std::ptr::null_mut());
        let mut registers = engine.area.slots().at_gate;
        let resume = engine.on_exit(&mut registers);
        engine.area.slots().at_gate = registers;
        RUNNING.set(running);
        *libc::__errno_location() = errno;
        resume
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// `xsave` leaves most of its header as it was, and `xrstor` faults on a stray bit there.
    #[test]
    fn the_gate_works_whatever_its_stack_held() {
        const DIRTY_BYTES: usize = 16 << 10;
        let engine = ThreadEngine::create(RecordingMode::Stream).unwrap();
        engine.prepare(Retention::Total).unwrap();
        // SAFETY: the stack is mapped and not in use, the engine is prepared, and the stop marker
        // is always safe.
        unsafe {
            (engine.area.slots().private_stack as *mut u8)
                .sub(DIRTY_BYTES)
                .write_bytes(0xff, DIRTY_BYTES);
            engine.start_marker()(std::ptr::null_mut());
            stop_marker(std::ptr::null_mut());
        }
        engine.finish().unwrap();
        assert!(
            engine.log.total >= 2,
            "the return from one marker, and the call of the other"
        );
    }

    /// A machine only ever uses its own vendor's landing pads, so this runs both.
    #[test]
    fn both_kinds_of_landing_pad_record_the_same() {
        let [intel, amd] = [false, true].map(|loop_is_fast| {
            let engine = ThreadEngine::with_options(
                TranslatorOptions::new(RecordingMode::Stream).with_fast_loop(loop_is_fast),
            )
            .unwrap();
            engine
                .prepare(Retention::Counts {
                    route_limit: 1 << 20,
                })
                .unwrap();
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
