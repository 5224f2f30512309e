//! Output that never keeps a target waiting for a reader that has stopped reading.
//!
//! A thread does the writing, from a backlog. What the tracer does depends on the reader:
//!
//! | The reader | The tracer |
//! |---|---|
//! | Keeps up | Waits for each write, so that it lands in order with the target's own output |
//! | Is behind | Adds to the backlog, and goes on |
//! | Is slow, with the backlog full | Waits for room |
//! | Has stalled, with the backlog full | Drops what can be dropped |

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lbr_core::engine::{Request, Stop};
use lbr_core::format::write_error;

const DEFAULT_BACKLOG_KIB: usize = 8192;
/// A reader that needs longer for one write is behind.
const KEEPS_UP_WITHIN: Duration = Duration::from_millis(100);
/// A reader that takes nothing for this long has stalled.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// How often a wait looks at the clock and the flags.
const TICK: Duration = Duration::from_millis(10);
/// A pipe makes room a page at a time, so a larger write would hide a slow reader's progress.
const LARGEST_WRITE: usize = 4 << 10;

/// The size at which a backlog is full.
static BACKLOG_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let asked = std::env::var("LBR_BACKLOG_KIB")
        .ok()
        .and_then(|text| text.parse().ok());
    asked
        .unwrap_or(DEFAULT_BACKLOG_KIB)
        .max(1)
        .saturating_mul(1024)
});
static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static ABANDONS_STALLED: AtomicBool = AtomicBool::new(false);
static CAPTURE: Mutex<Option<(Stop, Option<Instant>)>> = Mutex::new(None);
static SPOOLS: Mutex<Vec<Spool>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only a tracer spools. Other commands have nothing better to do than to wait for their reader.
#[cfg(target_os = "linux")]
pub fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

pub fn is_enabled() -> bool {
    IS_ENABLED.load(Ordering::Relaxed)
}

/// From now on, [`drain`] waits only for readers that read.
#[cfg(target_os = "linux")]
pub fn abandon_stalled_readers() {
    ABANDONS_STALLED.store(true, Ordering::Relaxed);
}

/// Names the flag of the capture under way, if any. Once that is set, no write delays the capture's
/// end.
pub fn set_capture(request: Option<&Request>) {
    let deadline = |request: &Request| Instant::now().checked_add(request.duration?);
    *lock(&CAPTURE) = request.map(|request| (request.stop.clone(), deadline(request)));
}

