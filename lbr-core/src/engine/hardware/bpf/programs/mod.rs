//! The programs. Each fills in a [`HitHeader`] on its stack, tests it, and sends it with a snapshot.

mod reading;
mod sending;

use std::io;
use std::mem::offset_of;

use libc::user_regs_struct as Registers;

use super::condition;
use super::record::{CallState, ENTRIES_SIZE, ENTRY_SIZE, HitHeader, HitKind};
use super::shared::SharedMaps;
use crate::engine::Shape;
use crate::linux::bpf::asm::Reg::{Frame, R0, R1, R2, R3, R4, R6, R7, R9};
use crate::linux::bpf::asm::{AluOp, At, BpfAssembler, BpfHelper, BpfLabel, JumpTest, Reg};
use crate::linux::bpf::sys::{BpfHook, BpfMap, BpfProgram};
use crate::model::Condition;

/// Stop a thread for its tracer. The first is ignored by default, so one that outlives lbr does no
/// harm; the second is only for threads that block the first.
pub(crate) const HOLD_SIGNALS: [i32; 2] = [libc::SIGURG, libc::SIGSTOP];

const MOST_TERMS: usize = 1000;
/// The room for one CPU's snapshot, as a power of two.
const SCRATCH_SHIFT: i32 = 10;

const CONTEXT: Reg = R6;
/// This CPU's early snapshot, when the kernel is being recorded.
const SCRATCH: Reg = R7;

const HEADER: At = At(Frame, -(size_of::<HitHeader>() as i32));
const NEWEST_ENTRY: At = At(Frame, HEADER.1 - ENTRY_SIZE as i32);
const TEMPORARIES: At = At(Frame, NEWEST_ENTRY.1 - 8 * condition::TEMPORARIES as i32);

macro_rules! field {
    ($($name:ident).+) => {
        HEADER.plus(offset_of!(HitHeader, $($name).+))
    };
}
use field;

/// What a program does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ProgramJob {
    /// Takes a snapshot where it is.
    Hit,
    /// Remembers a call, for `Return`.
    Enter,
    /// Takes a snapshot as a call returns.
    Return,
    /// Holds the thread for lbr.
    Hold,
    /// Holds the thread once the system call that it has entered is over.
    HoldAfterSyscall,
    /// Takes a snapshot as a thread gets a signal from itself or from a fault.
    Signal,
    /// Takes a snapshot whenever it is run, with no test.
    Now,
}

/// Where a program finds the arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ArgumentSource {
    Registers,
    /// In this many words, which start at this offset.
    Words {
        offset: i32,
        count: usize,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ProgramSpec<'a> {
    pub step: ProgramJob,
    pub hook: BpfHook,
    pub context: ArgumentSource,
    pub site: usize,
    pub condition: Option<&'a Condition>,
    /// For a site in user code, its offset and the shape of its function.
    pub function: Option<(u64, &'a Shape)>,
}

impl ProgramSpec<'_> {
    pub fn new(step: ProgramJob, hook: BpfHook) -> Self {
        Self {
            step,
            hook,
            context: ArgumentSource::Registers,
            site: 0,
            condition: None,
            function: None,
        }
    }

    pub fn load(self, shared: &SharedMaps) -> io::Result<BpfProgram> {
        if self
            .condition
            .is_some_and(|condition| condition::terms(condition) > MOST_TERMS)
        {
            return Err(io::Error::other(format!(
                "the condition has more than {MOST_TERMS} terms"
            )));
        }
        let mut asm = BpfAssembler::default();
        let mut emitter = ProgramEmitter {
            done: asm.label(),
            asm,
            probe: self,
            shared,
        };
        // Each program has its own, so one that interrupts another overwrites nothing.
        let slots = shared.options.possible_cpus.next_power_of_two() as usize;
        let early = shared.options.in_kernel && self.step != ProgramJob::Enter;
        let scratch = early
            .then(|| BpfMap::single(slots << SCRATCH_SHIFT))
            .transpose()?;
        emitter.begin(scratch.as_ref(), slots);
        match self.step {
            ProgramJob::Hit => emitter.hit(),
            ProgramJob::Enter => emitter.enter(),
            ProgramJob::Return => emitter.leave(),
            ProgramJob::Hold => {
                emitter.read_position(CONTEXT);
                emitter.hold(HitKind::Hold);
            }
            ProgramJob::HoldAfterSyscall => emitter.hold(HitKind::Hold),
            ProgramJob::Signal => emitter.signal(),
            ProgramJob::Now => emitter.send(HitKind::Snapshot),
        }
        emitter.asm.bind(emitter.done);
        emitter.mark_end();
        let mut asm = emitter.asm;
        asm.mov(R0, 0);
        BpfProgram::load(self.hook, &asm.finish())
    }
}

