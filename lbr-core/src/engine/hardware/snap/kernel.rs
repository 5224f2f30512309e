//! Kernel triggers: by breakpoint where that costs no history, else by fentry, else by kprobe.

use std::{fs, io};

use super::process::DEBUG_REGISTERS;
use super::tools::ArmingTools;
use crate::base::{list, near_matches};
use crate::engine::hardware::bpf::{
    ArgumentSource, BpfHook, BpfLink, BpfProgram, ProgramJob, ProgramSpec,
};
use crate::engine::hardware::kallsyms::{Kallsyms, KernelNames};
use crate::engine::hardware::unsupported;
use crate::engine::{KernelProbe, KernelTrigger, Request, Site, SiteKind, Snap, Target};
use crate::linux::btf::Btf;
use crate::linux::machine::Machine;
use crate::linux::perf_event;
use crate::linux::perf_event::{EventScope, PerfEvent, abi};
use crate::model::{BranchKind, IntType, KindSet, Modules, Place, Signature};
use crate::{Error, ErrorKind, Result, model};

/// Attaching and detaching take the kernel some tens of milliseconds for each.
const MOST_FUNCTIONS: usize = 256;
const TRACEFS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
/// In the record of a system call's tracepoint, the arguments or the result follow a header and the
/// number.
const SYSCALL_RECORD_WORDS: i32 = 16;

struct KernelFunction {
    name: String,
    place: Place,
    btf_id: Option<u32>,
    signature: Option<Signature>,
    /// The ways to try, best first.
    ways: Vec<KernelProbe>,
}

/// What the triggers mean in the running kernel.
pub(super) struct KernelPlan {
    names: KernelNames,
    functions: Vec<KernelFunction>,
    tracepoints: Vec<(String, String)>,
}

/// The armed triggers.
pub(super) struct KernelProbes {
    pub names: KernelNames,
    /// The sites that are caught by breakpoint. A traced thread needs them set in its own debug
    /// registers.
    pub breakpoints: Vec<usize>,
    held: Attachments,
}

#[derive(Default)]
struct Attachments {
    events: Vec<PerfEvent>,
    links: Vec<BpfLink>,
}

impl KernelPlan {
    pub fn new(
        triggers: &[KernelTrigger],
        snap: &Snap,
        machine: &Machine,
        btf: Option<&Btf>,
        modules: &Modules,
    ) -> Result<Self> {
        let mut plan = Self {
            names: KernelNames::new(modules)?,
            functions: Vec::new(),
            tracepoints: Vec::new(),
        };
        for trigger in triggers {
            match trigger {
                KernelTrigger::Function(wanted) => plan.add_functions(wanted, btf)?,
                KernelTrigger::Tracepoint { .. } if snap.at_return => {
                    return Err(Error::new(ErrorKind::Usage, "a tracepoint does not return").with_remedy(
                        "leave out --return, --slower-than and tests of `ret`, or name a function",
                    ));
                }
                KernelTrigger::Tracepoint { category, name } => {
                    plan.tracepoints.push((category.clone(), name.clone()))
                }
            }
        }
        let obstacle = match () {
            () if snap.at_return => Some("a breakpoint cannot catch a kernel function's return"),
            () if !machine.cpu.freezes_at_breakpoints() => Some(
                "this CPU records through a breakpoint's handler, which overwrites the history",
            ),
            () if plan.functions.len() > DEBUG_REGISTERS => Some("there are only four breakpoints"),
            () => None,
        };
        let ways = match (snap.via, obstacle) {
            (Some(KernelProbe::Breakpoint), Some(why)) => {
                return Err(unsupported(why).with_remedy("leave out --via, or use `--via fentry`"));
            }
            (Some(way), _) => vec![way],
            (None, Some(_)) => vec![KernelProbe::Fentry, KernelProbe::Kprobe],
            (None, None) => vec![
                KernelProbe::Breakpoint,
                KernelProbe::Fentry,
                KernelProbe::Kprobe,
            ],
        };
        for function in &mut plan.functions {
            let works = |way: &&KernelProbe| match way {
                KernelProbe::Breakpoint => {
                    PerfEvent::breakpoint(function.place.offset.0, EventScope::THIS_THREAD).is_ok()
                }
                KernelProbe::Fentry => function.btf_id.is_some(),
                KernelProbe::Kprobe => true,
            };
            function.ways = ways
                .iter()
                .filter(|way| snap.via.is_some() || works(way))
                .copied()
                .collect();
        }
        Ok(plan)
    }

