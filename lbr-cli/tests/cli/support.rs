//! Runs the `lbr` that was built with these tests.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

/// How a run of `lbr` ended, and what it printed.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// `lbr` with these arguments, not yet started.
pub fn command(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lbr"));
    command
        .args(args)
        .env_remove("CLICOLOR_FORCE")
        .env_remove("COLUMNS")
        .env_remove("DEBUGINFOD_URLS");
    command
}

/// Undoes what `nohup`, or a script's `&`, may have done to the signals of these tests.
pub fn heeding_signals(command: &mut Command) -> &mut Command {
    let reset = || {
        for signal in [libc::SIGHUP, libc::SIGINT] {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe.
    unsafe { command.pre_exec(reset) }
}

/// Runs a command to its end.
pub fn run(command: &mut Command) -> Ran {
    let output = command.output().expect("the command starts");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran {
        status: output
            .status
            .code()
            .unwrap_or_else(|| panic!("killed by a signal: {stderr}")),
        stdout,
        stderr,
    }
}

impl Ran {
    /// Each line of standard output, as JSON.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{self:?}")))
            .collect()
    }
}
