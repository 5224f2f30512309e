//! Asking an ifunc's resolver which implementation it picks, by running it in a stopped thread.

use std::io;

use crate::capture::process::{Memory, Status, Tracee};

/// The resolver returns here. Nothing is fetched from it, because the single step ends first.
const RETURN_ADDRESS: u64 = 0x10;
/// Below the red zone of whatever the thread was running.
const STACK_MARGIN: u64 = 256;
const MOST_STEPS: usize = 100_000;

pub(super) enum Answer {
    Function(u64),
    /// The resolver faulted, or did not finish.
    None,
    /// Something else happened to the thread, which the tracer must deal with.
    Interrupted(Status),
}

/// Leaves the thread stopped, with its registers and signal mask as they were.
pub(super) fn ask(thread: Tracee, resolver: u64) -> io::Result<Answer> {
    let (saved, vectors, mask) = (thread.registers()?, thread.vector_state()?, thread.signal_mask()?);
    let mut call = saved;
    // With no system call number, the kernel does not try to restart one at the resolver.
    (call.rip, call.rsp, call.orig_rax) = (resolver, ((saved.rsp - STACK_MARGIN) & !15) - 8, u64::MAX);
    Memory::open(thread.0)?.write(call.rsp, &RETURN_ADDRESS.to_ne_bytes())?;
    // The kernel would reset the handler of a blocked signal that a step or a fault raises.
    let synchronous = [libc::SIGTRAP, libc::SIGSEGV].iter().fold(0, |set, signal| set | 1 << (signal - 1));
    thread.set_signal_mask(!synchronous)?;
    let answer = thread.set_registers(&call).and_then(|()| step_to_return(thread));
    if !matches!(answer, Ok(Answer::Interrupted(Status::Ended(_)))) {
        thread.set_registers(&saved)?;
        thread.set_vector_state(&vectors)?;
        thread.set_signal_mask(mask)?;
    }
    answer
}

fn step_to_return(thread: Tracee) -> io::Result<Answer> {
    for _ in 0..MOST_STEPS {
        thread.step(0)?;
        match thread.wait()? {
            Status::Signal(libc::SIGTRAP) => {}
            Status::Signal(libc::SIGSEGV) => break,
            other => return Ok(Answer::Interrupted(other)),
        }
        let registers = thread.registers()?;
        if registers.rip == RETURN_ADDRESS {
            return Ok(Answer::Function(registers.rax));
        }
    }
    Ok(Answer::None)
}
