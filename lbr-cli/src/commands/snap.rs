//! `lbr snap`: the branches that led to a place.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use lbr_core::analysis::group::{Group, GroupBy, Groups};
use lbr_core::engine::trigger::{Expression, TriggerSet};
use lbr_core::engine::{Hits, KernelProbe, Mode, Snap, Triggers};
use lbr_core::format::Origin;
use lbr_core::model::{Event, Modules, Sink};
use lbr_core::render::json;
use lbr_core::render::text::GroupReport;
use lbr_core::render::text::{Listing, counted, list};
use lbr_core::symbols::{Symbolizer, Unwinder};
use lbr_core::{Error, ErrorKind, Result};

use crate::shell::invocation::Invocation;
use crate::shell::messages;
use crate::shell::output::{Format, OutputArgs, Outputs, TopArgs};
use crate::shell::picture::{self, FirstWalk};
use crate::shell::symbols::SymbolArgs;
use crate::shell::target::{TargetArgs, parse_duration};

const DEFAULT_GROUPS: usize = 10;

/// Show the branches that led to a function, a source line or a crash
#[derive(Debug, clap::Args)]
#[command(before_help = "Examples:
  lbr snap --on parse -- ./app input
  lbr snap --on parse --if 'ret < 0' -- ./app input
  lbr snap --on parse --slower-than 5ms -p 4242
  lbr snap --on parse --group-by path,ret -- ./app input
  lbr snap --on-crash --stack -- ./app input
  lbr snap --on kernel:tcp_v4_rcv -a")]
pub struct SnapArgs {
    /// parse, app::json::parse, 'Tree::insert(int)', 'parse_*', libc.so.6:malloc, parse+0x1c,
    /// 0x401136, parser.c:120, kernel:tcp_v4_rcv or tracepoint:sched:sched_switch; may be repeated
    #[arg(long, value_name = "WHERE", required_unless_present = "on_crash")]
    on: Vec<String>,

    /// Snapshot at the signal that kills the program
    #[arg(long)]
    on_crash: bool,

    /// Snapshot when the function returns
    #[arg(long = "return", requires = "on")]
    at_return: bool,

    /// Only hits that pass this test on arg0 to arg5 and ret, such as 'arg0 == 3 && ret < 0'; ret
    /// implies --return
    #[arg(
        long = "if",
        value_name = "CONDITION",
        requires = "on",
        allow_hyphen_values = true
    )]
    condition: Option<String>,

    /// Only calls that took longer than this, such as 5ms; implies --return
    #[arg(long, value_name = "TIME", requires = "on", value_parser = parse_duration)]
    slower_than: Option<Duration>,

    /// How many hits to take, or all [default: 1; with --group-by, all]
    #[arg(long, value_name = "N|all", value_parser = parse_count)]
    count: Option<Hits>,

    /// Pass over this many hits first
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    skip: u64,

    /// Take the last N hits, which print at the end
    #[arg(long, value_name = "N", conflicts_with = "count")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,

    /// Count hits by these keys, with an example of each; ret implies --return
    #[arg(long, value_enum, value_delimiter = ',', value_name = "KEYS")]
    group_by: Vec<GroupKey>,

    /// Branches in a snapshot [default: the hardware's depth, or 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65536))]
    depth: Option<u32>,

    /// Add the call stack
    #[arg(long)]
    stack: bool,

    /// Show the entries that cleaning removed too, each with its reason, and fold nothing
    #[arg(long)]
    raw: bool,

    /// How to catch a kernel function; with --return, fentry and kprobe mean fexit and kretprobe
    #[arg(long, value_enum, value_name = "PROBE")]
    via: Option<Probe>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    top: TopArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum GroupKey {
    Path,
    Caller,
    Thread,
    Ret,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Probe {
    Breakpoint,
    Fentry,
    Kprobe,
}

fn parse_count(text: &str) -> Result<Hits, &'static str> {
    match text.parse() {
        Ok(count @ 1..) => Ok(Hits::First(count)),
        _ if text == "all" => Ok(Hits::All),
        _ => Err("give a number from 1 up, or all"),
    }
}

