//! The lines of a listing that are not branches.

use std::fmt;

use super::{Colour, Style};
use crate::base::{duration, safe};
use crate::model::{Address, Crash, Engine, Snapshot, ThreadId};
use crate::symbols::{Symbolizer, abbreviate};

const WIDEST_FRAME: usize = 72;

/// `pid 4242 tid 4243 (worker) cpu 1`, and the space after it.
pub(super) fn who(thread: Option<ThreadId>, comm: Option<&str>, cpu: Option<u32>) -> String {
    let parts = [
        thread.map(|thread| format!("pid {}", thread.pid)),
        thread
            .filter(|thread| thread.tid != thread.pid)
            .map(|thread| format!("tid {}", thread.tid)),
        comm.map(|comm| format!("({})", safe(comm))),
        cpu.map(|cpu| format!("cpu {cpu}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        String::new()
    } else {
        parts.join(" ") + "   "
    }
}

/// `arg0 = 3, arg1 = 0x7ffd1c   returned -22   took 5.21 ms`.
pub(crate) fn call(snapshot: &Snapshot) -> Option<String> {
    let call = &snapshot.call;
    let args = call
        .args
        .iter()
        .flatten()
        .enumerate()
        .map(|(index, value)| format!("arg{index} = {value}"));
    let how = if snapshot.engine == Engine::Software {
        " under translation"
    } else {
        ""
    };
    let parts = [
        Some(args.collect::<Vec<_>>().join(", ")).filter(|args| !args.is_empty()),
        call.ret.map(|value| format!("returned {value}")),
        call.duration_ns
            .map(|time| format!("took {}{how}", duration(time))),
    ];
    parts
        .into_iter()
        .flatten()
        .reduce(|text, part| format!("{text}   {part}"))
}

/// `SIGSEGV at parse+0x12 parser.c:7, fault address 0x0  <- crash`.
pub(crate) fn crash(crash: &Crash, symbols: &Symbolizer) -> String {
    let fault = crash
        .fault_address
        .map(|address| format!(", fault address {address}"))
        .unwrap_or_default();
    format!(
        "{} at {:#}{fault}  <- crash",
        crash.signal_name(),
        symbols.locate(crash.at)
    )
}

pub(super) fn write_stack(
    f: &mut fmt::Formatter<'_>,
    stack: &[Address],
    symbols: &Symbolizer,
    style: Style,
) -> fmt::Result {
    let mut rows = Vec::new();
    for run in symbols
        .locate_stack(stack)
        .chunk_by(|a, b| a.place == b.place)
    {
        let mut frame = run[0].clone();
        let mut source = frame.source();
        for call in &frame.inlined {
            rows.push((
                format!("{} (inlined)", abbreviate(&call.function, WIDEST_FRAME)),
                source,
                1,
            ));
            source = call.call_source();
        }
        frame.symbol = frame
            .symbol
            .map(|name| abbreviate(&name, WIDEST_FRAME).into());
        rows.push((frame.label(), source, run.len()));
    }
    writeln!(
        f,
        "\n{}",
        style.paint(
            Colour::Bold,
            &format!("stack {}", crate::render::json::stack_id(stack, symbols))
        )
    )?;
    let width = rows
        .iter()
        .map(|(name, ..)| safe(name).chars().count())
        .max()
        .unwrap_or(0);
    for (name, source, times) in rows {
        let source = safe(source.as_deref().unwrap_or_default());
        let times = if times > 1 {
            format!("x{times}")
        } else {
            String::new()
        };
        let line = format!(
            "  {:width$}  {}  {times}",
            safe(&name),
            style.paint(Colour::Dim, &source)
        );
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}