fn capture_is_ending() -> bool {
    let Some((stop, deadline)) = &*lock(&CAPTURE) else {
        return false;
    };
    stop.is_requested() || deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// Waits until every reader has had its output, or has been given up on.
pub fn drain(on_giving_up: impl Fn(&Path)) -> lbr_core::Result<()> {
    let mut result = Ok(());
    let spools = lock(&SPOOLS).clone();
    for spool in spools {
        if !spool.drain() {
            on_giving_up(spool.name());
        } else if let Err(error) = spool.queue().take_untold_failure() {
            result = result.and(Err(write_error(spool.name(), error)));
        }
    }
    result
}

/// The way to one pipe, terminal or socket. Clones share it.
#[derive(Clone)]
pub struct Spool(Arc<SharedSpool>);

struct SharedSpool {
    name: PathBuf,
    /// False for a standard stream, which has other users.
    closes: bool,
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    /// What is not written yet, with what is being written at its front.
    backlog: VecDeque<u8>,
    /// When the reader last took something, or was first given something to take.
    last_progress: Instant,
    /// From a write that took too long, until the backlog is empty.
    is_behind: bool,
    is_closed: bool,
    failure: Option<io::Error>,
    failure_was_told: bool,
}

impl Queue {
    fn has_stalled(&self) -> bool {
        !self.backlog.is_empty() && self.last_progress.elapsed() >= STALLED_AFTER
    }

    fn check(&mut self) -> io::Result<()> {
        let Some(failure) = &self.failure else {
            return Ok(());
        };
        self.failure_was_told = true;
        Err(failure
            .raw_os_error()
            .map_or(failure.kind().into(), io::Error::from_raw_os_error))
    }

    fn take_untold_failure(&mut self) -> io::Result<()> {
        if self.failure_was_told {
            Ok(())
        } else {
            self.check()
        }
    }
}

impl Spool {
    /// A spool for the file at `path`.
    pub fn for_file(path: &Path, file: impl Write + Send + 'static) -> io::Result<Self> {
        Self::start(path, true, file)
    }

    /// A spool for standard output or standard error, which messages call `name`.
    pub fn for_standard_stream(
        name: &str,
        stream: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        Self::start(Path::new(name), false, stream)
    }

    fn start(name: &Path, closes: bool, out: impl Write + Send + 'static) -> io::Result<Self> {
        let queue = Queue {
            backlog: VecDeque::new(),
            last_progress: Instant::now(),
            is_behind: false,
            is_closed: false,
            failure: None,
            failure_was_told: false,
        };
        let spool = Self(Arc::new(SharedSpool {
            name: name.into(),
            closes,
            queue: queue.into(),
            changed: Condvar::new(),
        }));
        let writer = spool.clone();
        std::thread::Builder::new()
            .name("lbr-writer".into())
            .spawn(move || writer.write_backlog(out))?;
        lock(&SPOOLS).push(spool.clone());
        Ok(spool)
    }

    pub fn name(&self) -> &Path {
        &self.0.name
    }

    /// Whether to write something that could be dropped. It waits for a slow reader, but not for a
    /// stalled one.
    pub fn has_room(&self) -> bool {
        let is_full = |queue: &Queue| queue.backlog.len() >= *BACKLOG_LIMIT;
        let queue =
            self.wait_while(|queue| is_full(queue) && !queue.has_stalled() && !capture_is_ending());
        !(is_full(&queue) && queue.has_stalled())
    }

    /// Lets the reader see the end of the file, once it has had the backlog.
    pub fn close(&self) {
        self.queue().is_closed = self.0.closes;
        self.0.changed.notify_all();
    }

    /// Returns false if the reader was given up on.
    fn drain(&self) -> bool {
        let is_abandoned =
            |queue: &Queue| queue.has_stalled() && ABANDONS_STALLED.load(Ordering::Relaxed);
        self.wait_while(|queue| !queue.backlog.is_empty() && !is_abandoned(queue))
            .backlog
            .is_empty()
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.0.queue)
    }

    fn wait_while(&self, holds: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue();
        while holds(&queue) {
            queue = self
                .0
                .changed
                .wait_timeout(queue, TICK)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        queue
    }

    /// The writing thread.
    fn write_backlog(&self, mut out: impl Write) {
        while let Some(piece) = self.next_piece() {
            let written = out.write(&piece);
            let mut queue = self.queue();
            match written {
                Ok(count) => {
                    queue.backlog.drain(..count);
                    queue.last_progress = Instant::now();
                    queue.is_behind &= !queue.backlog.is_empty();
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The target shares the file, and may have made it non-blocking, as node does.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    drop(queue);
                    std::thread::sleep(TICK);
                }
                Err(error) => {
                    queue.failure = Some(error);
                    queue.backlog = VecDeque::new();
                }
            }
            self.0.changed.notify_all();
        }
    }

    /// Waits for something to write. `None` means that there will be no more.
    fn next_piece(&self) -> Option<Vec<u8>> {
        let is_idle = |queue: &mut Queue| queue.backlog.is_empty() && !queue.is_closed;
        let queue = self
            .0
            .changed
            .wait_while(self.queue(), is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        if queue.backlog.is_empty() {
            return None;
        }
        let mut piece: Vec<u8> = queue.backlog.iter().take(LARGEST_WRITE).copied().collect();
        // Whole lines where possible, so that the target's output does not land inside one.
        if piece.len() < queue.backlog.len()
            && let Some(last) = piece.iter().rposition(|&byte| byte == b'\n')
        {
            piece.truncate(last + 1);
        }
        Some(piece)
    }
}

impl Write for Spool {
    /// Never waits and never drops: ask [`has_room`](Self::has_room) first.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut queue = self.queue();
        queue.check()?;
        if queue.backlog.is_empty() {
            queue.last_progress = Instant::now();
        }
        queue.backlog.extend(bytes);
        drop(queue);
        self.0.changed.notify_all();
        Ok(bytes.len())
    }

    /// Waits for a reader that keeps up.
    fn flush(&mut self) -> io::Result<()> {
        let start = Instant::now();
        let is_late = || start.elapsed() >= KEEPS_UP_WITHIN;
        let mut queue = self.wait_while(|queue| {
            !queue.backlog.is_empty() && !queue.is_behind && !is_late() && !capture_is_ending()
        });
        queue.is_behind |= !queue.backlog.is_empty() && is_late();
        queue.check()
    }
}
