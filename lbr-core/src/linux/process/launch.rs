//! Starting a command that waits, before its `exec`, until the engine is ready for it.

use std::ffi::{CString, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind, Result};

/// The child's exit codes where lbr went away before letting it start, and where `exec` failed.
const NEVER_STARTED: i32 = 125;
const EXEC_FAILED: i32 = 127;

/// A forked child. Dropping it before [`start`](Self::start) ends the child.
#[derive(Debug)]
pub(crate) struct Launched {
    pub(crate) pid: i32,
    program: OsString,
    /// The child waits for a byte from here.
    go: Option<PipeWriter>,
    /// A successful `exec` closes this; after a failed one, the child writes its errno.
    exec_errno: PipeReader,
}

impl Launched {
    pub(crate) fn fork(command: &[OsString], divert_stdout: bool) -> Result<Self> {
        let usage = |cause| {
            Error::new(ErrorKind::Usage, cause).with_remedy("name one, as in `-- ./app input`")
        };
        let program = command
            .first()
            .ok_or_else(|| usage("there is no command to run"))?
            .clone();
        let words: Result<Vec<_>, _> = command
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect();
        let words = words.map_err(|_| usage("the command holds a NUL byte"))?;
        let argv: Vec<_> = words
            .iter()
            .map(|word| word.as_ptr())
            .chain([std::ptr::null()])
            .collect();

        let failed = |error| Error::io("start the command", error);
        let (wait, go) = io::pipe().map_err(failed)?;
        let (exec_errno, report) = io::pipe().map_err(failed)?;
        // SAFETY: the child makes only async-signal-safe calls, on data prepared above.
        match unsafe { libc::fork() } {
            -1 => Err(failed(io::Error::last_os_error())),
            // SAFETY: `argv` is a null-terminated array of C strings, and this is the child.
            0 => unsafe {
                run_child(
                    &argv,
                    [wait.as_raw_fd(), go.as_raw_fd(), report.as_raw_fd()],
                    divert_stdout,
                )
            },
            pid => Ok(Self {
                pid,
                program,
                go: Some(go),
                exec_errno,
            }),
        }
    }

    /// Lets the child go on to its `exec`.
    pub(crate) fn start(&mut self) {
        if let Some(mut go) = self.go.take() {
            // A child that has died already is reported by `wait`.
            let _ = go.write_all(&[1]);
        }
    }

    /// The command's status, if it has ended. For a command that is not traced.
    pub(crate) fn try_wait(&self) -> Option<ExitStatus> {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        let has_ended = unsafe { libc::waitpid(self.pid, &mut status, libc::WNOHANG) } == self.pid;
        has_ended.then(|| ExitStatus::from_raw(status))
    }

    /// Reaps a child that is ending.
    pub(crate) fn wait(&self) {
        // SAFETY: the child is ours, and no status is written.
        while unsafe { libc::waitpid(self.pid, std::ptr::null_mut(), 0) } == -1
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }

    /// Whether the `exec` worked. Blocks until the child has tried it.
    pub(crate) fn exec_result(&mut self) -> Result<()> {
        let mut errno = [0; 4];
        if self.exec_errno.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        let program = self.program.to_string_lossy();
        let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
        let exists = std::path::Path::new(&self.program).is_file();
        let remedy = match error.kind() {
            io::ErrorKind::NotFound if exists && !program.contains('/') => {
                format!("write it as ./{program}")
            }
            io::ErrorKind::NotFound if exists => {
                "install the interpreter or loader that it names".to_owned()
            }
            io::ErrorKind::NotFound => "check its spelling, or give its path".to_owned(),
            io::ErrorKind::PermissionDenied if exists => {
                format!("make it executable: chmod +x {program}")
            }
            _ => "check that it runs without lbr".to_owned(),
        };
        Err(Error::io(format_args!("run `{program}`"), error).with_remedy(remedy))
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.go.is_some() {
            // SAFETY: the child is ours and has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            self.wait();
        }
    }
}

/// While it lives, commands that this thread launches get no address randomisation.
pub(crate) struct FixedAddresses {
    /// The thread's own personality, or -1 if that cannot be read.
    before: libc::c_int,
}

impl FixedAddresses {
    pub(crate) fn hold() -> Self {
        /// With this, `personality` changes nothing.
        const QUERY: libc::c_ulong = 0xffff_ffff;

        // SAFETY: the call has no preconditions, and only matters to a later `exec`.
        let set = |persona| unsafe { libc::personality(persona) };
        let before = set(QUERY);
        if before == -1 || set((before | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong) == -1 {
            // Docker's default filter refuses it.
            log::info!("addresses stay random: {}", io::Error::last_os_error());
        }
        Self { before }
    }
}

impl Drop for FixedAddresses {
    fn drop(&mut self) {
        if self.before != -1 {
            // SAFETY: as in `hold`.
            unsafe { libc::personality(self.before as libc::c_ulong) };
        }
    }
}

/// Rust's runtime ignores SIGPIPE before `main`, and a command must get it as our own parent left
/// it.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_SIGPIPE: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: all zeros is a valid `sigaction`, and the call only reads the disposition into
        // it.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        SIGPIPE_WAS_IGNORED.store(handler == libc::SIG_IGN, Ordering::Relaxed);
    }
    remember
};

/// # Safety
/// `argv` is a null-terminated array of C strings, and the caller is a freshly forked child.
unsafe fn run_child(
    argv: &[*const c_char],
    [wait, go, report]: [RawFd; 3],
    divert_stdout: bool,
) -> ! {
    // SAFETY: each pointer is to a live local or comes from the caller.
    unsafe {
        libc::close(go);
        let mut byte = 0u8;
        loop {
            match libc::read(wait, (&raw mut byte).cast(), 1) {
                1 => break,
                -1 if *libc::__errno_location() == libc::EINTR => {}
                _ => libc::_exit(NEVER_STARTED),
            }
        }

        if !SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        if divert_stdout {
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        libc::execvp(argv[0], argv.as_ptr());
        libc::write(report, libc::__errno_location().cast(), size_of::<i32>());
        libc::_exit(EXEC_FAILED)
    }
}
