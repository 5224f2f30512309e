//! The probes of one traced process.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use iced_x86::{Decoder, FlowControl};

use super::code::ProcessCode;
use super::loader::DynamicLoader;
use super::tools::ArmingTools;
use crate::engine::hardware::bpf::{BpfHook, ProgramJob};
use crate::engine::{Site, SiteKind};
use crate::linux::perf_event::{EventScope, PerfEvent};
use crate::linux::process::{MapsLine, ProcessMemory, restore_moved_code};
use crate::model::{Address, RuntimeAddress};
use crate::{Error, ErrorKind, Result};

/// Each thread has this many debug registers, which it shares with debuggers.
pub(super) const DEBUG_REGISTERS: usize = 4;
/// Removing a uprobe takes the kernel about a tenth of a second.
const MOST_UPROBES: usize = 128;
/// The site of the loader's hook, which is no trigger.
const NO_SITE: usize = i32::MAX as usize;

/// A program that should run at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct UserProbe {
    at: Address,
    site: usize,
    step: ProgramJob,
}

enum ProbeMeans {
    /// A breakpoint in each thread.
    Breakpoint,
    Uprobe {
        _event: PerfEvent,
        is_branch: bool,
        /// The byte that the kernel has replaced with an `int3`.
        first_byte: u8,
    },
    /// It could not be armed, or is needed no longer.
    Nothing,
}

struct ArmedThread {
    keep_alive: Vec<PerfEvent>,
    breakpoints: HashMap<UserProbe, PerfEvent>,
}

pub(super) struct ArmedProcess {
    pid: i32,
    pub space: ProcessCode,
    threads: BTreeMap<i32, ArmedThread>,
    probes: Vec<(UserProbe, ProbeMeans)>,
    loader: Option<DynamicLoader>,
    /// The libraries that the program links are mapped and relocated.
    loaded: bool,
    /// The ifunc resolvers to ask when a thread next stops.
    due: Vec<UserProbe>,
}

impl ArmedProcess {
    pub fn new(pid: i32) -> Self {
        let (space, threads, probes, due) = Default::default();
        Self {
            pid,
            space,
            threads,
            probes,
            loader: None,
            loaded: false,
            due,
        }
    }

    /// Arms a process that has a new program, or that is `running` one already.
    pub fn arm_program(
        &mut self,
        running: bool,
        kernel_breakpoints: &[usize],
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        for &site in kernel_breakpoints {
            let place = tools.sites[site].place;
            self.arm(
                UserProbe {
                    at: Address::new(place, RuntimeAddress(place.offset.0)),
                    site,
                    step: ProgramJob::Hit,
                },
                tools,
            )?;
        }
        self.refresh(tools);
        if !tools.wants_user_code() {
            return Ok(());
        }
        self.loader = DynamicLoader::find(self.any_thread(), &self.space);
        if let Some(loader) = self.loader {
            self.arm(
                UserProbe {
                    at: self.space.locate(loader.hook, None),
                    site: NO_SITE,
                    step: ProgramJob::Hold,
                },
                tools,
            )?;
        }
        // A static program has not yet found out about the CPU, so its resolvers must wait for
        // their turn.
        self.loaded = !running && self.loader.is_none();
        self.arm_mapped_code(tools)?;
        if running || self.loader.is_none() {
            self.finish_loading(tools)
        } else {
            Ok(())
        }
    }

    /// Arms a child as its parent is. In memory that it borrows, the parent's uprobes catch its
    /// hits too.
    pub fn inherit(
        &mut self,
        parent: &Self,
        borrows_memory: bool,
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        (self.space, self.loader, self.loaded) =
            (parent.space.clone(), parent.loader, parent.loaded);
        for (probe, means) in parent
            .probes
            .iter()
            .filter(|(probe, _)| probe.step != ProgramJob::Return)
        {
            match means {
                ProbeMeans::Breakpoint => self.arm(*probe, tools)?,
                ProbeMeans::Uprobe { .. } if !borrows_memory => self.arm(*probe, tools)?,
                _ => self.probes.push((*probe, ProbeMeans::Nothing)),
            }
        }
        Ok(())
    }

    /// Takes everything down.
    pub fn release(mut self, tools: &mut ArmingTools<'_>) -> Result<()> {
        self.mend_moved_code(self.any_thread());
        self.disarm(|_| true, tools);
        self.thread_ids()
            .into_iter()
            .try_for_each(|tid| self.remove_thread(tid, tools))
    }

