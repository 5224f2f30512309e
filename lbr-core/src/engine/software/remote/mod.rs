//! What it takes to run translated code in another process, through ptrace.
//!
//! | Module | Holds |
//! |---|---|
//! | [`process`] | A process's memory and sandbox, and the calls that it makes for us |
//! | [`holdup`] | Why the work on a stopped thread is unfinished |
//! | [`output`] | The sink, and how the capture stands |
//! | [`abi`] | Conventions of x86-64 Linux |
//! | [`x87`] | Hiding the cache's addresses from a thread's x87 state |
//! | [`arena_size`] | How much memory the code cache takes at a time |

pub(super) mod abi;
pub(super) mod arena_size;
pub(super) mod holdup;
pub(super) mod output;
pub(super) mod process;
pub(super) mod x87;
