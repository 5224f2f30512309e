//! What both engines need to capture a closure on the calling thread.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::LazyLock;

use crate::model::Modules;
use crate::{Error, ErrorKind, Result};

/// A function that is called to start or to stop a capture. Each engine has its own pair.
///
/// The argument points to the closure or its value, so that the optimiser cannot move the closure's
/// work past the call.
pub(crate) type MarkerFn = unsafe extern "C" fn(*mut ());

/// The modules that every capture in this process refers to.
pub(crate) fn modules() -> &'static Modules {
    static MODULES: LazyLock<Modules> = LazyLock::new(Modules::default);
    &MODULES
}

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

/// Marks the calling thread as capturing, with either engine, until it is dropped.
pub(crate) struct CaptureGuard {
    /// It must be dropped on the thread that took it.
    _not_send: PhantomData<*const ()>,
}

impl CaptureGuard {
    pub(crate) fn take() -> Result<Self> {
        if IS_CAPTURING.replace(true) {
            return Err(
                Error::new(ErrorKind::Usage, "this thread is already inside a capture")
                    .with_remedy("capture in the outer closure or in the inner one, not in both"),
            );
        }
        Ok(Self {
            _not_send: PhantomData,
        })
    }
}

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        IS_CAPTURING.set(false);
    }
}
