//! What is captured at one hit of a trigger.

use std::sync::Arc;

use super::{
    Address, AddressSpace, Branch, Edge, Engine, Removed, RuntimeAddress, ThreadId, Value,
};

/// The branches that led to one hit of a trigger.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// What recorded it.
    pub engine: Engine,
    /// The function or place that was hit, where known.
    pub trigger: Option<Arc<str>>,
    /// Its number, from 1, across all triggers and threads.
    pub hit: u64,
    /// When, by `CLOCK_MONOTONIC`.
    pub time_ns: Option<u64>,
    /// The thread's name.
    pub comm: Option<Arc<str>>,
    /// The thread.
    pub thread: Option<ThreadId>,
    /// The CPU.
    pub cpu: Option<u32>,
    /// What is known of the call that was hit.
    pub call: Call,
    /// The fatal signal, where that was the trigger.
    pub crash: Option<Crash>,
    /// The call stack, innermost first: the hit itself, then return addresses.
    pub stack: Option<Arc<[Address]>>,
    /// What an engine copied for unwinding, which turns it into more frames of `stack`.
    pub stack_copy: Option<Arc<StackCopy>>,
    /// Only some kinds were kept, so code did not run straight between two entries.
    pub filtered: bool,
    /// Oldest first.
    pub branches: Vec<Branch>,
    /// What cleaning took out, oldest first.
    pub removed: Vec<Removed>,
}

impl Snapshot {
    /// A snapshot of which only the number is known yet.
    pub fn new(engine: Engine, hit: u64) -> Self {
        Self {
            engine,
            trigger: None,
            hit,
            time_ns: None,
            comm: None,
            thread: None,
            cpu: None,
            call: Call::default(),
            crash: None,
            stack: None,
            stack_copy: None,
            filtered: false,
            branches: Vec::new(),
            removed: Vec::new(),
        }
    }
}

/// What is known of one call of a function.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// Its integer arguments, as they were on entry.
    pub args: Option<Vec<Value>>,
    /// What it returned.
    pub ret: Option<Value>,
    /// How long it took; with the software engine, under translation.
    pub duration_ns: Option<u64>,
    /// Its return address.
    pub caller: Option<Address>,
    /// The function's own branches from entry to return, without its callees' and with loops
    /// erased.
    pub route: Option<Vec<Edge>>,
}

impl Call {
    /// Whether the snapshot was taken when the call returned.
    pub fn has_returned(&self) -> bool {
        self.ret.is_some() || self.duration_ns.is_some()
    }
}

/// The signal that killed a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Crash {
    /// The signal's number.
    pub signal: i32,
    /// The instruction at which it arrived.
    pub at: Address,
    /// The address whose use faulted, where the CPU reports one.
    pub fault_address: Option<RuntimeAddress>,
}

impl Crash {
    /// `signal` arrived at `at`.
    pub fn new(signal: i32, at: Address, fault_address: Option<RuntimeAddress>) -> Self {
        Self {
            signal,
            at,
            fault_address,
        }
    }

    /// The signal's name on x86-64 Linux, such as `SIGSEGV`.
    pub fn signal_name(&self) -> String {
        // Recordings open on other systems too, whose own numbers differ.
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
                             STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH \
                             IO PWR SYS";
        for (name, number) in NAMES.split(' ').zip(1..) {
            if number == self.signal {
                return format!("SIG{name}");
            }
        }
        format!("signal {}", self.signal)
    }
}

/// The top of a user stack, with what is needed to unwind it later.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StackCopy {
    /// The instruction pointer.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer.
    pub bp: u64,
    /// Memory from `sp` upwards.
    pub bytes: Vec<u8>,
    /// The process's code mappings.
    pub space: Arc<AddressSpace>,
}
