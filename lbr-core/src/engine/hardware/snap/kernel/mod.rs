//! Arming kernel triggers: by breakpoint where that costs no history, else by fentry, else by
//! kprobe.

mod plan;
mod tracefs;

use std::io;

use plan::KernelFunction;
pub(super) use plan::KernelPlan;

use super::tools::ArmingTools;
use crate::base::list;
use crate::engine::hardware::bpf::{
    ArgumentSource, BpfHook, BpfLink, BpfProgram, ProgramJob, ProgramSpec,
};
use crate::engine::hardware::kernel_names::KernelNames;
use crate::engine::{KernelProbe, Request, Site, SiteKind, Snap, Target};
use crate::linux::perf_event::{self, EventScope, PerfEvent, abi};
use crate::linux::read_value;
use crate::model::{Place, Signature};
use crate::values::Prototype;
use crate::{Error, ErrorKind, Result};

/// In the record of a system call's tracepoint, the arguments or the result start at this byte,
/// after a header and the call's number.
const SYSCALL_ARGUMENTS: i32 = 16;
/// How many arguments are read of a function whose signature is not known.
const UNTYPED_ARGUMENTS: usize = 6;
const MOST_NAMES_IN_NOTE: usize = 4;

/// The armed triggers.
pub(super) struct KernelProbes {
    pub names: KernelNames,
    /// The sites that are caught by breakpoint. A traced thread needs them set in its own debug
    /// registers.
    pub breakpoints: Vec<usize>,
    attached: Attachments,
}

/// Keeps probes armed until it is dropped.
#[derive(Default)]
struct Attachments {
    events: Vec<PerfEvent>,
    links: Vec<BpfLink>,
}

impl KernelProbes {
    pub fn arm(plan: KernelPlan, request: &Request, tools: &mut ArmingTools<'_>) -> Result<Self> {
        let mut probes = Self {
            names: plan.names,
            breakpoints: Vec::new(),
            attached: Attachments::default(),
        };
        if request.target == Target::System {
            let cpus = request.cpus.as_deref();
            probes.attached.events = tools.setup.keep_on_for_cpus(tools.machine, cpus)?;
        }
        probes.arm_functions(&plan.functions, request, tools)?;
        for (category, name) in &plan.tracepoints {
            probes.arm_tracepoint(category, name, tools)?;
        }

        // Under a filter, a breakpoint's earlier hits are found by its program's name, so that must
        // exist by now.
        let is_filtered = tools.setup.is_filtered();
        if is_filtered {
            for &site in &probes.breakpoints {
                tools.program(site, ProgramJob::Hit, BpfHook::Breakpoint)?;
            }
        }
        // Cleaning needs the names of the programs and trampolines that were just made.
        let has_only_breakpoints =
            probes.breakpoints.len() == plan.functions.len() && plan.tracepoints.is_empty();
        if is_filtered || !has_only_breakpoints {
            probes.names.read_again()?;
        }
        Ok(probes)
    }

    /// Arms each function in the first way that works, and tells which. It fails only if none of
    /// them can be armed.
    fn arm_functions(
        &mut self,
        functions: &[KernelFunction],
        request: &Request,
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        let (mut caught, mut failures) = (Vec::new(), Vec::new());
        for function in functions {
            let (name, prototype) = (function.name.as_str(), function.prototype.clone());
            let site = add_site(function.place, name, SiteKind::Entry, prototype, tools)?;
            match self.try_each_way(function, site, request, tools) {
                Ok(way) => caught.push((way, name)),
                Err(why) => {
                    failures.push(format!("kernel function {name} cannot be probed ({why})"))
                }
            }
        }

        if caught.is_empty()
            && let Some(failure) = failures.first()
        {
            return Err(Error::new(ErrorKind::Unavailable, failure).with_remedy(
                "run lbr as root, try another --via, or choose a caller of the function",
            ));
        }
        for failure in failures {
            tools.warn_once(failure)?;
        }

        caught.sort_unstable();
        for group in caught.chunk_by(|(one_way, _), (other_way, _)| one_way == other_way) {
            let (way, _) = group[0];
            let names: Vec<_> = group.iter().map(|(_, name)| name).collect();
            log::info!("catching {} by {way}", list(&names, MOST_NAMES_IN_NOTE));
        }
        Ok(())
    }

