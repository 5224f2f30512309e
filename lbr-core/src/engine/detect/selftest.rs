//! Recording a program whose branches are known, with each engine and trigger that this machine
//! offers.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;

use super::{Ability, Machine};
use crate::engine::{
    Hits, KernelProbe, KernelTrigger, Mode, Rate, Record, Request, Site, SiteKind, Snap, Target,
    Triggers,
};
use crate::model::{
    Branch, Condition, Engine, Event, ModuleId, Modules, Place, Signature, Sink, Snapshot,
};
use crate::{Error, Result, engine};

/// Offsets in the program's file, whose code is this:
///
/// ```text
/// start:  mov ebx, 1
/// round:  mov ecx, ebx
/// spin:   dec ecx
///         jnz spin        ; taken once less than the number of the round
///         call target
///         mov eax, 121    ; getpgid(0)
///         xor edi, edi
///         syscall
///         inc ebx
///         cmp ebx, 6
///         jne round
///         mov ecx, 3000000
/// hot:    dec ecx
///         jnz hot
///         mov eax, 60     ; exit(0)
///         syscall
/// target: nop (6 times)
///         ret
/// ```
mod program {
    pub const CODE: &[u8] = b"\xbb\x01\0\0\0\x89\xd9\xff\xc9\x75\xfc\xe8\x20\0\0\0\xb8\x79\0\0\0\x31\xff\x0f\x05\xff\xc3\x83\xfb\x06\x75\xe5\
        \xb9\xc0\xc6\x2d\0\xff\xc9\x75\xfc\xb8\x3c\0\0\0\x0f\x05\x90\x90\x90\x90\x90\x90\xc3";
    pub const BASE: u64 = 0x40_0000;
    pub const START: u64 = 120;
    pub const ROUNDS: usize = 5;
    pub const TARGET: u64 = START + 48;
    pub const AGAIN: (u64, u64) = (START + 30, START + 5);
    pub const SPIN: (u64, u64) = (START + 9, START + 7);
    pub const CALL: (u64, u64) = (START + 11, TARGET);
    pub const RETURN: (u64, u64) = (TARGET + 6, START + 16);
    pub const HOT: (u64, u64) = (START + 39, START + 37);
}

/// The result of one part of [`self_test`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// The engine and trigger.
    pub name: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// What was seen, or why nothing was.
    pub detail: String,
}

/// How a [`Check`] went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The known branches were found.
    Passed,
    /// The machine seemed able to, and they were not.
    Failed,
    /// This machine or user cannot run it.
    Skipped,
}

type Finding = std::result::Result<String, String>;

/// Records known patterns with each engine and trigger, in a few seconds at most.
pub fn self_test(machine: &Machine) -> Vec<Check> {
    let (software, sample, snapshot) = (
        machine.check(Ability::Software),
        machine.check(Ability::Sample),
        machine.check(Ability::Snapshot),
    );
    let breakpoints = match machine.cpu.freezes_at_breakpoints() {
        true => snapshot.clone(),
        false => snapshot.clone().and(Err(Error::new(
            crate::ErrorKind::Unsupported,
            "this CPU records through a breakpoint's handler",
        ))),
    };
    let function = || TestTriggers::kernel(KernelTrigger::Function("__x64_sys_getpgid".into()));
    let tracepoint = || {
        TestTriggers::kernel(KernelTrigger::Tracepoint {
            category: "raw_syscalls".into(),
            name: "sys_enter".into(),
        })
    };
    let checks: [(_, _, &dyn Fn() -> Finding); 11] = [
        ("software: snapshots", &software, &|| {
            user(Engine::Software, 1, false)
        }),
        ("hardware: sampling", &sample, &sampling),
        ("hardware: user breakpoint", &snapshot, &|| {
            user(Engine::Hardware, 1, false)
        }),
        ("hardware: user return", &snapshot, &|| {
            user(Engine::Hardware, 1, true)
        }),
        ("hardware: uprobes", &snapshot, &|| {
            user(Engine::Hardware, 7, false)
        }),
        ("hardware: kernel breakpoint", &breakpoints, &|| {
            kernel(function(), KernelProbe::Breakpoint, false)
        }),
        ("hardware: fentry", &snapshot, &|| {
            kernel(function(), KernelProbe::Fentry, false)
        }),
        ("hardware: fexit", &snapshot, &|| {
            kernel(function(), KernelProbe::Fentry, true)
        }),
        ("hardware: kprobe", &snapshot, &|| {
            kernel(function(), KernelProbe::Kprobe, false)
        }),
        ("hardware: kretprobe", &snapshot, &|| {
            kernel(function(), KernelProbe::Kprobe, true)
        }),
        ("hardware: tracepoint", &snapshot, &|| {
            kernel(tracepoint(), KernelProbe::Fentry, false)
        }),
    ];
    let run = |(name, usable, test): (_, &Result<()>, &dyn Fn() -> Finding)| {
        let (verdict, detail) = match usable.as_ref().map(|()| test()) {
            Ok(Ok(detail)) => (Verdict::Passed, detail),
            Ok(Err(detail)) => (Verdict::Failed, detail),
            Err(why) => (Verdict::Skipped, why.cause().to_owned()),
        };
        Check {
            name,
            verdict,
            detail,
        }
    };
    checks.map(run).into()
}

