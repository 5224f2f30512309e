//! How threads come under the engine: by `exec`, by `clone` or `fork`, or by being attached to.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use super::super::area::Hit;
use super::super::translator::{Boundary, Position};
use super::Tracer;
use super::remote::{Fallible, Fault, Remote, with_gprs};
use super::space::Space;
use super::syscalls::{clone_flags, next_instruction, undo_spurious_eintr};
use super::thread::{Phase, SpaceId, Thread};
use super::trail::Trail;
use crate::capture::process::{ProcStatus, Registers, Status, Tracee, auxiliary_value};
use crate::model::{Branch, Place};
use crate::{Error, ErrorKind};

const USER_CS_64: u64 = 0x33;

/// What a new thread starts with.
#[derive(Default)]
struct Heritage {
    /// The address space that it shares; otherwise it gets a new one.
    space: Option<SpaceId>,
    ignores_sigtrap: Rc<Cell<bool>>,
    branches: Vec<Branch>,
    /// With the address of their `test` relative to the routines.
    open_calls: Vec<Hit>,
    chosen: Vec<(Place, usize)>,
    origin: Origin,
    keeps_rseq: bool,
    must_leave: bool,
}

#[derive(Default, PartialEq)]
enum Origin {
    #[default]
    Spawned,
    Exec,
    Attached,
}

