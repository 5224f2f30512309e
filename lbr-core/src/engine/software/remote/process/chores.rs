//! Chores: the system calls and function calls that a process's threads make for the engine.
//!
//! One thread at a time does chores, and the others wait for their turn, so that none finds one
//! half done.

use std::io;

use super::{ChoreSequel, TracedProcess};
use crate::engine::software::remote::abi::all_arguments;
use crate::engine::software::remote::holdup::{Attempt, Holdup};
use crate::linux::follower::{Errand, ErrandEnd};

impl TracedProcess {
    /// Succeeds once no chore is left. Until then the thread does its own, or waits for another's.
    pub(crate) fn finish_chores(&self, tid: i32) -> Attempt {
        match self.chores.front() {
            None => Ok(()),
            Some(&(errand, _)) if self.worker == tid => Err(Holdup::Errand(errand)),
            Some(_) => Err(Holdup::Wait),
        }
    }

    /// Gives a system call to a thread that has [finished its chores](Self::finish_chores), or has
    /// some left. Returns false, and does nothing, if a seccomp filter forbids it.
    pub(crate) fn add_syscall(&mut self, tid: i32, number: i64, args: &[u64]) -> bool {
        self.add_syscall_with_sequel(tid, number, args, ChoreSequel::Nothing)
    }

    /// The same for a call whose result is needed.
    pub(super) fn add_syscall_with_sequel(
        &mut self,
        tid: i32,
        number: i64,
        args: &[u64],
        sequel: ChoreSequel,
    ) -> bool {
        if !self.filters.allow(number, args) {
            return false;
        }
        let errand = Errand::Syscall {
            at: self.syscall_at,
            number,
            args: all_arguments(args),
        };
        self.add_chore(tid, errand, sequel);
        true
    }

    /// Puts an errand before the chores that a thread has not begun yet.
    pub(crate) fn do_first(&mut self, tid: i32, errand: Errand) {
        self.worker = tid;
        self.chores.push_front((errand, ChoreSequel::Nothing));
    }

    pub(crate) fn has_chores(&self) -> bool {
        !self.chores.is_empty()
    }

    fn add_chore(&mut self, tid: i32, errand: Errand, sequel: ChoreSequel) {
        debug_assert!(self.chores.is_empty() || self.worker == tid);
        self.worker = tid;
        self.chores.push_back((errand, sequel));
    }

    /// The result of a function with no arguments, which is run natively; `None` if it did not
    /// return.
    pub(crate) fn call(&mut self, tid: i32, function: u64, stack_top: u64) -> Attempt<Option<u64>> {
        // The first attempt adds the chore and is held up by it. A later one finds the answer.
        loop {
            self.finish_chores(tid)?;
            if let Some((called, result)) = self.answer
                && called == function
            {
                self.answer = None;
                return Ok(result);
            }
            let errand = Errand::call(&self.memory, function, stack_top)?;
            self.add_chore(tid, errand, ChoreSequel::Answer { function });
        }
    }

    /// Takes the end of a thread's errand, if that was a chore.
    pub(crate) fn on_errand_end(&mut self, tid: i32, end: ErrandEnd) {
        if self.worker != tid {
            return;
        }
        let result = match end {
            ErrandEnd::Done(result) => Some(result),
            ErrandEnd::Failed => None,
        };
        match self.chores.pop_front() {
            None | Some((_, ChoreSequel::Nothing)) => {}
            Some((_, ChoreSequel::Map(underway))) => {
                self.go_on_mapping(tid, underway, syscall_result(result))
            }
            Some((_, ChoreSequel::Answer { function })) => self.answer = Some((function, result)),
        }
    }

    /// A thread has gone, and with it the need for its chores.
    pub(crate) fn drop_chores_of(&mut self, tid: i32) {
        if self.worker == tid {
            self.chores.clear();
        }
    }
}

/// What a system call came to. `rax` is `None` if it raised a signal instead.
fn syscall_result(rax: Option<u64>) -> io::Result<u64> {
    // From include/linux/err.h.
    const MAX_ERRNO: u64 = 4095;

    let Some(rax) = rax else {
        return Err(io::Error::other("the program's sandbox trapped the call"));
    };
    match rax.wrapping_neg() {
        errno @ 1..=MAX_ERRNO => Err(io::Error::from_raw_os_error(errno as i32)),
        _ => Ok(rax),
    }
}