impl SnapArgs {
    fn snap(&self, condition: Option<&Expression>) -> Snap {
        let mut snap = Snap::default();
        snap.depth = self.depth.map(|depth| depth as usize);
        snap.skip = self.skip;
        snap.batched = !self.group_by.is_empty();
        snap.hits = match (self.count, self.last) {
            (Some(hits), _) => hits,
            (None, Some(last)) => Hits::Last(last as usize),
            (None, None) if snap.batched => Hits::All,
            (None, None) => Hits::default(),
        };
        snap.at_return = self.at_return
            || self.slower_than.is_some()
            || self.group_by.contains(&GroupKey::Ret)
            || condition.is_some_and(Expression::uses_ret);
        snap.slower_than = self.slower_than;
        snap.on_crash = self.on_crash;
        snap.stack = self.stack;
        snap.route = snap.at_return && self.group_by.contains(&GroupKey::Path);
        snap.via = self.via.map(|via| match via {
            Probe::Breakpoint => KernelProbe::Breakpoint,
            Probe::Fentry => KernelProbe::Fentry,
            Probe::Kprobe => KernelProbe::Kprobe,
        });
        snap
    }

    fn groups(&self) -> Option<Groups> {
        let by = self.group_by.iter().map(|key| match key {
            GroupKey::Path => GroupBy::Path,
            GroupKey::Caller => GroupBy::Caller,
            GroupKey::Thread => GroupBy::Thread,
            GroupKey::Ret => GroupBy::Ret,
        });
        (!self.group_by.is_empty()).then(|| Groups::new(&by.collect::<Vec<_>>()))
    }
}

pub fn run(args: SnapArgs, invocation: &mut Invocation) -> Result<()> {
    let places = args
        .on
        .iter()
        .map(|place| place.parse())
        .collect::<Result<Vec<_>>>()?;
    let condition = args
        .condition
        .as_deref()
        .map(str::parse::<Expression>)
        .transpose()?;
    let snap = args.snap(condition.as_ref());
    let mut request = args.target.request(Mode::Snap(snap.clone()))?;

    let modules = Modules::default();
    let symbols = args.symbols.symbolizer(&modules)?;
    let mut triggers = TriggerSet::new(places, condition, &request, &symbols)?;
    if snap.via.is_some() && triggers.kernel_triggers().is_empty() {
        return Err(
            Error::new(ErrorKind::Usage, "--via is for kernel functions")
                .with_remedy("leave it out, or name one, as in --on kernel:tcp_v4_rcv"),
        );
    }

    let mut outputs = args.output.open(&Format::LISTINGS_AND_GRAPHS)?;
    outputs.start_recording(&modules, &Origin::here(&args.target.command))?;
    request.divert_stdout = outputs.needs_stdout();
    if args.last.is_some() || snap.batched {
        outputs.keep_all();
    }

    let mut tally = HitTally::default();
    let mut groups = args.groups();
    let mut unwinder = Unwinder::new(&symbols);
    let mut first = FirstWalk::default();
    let mut print = |event: Event<'_>| {
        outputs.record(event)?;
        let Event::Snapshot(snapshot) = event else {
            return Ok(());
        };
        first.add(event);
        outputs.write_snapshot(|output| match output.format() {
            Format::Json => output.json_line(&json::snapshot(snapshot, &symbols)),
            _ => {
                let listing = Listing::new(snapshot, &symbols)
                    .style(output.style())
                    .raw(args.raw);
                writeln!(output, "{listing}")
            }
        })
    };
    let mut sink = |event: Event<'_>| {
        tally.add(event);
        match &mut groups {
            Some(groups) => groups.event(event),
            None => unwinder.before(&mut print).event(event),
        }
    };
    invocation.capture(
        request,
        (!args.on.is_empty()).then_some(&mut triggers),
        &modules,
        &mut sink,
    )?;

    let mut groups = groups.map(Groups::finish).unwrap_or_default();
    if groups.is_empty() {
        first.draw(&mut outputs, &symbols)?;
    } else {
        for group in &mut groups {
            unwinder.unwind(&mut group.example);
            outputs.record(Event::Snapshot(&group.example))?;
        }
        write_groups(&args, &groups, &symbols, &mut outputs)?;
    }

    let resolved = triggers.check_resolved();
    // A run that found nothing to arm must not cost an earlier file of the same name.
    if resolved.is_ok() || tally.snapshots > 0 {
        outputs.finish()?;
    }
    messages::symbol_warnings(&symbols);
    if let cut @ 1.. = unwinder.cut_short() {
        let stacks = counted(cut, "stack", "stacks");
        messages::note(format!(
            "{stacks} could not be followed to the end, being damaged or too deep"
        ));
    }
    // What was not found or hit says nothing then.
    if invocation.is_cut_short() {
        Ok(())
    } else {
        tally.report(&args, &snap, &triggers, resolved)
    }
}

