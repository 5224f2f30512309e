//! Runs a command under `keeper.c`, so that none of its processes gets lost, even when lbr is
//! killed.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use lbr_testdata::Program;

use crate::procfs;
use crate::support::heeding_signals;

pub static KEEPER: LazyLock<PathBuf> = LazyLock::new(|| Program::new("engine/keeper.c").build());

/// The command line of lbr with the software engine: `arguments`, split at spaces, and then `more`.
pub fn lbr_words(arguments: &str, more: &[&str]) -> Vec<String> {
    let (command, flags) = arguments.split_once(' ').unwrap();
    let start = [env!("CARGO_BIN_EXE_lbr"), command, "--engine", "software"];
    start
        .into_iter()
        .chain(flags.split(' '))
        .chain(more.iter().copied())
        .map(String::from)
        .collect()
}

/// A command and all that it starts. Dropping it kills what is left of them.
pub struct Family {
    keeper: Child,
    /// The files `NAME.out`, `NAME.err` and `NAME.log` lie beside this path.
    name: PathBuf,
}

impl Family {
    /// Starts `words` in `folder`, with a pipe for its input and files for its output.
    pub fn start(folder: &Path, name: &str, words: &[impl AsRef<std::ffi::OsStr>]) -> Self {
        let name = folder.join(name);
        let append_to = |extension| {
            fs::File::options()
                .create(true)
                .append(true)
                .open(name.with_extension(extension))
                .unwrap()
        };
        let mut keeper = Command::new(&*KEEPER);
        keeper
            .arg(name.with_extension("log"))
            .args(words)
            .current_dir(folder)
            .env_remove("CLICOLOR_FORCE");
        keeper
            .stdin(Stdio::piped())
            .stdout(append_to("out"))
            .stderr(append_to("err"));
        let family = Self {
            keeper: heeding_signals(&mut keeper).spawn().unwrap(),
            name,
        };
        procfs::eventually("the keeper's start", || family.read("log").contains('\n'));
        family
    }

    fn read(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.name.with_extension(extension)).unwrap_or_default())
            .into()
    }

    pub fn stdout(&self) -> String {
        self.read("out")
    }

    pub fn stderr(&self) -> String {
        self.read("err")
    }

    pub fn stdin(&mut self) -> &mut Option<ChildStdin> {
        &mut self.keeper.stdin
    }

    /// The id of the command.
    pub fn head(&self) -> u32 {
        self.read("log").lines().next().unwrap().parse().unwrap()
    }

    /// Signals the command, unless it has ended.
    pub fn signal_head(&mut self, signal: i32) {
        if !self.is_gone() {
            let value = libc::sigval {
                sival_ptr: signal as usize as *mut _,
            };
            // SAFETY: the keeper is our child and has not been reaped, so the id is still its own.
            let result =
                unsafe { libc::sigqueue(self.keeper.id() as i32, libc::SIGRTMIN(), value) };
            assert_eq!(result, 0);
        }
    }

    /// How the command and the orphans have ended so far.
    pub fn endings(&self) -> Vec<(u32, ExitStatus)> {
        let mut endings = Vec::new();
        for line in self.read("log").split_inclusive('\n').skip(1) {
            if let Some((pid, status)) = line
                .strip_suffix('\n')
                .and_then(|line| line.split_once(' '))
            {
                endings.push((
                    pid.parse().unwrap(),
                    ExitStatus::from_raw(status.parse().unwrap()),
                ));
            }
        }
        endings
    }

    pub fn ending_of(&self, pid: u32) -> Option<ExitStatus> {
        self.endings()
            .into_iter()
            .find(|(ended, _)| *ended == pid)
            .map(|(_, status)| status)
    }

    pub fn head_ending(&self) -> Option<ExitStatus> {
        self.ending_of(self.head())
    }

    /// Whether every process has ended.
    pub fn is_gone(&mut self) -> bool {
        self.keeper.try_wait().unwrap().is_some()
    }

    /// The processes that are left.
    pub fn members(&mut self) -> Vec<u32> {
        if self.is_gone() {
            Vec::new()
        } else {
            procfs::descendants(self.keeper.id())
        }
    }

    /// What it printed and what is left of it, for the report of a failure.
    pub fn describe(&mut self) -> String {
        let survivors: String = self.members().into_iter().map(procfs::describe).collect();
        let endings: String = self
            .endings()
            .iter()
            .map(|(pid, status)| format!("  {pid} ended, {status}\n"))
            .collect();
        format!(
            "stdout:\n{}stderr:\n{}processes:\n{endings}{survivors}",
            self.stdout(),
            self.stderr()
        )
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        // Again and again, since they may be forking.
        procfs::holds_within(Duration::from_secs(10), || {
            for pid in self.members() {
                // SAFETY: the process descends from one that this test started.
                unsafe { libc::kill(pid as i32, libc::SIGKILL) };
            }
            self.is_gone()
        });
    }
}