    fn add_functions(&mut self, wanted: &str, btf: Option<&Btf>) -> Result<()> {
        let found = self.names.list.functions(wanted);
        if found.is_empty() {
            let near = near_matches(wanted, self.names.list.function_names());
            let remedy = if near.is_empty() {
                "it may be inlined, or in a module that is not loaded: see /proc/kallsyms".into()
            } else {
                format!("did you mean {}?", list(&near, 5))
            };
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("the kernel has no function `{wanted}`"),
            )
            .with_remedy(remedy));
        }
        if self.functions.len() + found.len() > MOST_FUNCTIONS {
            return Err(unsupported(format!(
                "`{wanted}` matches {} kernel functions; at most {MOST_FUNCTIONS} can be armed",
                found.len()
            ))
            .with_remedy("narrow the pattern"));
        }
        let describe = |symbol: &super::super::kallsyms::Symbol<'_>| {
            let typed = match symbol.module {
                None => btf.and_then(|btf| btf.function(symbol.name)),
                Some(module) => btf.and_then(|btf| btf.with_module(module)?.function(symbol.name)),
            };
            // fentry finds its function by name, so it cannot tell two static ones apart.
            let is_unique = symbol.module.is_none()
                && found
                    .iter()
                    .filter(|other| other.name == symbol.name)
                    .count()
                    == 1;
            let (id, signature) = typed.unzip();
            (
                symbol.name.to_owned(),
                symbol.address,
                id.filter(|_| is_unique),
                signature,
            )
        };
        for (name, address, btf_id, signature) in found.iter().map(describe).collect::<Vec<_>>() {
            let place = self.names.locate(address).place;
            if self.functions.iter().all(|known| known.place != place) {
                self.functions.push(KernelFunction {
                    name,
                    place,
                    btf_id,
                    signature,
                    ways: Vec::new(),
                });
            }
        }
        Ok(())
    }

    /// The kinds to record instead of all, where the probes would otherwise push the whole history
    /// out.
    pub fn narrower_filter(&self, machine: &Machine) -> Option<KindSet> {
        // A probe takes 14 to 28 branches, and a kprobe over 32 before Linux 6.10 inlined the
        // helper.
        let is_shallow = machine.depth().is_some_and(|depth| depth <= 16);
        let overwrites = |function: &KernelFunction| match function.ways.first() {
            Some(KernelProbe::Kprobe) => is_shallow || machine.kernel_is_before(6, 10),
            Some(KernelProbe::Fentry) => is_shallow,
            _ => false,
        };
        let overwritten =
            self.functions.iter().any(overwrites) || is_shallow && !self.tracepoints.is_empty();
        overwritten.then(|| KindSet::from_iter([BranchKind::Cond]))
    }

    pub fn arm(self, request: &Request, tools: &mut ArmingTools<'_>) -> Result<KernelProbes> {
        let mut probes = KernelProbes {
            names: self.names,
            breakpoints: Vec::new(),
            held: Attachments::default(),
        };
        if request.target == Target::System {
            probes.held.events = tools
                .recording
                .keep_on_for_cpus(tools.machine, request.cpus.as_deref())?;
        }
        let (mut caught, mut failures) = (Vec::new(), Vec::new());
        for function in &self.functions {
            let site = add_site(
                function.place,
                &function.name,
                SiteKind::Entry,
                function.signature.clone(),
                tools,
            )?;
            let mut errors = Vec::new();
            let way = function.ways.iter().find(|&&way| {
                let armed = probes.arm_function(function, site, way, request, tools);
                armed
                    .map_err(|error| errors.push(format!("{}: {error}", name_of(way, tools.snap))))
                    .is_ok()
            });
            match way {
                Some(&way) => caught.push((name_of(way, tools.snap), function.name.as_str())),
                None => failures.push(format!(
                    "kernel function {} cannot be probed ({})",
                    function.name,
                    errors.join("; ")
                )),
            }
        }
        if caught.is_empty()
            && let Some(failure) = failures.first()
        {
            return Err(Error::new(ErrorKind::Unavailable, failure).with_remedy(
                "run lbr as root, try another --via, or choose a caller of the function",
            ));
        }
        failures
            .into_iter()
            .try_for_each(|failure| tools.warn_once(failure))?;
        caught.sort_unstable();
        for group in caught.chunk_by(|a, b| a.0 == b.0) {
            let names: Vec<_> = group.iter().map(|(_, name)| name).collect();
            tools.sink.event(model::Event::Note(&format!(
                "catching {} by {}",
                list(&names, 4),
                group[0].0
            )))?;
        }
        for (category, name) in &self.tracepoints {
            probes.arm_tracepoint(category, name, tools)?;
        }
        // Under a filter, a breakpoint's earlier hits are found by its program's name, so that must
        // exist by now.
        let is_filtered = tools.recording.is_filtered();
        for &site in probes.breakpoints.iter().filter(|_| is_filtered) {
            tools.program(site, ProgramJob::Hit, BpfHook::Breakpoint)?;
        }
        if is_filtered
            || probes.breakpoints.len() < self.functions.len()
            || !self.tracepoints.is_empty()
        {
            // Cleaning needs the names of the programs and trampolines that were just made.
            probes.names.list = Kallsyms::read()?;
        }
        Ok(probes)
    }
}