    /// A program that moves its code copies the `int3` of each uprobe with it, and would die there.
    /// This puts its own bytes back, and returns the addresses of all such uprobes.
    pub fn mend_moved_code(&self, tid: i32) -> Vec<u64> {
        let mut mended = Vec::new();
        for (probe, means) in &self.probes {
            let address = u64::from(probe.at);
            if let ProbeMeans::Uprobe { first_byte, .. } = means
                && is_in_moved_code(tid, address)
                && ProcessMemory::open(tid)
                    .and_then(|memory| memory.write(address, &[*first_byte]))
                    .is_ok()
            {
                mended.push(address);
            }
        }
        mended
    }

    fn thread_ids(&self) -> Vec<i32> {
        self.threads.keys().copied().collect()
    }

    fn any_thread(&self) -> i32 {
        self.threads
            .keys()
            .next()
            .copied()
            .filter(|_| !self.threads.contains_key(&self.pid))
            .unwrap_or(self.pid)
    }

    pub fn refresh(&mut self, tools: &mut ArmingTools<'_>) {
        self.space
            .refresh_through(self.pid, self.any_thread(), &mut tools.finder);
    }

    pub fn add_thread(&mut self, tid: i32, tools: &mut ArmingTools<'_>) -> Result<()> {
        let keep_alive = match tools.recording.keep_on_for_thread(tools.machine, tid) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        let mut thread = ArmedThread {
            keep_alive,
            breakpoints: HashMap::new(),
        };
        for (probe, _) in self
            .probes
            .iter()
            .filter(|(_, means)| matches!(means, ProbeMeans::Breakpoint))
        {
            if !thread.set_breakpoint(tid, *probe, tools)? {
                tools.warn_once(
                    "a new thread has no free debug register, so its hits are missed".into(),
                )?;
            }
        }
        self.threads.insert(tid, thread);
        Ok(())
    }

    pub fn remove_thread(&mut self, tid: i32, tools: &mut ArmingTools<'_>) -> Result<()> {
        if self
            .threads
            .remove(&tid)
            .is_some_and(|thread| thread.keep_alive.iter().any(PerfEvent::was_evicted))
        {
            tools.warn_once(
                "another profiler took the LBR away, so some snapshots are empty".into(),
            )?;
        }
        Ok(())
    }

    /// A thread is held at `ip`, which is the loader's hook or a resolver.
    pub fn held_at(&mut self, ip: u64, tid: i32, tools: &mut ArmingTools<'_>) -> Result<()> {
        let Some(loader) = self.loader.filter(|loader| loader.hook == ip) else {
            let holds = self
                .probes
                .iter()
                .map(|(probe, _)| *probe)
                .filter(|probe| probe.step == ProgramJob::Hold);
            self.due
                .extend(holds.filter(|probe| u64::from(probe.at) == ip));
            return Ok(());
        };
        self.refresh(tools);
        let files = self.space.files.clone();
        let is_mapped = |at: Address| {
            files
                .iter()
                .any(|(mapping, _)| mapping.runtime_address(at.place) == at.runtime)
        };
        let is_generated = |at: Address| at.place.offset.0 == u64::from(at);
        self.disarm(
            |probe| !is_mapped(probe.at) && !is_generated(probe.at),
            tools,
        );
        self.arm_mapped_code(tools)?;
        if !self.loaded && loader.is_consistent(tid) {
            self.finish_loading(tools)
        } else {
            Ok(())
        }
    }

    fn finish_loading(&mut self, tools: &mut ArmingTools<'_>) -> Result<()> {
        if !std::mem::replace(&mut self.loaded, true) {
            // These have been run already, or will be only at the first call.
            let holds = self
                .probes
                .iter()
                .map(|(probe, _)| *probe)
                .filter(|probe| probe.step == ProgramJob::Hold);
            self.due.extend(holds.filter(|probe| probe.site != NO_SITE));
        }
        tools.program_loaded()
    }

