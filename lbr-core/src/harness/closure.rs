//! Running a closure between two markers, and telling its branches from those of getting there.

use std::cell::Cell;
use std::ops::Range;

use crate::Result;
use crate::engine::software::in_process::{MarkerFn, Retention, SoftwareCapture, stop_marker};
use crate::model::{Branch, BranchKind, KindSet};

/// Calls `start`, the closure and `stop`. With optimisation the closure is inlined, and listings
/// show this name.
///
/// The markers get pointers to the closure and its value, so that none of its work can move outside
/// them.
///
/// # Safety
/// The markers must be safe to call here.
#[inline(never)]
pub(super) unsafe fn body<T, F: FnOnce() -> T>(
    start: MarkerFn,
    stop: MarkerFn,
    mut closure: F,
) -> T {
    // SAFETY: passed on to the caller.
    unsafe { start(&raw mut closure as *mut ()) };
    let mut value = closure();
    // SAFETY: likewise.
    unsafe { stop(&raw mut value as *mut ()) };
    value
}

/// What surrounds a closure's own branches.
#[derive(Debug, Clone, Copy)]
pub(super) struct Frame {
    /// The closure's crate is unoptimised, so [`body`] calls it.
    is_called: bool,
}

impl Frame {
    /// Finds out by tracing an empty closure, which is compiled along with `F` because it is
    /// generic in it.
    pub(super) fn of<F>() -> Result<Self> {
        thread_local! {
            static KNOWN: [Cell<(usize, bool)>; 16] = const { [const { Cell::new((0, false)) }; 16] };
        }
        let key = Self::measure::<F> as fn() -> Result<Self> as usize;
        let slot = key / 16 % 16;
        if let (known, is_called) = KNOWN.with(|known| known[slot].get())
            && known == key
        {
            return Ok(Self { is_called });
        }
        Self::measure::<F>()
            .inspect(|frame| KNOWN.with(|known| known[slot].set((key, frame.is_called))))
    }

    #[expect(
        clippy::extra_unused_type_parameters,
        reason = "it puts the closure in the caller's crate"
    )]
    fn measure<F>() -> Result<Self> {
        let mut session = SoftwareCapture::begin(Retention::Last {
            depth: 1,
            filter: KindSet::ALL,
        })?;
        // SAFETY: the session is this thread's, and has not been started.
        unsafe { body(session.start_marker(), stop_marker, || ()) };
        Ok(Self {
            is_called: session.finish()?.len() > 2,
        })
    }

    /// The closure's own among the `branches` of a sample, which may have been taken before the
    /// closure ended.
    pub(super) fn own_so_far(
        self,
        branches: &[Branch],
        has_start: bool,
        has_stop: bool,
    ) -> Range<usize> {
        if has_stop {
            return self.own(branches.len(), has_start, |index| branches[index]);
        }
        let way_in = if has_start {
            1 + usize::from(self.is_called)
        } else {
            0
        };
        way_in.min(branches.len())..branches.len()
    }

    /// The closure's own among `len` branches. The last is the call of the stop marker and, with
    /// `has_start`, the first is the return from the start marker.
    pub(super) fn own(
        self,
        len: usize,
        has_start: bool,
        get: impl Fn(usize) -> Branch,
    ) -> Range<usize> {
        let mut own = usize::from(has_start)..len.saturating_sub(1);
        if !self.is_called {
            return own.start.min(own.end)..own.end;
        }
        // A function, or a closure that could be called again, is called through a shim of the
        // compiler's.
        for _ in 0..2 {
            let Some(ret) = own.rfind(|&index| get(index).kind == BranchKind::Ret) else {
                break;
            };
            if has_start {
                own.find(|&index| get(index).kind == BranchKind::Call);
            }
            let function = super::symbols().function_at(get(ret).from.place);
            if !function.is_some_and(|function| {
                function.name.contains("FnOnce") && function.name.contains("::call_once")
            }) {
                break;
            }
        }
        own.start.min(own.end)..own.end
    }
}