fn name_of(way: KernelProbe, snap: &Snap) -> &'static str {
    match (way, snap.at_return) {
        (KernelProbe::Breakpoint, _) => "breakpoint",
        (KernelProbe::Fentry, false) => "fentry",
        (KernelProbe::Fentry, true) => "fexit",
        (KernelProbe::Kprobe, false) => "kprobe",
        (KernelProbe::Kprobe, true) => "kretprobe",
    }
}

fn add_site(
    place: Place,
    name: &str,
    kind: SiteKind,
    signature: Option<Signature>,
    tools: &mut ArmingTools<'_>,
) -> Result<usize> {
    let condition = match &mut tools.triggers {
        Some(triggers) => triggers.condition(name, signature.as_ref(), tools.sink)?,
        None => None,
    };
    Ok(tools.add_site(Site {
        signature,
        condition,
        ..Site::new(place, name, kind)
    }))
}

fn load(
    site: usize,
    step: ProgramJob,
    hook: BpfHook,
    context: ArgumentSource,
    tools: &ArmingTools<'_>,
) -> io::Result<BpfProgram> {
    ProgramSpec {
        step,
        hook,
        context,
        site,
        condition: tools.sites[site].condition.as_ref(),
        function: None,
    }
    .load(&tools.shared)
}

fn words(offset: i32, signature: Option<&Signature>) -> ArgumentSource {
    ArgumentSource::Words {
        offset,
        count: signature.map_or(6, |signature| signature.args.len()),
    }
}

impl KernelProbes {
    fn arm_function(
        &mut self,
        function: &KernelFunction,
        site: usize,
        way: KernelProbe,
        request: &Request,
        tools: &ArmingTools<'_>,
    ) -> io::Result<()> {
        let (address, snap, mut held) =
            (function.place.offset.0, tools.snap, Attachments::default());
        match way {
            KernelProbe::Breakpoint if request.target == Target::System => {
                let program = load(
                    site,
                    ProgramJob::Hit,
                    BpfHook::Breakpoint,
                    ArgumentSource::Registers,
                    tools,
                )?;
                for &cpu in request.cpus.as_ref().unwrap_or(&tools.machine.online) {
                    held.events.push(
                        PerfEvent::breakpoint(address, EventScope::cpu(cpu))?.running(&program)?,
                    );
                }
            }
            KernelProbe::Breakpoint => {
                drop(PerfEvent::breakpoint(address, EventScope::THIS_THREAD)?)
            }
            KernelProbe::Fentry => {
                let id = function
                    .btf_id
                    .ok_or_else(|| io::Error::other("the kernel's own BTF does not describe it"))?;
                let mut attach = |step, hook| {
                    load(
                        site,
                        step,
                        hook,
                        words(0, function.signature.as_ref()),
                        tools,
                    )?
                    .attach(None)
                    .map(|link| held.links.push(link))
                };
                // A program at the entry costs history, so it is there only for the clock.
                if snap.slower_than.is_some() {
                    attach(ProgramJob::Enter, BpfHook::Fentry(id))?;
                }
                if snap.at_return {
                    attach(ProgramJob::Return, BpfHook::Fexit(id))
                } else {
                    attach(ProgramJob::Hit, BpfHook::Fentry(id))
                }?;
            }
            KernelProbe::Kprobe => {
                for &step in if snap.at_return {
                    &[ProgramJob::Enter, ProgramJob::Return][..]
                } else {
                    &[ProgramJob::Hit]
                } {
                    let program =
                        load(site, step, BpfHook::Probe, ArgumentSource::Registers, tools)?;
                    held.events.push(
                        PerfEvent::kprobe(
                            address,
                            step == ProgramJob::Return,
                            tools.machine.online[0],
                        )?
                        .running(&program)?,
                    );
                }
            }
        }
        self.breakpoints
            .extend((way == KernelProbe::Breakpoint).then_some(site));
        self.held.events.append(&mut held.events);
        self.held.links.append(&mut held.links);
        Ok(())
    }

