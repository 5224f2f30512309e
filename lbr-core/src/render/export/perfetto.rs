//! Chrome's trace JSON: each stack as nested calls, one after another on its thread's track.

use std::io::{self, Write};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::stacks::Stack;
use super::{Exported, StackWriter};
use crate::analysis::kind_of;
use crate::analysis::thunks::Thunks;
use crate::format::Origin;
use crate::model::{Branch, BranchKind, Place, ThreadId};
use crate::symbols::Symbolizer;

const SCALE: &str =
    "1 us on the timeline is 1 cycle where hardware counted cycles, and otherwise 1 taken branch";
/// The room between two stacks. The real time between them is not to scale.
const SPACE: u64 = 4;

pub(super) struct Perfetto<'a> {
    symbols: &'a Symbolizer,
    thunks: Thunks,
    /// Where each thread's next stack starts.
    clocks: HashMap<ThreadId, u64>,
    stacks: u64,
    events: u64,
}

/// The part of one call that a stack shows.
struct Slice {
    function: Name,
    start: u64,
    end: u64,
    /// Lower is further out. Callers that appear only when they are returned to go below 0.
    depth: i64,
}

#[derive(Clone, PartialEq)]
struct Name {
    entry: Option<Place>,
    text: Arc<str>,
}

impl<'a> Perfetto<'a> {
    pub(super) fn new(symbols: &'a Symbolizer) -> Self {
        Self {
            symbols,
            thunks: Thunks::new(symbols),
            clocks: HashMap::default(),
            stacks: 0,
            events: 0,
        }
    }

    fn put(&mut self, thread: ThreadId, mut event: Value, out: &mut dyn Write) -> io::Result<()> {
        (event["pid"], event["tid"]) = (thread.pid.into(), thread.tid.into());
        let before = if self.events == 0 {
            "{\"traceEvents\":["
        } else {
            ","
        };
        self.events += 1;
        write!(out, "{before}\n{event}")
    }

    fn name(&self, place: Place) -> Name {
        match self.symbols.function_at(place) {
            Some(function) => Name {
                entry: Some(function.entry),
                text: function.name.clone(),
            },
            None => Name {
                entry: None,
                text: self.symbols.modules().get(place.module).name().into(),
            },
        }
    }

    /// The calls in branches that have no gap between them. `times` has the start, each branch, and
    /// the end.
    fn slices(&self, branches: &[Branch], times: &[u64]) -> Vec<Slice> {
        let (start, end) = (times[0], times[times.len() - 1]);
        let mut open = vec![Slice {
            function: self.name(branches[0].from.place),
            start,
            end,
            depth: 0,
        }];
        let mut done = Vec::new();
        for (branch, &now) in branches.iter().zip(&times[1..]) {
            let (function, kind) = (
                self.name(branch.to.place),
                kind_of(&branch.edge(), self.symbols),
            );
            let (top, depth) = (open.len() - 1, open[open.len() - 1].depth);
            let (stays, at_entry) = (
                function == open[top].function,
                function.entry == Some(branch.to.place),
            );
            let caller = open[..top]
                .iter()
                .rposition(|slice| slice.function == function)
                .filter(|_| !at_entry);
            let is_jump = matches!(
                kind,
                BranchKind::Cond | BranchKind::Jump | BranchKind::IndirectJump
            );
            let enters = kind.is_call()
                || !stays
                    && !is_jump
                    && kind != BranchKind::Ret
                    && caller.is_none()
                    && (at_entry || kind != BranchKind::Unknown);
            let (kept, opened) = match caller {
                _ if enters => (top + 1, Some((now, depth + 1))),
                _ if stays && kind != BranchKind::Ret => continue,
                Some(caller) => (caller + 1, None),
                // A tail call, or a return to a caller that had made one.
                None if is_jump || top > 0 => (top, Some((now, depth))),
                None => (0, Some((start, depth - 1))),
            };
            done.extend(open.drain(kept..).map(|slice| Slice { end: now, ..slice }));
            open.extend(opened.map(|(start, depth)| Slice {
                function,
                start,
                end,
                depth,
            }));
        }
        done.extend(open);
        done.sort_by_key(|slice| (slice.start, slice.depth));
        done
    }
}

impl StackWriter for Perfetto<'_> {
    fn add(&mut self, stack: &Stack<'_>, out: &mut dyn Write) -> io::Result<()> {
        let folded = self.thunks.fold(stack.branches, &[]);
        let branches = folded
            .as_ref()
            .map_or(stack.branches, |folded| &folded.branches);
        let stack = &Stack { branches, ..*stack };
        self.stacks += 1;
        let thread = stack.thread.unwrap_or(ThreadId { pid: 1, tid: 1 });
        let is_timed = stack.branches.iter().any(|branch| branch.cycles.is_some());
        let unit = if is_timed {
            "1 us = 1 cycle"
        } else {
            "1 us = 1 branch"
        };
        if !self.clocks.contains_key(&thread) {
            let name = format!("{} ({unit})", stack.comm.map_or("thread", |comm| comm));
            self.put(
                thread,
                json!({"ph": "M", "name": "thread_name", "args": {"name": name}}),
                out,
            )?;
        }
        let ticks = |branch: &Branch| branch.cycles.map_or(1, |cycles| u64::from(cycles).max(1));
        let pieces = || {
            stack
                .branches
                .chunk_by(|_, next| !next.gap_before || stack.filtered)
        };
        let length = stack.branches.iter().map(ticks).sum::<u64>() + pieces().count() as u64;
        let clock = self.clocks.entry(thread).or_insert(0);
        let mut now = std::mem::replace(clock, *clock + length + SPACE);

        let title = match stack.snapshot {
            Some(snapshot) => {
                format!(
                    "{}, hit {}",
                    snapshot.trigger.as_deref().unwrap_or("snapshot"),
                    snapshot.hit
                )
            }
            None if stack.times > 1 => format!("sample {} x{}", self.stacks, stack.times),
            None => format!("sample {}", self.stacks),
        };
        let args = json!({"scale": unit, "time_ns": stack.time_ns.map(|time| time.to_string()), "cpu": stack.cpu});
        self.put(
            thread,
            json!({"ph": "X", "cat": "stack", "name": title, "ts": now, "dur": length, "args": args}),
            out,
        )?;
        for piece in pieces() {
            let mut times = vec![now];
            for ticks in piece.iter().map(ticks).chain([1]) {
                now += ticks;
                times.push(now);
            }
            for Slice {
                function,
                start,
                end,
                ..
            } in self.slices(piece, &times)
            {
                self.put(thread, json!({"ph": "X", "cat": "call", "name": &*function.text, "ts": start, "dur": end - start}), out)?;
            }
            for (branch, time) in piece.iter().zip(&times[1..]) {
                let [from, to] =
                    [branch.from, branch.to].map(|end| format!("{:#}", self.symbols.locate(end)));
                let args = json!({"from": from, "to": to, "cycles": branch.cycles, "mispredicted": branch.mispredicted});
                let name = kind_of(&branch.edge(), self.symbols).name();
                self.put(
                    thread,
                    json!({"ph": "i", "s": "t", "cat": "branch", "name": name, "ts": time, "args": args}),
                    out,
                )?;
            }
        }
        Ok(())
    }

    fn finish(
        &mut self,
        _: &Origin,
        out: &mut dyn Write,
        exported: &mut Exported,
    ) -> io::Result<()> {
        exported.notes.push(SCALE.into());
        writeln!(out, "\n],\"otherData\":{}}}", json!({"time_scale": SCALE}))
    }
}