/// A program that only switches the LBR back on, and returns what the snapshot helper did.
pub(crate) fn restart_program(hook: BpfHook) -> io::Result<BpfProgram> {
    let mut asm = BpfAssembler::default();
    take_snapshot(&mut asm, NEWEST_ENTRY, ENTRY_SIZE);
    if hook != BpfHook::RawTracepoint {
        asm.mov(R0, 0);
    }
    BpfProgram::load(hook, &asm.finish())
}

fn take_snapshot(asm: &mut BpfAssembler, into: At, size: usize) {
    asm.address_of(R1, into);
    asm.mov(R2, size as i32);
    asm.mov(R3, 0);
    asm.call(BpfHelper::BranchSnapshot);
}

struct ProgramEmitter<'a> {
    asm: BpfAssembler,
    done: BpfLabel,
    probe: ProgramSpec<'a>,
    shared: &'a SharedMaps,
}

impl ProgramEmitter<'_> {
    fn begin(&mut self, scratch: Option<&BpfMap>, slots: usize) {
        let asm = &mut self.asm;
        asm.mov(CONTEXT, R1);
        if let Some(scratch) = scratch {
            // Every branch taken before this snapshot pushes one of the kernel's own out.
            asm.call(BpfHelper::Cpu);
            asm.op(AluOp::And, R0, slots as i32 - 1);
            asm.op(AluOp::ShiftLeft, R0, SCRATCH_SHIFT);
            asm.map_value(SCRATCH, scratch);
            asm.op(AluOp::Add, SCRATCH, R0);
            take_snapshot(asm, At(SCRATCH, 0), ENTRIES_SIZE);
            asm.mov(R9, R0);
        } else if !self.shared.options.in_kernel && self.probe.hook != BpfHook::RawTracepoint {
            // A breakpoint switches Intel's LBR off, and only the helper switches it on: so even
            // for a discarded hit.
            take_snapshot(asm, NEWEST_ENTRY, ENTRY_SIZE);
        }
        self.mark_start();
        (0..size_of::<HitHeader>())
            .step_by(8)
            .for_each(|offset| self.asm.store(HEADER.plus(offset), 0));
        if scratch.is_some() {
            self.describe_snapshot(R9);
        }
        self.asm.store(field!(key.site), self.probe.site as i32);
        self.identify_thread();
        let runs_for_all = self.shared.options.in_kernel
            || matches!(
                self.probe.step,
                ProgramJob::Signal | ProgramJob::HoldAfterSyscall
            );
        if runs_for_all && self.probe.step != ProgramJob::Now {
            self.require_traced_process();
        }
        self.asm.call(BpfHelper::Time);
        self.asm.store(field!(time), R0);
        self.asm.call(BpfHelper::Cpu);
        self.asm.store(field!(cpu), R0);
    }

    /// Later snapshots hold this run of the program, and a filter hides the calls that would show
    /// which branches are its helpers'. So it takes a backward conditional branch here, and a call
    /// and a forward one at its end.
    fn mark_start(&mut self) {
        if self.shared.options.in_kernel && self.shared.options.filtered {
            let [back, test, on] = [(); 3].map(|()| self.asm.label());
            self.asm.jump(test);
            self.asm.bind(back);
            self.asm.jump(on);
            self.asm.bind(test);
            self.always_branch(back);
            self.asm.bind(on);
        }
    }

    fn mark_end(&mut self) {
        if self.shared.options.in_kernel && self.shared.options.filtered {
            let end = self.asm.label();
            self.asm.call(BpfHelper::ThreadIds);
            self.always_branch(end);
            self.asm.mov(R0, 0);
            self.asm.bind(end);
        }
    }

    /// The verifier would make a plain jump of a test whose outcome it knows.
    fn always_branch(&mut self, target: BpfLabel) {
        self.asm.map_value(R1, &self.shared.counters);
        self.asm.load(R1, At(R1, SharedMaps::HITS));
        self.asm.jump_if(R1, JumpTest::NotEqual, -1, target);
    }

    fn describe_snapshot(&mut self, size: Reg) {
        self.asm.store(field!(entries_size), size);
        if let Some(driver) = self.shared.driver {
            driver.count_valid(&mut self.asm);
            self.asm.op(AluOp::Add, R0, 1);
            self.asm.store(field!(valid), R0);
        }
    }

    fn identify_thread(&mut self) {
        let asm = &mut self.asm;
        asm.call(BpfHelper::ThreadIds);
        asm.store(field!(key.task), R0);
        let Some((device, inode)) = self.shared.namespace else {
            return asm.store(field!(ids), R0);
        };
        asm.constant(R1, device);
        asm.constant(R2, inode);
        asm.address_of(R3, field!(ids));
        asm.mov(R4, 8);
        asm.call(BpfHelper::ThreadIdsInNamespace);
    }

    /// Leaves the process id in R1, and in the first temporary.
    fn process_id(&mut self) {
        self.asm.load(R1, field!(ids));
        self.asm.op(AluOp::ShiftRight, R1, 32);
        self.asm.store(TEMPORARIES, R1);
    }

    fn require_traced_process(&mut self) {
        self.process_id();
        if self.shared.options.system_wide {
            self.asm
                .jump_if(R1, JumpTest::Equal, std::process::id() as i32, self.done);
        } else {
            self.on_map(BpfHelper::MapLookup, &self.shared.traced, TEMPORARIES);
            self.asm.jump_if(R0, JumpTest::Equal, 0, self.done);
        }
    }

    fn on_map(&mut self, helper: BpfHelper, map: &BpfMap, key: At) {
        self.asm.map(R1, map);
        self.asm.address_of(R2, key);
        self.asm.call(helper);
    }

    /// A function that has jumped back to its own entry is still in the same call. Under a filter,
    /// the newest entry may be such a jump though a new call has come since.
    fn require_new_call(&mut self) {
        let Some((entry, shape)) = self
            .probe
            .function
            .filter(|_| !self.shared.options.filtered)
        else {
            return;
        };
        for &jump in &shape.jumps_to_entry {
            self.asm.load(R1, NEWEST_ENTRY);
            self.asm.load(R2, field!(ip));
            self.asm.op(AluOp::Sub, R1, R2);
            self.asm.constant(R2, jump.wrapping_sub(entry));
            self.asm.jump_if(R1, JumpTest::Equal, R2, self.done);
        }
    }

    fn hit(&mut self) {
        self.read_arguments();
        self.require_new_call();
        self.test_and_send();
    }

    fn enter(&mut self) {
        self.read_arguments();
        self.require_new_call();
        self.read_frame(0);
        self.asm.copy(field!(call.entered), field!(time), 8);
        self.asm.address_of(R3, field!(call));
        self.asm.mov(R4, 0);
        self.on_map(BpfHelper::MapUpdate, &self.shared.calls, field!(key));
        if !self.shared.options.in_kernel {
            self.process_id();
            self.asm.copy(TEMPORARIES.plus(8), field!(call.caller), 8);
            self.asm.store(TEMPORARIES.plus(16), self.probe.site as i32);
            self.on_map(BpfHelper::MapLookup, &self.shared.callers, TEMPORARIES);
            self.asm.jump_if(R0, JumpTest::NotEqual, 0, self.done);
            self.hold(HitKind::NewCaller);
        }
    }

    fn leave(&mut self) {
        let options = &self.shared.options;
        if self.probe.context == ArgumentSource::Registers {
            self.recall_entry();
            self.copy_register(field!(ret), CONTEXT, offset_of!(Registers, rax));
        } else {
            if options.slower_than_ns.is_some() {
                self.recall_entry();
            }
            self.read_arguments();
            self.asm.mov(R1, CONTEXT);
            self.asm.address_of(R2, field!(ret));
            self.asm.call(BpfHelper::ReturnValue);
        }
        if !options.in_kernel {
            self.read_position(CONTEXT);
            self.require_real_return();
        }
        if let Some(limit) = options.slower_than_ns {
            self.asm.load(R1, field!(time));
            self.asm.load(R2, field!(call.entered));
            self.asm.op(AluOp::Sub, R1, R2);
            self.asm.constant(R2, limit);
            self.asm.jump_if(R1, JumpTest::AtMost, R2, self.done);
        }
        self.test_and_send();
    }

    fn recall_entry(&mut self) {
        self.read_frame(8);
        self.on_map(BpfHelper::MapLookup, &self.shared.calls, field!(key));
        self.asm.jump_if(R0, JumpTest::Equal, 0, self.done);
        self.asm
            .copy(field!(call), At(R0, 0), size_of::<CallState>());
        self.on_map(BpfHelper::MapDelete, &self.shared.calls, field!(key));
    }

    /// A call that `longjmp` or an exception left is still remembered, and a jump may reach its
    /// return address.
    fn require_real_return(&mut self) {
        const LAST_JUMP_TYPE: i32 = 3;
        let (asm, done) = (&mut self.asm, self.done);
        asm.load(R1, field!(ip));
        asm.load(R2, field!(call.caller));
        asm.jump_if(R1, JumpTest::NotEqual, R2, done);
        if !self.shared.options.filtered {
            let real = asm.label();
            asm.load(R2, NEWEST_ENTRY.plus(8));
            asm.jump_if(R1, JumpTest::NotEqual, R2, real);
            asm.load(R2, NEWEST_ENTRY.plus(16));
            asm.op(AluOp::ShiftRight, R2, 20);
            asm.op(AluOp::And, R2, 0xf);
            asm.op(AluOp::Sub, R2, 1);
            asm.jump_if(R2, JumpTest::Below, LAST_JUMP_TYPE, done);
            asm.bind(real);
        }
    }

    fn hold(&mut self, kind: HitKind) {
        let [gentle, firm] = HOLD_SIGNALS;
        self.asm.store(field!(signal), gentle);
        if let Some(task) = self.shared.task {
            let chosen = self.asm.label();
            self.asm.call(BpfHelper::CurrentTaskTyped);
            self.asm.load(R1, At(R0, task.blocked_signals));
            self.asm.op(AluOp::And, R1, 1 << (gentle - 1));
            self.asm.jump_if(R1, JumpTest::Equal, 0, chosen);
            self.asm.store(field!(signal), firm);
            self.asm.bind(chosen);
        }
        self.send(kind);
        self.asm.load(R1, field!(signal));
        self.asm.call(BpfHelper::SignalThread);
    }

    /// Runs at `signal_generate`, whose arguments are the signal, its details and the task that
    /// gets it. Delivery would be too late: the thread stops for its tracer first, which wipes its
    /// history.
    fn signal(&mut self) {
        self.asm.call(BpfHelper::CurrentTask);
        self.asm.load(R1, At(CONTEXT, 16));
        self.asm.jump_if(R0, JumpTest::NotEqual, R1, self.done);
        self.asm.load(R1, At(CONTEXT, 0));
        HOLD_SIGNALS
            .into_iter()
            .for_each(|signal| self.asm.jump_if(R1, JumpTest::Equal, signal, self.done));
        self.asm.store(field!(signal), R1);
        self.asm.load(R3, At(CONTEXT, 8));
        self.read(BpfHelper::ReadKernel, field!(signal_info), 24);
        self.read_user_position();
        self.send(HitKind::Signal);
    }
}