    fn arm_tracepoint(
        &mut self,
        category: &str,
        name: &str,
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        let events = TRACEFS
            .iter()
            .map(|root| format!("{root}/events"))
            .find(|events| fs::exists(events).unwrap_or(false));
        let read = |file| {
            fs::read_to_string(format!("{}/{category}/{name}/{file}", events.as_ref()?)).ok()
        };
        let id = read("id").and_then(|id| id.trim().parse().ok());
        let is_system_call = category == "syscalls";
        let signature = match is_system_call {
            true => read("format").map(|format| system_call_signature(&format)),
            false => tools.btf.as_ref().and_then(|btf| btf.tracepoint(name)),
        };
        let context = words(
            if is_system_call {
                SYSCALL_RECORD_WORDS
            } else {
                0
            },
            signature.as_ref(),
        );
        let title = format!("{category}:{name}");
        let site = add_site(
            self.names.locate(u64::MAX).place,
            &title,
            SiteKind::Inside,
            signature,
            tools,
        )?;
        let attached = match id {
            Some(id) if is_system_call => load(
                site,
                ProgramJob::Hit,
                BpfHook::EventTracepoint,
                context,
                tools,
            )
            .and_then(|program| {
                let event = PerfEvent::open(
                    perf_event::attr(abi::PERF_TYPE_TRACEPOINT, id),
                    EventScope::cpu(tools.machine.online[0]),
                )?;
                event
                    .running(&program)
                    .map(|event| self.held.events.push(event))
            }),
            None if events.is_some() => Err(io::ErrorKind::NotFound.into()),
            _ => load(
                site,
                ProgramJob::Hit,
                BpfHook::RawTracepoint,
                context,
                tools,
            )
            .and_then(|program| {
                program
                    .attach(Some(name))
                    .map(|link| self.held.links.push(link))
            }),
        };
        attached.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => no_such_tracepoint(&title),
            _ => Error::io(format_args!("attach to tracepoint {title}"), error),
        })
    }

    /// Stops the probes; the names stay for the snapshots that are still queued.
    pub fn disarm(&mut self) -> bool {
        let evicted = self.held.events.iter().any(PerfEvent::was_evicted);
        self.held = Attachments::default();
        evicted
    }
}

/// Reads lines such as `field:int dfd; offset:16; ...`. Only pointers and plain `int`s are told
/// apart.
fn system_call_signature(format: &str) -> Signature {
    let fields = format
        .lines()
        .filter_map(|line| line.trim().strip_prefix("field:")?.split(';').next());
    let type_of = |field: &str| match field.rsplit_once(' ').map_or("", |(ty, _name)| ty) {
        "int" | "pid_t" => IntType::Signed(4),
        "unsigned int" => IntType::Unsigned(4),
        ty if ty.contains('*') => IntType::Pointer,
        _ => IntType::Unknown,
    };
    Signature {
        args: fields
            .skip_while(|field| !field.ends_with("__syscall_nr"))
            .skip(1)
            .map(type_of)
            .collect(),
        ret: None,
    }
}

fn no_such_tracepoint(title: &str) -> Error {
    let known = TRACEFS
        .iter()
        .find_map(|root| fs::read_to_string(format!("{root}/available_events")).ok());
    let remedy = match known.map(|known| near_matches(title, known.lines())) {
        Some(near) if !near.is_empty() => format!("did you mean {}?", list(&near, 5)),
        Some(_) => format!("they are listed in {}/available_events", TRACEFS[0]),
        None => {
            format!(
                "to list them, and for those of system calls: mount -t tracefs tracefs {}",
                TRACEFS[0]
            )
        }
    };
    Error::new(
        ErrorKind::NotFound,
        format!("the kernel has no tracepoint `{title}`"),
    )
    .with_remedy(remedy)
}
