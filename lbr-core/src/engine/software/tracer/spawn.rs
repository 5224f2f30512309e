//! New threads and processes.
//!
//! A thread makes the system call natively, so its child is born with the program's own registers
//! and can always be let go. In `gs` the child finds a *ticket*, by which it claims its heritage.
//! So it needs no word from its parent, who may have been killed by then.

use std::collections::HashMap;

use libc::{CLONE_THREAD, CLONE_VM, SYS_clone, SYS_clone3, SYS_fork, SYS_vfork};

use super::halt::Attempt;
use super::rewriting::Writers;
use super::seccomp::Filters;
use super::segment::Footprint;
use super::syscalls::Pending;
use super::thread::{Phase, SpaceId, Stopped};
use crate::engine::software::area::ProbeHit;
use crate::linux::follower::Next;
use crate::linux::process::{ProcessMemory, Registers};
use crate::model::{Branch, Place};

pub(super) const SPAWNS: [i64; 4] = [SYS_clone, SYS_clone3, SYS_fork, SYS_vfork];
/// Tickets count up from here. The kernel takes only a user address as the base of `gs`.
const FIRST_TICKET: u64 = 0x6c62_7200_0000;

/// What a new thread starts with.
#[derive(Default)]
pub(super) struct Heritage {
    /// The address space of its parent.
    pub(super) parent: Option<SpaceId>,
    /// It shares that, and has no copy of it.
    pub(super) shares_memory: bool,
    /// The segments that such a copy holds.
    pub(super) footprints: Vec<Footprint>,
    pub(super) filters: Filters,
    pub(super) writers: Writers,
    pub(super) ignores_sigtrap: bool,
    pub(super) keeps_rseq: bool,
    pub(super) branches: Vec<Branch>,
    /// With the address of their `test` relative to the routines.
    pub(super) open_calls: Vec<ProbeHit>,
    pub(super) paused_ticks: u64,
    /// The functions that ifunc resolvers chose, each with its probe's id.
    pub(super) chosen: Vec<(Place, usize)>,
}

/// The heritage of each child that has not stopped yet.
#[derive(Default)]
pub(super) struct Tickets {
    issued: u64,
    unclaimed: HashMap<u64, Heritage>,
}

impl Tickets {
    fn issue(&mut self, heritage: Heritage) -> u64 {
        self.issued += 1;
        self.unclaimed.insert(FIRST_TICKET + self.issued, heritage);
        FIRST_TICKET + self.issued
    }

    pub(super) fn claim(&mut self, ticket: u64) -> Option<Heritage> {
        self.unclaimed.remove(&ticket)
    }
}

/// The flags of a call that makes a thread or a process, with the registers of the parent or of the
/// child.
pub(super) fn clone_flags(number: i64, registers: &Registers, memory: &ProcessMemory) -> u64 {
    match number {
        _ if number == SYS_clone => registers.rdi,
        _ if number == SYS_clone3 => memory.read_word(registers.rdi).unwrap_or(0),
        _ if number == SYS_vfork => CLONE_VM as u64,
        _ => 0,
    }
}

impl Stopped<'_, '_> {
    /// Has a thread that is out make the call that it stands before.
    pub(super) fn spawn(&mut self, flags: u64) -> Attempt<Next> {
        let heritage = self.heritage(flags);
        self.show_own_x87_pointer()?;
        let ticket = self.session.tickets.issue(heritage);
        self.thread.tracee.set_registers(&Registers {
            gs_base: ticket,
            ..self.thread.registers
        })?;
        self.thread.phase = Phase::EnteringSyscall(Pending::Spawn { ticket });
        self.start_clock_now();
        Ok(self.resume(0))
    }

    /// The child has its ticket, and the parent may be let go before it stops again.
    pub(super) fn on_spawned(&mut self) -> Attempt<Next> {
        let tracee = self.thread.tracee;
        tracee.set_registers(&Registers {
            gs_base: 0,
            ..tracee.registers()?
        })?;
        Ok(self.resume(0))
    }

    fn heritage(&mut self, flags: u64) -> Heritage {
        let (session, space, thread) = (&mut *self.session, &*self.space, &mut *self.thread);
        let mut heritage = Heritage {
            parent: Some(thread.space),
            shares_memory: flags & CLONE_VM as u64 != 0,
            footprints: space.process.footprints.clone(),
            filters: space.process.filters.clone(),
            writers: space.writers.clone(),
            ignores_sigtrap: session.ignoring_sigtrap.contains(&thread.id.pid),
            keeps_rseq: space.rseq_calls.is_none(),
            chosen: space.chosen.clone(),
            ..Heritage::default()
        };
        if flags & CLONE_THREAD as u64 == 0 {
            thread.trail.drain(session, space, &mut thread.area, None);
            thread
                .trail
                .history(session, space, &mut thread.area, &mut heritage.branches);
        }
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
