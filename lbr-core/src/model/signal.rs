//! The names of signals on x86-64 Linux. Recordings open on other systems too, whose own numbers
//! differ.

const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                     CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// The first real-time signal that glibc leaves to programs.
const FIRST_REAL_TIME: i32 = 34;
pub(crate) const LAST_SIGNAL: i32 = 64;

/// `SIGSEGV`, or `signal 40`.
pub(crate) fn signal_name(signal: i32) -> String {
    let mut named = NAMES.split(' ').zip(1..);
    match named.find(|&(_, number)| number == signal) {
        Some((name, _)) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}

/// Reads `SIGPIPE`, `pipe`, `SIGRTMIN+2` or `13`.
pub(crate) fn signal_number(text: &str) -> Option<i32> {
    let text = text.to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let number = match name.strip_prefix("RTMIN") {
        Some("") => FIRST_REAL_TIME,
        Some(more) => FIRST_REAL_TIME + i32::from(more.strip_prefix('+')?.parse::<u8>().ok()?),
        None => match NAMES.split(' ').position(|known| known == name) {
            Some(index) => index as i32 + 1,
            None => text.parse().ok()?,
        },
    };
    (1..=LAST_SIGNAL).contains(&number).then_some(number)
}