/// Each hit must end with its own round, of which no two are alike.
fn user(engine: Engine, sites: u64, at_return: bool) -> Finding {
    let snap = Snap {
        hits: Hits::All,
        at_return,
        ..Snap::default()
    };
    let (snapshots, _) = snapshots(
        engine,
        snap,
        TestTriggers {
            sites,
            kernel: Vec::new(),
        },
    )?;
    let mut history = Vec::new();
    for (round, hits) in snapshots.chunks(sites as usize).enumerate() {
        history.extend(std::iter::repeat_n(program::SPIN, round).chain([program::CALL]));
        history.extend(at_return.then_some(program::RETURN));
        for snapshot in hits {
            // Where a uprobe sits on the `ret`, that branch is missing, and marked so.
            let recent = snapshot
                .branches
                .iter()
                .rposition(|branch| branch.gap_before)
                .unwrap_or(0);
            let seen: Vec<_> = snapshot.branches[recent..].iter().map(offsets).collect();
            if !history.ends_with(&seen) {
                return Err(format!(
                    "hit {} shows {seen:x?}, which is no end of {history:x?}",
                    snapshot.hit
                ));
            }
        }
        history.extend(
            (!at_return)
                .then_some(program::RETURN)
                .into_iter()
                .chain([program::AGAIN]),
        );
    }
    match snapshots
        .iter()
        .map(|snapshot| snapshot.branches.len())
        .max()
    {
        Some(most @ 2..) if snapshots.len() == program::ROUNDS * sites as usize => Ok(format!(
            "{} hits, with up to {most} known branches",
            snapshots.len()
        )),
        most => Err(format!(
            "{} hits, with up to {} branches",
            snapshots.len(),
            most.unwrap_or(0)
        )),
    }
}

/// The newest branch must enter or leave the function, unless a filter hides it.
fn kernel(points: TestTriggers, via: KernelProbe, at_return: bool) -> Finding {
    let is_function = matches!(points.kernel[0], KernelTrigger::Function(_));
    let snap = Snap {
        hits: Hits::All,
        at_return,
        via: Some(via),
        ..Snap::default()
    };
    let (snapshots, modules) = snapshots(Engine::Hardware, snap, points)?;
    if snapshots.len() != program::ROUNDS + usize::from(!is_function) {
        return Err(format!("{} hits", snapshots.len()));
    }
    let mut only_conditional = true;
    for snapshot in &snapshots {
        let is_filtered = snapshot
            .branches
            .iter()
            .all(|branch| branch.kind == crate::model::BranchKind::Cond);
        only_conditional &= is_filtered;
        let newest = snapshot
            .branches
            .last()
            .map(|branch| if at_return { branch.from } else { branch.to });
        let name = newest
            .and_then(|address| modules.symbol_at(address.place))
            .map(|symbol| symbol.name);
        if is_function
            && !is_filtered
            && !name.as_ref().is_some_and(|name| name.contains("getpgid"))
        {
            return Err(format!(
                "hit {} ends in {}",
                snapshot.hit,
                name.as_deref().unwrap_or("code with no name")
            ));
        }
    }
    match snapshots
        .iter()
        .map(|snapshot| snapshot.branches.len())
        .max()
    {
        Some(most @ 1..) => Ok(format!(
            "up to {most} {}branches kept",
            if only_conditional { "conditional " } else { "" }
        )),
        _ => Err("capture overwrote the history".into()),
    }
}

