//! Making a thread or a process.
//!
//! The parent makes the system call natively, so its child is born with the program's own registers
//! and can always be let go.

use libc::{CLONE_THREAD, CLONE_VM};

use super::StoppedThread;
use crate::engine::software::remote::holdup::Attempt;
use crate::engine::software::tracer::thread::{Heritage, PendingSyscall, ThreadPhase};
use crate::linux::follower::Next;
use crate::linux::process::Registers;

impl StoppedThread<'_, '_> {
    /// Has a thread that is out make the call that it stands before.
    pub(super) fn spawn(&mut self, flags: u64) -> Attempt<Next> {
        let heritage = self.heritage(flags);
        self.show_own_x87_pointer()?;

        let ticket = self.tickets.issue(heritage);
        self.thread.tracee.set_registers(&Registers {
            gs_base: ticket,
            ..self.thread.registers
        })?;
        self.thread.phase = ThreadPhase::EnteringSyscall(PendingSyscall::Spawn { ticket });
        self.start_clock_now();
        Ok(self.resume(0))
    }

    /// Takes the ticket out of the parent's `gs`. The child has its copy, and the parent may be let
    /// go before it stops again.
    pub(super) fn on_spawned(&mut self) -> Attempt<Next> {
        let tracee = self.thread.tracee;
        tracee.set_registers(&Registers {
            gs_base: 0,
            ..tracee.registers()?
        })?;
        Ok(self.resume(0))
    }

    /// What a child that is made with these flags takes over.
    fn heritage(&mut self, flags: u64) -> Heritage {
        let (capture, space, thread) = (&mut *self.capture, &*self.space, &mut *self.thread);
        let mut heritage = Heritage {
            parent: Some(thread.space),
            shares_memory: flags & CLONE_VM as u64 != 0,
            footprints: space.process.footprints.clone(),
            filters: space.process.filters.clone(),
            writers: space.writers.clone(),
            ignores_sigtrap: capture.ignoring_sigtrap.contains(&thread.id.pid),
            keeps_rseq: space.rseq_calls.is_none(),
            chosen: space.chosen.clone(),
            ..Heritage::default()
        };

        // A new process's history begins with its parent's last branches.
        if flags & CLONE_THREAD as u64 == 0 {
            thread.trail.drain(capture, space, &mut thread.area, None);
            heritage.branches = thread.trail.past(capture, space, &mut thread.area);
        }

        // A copy of the stack will return from the same calls.
        if !heritage.shares_memory {
            heritage.paused_ticks = thread.area.slots().paused_ticks;
            heritage.open_calls = thread.area.open_calls();
            for call in &mut heritage.open_calls {
                call.test = call.test.wrapping_sub(space.routines.address());
            }
        }
        heritage
    }
}
