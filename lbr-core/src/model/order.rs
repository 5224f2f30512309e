//! When a thread did each thing, in memory that follows the size of its code.

use super::{Edge, Place, ThreadId};

/// When one thread first and last took each way through its code.
///
/// Time counts taken branches from the thread's start. It does not compare
/// between threads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Order {
    /// The thread.
    pub thread: ThreadId,
    /// It goes on to the thread's end. Otherwise it is of the thread's beginning, or of nothing.
    pub is_complete: bool,
    /// In order of first time. In a complete order, the last is where the thread ended.
    pub stretches: Vec<Stretch>,
    /// The tree of the calls that stretches lie in. A caller comes before what it calls.
    ///
    /// Calls that a `longjmp` or an exception left count as open until an outer one returns.
    pub calls: Vec<CallFrame>,
}

/// A taken branch, and the code that ran straight on from its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stretch {
    /// The branch.
    pub edge: Edge,
    /// The next branch that was taken, where that is known. All conditionals before it fell through.
    pub until: Option<Place>,
    /// When it first ran.
    pub first: u64,
    /// When it last did.
    pub last: u64,
    /// The innermost call that it first ran in, as an index into [`Order::calls`].
    pub call: Option<u32>,
}

/// A call that had not returned yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallFrame {
    /// From the call instruction to the function.
    pub edge: Edge,
    /// The call that it was made in, as an index into [`Order::calls`].
    pub caller: Option<u32>,
}