    fn arm_mapped_code(&mut self, tools: &mut ArmingTools<'_>) -> Result<()> {
        for (mapping, file) in self.space.files.clone() {
            for site in tools.sites_in(mapping.place.module, &file)? {
                let Site { place, kind, .. } = tools.sites[site];
                let Some(address) = mapping.runtime_address(place) else {
                    continue;
                };
                let step = if kind == SiteKind::Resolver {
                    ProgramJob::Hold
                } else {
                    first_step(tools)
                };
                let probe = UserProbe {
                    at: Address::new(place, address),
                    site,
                    step,
                };
                match (self.has(probe), step) {
                    (true, _) => {}
                    (false, ProgramJob::Hold) if !self.loaded => {
                        self.probes.push((probe, ProbeMeans::Nothing))
                    }
                    (false, _) => self.arm(probe, tools)?,
                }
            }
        }
        Ok(())
    }

    /// Two names for one instruction make one trigger.
    fn has(&self, wanted: UserProbe) -> bool {
        let is_same = |probe: &UserProbe| (probe.at, probe.step) == (wanted.at, wanted.step);
        self.probes.iter().any(|(probe, _)| {
            is_same(probe) && (probe.step != ProgramJob::Return || probe.site == wanted.site)
        })
    }

    pub fn has_due_resolvers(&self) -> bool {
        !self.due.is_empty()
    }

    /// The address and site of a resolver that can be run now. It is no longer watched.
    pub fn take_due_resolver(&mut self, tools: &mut ArmingTools<'_>) -> Option<(u64, usize)> {
        let due = self.due.pop()?;
        self.disarm(|probe| *probe == due, tools);
        self.probes.push((due, ProbeMeans::Nothing));
        Some((due.at.into(), due.site))
    }

    /// Arms the `function` that the resolver at `site` picked.
    pub fn arm_implementation(
        &mut self,
        site: usize,
        function: u64,
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        let at = self.space.locate(function, None);
        let site = tools.add_site(Site {
            place: at.place,
            kind: SiteKind::Entry,
            ..tools.sites[site].clone()
        });
        let probe = UserProbe {
            at,
            site,
            step: first_step(tools),
        };
        if self.has(probe) {
            Ok(())
        } else {
            self.arm(probe, tools)
        }
    }

    /// Waits at `caller` for calls of `site` to return. That catches the real `ret`, after any tail
    /// call, and leaves the stack as it is, which exceptions need.
    pub fn arm_return(
        &mut self,
        site: usize,
        caller: u64,
        tools: &mut ArmingTools<'_>,
    ) -> Result<()> {
        if !self.space.holds(caller) {
            self.refresh(tools);
        }
        let probe = UserProbe {
            at: self.space.locate(caller, None),
            site,
            step: ProgramJob::Return,
        };
        if !self.has(probe) && self.space.holds(caller) {
            self.arm(probe, tools)?;
        }
        tools.shared.add_caller(self.pid, caller, site)
    }

    pub fn probed_branches(&self) -> Vec<Address> {
        let on_branches = self.probes.iter().filter(|(_, means)| {
            matches!(
                means,
                ProbeMeans::Uprobe {
                    is_branch: true,
                    ..
                }
            )
        });
        on_branches.map(|(probe, _)| probe.at).collect()
    }

    fn arm(&mut self, probe: UserProbe, tools: &mut ArmingTools<'_>) -> Result<()> {
        let means = if self.set_breakpoints(probe, tools)? {
            ProbeMeans::Breakpoint
        } else {
            match self.set_uprobe(probe, tools) {
                Ok(means) => means,
                Err(why) => {
                    let name = tools
                        .sites
                        .get(probe.site)
                        .map_or("the loader", |site| &site.name);
                    let what = if probe.step == ProgramJob::Return {
                        "a return of"
                    } else {
                        "a copy of"
                    };
                    tools.warn_once(format!(
                        "{what} {name} at offset {} is not armed: the debug registers are taken, and {why}; \
                         `--engine software` has no such limit",
                        probe.at.place.offset
                    ))?;
                    ProbeMeans::Nothing
                }
            }
        };
        self.probes.push((probe, means));
        Ok(())
    }

    fn disarm(&mut self, goes: impl Fn(&UserProbe) -> bool, tools: &ArmingTools<'_>) {
        for (probe, _) in self.probes.extract_if(.., |(probe, _)| goes(probe)) {
            self.threads
                .values_mut()
                .for_each(|thread| drop(thread.breakpoints.remove(&probe)));
            if probe.step == ProgramJob::Return {
                tools
                    .shared
                    .forget_caller(self.pid, probe.at.into(), probe.site);
            }
        }
    }

