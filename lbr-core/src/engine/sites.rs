//! How an engine learns where to take snapshots.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::Result;
use crate::model::{Condition, ModuleId, Place, Signature, Sink};

/// Tells an engine where to take snapshots, so that capture itself does no symbol work.
pub trait Triggers: Send {
    /// The sites in a module that a traced process has mapped. `file` opens it, even if its path no
    /// longer does.
    fn sites_in(&mut self, module: ModuleId, file: &Path, sink: &mut dyn Sink)
    -> Result<Vec<Site>>;

    /// A program and the libraries it links are loaded, so what is still missing can only come with
    /// `dlopen` or `exec`.
    fn program_loaded(&mut self, sink: &mut dyn Sink) -> Result<()>;

    /// Whether any trigger is in user code.
    fn wants_user_code(&self) -> bool;

    /// The triggers in the kernel.
    fn kernel_triggers(&self) -> &[KernelTrigger];

    /// The test that hits of a function with this signature must pass.
    fn condition(
        &mut self,
        name: &str,
        signature: Option<&Signature>,
        sink: &mut dyn Sink,
    ) -> Result<Option<Condition>>;
}

/// A trigger in the kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelTrigger {
    /// A function's name, or a glob.
    Function(String),
    /// A tracepoint.
    Tracepoint {
        /// Its group, such as `sched`.
        category: String,
        /// Its name, such as `sched_switch`.
        name: String,
    },
}

/// An instruction at which to take snapshots.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The instruction.
    pub place: Place,
    /// What snapshots call it.
    pub name: Arc<str>,
    /// What lies there.
    pub kind: SiteKind,
    /// The function's integer arguments and result, where debug information gives them.
    pub signature: Option<Signature>,
    /// The test that a hit must pass.
    pub condition: Option<Condition>,
    /// The offsets of the function's code, where they are known and its return is wanted. A route
    /// ends on leaving them.
    pub code: Vec<Range<u64>>,
    pub(crate) shape: Shape,
}

impl Site {
    /// A site with no signature and no condition.
    pub fn new(place: Place, name: impl Into<Arc<str>>, kind: SiteKind) -> Self {
        Self {
            place,
            name: name.into(),
            kind,
            signature: None,
            condition: None,
            code: Vec::new(),
            shape: Shape::default(),
        }
    }
}

/// What an engine must know of a function's code to count each call once. Branches are given by
/// their offsets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    /// Its direct jumps to its own entry: those of a loop, or of Go's retry on a larger stack.
    pub(crate) jumps_to_entry: Vec<u64>,
    /// For a function that runs on a goroutine's stack, its returns.
    pub(crate) moving_stack_returns: Option<Vec<u64>>,
}

/// What lies at a [`Site`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SiteKind {
    /// A function's first instruction: the arguments and the return address are where the ABI puts
    /// them.
    Entry,
    /// The resolver of an ifunc. The function that it returns is the one to arm.
    Resolver,
    /// Any other instruction: a source line, an offset or an inlined copy.
    Inside,
}
