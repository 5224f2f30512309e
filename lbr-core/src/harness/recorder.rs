use super::closure::{Frame, body};
use super::{RunProfile, Trace};
use crate::Result;
use crate::capture::software::in_process::{Keep, Recorded, Session, stop_marker};
use crate::capture::software::{DEFAULT_DEPTH, check_depth};
use crate::model::{BranchKind, Engine, KindSet};

const DEFAULT_ROUTE_LIMIT: usize = 1 << 25;

/// Traces closures on the calling thread, with settings that a [`RecorderBuilder`] chose.
///
/// ```
/// use lbr_core::model::BranchKind;
///
/// let mut recorder = lbr_core::Recorder::builder().depth(4).filter([BranchKind::Ret]).build()?;
/// let (text, trace) = recorder.capture(|| format!("{:>8.3}", std::hint::black_box(0.5)))?;
/// assert_eq!(text, "   0.500");
/// assert!(trace.branches().iter().all(|branch| branch.kind == BranchKind::Ret));
/// # Ok::<(), lbr_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Recorder {
    depth: usize,
    filter: KindSet,
    route_limit: usize,
}

/// The settings of a [`Recorder`].
#[derive(Debug, Clone)]
#[must_use]
pub struct RecorderBuilder {
    depth: Option<usize>,
    filter: KindSet,
    route_limit: usize,
}

impl RecorderBuilder {
    /// How many branches a [`Trace`] keeps: 32 by default, and up to 65536 in software.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// Keeps only these kinds of branch.
    pub fn filter(self, kinds: impl IntoIterator<Item = BranchKind>) -> Self {
        Self { filter: kinds.into_iter().collect(), ..self }
    }

    /// Up to how many branches a [`RunProfile`] also keeps their order, at 12 bytes each: 2^25 by default.
    ///
    /// Counts are exact however long the run, but [`same_path`](RunProfile::same_path) and histograms of trip
    /// counts need the order.
    pub fn route_limit(self, branches: usize) -> Self {
        Self { route_limit: branches, ..self }
    }

    /// Makes the recorder.
    ///
    /// # Errors
    /// If the engine cannot do what was asked.
    pub fn build(self) -> Result<Recorder> {
        let depth = check_depth(self.depth.unwrap_or(DEFAULT_DEPTH))?;
        Ok(Recorder { depth, filter: self.filter, route_limit: self.route_limit })
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self { depth: DEFAULT_DEPTH, filter: KindSet::ALL, route_limit: DEFAULT_ROUTE_LIMIT }
    }
}

impl Recorder {
    /// A recorder with the software engine, a depth of 32 and no filter.
    ///
    /// # Errors
    /// As [`RecorderBuilder::build`].
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the settings of [`new`](Self::new).
    pub fn builder() -> RecorderBuilder {
        RecorderBuilder { depth: None, filter: KindSet::ALL, route_limit: DEFAULT_ROUTE_LIMIT }
    }

    /// Runs `closure` once, and returns its value and its last branches.
    ///
    /// # Errors
    /// Inside another capture on this thread, or if the closure does something that the engine cannot follow.
    pub fn capture<T>(&mut self, closure: impl FnOnce() -> T) -> Result<(T, Trace)> {
        let (depth, filter) = (self.depth, self.filter);
        in_software(Keep::Last { depth, filter }, closure, |recorded, own| {
            let first = recorded.has_start().then(|| recorded.get(own.start.saturating_sub(1)).to.place);
            let (branches, is_truncated) = recorded.last(own, depth, filter);
            Trace::new(Engine::Software, branches, first.filter(|_| !is_truncated), filter)
        })
    }

    /// Runs `closure` once, and returns its value and the exact counts of all its branches.
    ///
    /// # Errors
    /// As [`capture`](Self::capture).
    pub fn profile<T>(&mut self, closure: impl FnOnce() -> T) -> Result<(T, RunProfile)> {
        let keep = Keep::Counts { route_limit: self.route_limit };
        let (value, whole) = in_software(keep, closure, |recorded, own| recorded.whole(own, self.filter))?;
        Ok((value, RunProfile::exact(whole, self.filter)?))
    }
}

/// Traces `closure`, and gives `collect` what was recorded and which of that is the closure's own.
fn in_software<T, F: FnOnce() -> T, R>(
    keep: Keep,
    closure: F,
    collect: impl FnOnce(Recorded<'_>, std::ops::Range<usize>) -> R,
) -> Result<(T, R)> {
    let frame = Frame::of::<F>()?;
    let mut session = Session::begin(keep)?;
    // SAFETY: the session is this thread's, and has not been started.
    let value = unsafe { body(session.start_marker(), stop_marker, closure) };
    let recorded = session.finish()?;
    let own = frame.own(recorded.len(), recorded.has_start(), |index| recorded.get(index));
    Ok((value, collect(recorded, own)))
}
