//! The exports that are written stack by stack, and so keep the order of branches.

use std::io::{self, Write};
use std::sync::Arc;

use super::{Exported, empty_export, write_error};
use crate::base::counted;
use crate::format::Origin;
use crate::model::{Address, Branch, Event, Snapshot, ThreadId};
use crate::{Error, ErrorKind, Result};

/// Writes one format. An [`Error`] of its own goes inside the `io::Error`.
pub(super) trait StackWriter: Send {
    /// The stack has at least one branch.
    fn add(&mut self, stack: &ExportedStack<'_>, out: &mut dyn Write) -> io::Result<()>;

    /// At least one stack has been added.
    fn finish(
        &mut self,
        origin: &Origin,
        out: &mut dyn Write,
        exported: &mut Exported,
    ) -> io::Result<()>;
}

pub(super) struct StackExport<'a> {
    writer: Box<dyn StackWriter + 'a>,
    is_empty: bool,
}

impl<'a> StackExport<'a> {
    pub fn new(writer: Box<dyn StackWriter + 'a>) -> Self {
        Self {
            writer,
            is_empty: true,
        }
    }

    pub fn event(&mut self, event: Event<'_>, out: &mut dyn Write) -> Result<()> {
        if matches!(event, Event::Counts(_) | Event::SampledCounts(_)) {
            let cause = "this format needs snapshots or samples, \
                         and counts do not keep the order of branches";
            let remedy =
                "export a file from `lbr snap -o`, or choose bolt, callgrind, folded or pprof";
            return Err(Error::new(ErrorKind::Unsupported, cause).with_remedy(remedy));
        }

        if let Some(stack) = ExportedStack::of(event)
            && !stack.branches.is_empty()
        {
            self.writer.add(&stack, out).map_err(write_error)?;
            self.is_empty = false;
        }
        Ok(())
    }

    pub fn finish(mut self, origin: &Origin, out: &mut dyn Write) -> Result<Exported> {
        if self.is_empty {
            return Err(empty_export());
        }
        let mut exported = Exported::default();
        self.writer
            .finish(origin, out, &mut exported)
            .map_err(write_error)?;
        Ok(exported)
    }
}

/// A snapshot or a sample.
pub(super) struct ExportedStack<'a> {
    pub snapshot: Option<&'a Snapshot>,
    pub event: Option<&'a Arc<str>>,
    pub time_ns: Option<u64>,
    pub comm: Option<&'a Arc<str>>,
    pub thread: Option<ThreadId>,
    pub cpu: Option<u32>,
    /// Where it was taken, or else its newest branch's target.
    pub ip: Option<Address>,
    /// Its call stack, innermost first.
    pub calls: Option<&'a [Address]>,
    pub filtered: bool,
    pub branches: &'a [Branch],
    /// How many samples it stands for.
    pub times: u64,
}

impl<'a> ExportedStack<'a> {
    pub fn of(event: Event<'a>) -> Option<Self> {
        let stack = match event {
            Event::Sample(sample) => Self {
                snapshot: None,
                event: sample.event.as_ref(),
                time_ns: sample.time_ns,
                comm: sample.comm.as_ref(),
                thread: sample.thread,
                cpu: sample.cpu,
                ip: sample.ip,
                calls: sample.stack.as_deref(),
                filtered: sample.filtered,
                branches: &sample.branches,
                times: sample.times(),
            },
            Event::Snapshot(snapshot) => Self {
                snapshot: Some(snapshot),
                event: None,
                time_ns: snapshot.time_ns,
                comm: snapshot.comm.as_ref(),
                thread: snapshot.thread,
                cpu: snapshot.cpu,
                ip: match (snapshot.crash, &snapshot.stack) {
                    (Some(crash), _) => Some(crash.at),
                    (None, Some(calls)) => calls.first().copied(),
                    (None, None) => None,
                },
                calls: snapshot.stack.as_deref(),
                filtered: snapshot.filtered,
                branches: &snapshot.branches,
                times: 1,
            },
            _ => return None,
        };
        Some(Self {
            ip: stack.ip.or(stack.branches.last().map(|branch| branch.to)),
            ..stack
        })
    }

    /// Both ends of every branch, and then its `ip`.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        let ends = self
            .branches
            .iter()
            .flat_map(|branch| [branch.from, branch.to]);
        ends.chain(self.ip)
    }

    /// Its branches in pieces of at most `longest`, cut at gaps: perf has no mark for one, and
    /// readers would bridge it.
    pub fn pieces(&self, longest: usize) -> impl Iterator<Item = &'a [Branch]> + use<'a> {
        let filtered = self.filtered;
        self.branches
            .chunk_by(move |_, next| filtered || !next.gap_before)
            .flat_map(move |piece| piece.chunks(longest))
    }
}

pub(super) fn note_splits(splits: u64, exported: &mut Exported) {
    if splits > 0 {
        let more = counted(splits, "more sample", "more samples");
        exported.notes.push(format!(
            "stacks with gaps or too many entries were split, which gave {more}"
        ));
    }
}

pub(super) fn runtime(address: Address) -> io::Result<u64> {
    let Some(runtime) = address.runtime else {
        let cause = "perf's formats need run-time addresses, and this recording has none";
        let remedy = "export the original perf.data, or the output of `perf script -F brstack`";
        let error = Error::new(ErrorKind::Unsupported, cause).with_remedy(remedy);
        return Err(io::Error::other(error));
    };
    Ok(runtime.0)
}
