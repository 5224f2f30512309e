//! Hits that the tracer takes itself, at a stop: what all have in common, signals, and the look at
//! every thread after some time.

use super::StoppedThread;
use crate::engine::software::remote::abi::syscall_arguments;
use crate::engine::software::tracer::space::TracedSpace;
use crate::engine::software::tracer::thread::SignalDelivery;
use crate::engine::software::tracer::trail::{ThreadAtHit, describe_values};
use crate::engine::{Site, SymptomKind};
use crate::linux::follower::was_interrupted;
use crate::linux::process::{Registers, SYSCALL_BYTES, monotonic_ns};
use crate::model::{Address, Call, Moment, Snapshot, ThreadId, Value};

/// What is known of such a hit.
#[derive(Default)]
pub(super) struct SymptomHit<'a> {
    /// What the site's values are found from.
    pub(super) args: [u64; 6],
    /// The call's arguments, if those are not.
    pub(super) real_args: Option<[u64; 6]>,
    /// Set if the hit is a return.
    pub(super) ret: Option<u64>,
    pub(super) duration_ns: Option<u64>,
    pub(super) own_bytes: &'a [u8],
    /// The trigger is the instruction before the one that the thread stands at.
    pub(super) is_past: bool,
}

impl StoppedThread<'_, '_> {
    /// Sends a snapshot if the hit passes its test and is selected, and returns whether it passed.
    /// `registers` are the program's, and the thread's cursor is in its slot.
    pub(super) fn report(
        &mut self,
        site: &Site,
        registers: &Registers,
        hit: &SymptomHit<'_>,
    ) -> bool {
        let state = hit.state(self.thread.id, self.space, registers);
        if !self.capture.judge.passes(site, self.thread.id.pid, &state) {
            return false;
        }
        if let Some(number) = self.capture.select_hit() {
            let mut snapshot = self.snapshot_of(site, registers, hit);
            snapshot.hit = number;
            self.capture.output.snapshot(&snapshot);
        }
        true
    }

    fn snapshot_of(
        &mut self,
        site: &Site,
        registers: &Registers,
        hit: &SymptomHit<'_>,
    ) -> Snapshot {
        let mut call = Call::default();
        let state = hit.state(self.thread.id, self.space, registers);
        describe_values(site, &state, hit.ret.is_some(), &mut call);
        if let Some(reading) = &site.reading {
            reading.name_values(&state, &mut call);
        }
        call.duration_ns = hit.duration_ns;
        for (value, bits) in call
            .args
            .iter_mut()
            .flatten()
            .zip(hit.real_args.into_iter().flatten())
        {
            *value = Value::new(bits, value.ty());
        }

        let here = self.locate(registers.rip);
        Snapshot {
            trigger: Some(site.name.clone()),
            call,
            moment: Some(if hit.is_past {
                Moment::After(here)
            } else {
                Moment::At(here)
            }),
            ..self.snapshot_now(registers)
        }
    }

    /// One with its history so far, and no number yet.
    pub(super) fn snapshot_now(&mut self, registers: &Registers) -> Snapshot {
        self.drain_trail();
        let (capture, space, thread) = (&mut *self.capture, &*self.space, &mut *self.thread);
        let mut snapshot = thread.trail.blank_snapshot(capture, space);
        thread.trail.add_history(
            capture,
            space,
            &mut thread.area,
            Some(registers),
            &mut snapshot,
        );
        snapshot.time_ns = Some(monotonic_ns());
        snapshot
    }

    pub(super) fn locate(&self, pc: u64) -> Address {
        self.space.locator.live_address(&self.space.regions, pc)
    }

    fn site_of_signal(&self, signal: i32) -> Option<&Site> {
        let mut symptoms = self.capture.symptoms.iter();
        Some(
            &symptoms
                .find(|symptom| symptom.kind == SymptomKind::Signal(signal))?
                .site,
        )
    }

    pub(super) fn is_trigger(&self, signal: i32) -> bool {
        self.site_of_signal(signal).is_some()
    }

    /// For a thread that is out.
    pub(super) fn report_signal(&mut self, delivery: &SignalDelivery) {
        let signal = delivery.info().si_signo;
        let Some(site) = self.site_of_signal(signal).cloned() else {
            return;
        };
        let sender = delivery.sender().unwrap_or(0).into();
        let address = delivery.fault_address().unwrap_or(0);
        let registers = self.thread.registers;
        let hit = SymptomHit {
            args: [signal as u64, sender, address, 0, 0, 0],
            is_past: registers.orig_rax as i64 >= 0,
            ..SymptomHit::default()
        };
        self.report(&site, &registers, &hit);
    }

    /// Gives the survey a snapshot of a thread that is out, if it waits for one.
    pub(crate) fn answer_survey(&mut self) {
        if !self.capture.survey.awaited.remove(&self.thread.id.tid) {
            return;
        }
        let mut registers = self.thread.registers;
        let mut is_in_call = self.thread.is_in_native_call();
        if !is_in_call && was_interrupted(&registers) {
            registers.rip -= SYSCALL_BYTES;
            registers.rax = registers.orig_rax;
            is_in_call = true;
        }

        let (number, args) = syscall_arguments(&registers);
        let site = Site::of_wait(is_in_call.then_some(number));
        let hit = SymptomHit {
            args,
            ..SymptomHit::default()
        };
        let snapshot = self.snapshot_of(&site, &registers, &hit);
        self.capture.survey.snapshots.push(snapshot);
    }
}

impl SymptomHit<'_> {
    fn state<'a>(
        &'a self,
        thread: ThreadId,
        space: &'a TracedSpace,
        registers: &'a Registers,
    ) -> ThreadAtHit<'a> {
        ThreadAtHit {
            thread,
            space,
            args: self.args,
            ret: self.ret.unwrap_or(0),
            sp: registers.rsp,
            is_go: false,
            registers: Some(registers),
            own_bytes: self.own_bytes,
        }
    }
}
