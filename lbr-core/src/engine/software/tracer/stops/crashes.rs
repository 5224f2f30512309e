//! The snapshot of a crash. Where a handler has turned a fault into death, that fault comes first.

use super::StoppedThread;
use super::signals::SAVED_RIP;
use crate::engine::software::tracer::thread::{HandledFault, SignalDelivery};
use crate::linux::process::{HANDLER_STACK_BYTES, is_fault};
use crate::model::{Crash, RuntimeAddress, Snapshot};

impl StoppedThread<'_, '_> {
    /// Takes a snapshot, if this is a crash and those are wanted.
    pub(super) fn on_fatal_signal(&mut self, delivery: &SignalDelivery, dumps_core: bool) {
        let (pid, signal) = (self.thread.id.pid, delivery.info().si_signo);
        log::debug!("signal {signal} ends process {pid}");
        // A helper that dies of `SIGPIPE` or `SIGTERM` has not crashed.
        let is_crash = dumps_core || self.capture.roots.contains(&(pid as i32));
        if is_crash && self.capture.plan.wants_crashes() {
            let first = self.send_handled_fault();
            let snapshot = self.snapshot_of_crash(delivery);
            if snapshot.crash != first {
                self.send_crash(snapshot);
            }
        }
    }

    /// A signal is on its way to a handler.
    pub(super) fn keep_handled_fault(&mut self, delivery: &SignalDelivery) {
        let info = delivery.info();
        if !self.capture.plan.wants_crashes()
            || !is_fault(info.si_signo, info.si_code)
            || self.is_in_handler_of_fault()
        {
            return;
        }
        self.thread.symptoms.handled_fault = Some(Box::new(HandledFault {
            snapshot: self.snapshot_of_crash(delivery),
            pc: self.thread.registers.rip,
            sp: self.thread.registers.rsp,
            context: None,
        }));
    }

    /// A handler has started, with its frame at `context`.
    pub(super) fn note_handler_of_fault(&mut self, context: u64) {
        if let Some(fault) = &mut self.thread.symptoms.handled_fault
            && fault.context.is_none()
            && self
                .space
                .process
                .memory
                .read_word(context + SAVED_RIP)
                .ok()
                == Some(fault.pc)
        {
            fault.context = Some(context);
        }
    }

    pub(super) fn note_return_of_handler(&mut self, context: u64) {
        if let Some(fault) = &mut self.thread.symptoms.handled_fault {
            fault.context.take_if(|own| *own == context);
        }
    }

    /// The process is about to end. Sends the fault whose handler has brought that about, if any.
    pub(super) fn send_handled_fault(&mut self) -> Option<Crash> {
        let is_in_handler = self.is_in_handler_of_fault();
        let here = (self.thread.registers.rip, self.thread.registers.rsp);
        // A handler may also return, for the instruction to fault again or its own signal to come.
        let fault = self.thread.symptoms.handled_fault.take();
        let fault = fault.filter(|fault| is_in_handler || here == (fault.pc, fault.sp))?;
        let crash = fault.snapshot.crash;
        self.send_crash(fault.snapshot);
        crash
    }

    /// One that has left by `longjmp` is above its frame, or has overwritten it.
    fn is_in_handler_of_fault(&self) -> bool {
        let Some(fault) = &self.thread.symptoms.handled_fault else {
            return false;
        };
        fault.context.is_some_and(|context| {
            let saved = self.space.process.memory.read_word(context + SAVED_RIP);
            context.wrapping_sub(self.thread.registers.rsp) < HANDLER_STACK_BYTES
                && saved.is_ok_and(|pc| pc == fault.pc)
        })
    }

    fn snapshot_of_crash(&mut self, delivery: &SignalDelivery) -> Snapshot {
        let registers = self.thread.registers;
        let fault_address = delivery.fault_address().map(RuntimeAddress);
        let crash = Crash::new(
            delivery.info().si_signo,
            self.locate(registers.rip),
            fault_address,
        );
        Snapshot {
            crash: Some(crash),
            ..self.snapshot_now(&registers)
        }
    }

    fn send_crash(&mut self, mut snapshot: Snapshot) {
        snapshot.hit = self.capture.count_hit();
        self.capture.output.snapshot(&snapshot);
    }
}
