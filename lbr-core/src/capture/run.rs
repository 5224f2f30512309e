//! What both engines share: the choice between them, the time limit, and keeping the last hits.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Hits, Mode, Outcome, Request, Triggers, choice, hardware, process, software};
use crate::Result;
use crate::model::{Event, Modules, Sink, Snapshot};

/// Traces the request's target, sending what it captures to `sink`.
///
/// A [`Mode::Snap`] needs `triggers`, unless it only waits for a crash. The call returns when the capture
/// is over, which may be before a launched command ends: finish the output, then call [`Outcome::wait`].
///
/// # Errors
/// If the capture could not start. Later failures come from [`Outcome::wait`], so that nothing captured is lost.
pub fn run(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    let keep = match &request.mode {
        Mode::Snap(snap) if let Hits::Last(keep) = snap.hits => Some(keep),
        _ => None,
    };
    let mut sink = KeepLast { sink, keep, kept: BTreeMap::new() };
    let deadline = request.duration.and_then(|duration| Instant::now().checked_add(duration));
    let mut timed_out = false;
    let should_stop = || {
        if !request.stop.is_requested() && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            timed_out = true;
            request.stop.request();
        }
        request.stop.is_requested()
    };
    let outcome =
        process::with_waker_here(should_stop, || run_engine(request, triggers, modules, &mut sink))?;
    if timed_out {
        outcome.signal_command(libc::SIGTERM);
    }
    Ok(outcome.with_deadline(deadline.filter(|_| !timed_out)).cut_short_by(sink.finish().err()))
}

/// An engine ends when `request.stop` is set, and may rely on its blocking calls being interrupted then.
fn run_engine(
    request: &Request,
    triggers: Option<&mut dyn Triggers>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Outcome> {
    match choice::choose(request, triggers.as_deref(), sink)? {
        Some(machine) => hardware::run(&machine, request, triggers, modules, sink),
        None => software::run(request, triggers, modules, sink),
    }
}

/// Holds snapshots back for [`Hits::Last`]. Engines may deliver them out of order.
struct KeepLast<'a> {
    sink: &'a mut dyn Sink,
    keep: Option<usize>,
    kept: BTreeMap<u64, Snapshot>,
}

impl KeepLast<'_> {
    fn finish(self) -> Result<()> {
        self.kept.values().try_for_each(|snapshot| self.sink.event(Event::Snapshot(snapshot)))
    }
}

impl Sink for KeepLast<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        let (Event::Snapshot(snapshot), Some(keep)) = (event, self.keep) else {
            return self.sink.event(event);
        };
        self.kept.insert(snapshot.hit, snapshot.clone());
        if self.kept.len() > keep {
            self.kept.pop_first();
        }
        Ok(())
    }
}
