//! The lines of a listing that are not branches.

use std::collections::BTreeMap;
use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::{Colour, Style};
use crate::analysis::history::{BranchHistory, stack_id};
use crate::base::{counted, duration, safe};
use crate::model::{Address, Crash, Engine, Sample, Snapshot, ThreadId};
use crate::symbols::{Symbolizer, abbreviate};

const WIDEST_TITLE: usize = 80;
const WIDEST_FRAME: usize = 72;

/// `parse, hit 1`.
pub(super) fn snapshot_title(snapshot: &Snapshot) -> String {
    let hit = snapshot.hit;
    match &snapshot.trigger {
        Some(trigger) => format!("{}, hit {hit}", safe(&abbreviate(trigger, WIDEST_TITLE))),
        None if snapshot.crash.is_some() => "crash".into(),
        None => format!("snapshot {hit}"),
    }
}

/// `pid 4242   software engine, 8 branches`.
pub(super) fn snapshot_caption(snapshot: &Snapshot, history: &BranchHistory<'_>) -> String {
    let who = who(snapshot.thread, snapshot.comm.as_deref(), snapshot.cpu);
    format!(
        "{who}{} engine, {}",
        snapshot.engine,
        branch_totals(history)
    )
}

/// `cycles sample at parse+0x12  x3`.
pub(super) fn sample_title(sample: &Sample, symbols: &Symbolizer) -> String {
    let mut title = match &sample.event {
        Some(event) => format!("{} sample", safe(event)),
        None => "sample".into(),
    };
    if let Some(ip) = sample.ip {
        title += &format!(" at {}", symbols.locate(ip));
    }
    if sample.repeats > 0 {
        title += &format!("  x{}", sample.times());
    }
    title
}

/// `pid 4242   32 branches`.
pub(super) fn sample_caption(sample: &Sample, history: &BranchHistory<'_>) -> String {
    who(sample.thread, sample.comm.as_deref(), sample.cpu) + &branch_totals(history)
}

/// `pid 4242 tid 4243 (worker) cpu 1`, and the space after it.
fn who(thread: Option<ThreadId>, comm: Option<&str>, cpu: Option<u32>) -> String {
    let mut parts = Vec::new();
    if let Some(ThreadId { pid, tid }) = thread {
        parts.push(format!("pid {pid}"));
        if tid != pid {
            parts.push(format!("tid {tid}"));
        }
    }
    if let Some(comm) = comm {
        parts.push(format!("({})", safe(comm)));
    }
    if let Some(cpu) = cpu {
        parts.push(format!("cpu {cpu}"));
    }

    if parts.is_empty() {
        String::new()
    } else {
        parts.join(" ") + "   "
    }
}

/// `8 branches, 3 removed (2 capture, 1 thunk)`.
fn branch_totals(history: &BranchHistory<'_>) -> String {
    let kept = counted(history.branches.len() as u64, "branch", "branches");
    if history.removed.is_empty() {
        return kept;
    }

    let mut counts = BTreeMap::new();
    for entry in history.removed.iter() {
        *counts.entry(entry.reason).or_insert(0) += 1;
    }
    let reasons: Vec<_> = counts
        .iter()
        .map(|(reason, count)| format!("{count} {reason}"))
        .collect();
    format!(
        "{kept}, {} removed ({})",
        history.removed.len(),
        reasons.join(", ")
    )
}

/// `arg0 = 3, arg1 = 0x7ffd1c   returned -22   took 5.21 ms`.
pub(super) fn call(snapshot: &Snapshot) -> Option<String> {
    let mut args = Vec::new();
    for (index, value) in snapshot.call.args.iter().flatten().enumerate() {
        args.push(format!("arg{index} = {value}"));
    }

    let mut parts = Vec::new();
    if !args.is_empty() {
        parts.push(args.join(", "));
    }
    if let Some(value) = snapshot.call.ret {
        parts.push(format!("returned {value}"));
    }
    if let Some(time) = snapshot.call.duration_ns {
        let how = if snapshot.engine == Engine::Software {
            " under translation"
        } else {
            ""
        };
        parts.push(format!("took {}{how}", duration(time)));
    }
    (!parts.is_empty()).then(|| parts.join("   "))
}

/// `SIGSEGV at parse+0x12 parser.c:7, fault address 0x0`.
pub(super) fn crash(crash: &Crash, symbols: &Symbolizer) -> String {
    let mut text = format!("{} at {:#}", crash.signal_name(), symbols.locate(crash.at));
    if let Some(address) = crash.fault_address {
        text += &format!(", fault address {address}");
    }
    text
}

/// One line of a call stack.
struct StackLine {
    function: String,
    source: Option<String>,
    /// More than 1 where recursion repeats a frame.
    times: usize,
}

pub(super) fn write_stack(
    f: &mut fmt::Formatter<'_>,
    stack: &[Address],
    symbols: &Symbolizer,
    style: Style,
) -> fmt::Result {
    let title = format!("stack {}", stack_id(stack, symbols));
    writeln!(f, "\n{}", style.paint(Colour::Bold, &title))?;

    let lines = stack_lines(stack, symbols);
    let widths = lines.iter().map(|line| safe(&line.function).width());
    let widest = widths.max().unwrap_or(0);
    for line in lines {
        let function = safe(&line.function);
        let padding = " ".repeat(widest - function.width());
        let source = safe(line.source.as_deref().unwrap_or_default());
        let mut text = format!(
            "  {function}{padding}  {}",
            style.paint(Colour::Dim, &source)
        );
        if line.times > 1 {
            text += &format!("  x{}", line.times);
        }
        writeln!(f, "{}", text.trim_end())?;
    }
    Ok(())
}

fn stack_lines(stack: &[Address], symbols: &Symbolizer) -> Vec<StackLine> {
    let mut lines = Vec::new();
    for repeats in symbols
        .locate_stack(stack)
        .chunk_by(|a, b| a.place == b.place)
    {
        let mut frame = repeats[0].clone();

        // Each function's line is where it calls the one listed before it.
        let mut source = frame.source();
        for call in &frame.inlined {
            let function = format!("{} (inlined)", abbreviate(&call.function, WIDEST_FRAME));
            lines.push(StackLine {
                function,
                source,
                times: 1,
            });
            source = call.call_source();
        }

        frame.symbol = frame
            .symbol
            .map(|name| abbreviate(&name, WIDEST_FRAME).into());
        lines.push(StackLine {
            function: frame.label(),
            source,
            times: repeats.len(),
        });
    }
    lines
}
