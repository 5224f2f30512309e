use crate::model::{Event, ThreadId};

/// Which processes, threads and counters of a recording to look at. The default keeps everything.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Only this process.
    pub pid: Option<u32>,
    /// Only these threads, unless there are none.
    pub tids: Vec<u32>,
    /// Only samples of counters whose name holds this.
    pub event: Option<String>,
}

impl Selection {
    /// Whether it keeps everything.
    pub fn is_everything(&self) -> bool {
        self.keeps_thread(None) && self.event.is_none()
    }

    /// Whether `event` is kept. Trip counts belong to no thread, so choosing threads drops them.
    pub fn keeps(&self, event: &Event<'_>) -> bool {
        let (thread, counter) = match event {
            Event::Sample(sample) => (sample.thread, sample.event.as_deref()),
            Event::Snapshot(snapshot) => (snapshot.thread, None),
            Event::Counts(counts) => (Some(counts.thread), None),
            Event::Steps(steps) => (Some(steps.thread), None),
            Event::Trips(_) => (None, None),
            Event::Lost(_) | Event::Note(_) | Event::Warning(_) => return true,
        };
        self.keeps_thread(thread)
            && self.event.as_ref().is_none_or(|wanted| counter.is_some_and(|name| name.contains(wanted)))
    }

    fn keeps_thread(&self, thread: Option<ThreadId>) -> bool {
        self.pid.is_none_or(|pid| thread.is_some_and(|thread| thread.pid == pid))
            && (self.tids.is_empty() || thread.is_some_and(|thread| self.tids.contains(&thread.tid)))
    }
}