fn sampling() -> Finding {
    let (mut samples, mut hot) = (0, 0);
    let mut sink = |event: Event<'_>| {
        if let Event::Sample(sample) = event {
            samples += 1;
            hot += usize::from(sample.branches.last().map(offsets) == Some(program::HOT));
        }
        Ok(())
    };
    let record = Record {
        rate: Some(Rate::Period(100_003)),
        ..Record::default()
    };
    trace(Engine::Hardware, Mode::Record(record), None, &mut sink)
        .map_err(|error| error.cause().to_owned())?;
    let finding = format!("{hot} of {samples} samples end in the known loop");
    if hot > samples / 2 {
        Ok(finding)
    } else {
        Err(finding)
    }
}

fn offsets(branch: &Branch) -> (u64, u64) {
    (
        u64::from(branch.from).wrapping_sub(program::BASE),
        u64::from(branch.to).wrapping_sub(program::BASE),
    )
}

fn snapshots(
    engine: Engine,
    snap: Snap,
    mut points: TestTriggers,
) -> std::result::Result<(Vec<Snapshot>, Modules), String> {
    let mut snapshots = Vec::new();
    let mut sink = |event: Event<'_>| {
        match event {
            Event::Snapshot(snapshot) => snapshots.push(snapshot.clone()),
            Event::Warning(warning) if warning.contains("not armed") => {
                return Err(Error::new(crate::ErrorKind::Unavailable, warning));
            }
            _ => {}
        }
        Ok(())
    };
    let modules = trace(engine, Mode::Snap(snap), Some(&mut points), &mut sink)
        .map_err(|error| error.cause().to_owned())?;
    Ok((snapshots, modules))
}

fn trace(
    engine: Engine,
    mode: Mode,
    triggers: Option<&mut dyn Triggers>,
    sink: &mut dyn Sink,
) -> Result<Modules> {
    let file = write_program().map_err(|error| Error::io("write the test program", error))?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let request = Request {
        engine: Some(engine),
        ..Request::new(Target::Command(vec![path.into()]), mode)
    };
    let modules = Modules::default();
    engine::run(&request, triggers, &modules, sink)?
        .wait()
        .map(|_| modules)
}

/// A static program of one segment, in memory.
fn write_program() -> std::io::Result<File> {
    use program::BASE;
    let size = program::START + program::CODE.len() as u64;
    let header = [
        0x0001_0102_464c_457f,
        0,
        0x0001_003e_0002,
        BASE + program::START,
        64,
        0,
        0x0038_0040 << 32,
        1,
    ];
    let segment = [5 << 32 | 1, 0, BASE, BASE, size, size, 4096];
    // SAFETY: the name is a C string, and a new descriptor has no other owner.
    let mut file = match unsafe { libc::memfd_create(c"lbr-selftest".as_ptr(), libc::MFD_CLOEXEC) }
    {
        -1 => return Err(std::io::Error::last_os_error()),
        // SAFETY: as above.
        fd => unsafe { File::from_raw_fd(fd) },
    };
    header
        .into_iter()
        .chain(segment)
        .try_for_each(|word| file.write_all(&word.to_le_bytes()))?;
    file.write_all(program::CODE).map(|()| file)
}

/// Triggers on the first instructions of `target`, or in the kernel.
struct TestTriggers {
    sites: u64,
    kernel: Vec<KernelTrigger>,
}

impl TestTriggers {
    fn kernel(trigger: KernelTrigger) -> Self {
        Self {
            sites: 0,
            kernel: vec![trigger],
        }
    }
}

impl Triggers for TestTriggers {
    fn sites_in(&mut self, module: ModuleId, file: &Path, _: &mut dyn Sink) -> Result<Vec<Site>> {
        let is_program = std::fs::read(file).is_ok_and(|bytes| bytes.ends_with(program::CODE));
        let site = |offset| {
            Site::new(
                Place::new(module, program::TARGET + offset),
                "target",
                if offset == 0 {
                    SiteKind::Entry
                } else {
                    SiteKind::Inside
                },
            )
        };
        Ok((0..self.sites).filter(|_| is_program).map(site).collect())
    }

    fn program_loaded(&mut self, _: &mut dyn Sink) -> Result<()> {
        Ok(())
    }

    fn wants_user_code(&self) -> bool {
        self.sites > 0
    }

    fn kernel_triggers(&self) -> &[KernelTrigger] {
        &self.kernel
    }

    fn condition(
        &mut self,
        _: &str,
        _: Option<&Signature>,
        _: &mut dyn Sink,
    ) -> Result<Option<Condition>> {
        Ok(None)
    }
}