    /// In every thread, or in none.
    fn set_breakpoints(&mut self, probe: UserProbe, tools: &mut ArmingTools<'_>) -> Result<bool> {
        let mut all = self
            .probes
            .iter()
            .filter(|(_, means)| matches!(means, ProbeMeans::Breakpoint))
            .count()
            < DEBUG_REGISTERS;
        for (&tid, thread) in &mut self.threads {
            all = all && thread.set_breakpoint(tid, probe, tools)?;
        }
        if !all {
            self.threads
                .values_mut()
                .for_each(|thread| drop(thread.breakpoints.remove(&probe)));
        }
        Ok(all)
    }

    fn set_uprobe(
        &self,
        probe: UserProbe,
        tools: &mut ArmingTools<'_>,
    ) -> Result<ProbeMeans, String> {
        let refused = |error: io::Error| format!("a uprobe is refused ({error})");
        if self
            .probes
            .iter()
            .filter(|(_, means)| matches!(means, ProbeMeans::Uprobe { .. }))
            .count()
            == MOST_UPROBES
        {
            return Err(format!("so are {MOST_UPROBES} uprobes"));
        }
        let (_, file) = self
            .space
            .file_at(probe.at.into())
            .ok_or("a uprobe needs code from a file")?;
        if is_in_moved_code(self.any_thread(), probe.at.into()) {
            return Err("a uprobe cannot be set in code that was moved onto huge pages".into());
        }
        let mut first_byte = [0];
        let opened = File::open(file)
            .and_then(|file| file.read_exact_at(&mut first_byte, probe.at.place.offset.0));
        opened.map_err(refused)?;
        let file =
            CString::new(file.as_os_str().as_bytes()).map_err(|error| refused(error.into()))?;
        let (tid, mut code) = (self.any_thread(), [0; 15]);
        ProcessMemory::open(tid)
            .map_err(refused)?
            .read(probe.at.into(), &mut code);
        // Another uprobe's `int3` hides the instruction, which then counts as a branch.
        let is_branch = Decoder::new(64, &code, 0).decode().flow_control() != FlowControl::Next;
        tools.prepare_for_uprobes().map_err(refused)?;
        let program = tools
            .program(probe.site, probe.step, BpfHook::Probe)
            .map_err(|error| error.cause().to_owned())?;
        let event = PerfEvent::uprobe(&file, probe.at.place.offset.0, tid)
            .and_then(|event| event.running(program));
        Ok(ProbeMeans::Uprobe {
            _event: event.map_err(refused)?,
            is_branch,
            first_byte: first_byte[0],
        })
    }
}

/// Whether the kernel sees other memory at an address than the file's code that lbr knows it as.
fn is_in_moved_code(tid: i32, address: u64) -> bool {
    let line_in = |maps: &[u8]| {
        let line = MapsLine::all(maps).find(|line| line.range.contains(&address));
        line.map(|line| (line.is_file(), line.inode))
    };
    let as_it_is = std::fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    line_in(&as_it_is) != line_in(&restore_moved_code(tid, &as_it_is))
}

fn first_step(tools: &ArmingTools<'_>) -> ProgramJob {
    if tools.snap.at_return {
        ProgramJob::Enter
    } else {
        ProgramJob::Hit
    }
}

impl ArmedThread {
    /// False if no debug register is free.
    fn set_breakpoint(
        &mut self,
        tid: i32,
        probe: UserProbe,
        tools: &mut ArmingTools<'_>,
    ) -> Result<bool> {
        let program = tools.program(probe.site, probe.step, BpfHook::Breakpoint)?;
        match PerfEvent::breakpoint(probe.at.into(), EventScope::thread(tid))
            .and_then(|event| event.running(program))
        {
            Ok(event) => drop(self.breakpoints.insert(probe, event)),
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOSPC) => return Ok(false),
                Some(libc::ESRCH) => {}
                Some(libc::EMFILE) => return Err(tools.machine.explain_open(error, 2)),
                _ => {
                    return Err(Error::io(
                        format_args!("set a breakpoint in thread {tid}"),
                        error,
                    ));
                }
            },
        }
        Ok(true)
    }
}