    /// Gives the name of the way that worked, or else what was wrong with each.
    fn try_each_way(
        &mut self,
        function: &KernelFunction,
        site: usize,
        request: &Request,
        tools: &ArmingTools<'_>,
    ) -> Result<&'static str, String> {
        let mut errors = Vec::new();
        for &way in &function.ways {
            let attached = match way {
                KernelProbe::Breakpoint => attach_breakpoints(function, site, request, tools),
                KernelProbe::Fentry => attach_fentry(function, site, tools),
                KernelProbe::Kprobe => attach_kprobes(function, site, tools),
            };
            let way_name = name_of(way, tools.snap);
            match attached {
                Ok(Attachments { events, links }) => {
                    log::debug!("{} is armed by {way_name}", function.name);
                    self.attached.events.extend(events);
                    self.attached.links.extend(links);
                    if way == KernelProbe::Breakpoint {
                        self.breakpoints.push(site);
                    }
                    return Ok(way_name);
                }
                Err(error) => {
                    log::info!("{} takes no {way_name}: {error}", function.name);
                    errors.push(format!("{way_name}: {error}"));
                }
            }
        }
        Err(errors.join("; "))
    }

    fn arm_tracepoint(
        &mut self,
        category: &str,
        name: &str,
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        let title = format!("{category}:{name}");
        let folder = tracefs::folder_of(category, name);
        let id = folder
            .as_ref()
            .and_then(|folder| read_value(folder.join("id")));

        let is_system_call = category == "syscalls";
        let (prototype, offset) = if is_system_call {
            let signature = folder.as_deref().and_then(tracefs::system_call_signature);
            (
                tracefs::system_call_prototype(name, signature),
                SYSCALL_ARGUMENTS,
            )
        } else {
            let btf = tools.btf.as_ref();
            (
                btf.and_then(|btf| btf.prototype_of_tracepoint(name))
                    .unwrap_or_default(),
                0,
            )
        };
        let arguments = words_at(offset, prototype.signature.as_ref());
        // A tracepoint has no one address.
        let nowhere = self.names.locate(u64::MAX).place;
        let site = add_site(nowhere, &title, SiteKind::Inside, prototype, tools)?;

        let attached = match id {
            Some(id) if is_system_call => self.attach_by_event(id, site, arguments, tools),
            None if folder.is_some() => Err(io::ErrorKind::NotFound.into()),
            // This needs only the name, so it works without tracefs.
            _ => self.attach_raw(name, site, arguments, tools),
        };
        attached.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => tracefs::no_such_tracepoint(&title),
            _ => Error::io(format_args!("attach to tracepoint {title}"), error),
        })
    }

    fn attach_by_event(
        &mut self,
        id: u64,
        site: usize,
        arguments: ArgumentSource,
        tools: &ArmingTools<'_>,
    ) -> io::Result<()> {
        let program = load(
            site,
            ProgramJob::Hit,
            BpfHook::EventTracepoint,
            arguments,
            tools,
        )?;
        let attr = perf_event::attr(abi::PERF_TYPE_TRACEPOINT, id);
        // The program runs on every CPU, whichever one the event names.
        let event = PerfEvent::open(attr, EventScope::cpu(tools.machine.online[0]))?;
        self.attached.events.push(event.running(&program)?);
        log::info!(
            "{} is armed through perf event {id}",
            tools.sites[site].name
        );
        Ok(())
    }

    fn attach_raw(
        &mut self,
        name: &str,
        site: usize,
        arguments: ArgumentSource,
        tools: &ArmingTools<'_>,
    ) -> io::Result<()> {
        let program = load(
            site,
            ProgramJob::Hit,
            BpfHook::RawTracepoint,
            arguments,
            tools,
        )?;
        self.attached.links.push(program.attach(Some(name))?);
        log::info!("{} is armed as a raw tracepoint", tools.sites[site].name);
        Ok(())
    }

    /// Whether another profiler has taken the LBR away on some CPU.
    pub fn was_evicted(&self) -> bool {
        self.attached.events.iter().any(PerfEvent::was_evicted)
    }

    /// Stops the probes; the names stay for the snapshots that are still queued.
    pub fn disarm(&mut self) {
        self.attached = Attachments::default();
    }
}

