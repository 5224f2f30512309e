//! The one error type.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

// The same on Linux, macOS and the BSDs.
const ENFILE: i32 = 23;
const EMFILE: i32 = 24;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in one line, and what to do about it, in another.
///
/// The cause is complete as it stands. Where a system call failed,
/// [`source`](std::error::Error::source) also gives its [`std::io::Error`], for code that needs the
/// number.
///
/// ```
/// use std::error::Error as _;
/// use std::io;
///
/// let error = lbr_core::format::Input::open("no-such-file.lbr").err().unwrap();
/// assert_eq!(error.kind(), lbr_core::ErrorKind::NotFound);
/// let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
/// assert_eq!(source.unwrap().kind(), io::ErrorKind::NotFound);
/// ```
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    remedy: Option<String>,
    /// It is only ever read, so a panic cannot leave it half changed.
    source: Option<Arc<AssertUnwindSafe<std::io::Error>>>,
}

/// The class of an [`Error`], for callers that react to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request itself is malformed or contradicts itself.
    Usage,
    /// This machine, or this user, cannot use the engine.
    Unavailable,
    /// The program or the request needs something that the engine cannot do.
    Unsupported,
    /// A command, file, function or process does not exist.
    NotFound,
    /// A file's content is not what it should be.
    Format,
    /// The reader of our output has gone away.
    BrokenPipe,
    /// A hardware capture was spoilt, as by a context switch. Another try may succeed.
    Disturbed,
    /// A system call failed.
    Io,
}

impl Error {
    /// An error whose `cause` is a lower-case phrase with no full stop.
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            remedy: None,
            source: None,
        }
    }

    /// A failed system call; `action` completes "cannot ...".
    pub fn io(action: impl fmt::Display, error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::BrokenPipe => ErrorKind::BrokenPipe,
            _ => ErrorKind::Io,
        };
        let is_out_of_files = cfg!(unix) && matches!(error.raw_os_error(), Some(ENFILE | EMFILE));

        let failure = Self::new(kind, format!("cannot {action}: {error}")).with_source(error);
        if is_out_of_files {
            return failure.with_remedy("raise the limit on open files, as in `ulimit -n 65536`");
        }
        failure
    }

    /// Keeps the failed system call that the cause tells of.
    #[must_use]
    pub(crate) fn with_source(mut self, error: std::io::Error) -> Self {
        self.source = Some(Arc::new(AssertUnwindSafe(error)));
        self
    }

    /// Adds the next step that the user should take.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it, where that is known.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        if let Some(remedy) = &self.remedy {
            write!(f, "\n{remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.source.as_ref()?.0)
    }
}