impl Tracer<'_> {
    /// A thread has a new program, under the id of its process.
    pub(super) fn on_exec(&mut self, tracee: Tracee) -> Fallible {
        let former = tracee.event_message()? as i32;
        let was_traced = self.threads.get(&former).map(|thread| thread.ignores_sigtrap.get());
        self.arriving.remove(&former);
        self.remove_thread(former);
        self.remove_thread(tracee.0);
        let ignored =
            was_traced.unwrap_or_else(|| ProcStatus::of(tracee.0).has_signal("SigIgn", libc::SIGTRAP));
        let mut remote = Remote::new(tracee.0, tracee);
        // The result of `execve` has yet to be stored in the registers.
        let registers = remote.run_to_syscall().and_then(|()| Ok(tracee.registers()?));
        self.unhandled.extend(remote.unhandled.take().map(|status| (tracee, status)));
        let mut heritage = Heritage {
            ignores_sigtrap: Rc::new(ignored.into()),
            origin: Origin::Exec,
            ..Heritage::default()
        };
        let registers = registers?;
        if let Err(error) = check_program(tracee.0, &registers) {
            self.session.output.failure.get_or_insert(error);
            heritage.must_leave = true;
            if self.is_launching {
                // SAFETY: our own child, which has not run an instruction of the program.
                unsafe { libc::kill(tracee.0, libc::SIGKILL) };
            }
        } else if lost_setuid(tracee.0) {
            self.session
                .output
                .warn("a setuid program runs without its privilege while it is traced".to_owned());
        }
        self.is_launching = false;
        self.adopt(remote, registers, heritage)
    }

    /// A thread that we have attached to is at its first stop.
    pub(super) fn on_attached(&mut self, tracee: Tracee) -> Fallible {
        let (status, mut registers) = (ProcStatus::of(tracee.0), tracee.registers()?);
        let pid = status.field("Tgid").and_then(|pid| pid.parse().ok()).unwrap_or(tracee.0);
        undo_spurious_eintr(&mut registers);
        let mut heritage = Heritage { origin: Origin::Attached, keeps_rseq: true, ..Heritage::default() };
        match self.threads.values().find(|thread| thread.remote.id.pid == pid as u32) {
            Some(sibling) => {
                (heritage.space, heritage.ignores_sigtrap) =
                    (Some(sibling.space), sibling.ignores_sigtrap.clone())
            }
            None => heritage.ignores_sigtrap.set(status.has_signal("SigIgn", libc::SIGTRAP)),
        }
        let is_first = heritage.space.is_none();
        if let Err(error) = check_program(tracee.0, &registers)
            .and_then(|()| super::attach::check(tracee.0, &status, &registers, is_first))
        {
            self.session.output.fail(error);
        }
        self.adopt(Remote::new(pid, tracee), registers, heritage)
    }

    /// A thread in the cache has made a thread or a process. Both are stopped.
    pub(super) fn on_spawned(&mut self, parent: Tracee) -> Fallible {
        let child = Tracee(parent.event_message()? as i32);
        let first_stop = self.newborn.remove(&child.0).map_or_else(|| child.wait(), Ok);
        let taken = match first_stop {
            Ok(status @ (Status::Interrupted | Status::GroupStop)) => self.take_child(parent, child, status),
            Ok(status) => {
                self.unhandled.push_back((child, status));
                Ok(())
            }
            Err(_) => Ok(()),
        };
        self.with_thread(parent.0, |stopped| stopped.resume(0)).and(taken)
    }

    fn take_child(&mut self, parent: Tracee, child: Tracee, status: Status) -> Fallible {
        let Some(thread) = self.threads.get_mut(&parent.0) else { return Ok(()) };
        let (space, session) = (&self.spaces[&thread.space], &mut self.session);
        let mut registers = child.registers()?;
        let flags = clone_flags(&registers, |address| space.process.memory.read_word(address).unwrap_or(0));
        let shares = |flag: i32| flags & flag as u64 != 0;
        if let Some(Position::At(at)) = space.translator.position(registers.rip) {
            with_gprs(&mut registers, |gprs| at.restore(gprs, &mut thread.area));
            (registers.rip, registers.gs_base) = (at.pc, 0);
        }
        let mut remote = Remote::new(
            if shares(libc::CLONE_THREAD) { thread.remote.id.pid as i32 } else { child.0 },
            child,
        );
        remote.owed_stop = status == Status::GroupStop;
        let mut heritage = Heritage { must_leave: space.is_leaving, ..Heritage::default() };
        match shares(libc::CLONE_SIGHAND) {
            true => heritage.ignores_sigtrap = thread.ignores_sigtrap.clone(),
            false => heritage.ignores_sigtrap.set(thread.ignores_sigtrap.get()),
        }
        if !shares(libc::CLONE_THREAD) {
            thread.trail.drain(session, space, &mut thread.area, None);
            thread.trail.history(session, space, &mut thread.area, &mut heritage.branches);
        }
        if shares(libc::CLONE_VM) {
            heritage.space = Some(thread.space);
        } else {
            // Shared memory is not copied by `fork`, so the child gets a cache of its own, which starts empty.
            heritage.chosen.clone_from(&space.chosen);
            heritage.keeps_rseq = space.rseq_calls.is_none();
            heritage.open_calls = thread.area.open_calls();
            heritage
                .open_calls
                .iter_mut()
                .for_each(|call| call.test = call.test.wrapping_sub(space.routines.address()));
            let detached = space.process.detach_all(&mut remote);
            self.unhandled.extend(remote.unhandled.take().map(|status| (child, status)));
            detached?;
        }
        self.adopt(remote, registers, heritage)
    }

    /// Starts tracing a stopped thread, whose program has these registers, or else lets it go.
    fn adopt(&mut self, mut remote: Remote, registers: Registers, heritage: Heritage) -> Fallible {
        let tracee = remote.tracee;
        self.arriving.remove(&tracee.0);
        if !self.session.output.is_over && !heritage.must_leave {
            let prepared = self.prepare(&mut remote, &registers, &heritage);
            self.unhandled.extend(remote.unhandled.take().map(|status| (tracee, status)));
            match prepared {
                Ok((space, area, first)) => {
                    let thread = Thread {
                        trail: Trail::new(&self.session, remote.id, first, heritage.branches),
                        remote,
                        space,
                        area,
                        phase: Phase::Running,
                        out: Some(Boundary::plain(registers.rip)),
                        recalled: false,
                        ignores_sigtrap: heritage.ignores_sigtrap,
                        probed_frames: Vec::new(),
                    };
                    self.threads.insert(tracee.0, thread);
                    return self.with_thread(tracee.0, |stopped| stopped.enter(registers));
                }
                Err(Fault::Failed(error)) => self.session.output.fail(error),
                Err(gone) => return Err(gone),
            }
        }
        tracee.set_registers(&registers)?;
        Ok(tracee.detach(0)?)
    }

    fn prepare(
        &mut self,
        remote: &mut Remote,
        registers: &Registers,
        heritage: &Heritage,
    ) -> Fallible<(SpaceId, super::super::area::Area, Place)> {
        let session = &mut self.session;
        let id = match heritage.space {
            Some(id) => id,
            None => {
                let mut space = Space::new(session, remote)?;
                space.chosen.clone_from(&heritage.chosen);
                space.rseq_calls.take_if(|_| heritage.keeps_rseq);
                space.find_new_code(session, remote)?;
                if heritage.origin == Origin::Attached {
                    space.resolve(session, remote, |_| true)?;
                }
                if heritage.origin == Origin::Exec {
                    space.entry = auxiliary_value(remote.tracee.0, libc::AT_ENTRY)
                        .filter(|&entry| entry != registers.rip);
                }
                if heritage.origin != Origin::Spawned && space.entry.is_none() {
                    session.program_loaded();
                }
                self.last_space += 1;
                self.spaces.insert(self.last_space, space);
                self.last_space
            }
        };
        let space = self.spaces.get_mut(&id).expect("a space lives while it has threads");
        let mut area = space.add_thread(session, remote)?;
        let relocate = |call: &Hit| Hit { test: call.test.wrapping_add(space.routines.address()), ..*call };
        area.set_open_calls(&heritage.open_calls.iter().map(relocate).collect::<Vec<_>>());
        let first = next_instruction(registers);
        Ok((id, area, space.locator.live_address(&space.regions, first).place))
    }
}

fn check_program(tid: i32, registers: &Registers) -> Result<(), Error> {
    if registers.cs == USER_CS_64 {
        return Ok(());
    }
    let program = std::fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
    Err(Error::new(
        ErrorKind::Unsupported,
        format!("{} is a 32-bit program, which lbr cannot trace", program.display()),
    )
    .with_remedy("build it for x86-64, without -m32"))
}

fn lost_setuid(pid: i32) -> bool {
    let owner = |path: String| std::fs::metadata(path).ok();
    let (program, process) = (owner(format!("/proc/{pid}/exe")), owner(format!("/proc/{pid}")));
    program.zip(process).is_some_and(|(program, process)| {
        program.mode() & libc::S_ISUID != 0 && program.uid() != process.uid()
    })
}
