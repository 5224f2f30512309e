//! What `/proc/TID/status` says of a thread.

/// A signal's bit in a mask.
pub(crate) const fn signal_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The file's text, which is empty if there is no such thread.
pub(crate) struct ProcStatus(String);

impl ProcStatus {
    pub(crate) fn of(tid: i32) -> Self {
        let text = std::fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
        Self(String::from_utf8_lossy(&text).into_owned())
    }

    pub(crate) fn exists(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn field(&self, name: &str) -> Option<&str> {
        self.0
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    /// A field that is one decimal number.
    pub(crate) fn number(&self, name: &str) -> Option<i32> {
        self.field(name)?.parse().ok()
    }

    /// A field that is a set of bits, such as `CapEff`.
    pub(crate) fn bits(&self, name: &str) -> u64 {
        self.field(name)
            .and_then(|bits| u64::from_str_radix(bits, 16).ok())
            .unwrap_or(0)
    }

    /// Whether a signal set such as `SigCgt` holds `signal`.
    pub(crate) fn has_signal(&self, set: &str, signal: i32) -> bool {
        self.bits(set) & signal_bit(signal) != 0
    }

    /// Whether it has a seccomp filter, or is in strict mode.
    pub(crate) fn has_seccomp(&self) -> bool {
        self.number("Seccomp").is_some_and(|mode| mode != 0)
    }

    pub(crate) fn is_zombie(&self) -> bool {
        self.field("State")
            .is_some_and(|state| state.starts_with(['Z', 'X']))
    }

    /// For a main thread, which is a zombie as soon as it ends, even if others run on.
    pub(crate) fn process_has_ended(&self) -> bool {
        !self.exists() || (self.is_zombie() && self.number("Threads") <= Some(1))
    }

    pub(crate) fn is_traced_by_this_thread(&self) -> bool {
        // SAFETY: no preconditions.
        self.number("TracerPid") == Some(unsafe { libc::gettid() })
    }
}
