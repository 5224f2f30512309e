//! The system calls that are triggers, by their number or by what they write.
//!
//! One is tested at the gate, or at its end if the hit is its return. In between a signal or a
//! recall may put it off or have it restarted, and it stays the thread's [`WatchedCall`] throughout.

use super::StoppedThread;
use super::symptoms::SymptomHit;
use crate::engine::SymptomKind;
use crate::engine::software::remote::abi::syscall_arguments;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::thread::{PendingSyscall, ThreadPhase, WatchedCall};
use crate::engine::software::tracer::trail::OWN_BYTES;
use crate::linux::follower::{undo_spurious_eintr, will_restart};
use crate::linux::process::{Registers, monotonic_ns};

/// Handlers that never return leave their calls on our list, so only this many are kept.
const MOST_CALLS_PUT_OFF: usize = 64;

impl StoppedThread<'_, '_> {
    /// It is out, and stands before a system call.
    pub(super) fn begin_watched_call(&mut self) {
        let registers = self.thread.registers;
        let watched = &mut self.thread.symptoms.call;
        watched.take_if(|call| call.pc != registers.rip);
        if watched.is_some() {
            return;
        }

        let (number, args) = syscall_arguments(&registers);
        let mut call = WatchedCall {
            pc: registers.rip,
            args,
            symptom: None,
            excerpt: None,
            began_ns: None,
        };
        let mut is_followed = false;
        for index in 0..self.capture.symptoms.len() {
            let excerpt = match &self.capture.symptoms[index].kind {
                SymptomKind::SystemCall(wanted) if *wanted == number => None,
                SymptomKind::Output(wanted, text) if *wanted == number => {
                    let (pid, memory) = (self.thread.id.pid, &self.space.process.memory);
                    is_followed = true;
                    match self
                        .capture
                        .written
                        .search(pid, memory, (number, args), text)
                    {
                        Some(excerpt) => Some(excerpt),
                        None => continue,
                    }
                }
                _ => continue,
            };

            call.excerpt = excerpt;
            if self.capture.selection.at_return {
                call.symptom = Some(index);
            } else if !self.report_call(index, &call, registers, None) {
                continue;
            }
            is_followed = true;
            break;
        }
        self.thread.symptoms.call = is_followed.then_some(call);
    }

    /// How it is to make the call that it stands before, of which the engine needs `pending`.
    pub(super) fn phase_for_call(&self, pending: Option<PendingSyscall>) -> ThreadPhase {
        let watched = self
            .thread
            .symptoms
            .call
            .as_ref()
            .map(|_| PendingSyscall::Watched);
        pending
            .or(watched)
            .map_or(ThreadPhase::Running, ThreadPhase::EnteringSyscall)
    }

    /// The kernel has entered its call.
    pub(super) fn time_watched_call(&mut self) {
        if let Some(call) = &mut self.thread.symptoms.call {
            call.began_ns.get_or_insert_with(monotonic_ns);
        }
    }

    /// It is leaving a system call.
    pub(super) fn load_result_of_call(&mut self) -> Attempt {
        if self.thread.symptoms.call.is_some() {
            // Whether the program sees `EINTR` is known only when a handler starts.
            undo_spurious_eintr(self.thread.tracee)?;
        }
        self.load_registers()?;
        if !will_restart(&self.thread.registers) {
            self.end_watched_call(self.thread.registers);
        }
        Ok(())
    }

    /// Its call has returned, with these `registers`.
    pub(super) fn end_watched_call(&mut self, registers: Registers) {
        let Some(call) = self.thread.symptoms.call.take() else {
            return;
        };
        let duration_ns = call.began_ns.map_or(0, |began| monotonic_ns() - began);
        let limit = self
            .capture
            .plan
            .snap
            .as_ref()
            .and_then(|snap| snap.slower_than);
        if let Some(symptom) = call.symptom
            && limit.is_none_or(|limit| u128::from(duration_ns) > limit.as_nanos())
        {
            self.report_call(symptom, &call, registers, Some(duration_ns));
        }
    }

    /// A handler starts, whose frame at `context` will go on at `pc` with the stack pointer `rsp`.
    pub(super) fn interrupt_watched_call(&mut self, context: u64, pc: u64, rsp: u64) {
        let state = &mut self.thread.symptoms;
        state.calls_put_off.retain(|&(other, _)| other != context);
        if let Some(call) = state.call.take_if(|call| call.pc == pc) {
            let surplus = state.calls_put_off.len().saturating_sub(MOST_CALLS_PUT_OFF);
            state.calls_put_off.drain(..surplus);
            return state.calls_put_off.push((context, call));
        }
        self.end_watched_call(Registers {
            rax: -libc::EINTR as u64,
            rsp,
            ..self.thread.registers
        });
    }

    /// The handler whose frame was at `context` has returned.
    pub(super) fn take_up_watched_call(&mut self, context: u64) {
        let (state, pc) = (&mut self.thread.symptoms, self.thread.registers.rip);
        let put_off = state
            .calls_put_off
            .extract_if(.., |(other, _)| *other == context);
        state.call = put_off
            .map(|(_, call)| call)
            .filter(|call| call.pc == pc)
            .last();
    }

    /// A call that has a duration has returned. Returns whether it passed the test.
    fn report_call(
        &mut self,
        symptom: usize,
        call: &WatchedCall,
        registers: Registers,
        duration_ns: Option<u64>,
    ) -> bool {
        let mut hit = SymptomHit {
            args: call.args,
            ret: duration_ns.map(|_| registers.rax),
            duration_ns,
            ..SymptomHit::default()
        };
        if let Some(excerpt) = &call.excerpt {
            hit.own_bytes = &excerpt.line;
            hit.args[1..4].copy_from_slice(&[
                OWN_BYTES,
                excerpt.line.len() as u64,
                excerpt.bytes_after,
            ]);
            hit.real_args = Some(call.args);
        }
        let site = self.capture.symptoms[symptom].site.clone();
        let rip = call.pc;
        self.report(&site, &Registers { rip, ..registers }, &hit)
    }
}