fn write_groups(
    args: &SnapArgs,
    groups: &[Group],
    symbols: &Symbolizer,
    outputs: &mut Outputs,
) -> Result<()> {
    let report = GroupReport::new(groups, symbols).raw(args.raw);
    outputs.write(|output| {
        let rows = args.top.rows(output.format(), DEFAULT_GROUPS);
        let report = report.clone().top(rows);
        match output.format() {
            Format::Json => report.json().try_for_each(|group| output.json_line(&group)),
            format if format.is_picture() => {
                picture::write(output, lbr_viz::groups(groups, symbols))
            }
            _ => write!(output, "{}", report.style(output.style())),
        }
    })
}

/// What a capture delivered.
#[derive(Default)]
struct HitTally {
    snapshots: u64,
    lost: u64,
    crashed: bool,
    /// The names of those that were hit.
    triggers: HashSet<Arc<str>>,
    /// The last of them, which saves a look-up for most hits.
    latest: Option<Arc<str>>,
}

impl HitTally {
    fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Lost(count) => self.lost += count,
            Event::Snapshot(snapshot) => {
                self.snapshots += 1;
                self.crashed |= snapshot.crash.is_some();
                if snapshot.trigger != self.latest {
                    self.latest.clone_from(&snapshot.trigger);
                    self.triggers.extend(self.latest.clone());
                }
            }
            _ => {}
        }
    }

    /// Says how the result falls short of what was asked.
    fn report(
        &self,
        args: &SnapArgs,
        snap: &Snap,
        triggers: &TriggerSet,
        resolved: Result<()>,
    ) -> Result<()> {
        if self.lost > 0 {
            let lost = counted(self.lost, "snapshot was", "snapshots were");
            messages::warning(format!(
                "{lost} lost, coming faster than they could be read"
            ));
        }
        if snap.hits == Hits::First(self.snapshots) {
            // The capture ended early, so what is missing might still have been loaded.
            if let Err(error) = resolved {
                messages::warning(format!("{} before the count was reached", error.cause()));
            }
            return Ok(());
        }

        let saw_every_hit = snap.skip == 0 && args.last.is_none() && self.lost == 0;
        let idle: Vec<_> = match self.snapshots {
            0 if resolved.is_ok() => args.on.clone(),
            _ if saw_every_hit => triggers
                .never_hit(|name| self.triggers.contains(name))
                .iter()
                .map(ToString::to_string)
                .collect(),
            _ => Vec::new(),
        };
        if !idle.is_empty() && self.lost == 0 {
            messages::warning(never_hit(&idle, args, snap));
        }
        if snap.on_crash && !self.crashed {
            messages::note("nothing crashed");
        }
        resolved
    }
}

/// Says that the `idle` triggers gave no snapshot, and what a hit would have had to pass.
fn never_hit(idle: &[String], args: &SnapArgs, snap: &Snap) -> String {
    let mut how = String::new();
    if args.condition.is_some() {
        how += " with the condition true";
    }
    if snap.slower_than.is_some() {
        how += " by a call that slow";
    }
    if snap.skip > 0 {
        how += &format!(" after the {} skipped", snap.skip);
    }
    let verb = if idle.len() == 1 { "was" } else { "were" };
    let what = if snap.at_return && how.is_empty() {
        "seen to return"
    } else {
        "hit"
    };
    format!("{} {verb} never {what}{how}", list(idle, 6))
}