fn attach_breakpoints(
    function: &KernelFunction,
    site: usize,
    request: &Request,
    tools: &ArmingTools<'_>,
) -> io::Result<Attachments> {
    let address = function.place.offset.0;
    let mut attached = Attachments::default();
    if request.target != Target::System {
        // Each traced thread gets its own later. This one only shows that the kernel allows it.
        PerfEvent::breakpoint(address, EventScope::THIS_THREAD)?;
        return Ok(attached);
    }

    let program = load(
        site,
        ProgramJob::Hit,
        BpfHook::Breakpoint,
        ArgumentSource::Registers,
        tools,
    )?;
    for &cpu in request.cpus.as_ref().unwrap_or(&tools.machine.online) {
        let event = PerfEvent::breakpoint(address, EventScope::cpu(cpu))?;
        attached.events.push(event.running(&program)?);
    }
    Ok(attached)
}

fn attach_fentry(
    function: &KernelFunction,
    site: usize,
    tools: &ArmingTools<'_>,
) -> io::Result<Attachments> {
    let Some(id) = function.btf_id else {
        return Err(io::Error::other(
            "the kernel's own BTF does not describe it",
        ));
    };
    let mut programs = Vec::new();
    // A program at the entry costs history, so it is there only for the clock.
    if tools.snap.slower_than.is_some() {
        programs.push((ProgramJob::Enter, BpfHook::Fentry(id)));
    }
    if tools.snap.at_return {
        programs.push((ProgramJob::Return, BpfHook::Fexit(id)));
    } else {
        programs.push((ProgramJob::Hit, BpfHook::Fentry(id)));
    }

    let arguments = words_at(0, function.prototype.signature.as_ref());
    let mut attached = Attachments::default();
    for (job, hook) in programs {
        let program = load(site, job, hook, arguments, tools)?;
        attached.links.push(program.attach(None)?);
    }
    Ok(attached)
}

fn attach_kprobes(
    function: &KernelFunction,
    site: usize,
    tools: &ArmingTools<'_>,
) -> io::Result<Attachments> {
    // At a kretprobe the arguments are gone, so a kprobe remembers them.
    let jobs: &[ProgramJob] = if tools.snap.at_return {
        &[ProgramJob::Enter, ProgramJob::Return]
    } else {
        &[ProgramJob::Hit]
    };
    let (address, any_cpu) = (function.place.offset.0, tools.machine.online[0]);
    let mut attached = Attachments::default();
    for &job in jobs {
        let program = load(site, job, BpfHook::Probe, ArgumentSource::Registers, tools)?;
        let event = PerfEvent::kprobe(address, job == ProgramJob::Return, any_cpu)?;
        attached.events.push(event.running(&program)?);
    }
    Ok(attached)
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
    prototype: Prototype,
    tools: &mut ArmingTools<'_>,
) -> Result<usize> {
    let mut site = Site::new(place, name, kind);
    if let Some(triggers) = &mut tools.triggers {
        triggers.equip(&mut site, prototype, tools.sink)?;
    }
    Ok(tools.add_site(site))
}

fn load(
    site: usize,
    job: ProgramJob,
    hook: BpfHook,
    arguments: ArgumentSource,
    tools: &ArmingTools<'_>,
) -> io::Result<BpfProgram> {
    let spec = ProgramSpec {
        job,
        hook,
        arguments,
        site,
        condition: tools.sites[site].condition.as_ref(),
        reading: tools.sites[site].reading.as_deref(),
        function: None,
    };
    spec.load(&tools.shared)
}

fn words_at(offset: i32, signature: Option<&Signature>) -> ArgumentSource {
    ArgumentSource::Words {
        offset,
        count: signature.map_or(UNTYPED_ARGUMENTS, |signature| signature.args.len()),
    }
}
