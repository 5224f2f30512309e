//! One run of the program under lbr, and all that must hold of it.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::thread::sleep;

use lbr_core::format;
use lbr_core::format::Input;
use lbr_core::model::{Event, Modules};
use tempfile::TempDir;

use super::Settings;
use super::plan::{Capture, Ending, Moment, Plan, RECORDING, Start};
use super::program::{self, Native};
use crate::keeper::Family;
use crate::procfs::{self, Segment, holds_within};

/// How much longer everything takes on the emulated machine that has the hardware engine.
const EMULATED_SLOWNESS: u32 = 20;

/// What went wrong, if anything.
type Verdict = Result<(), String>;

pub fn run(seed: u64, settings: &Settings) -> Verdict {
    let is_hardware = settings.engine == "hardware";
    let plan = Plan::new(seed, if is_hardware { EMULATED_SLOWNESS } else { 1 });
    run_by(plan, seed, settings)
}

pub fn run_sampled(seed: u64, settings: &Settings) -> Verdict {
    run_by(Plan::sampling(seed), seed, settings)
}

fn run_by(plan: Plan, seed: u64, settings: &Settings) -> Verdict {
    let program = program::words(seed, plan.start == Start::AttachToRestless, plan.samples());
    let native = program::run_natively(&program, settings.patience)?;

    let mut run = Run::start(plan, settings, &program);
    let Err(fault) = run.play().and_then(|()| run.check(&native)) else {
        return Ok(());
    };
    let mut report = format!("{fault}\n{plan:?}\n{}\n", run.command_line.join(" "));
    report += &format!("-- lbr's {}", run.lbr.describe());
    if let Some(attached) = &mut run.attached {
        report += &format!("-- {}\n{}", program.join(" "), attached.describe());
    }
    Err(report)
}

struct Run<'a> {
    plan: Plan,
    settings: &'a Settings,
    command_line: Vec<String>,
    /// lbr, with the program if it launches that.
    lbr: Family,
    /// The program, if lbr attaches to it.
    attached: Option<Family>,
    /// Each process that has been seen in lbr's family.
    seen: BTreeSet<u32>,
    earlier_segments: Vec<Segment>,
    folder: TempDir,
}

impl<'a> Run<'a> {
    fn start(plan: Plan, settings: &'a Settings, program: &[String]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command_line = vec![settings.lbr.clone()];
        command_line.extend(plan.arguments(&settings.engine));

        let mut attached = None;
        if plan.start == Start::Launch {
            command_line.push("--".into());
            command_line.extend_from_slice(program);
        } else {
            let family = Family::start(folder.path(), "program", program);
            procfs::eventually("the program's start", || !family.stdout().is_empty());
            command_line.extend(["-p".into(), family.head().to_string()]);
            attached = Some(family);
        }

        let earlier_segments = procfs::segments();
        let lbr = Family::start(folder.path(), "lbr", &command_line);
        let seen = BTreeSet::from([lbr.head()]);
        Self {
            plan,
            settings,
            command_line,
            lbr,
            attached,
            seen,
            earlier_segments,
            folder,
        }
    }

    fn program(&mut self) -> &mut Family {
        self.attached.as_mut().unwrap_or(&mut self.lbr)
    }

    /// The program's first process, once it has said who it is.
    fn program_id(&self) -> Option<u32> {
        std::fs::read_to_string(self.folder.path().join("pid"))
            .ok()?
            .parse()
            .ok()
    }

    fn look_at_lbr(&mut self) -> Vec<u32> {
        let members = self.lbr.members();
        self.seen.extend(&members);
        members
    }

    fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) -> Verdict {
        let has_failed = |run: &mut Self| run.program().stdout().contains("FAILED");
        let in_time = holds_within(self.settings.patience, || holds(self) || has_failed(self));
        if has_failed(self) {
            return Err("the program saw something go wrong".into());
        }
        if in_time {
            Ok(())
        } else {
            Err(format!("timed out waiting until {what}"))
        }
    }

    /// Waits for the program's output to get so far, or for there to be no program.
    fn wait_for_output(&mut self, what: &str, is_enough: impl Fn(&str) -> bool) -> Verdict {
        self.wait_until(what, |run| {
            is_enough(&run.program().stdout()) || run.program().is_gone()
        })
    }

    /// Takes the program and lbr from their start to their end.
    fn play(&mut self) -> Verdict {
        if let Ending::Signal(signal, Moment::Early(delay)) = self.plan.ending {
            sleep(delay);
            self.look_at_lbr();
            self.lbr.signal_head(signal);
        }
        if self.plan.start == Start::Launch {
            self.wait_for_output("the program starts", |output| !output.is_empty())?;
            self.look_at_lbr();
        } else {
            self.wait_until("lbr attaches", |run| {
                run.has_attached() || run.lbr.is_gone()
            })?;
        }

        program::nudge(self.program());
        if let Ending::Signal(signal, Moment::AfterLines(lines, delay)) = self.plan.ending {
            self.wait_for_output("it is time to signal lbr", |output| {
                output.lines().count() >= lines
            })?;
            sleep(delay);
            self.lbr.signal_head(signal);
        }
        self.wait_for_output("the program is done", |output| output.contains("done\n"))?;
        self.check_while_the_program_waits()?;

        program::nudge(self.program());
        self.wait_until("the program and lbr end", Self::have_both_ended)?;
        self.check_all_are_free("what the program left behind is let go")?;

        *self.program().stdin() = None;
        self.wait_until("every process ends", |run| {
            run.program().is_gone() && run.lbr.is_gone()
        })
    }

    fn has_attached(&mut self) -> bool {
        let members = self.look_at_lbr();
        if self.plan.samples() {
            return self.lbr.stderr().contains("attaching to process");
        }
        // The hardware engine records without ptrace.
        let samples = self.settings.engine == "hardware" && self.plan.capture == Capture::Record;
        if samples {
            return members.into_iter().any(procfs::has_perf_event);
        }
        self.program_id().is_some_and(procfs::is_traced)
    }

    fn have_both_ended(&mut self) -> bool {
        let program_is_there = self
            .program_id()
            .is_some_and(|pid| self.program().members().contains(&pid));
        !program_is_there && self.lbr.head_ending().is_some()
    }

    /// An lbr that was told to end must do so while the program still runs.
    fn check_while_the_program_waits(&mut self) -> Verdict {
        if self.plan.ending == Ending::Natural && self.plan.samples() {
            return Ok(());
        }
        if self.plan.ending == Ending::Natural {
            // It may have let go all the same, and then it must have tidied up.
            let is_untidy = |pid| !procfs::is_traced(pid) && procfs::maps_shared_memory(pid);
            return self.wait_until("lbr's memory is gone", |run| {
                !run.program_id().is_some_and(is_untidy)
            });
        }
        if self.plan.start != Start::Launch {
            self.wait_until("lbr ends", |run| run.lbr.is_gone())?;
        }
        self.check_all_are_free("the program is let go")
    }

    fn check_all_are_free(&mut self, what: &str) -> Verdict {
        let is_held = |pid| {
            let is_program = procfs::status(pid, "Name:").is_some_and(|name| name == "chaos");
            is_program
                && (procfs::is_traced(pid)
                    || procfs::is_stopped(pid)
                    || procfs::maps_shared_memory(pid))
        };
        self.wait_until(what, |run| {
            !run.program().members().into_iter().any(is_held)
        })
    }

    /// Judges a run that has ended.
    fn check(&mut self, native: &Native) -> Verdict {
        // A command that is told to end before its `main` has no way to ignore that.
        let never_began = self.plan.may_end_early() && self.program().stdout().is_empty();
        if !never_began {
            self.check_program(native)?;
        }
        self.check_status_of_lbr(native, never_began)?;
        self.check_orphans()?;
        self.check_recording(never_began)?;

        let is_ours = |segment: &Segment| {
            self.seen.contains(&segment.creator) && !self.earlier_segments.contains(segment)
        };
        // The kernel may free a dead process's memory a moment later.
        if !holds_within(self.settings.patience, || {
            !procfs::segments().iter().any(is_ours)
        }) {
            return Err("a shared memory segment is left".into());
        }
        Ok(())
    }

    fn check_program(&mut self, native: &Native) -> Verdict {
        if self.program().stdout() != native.stdout {
            return Err(format!(
                "the output differs from the native one:\n{}",
                native.stdout
            ));
        }
        // If lbr reaped the program, its own status tells.
        let ending = self
            .program_id()
            .and_then(|pid| self.program().ending_of(pid));
        match ending {
            Some(status) if status != native.status => Err(format!(
                "the program ended with {status}, and natively with {}",
                native.status
            )),
            _ => Ok(()),
        }
    }

    fn check_status_of_lbr(&self, native: &Native, never_began: bool) -> Verdict {
        let exit = |code: i32| ExitStatus::from_raw(code << 8);
        let mut allowed = Vec::new();
        if never_began {
            allowed.push(exit(128 + libc::SIGTERM));
        } else if self.plan.start == Start::Launch {
            allowed.push(
                native
                    .status
                    .signal()
                    .map_or(native.status, |signal| exit(128 + signal)),
            );
        } else {
            allowed.push(exit(0));
        }
        // Before and after a capture, SIGTERM ends lbr as it does any program, unless a command is
        // running.
        if let Ending::Signal(signal, _) = self.plan.ending
            && (signal == libc::SIGKILL || never_began || self.plan.start != Start::Launch)
        {
            allowed.push(ExitStatus::from_raw(signal));
        }

        let status = self.lbr.head_ending().unwrap();
        if allowed.contains(&status) {
            Ok(())
        } else {
            Err(format!("lbr ended with {status}"))
        }
    }

    /// Nobody else sees an orphan crash, be it one of the program's or lbr's tracer.
    fn check_orphans(&self) -> Verdict {
        const MEANT: [i32; 3] = [libc::SIGKILL, libc::SIGTERM, libc::SIGVTALRM];
        const PANICKED: i32 = 101;
        for (pid, status) in self
            .attached
            .iter()
            .chain([&self.lbr])
            .flat_map(Family::endings)
        {
            if status
                .signal()
                .is_some_and(|signal| !MEANT.contains(&signal))
                || status.code() == Some(PANICKED)
            {
                return Err(format!("process {pid} ended with {status}"));
            }
        }
        Ok(())
    }

    fn check_recording(&self, never_began: bool) -> Verdict {
        let path = self.folder.path().join(RECORDING);
        let died_of_sigterm = self.lbr.head_ending().unwrap().signal() == Some(libc::SIGTERM);
        let was_killed_early = matches!(
            self.plan.ending,
            Ending::Signal(libc::SIGKILL, Moment::Early(_))
        );
        if !path.exists() && (never_began || died_of_sigterm || was_killed_early) {
            return Ok(());
        }

        let (mut snapshots, mut has_counts) = (0, false);
        let mut tally = |event: Event<'_>| {
            snapshots += u64::from(matches!(event, Event::Snapshot(_)));
            has_counts |= matches!(event, Event::Counts(_));
            Ok(())
        };
        let read = Input::open(&path)
            .and_then(|input| format::read(input, &Modules::default(), &mut tally));
        read.map_err(|error| format!("the recording does not open: {error}"))?;

        let saw_the_start = self.plan.start == Start::Launch && !self.plan.may_end_early();
        let is_right = match self.plan.capture {
            Capture::Bursts(_) => !has_counts,
            Capture::Record => has_counts || !saw_the_start || self.settings.engine == "hardware",
            Capture::Count(count) | Capture::CountReturns(count) if snapshots > count => false,
            // The program calls `work` before it prints its second line.
            _ if matches!(
                self.plan.ending,
                Ending::Signal(_, Moment::AfterLines(1, _))
            ) =>
            {
                true
            }
            _ => snapshots > 0 || !saw_the_start,
        };
        if is_right {
            Ok(())
        } else {
            Err(format!(
                "the recording has {snapshots} snapshots and no counts"
            ))
        }
    }
}
