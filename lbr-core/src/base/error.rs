use std::fmt;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in one line, and what to do about it, in another.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    remedy: Option<String>,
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
        }
    }

    /// A failed system call; `action` completes "cannot ...".
    pub fn io(action: impl fmt::Display, error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::BrokenPipe => ErrorKind::BrokenPipe,
            _ => ErrorKind::Io,
        };
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        let is_out_of_files = cfg!(unix) && matches!(error.raw_os_error(), Some(ENFILE | EMFILE));
        let remedy = is_out_of_files
            .then(|| "raise the limit on open files, as in `ulimit -n 65536`".into());
        Self {
            kind,
            cause: format!("cannot {action}: {error}"),
            remedy,
        }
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
        self.remedy
            .iter()
            .try_for_each(|remedy| write!(f, "\n{remedy}"))
    }
}

impl std::error::Error for Error {}
