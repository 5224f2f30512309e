//! The columns before the entries: `[COMM] [PID[/TID]] [[CPU]] [TIME:] [PERIOD] [EVENT:] [IP [SYM]
//! [(DSO)]]`.
//!
//! `perf script` does not say which it printed, so each is told by its shape and its neighbours.

use super::entry::{split_build_id, take_hex};

/// More than any real choice of columns gives.
const MOST_WORDS: usize = 24;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct SamplePrefix<'a> {
    pub(super) comm: Option<&'a str>,
    /// With no `tid`, this may be either.
    pub(super) pid: Option<u32>,
    pub(super) tid: Option<u32>,
    pub(super) cpu: Option<u32>,
    pub(super) time_ns: Option<u64>,
    pub(super) event: Option<&'a str>,
    pub(super) ip: Option<u64>,
    pub(super) ip_build_id: Option<&'a str>,
    /// What follows the last column that was recognised.
    pub(super) rest: &'a str,
}

impl<'a> SamplePrefix<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let mut words = [""; MOST_WORDS];
        let count = words
            .iter_mut()
            .zip(text.split_ascii_whitespace())
            .map(|(slot, word)| *slot = word)
            .count();
        let words = &words[..count];
        let start = |word: &str| word.as_ptr() as usize - text.as_ptr() as usize;
        // Addresses are right-aligned in 16 columns, and ids in 7 at most.
        let is_wide =
            |word: &str| start(word) + word.len() - text[..start(word)].trim_end().len() >= 12;

        let mut prefix = Self::default();
        let is_mark = |word: &&str| cpu(word).is_some() || word.ends_with(':');
        let first_mark = words.iter().position(is_mark);
        let thread_at = match first_mark {
            Some(mark) => mark
                .checked_sub(1)
                .filter(|&at| thread(words[at]).is_some()),
            None => {
                let at = words.iter().position(|word| thread(word).is_some());
                let before_ip = |at: usize| {
                    words
                        .get(at + 1)
                        .is_some_and(|word| address(word).is_some())
                };
                at.filter(|&at| before_ip(at) || words[at].contains('/') || !is_wide(words[at]))
            }
        };
        let comm_end = thread_at
            .or(first_mark)
            .or_else(|| words.iter().position(|word| address(word).is_some()));
        let mut next = comm_end.unwrap_or(0);
        prefix.comm = comm_end
            .map(|end| text[..start(words[end])].trim())
            .filter(|comm| !comm.is_empty());
        if let Some((pid, tid)) = thread_at.and_then(|at| thread(words[at])) {
            (prefix.pid, prefix.tid, next) = (Some(pid), tid, next + 1);
        }
        while let Some(&word) = words.get(next).filter(|_| prefix.ip.is_none()) {
            let is_period = || {
                let is_column =
                    |next: &&str| next.ends_with(':') || is_wide(next) && address(next).is_some();
                word.parse::<u64>().is_ok() && words.get(next + 1).is_some_and(is_column)
            };
            if let Some(cpu) = cpu(word) {
                prefix.cpu = Some(cpu);
            } else if let Some(label) = word.strip_suffix(':') {
                match time_ns(label) {
                    Some(time) => prefix.time_ns = Some(time),
                    None => prefix.event = Some(label),
                }
            } else if !is_period() {
                let Some(ip) = address(word) else { break };
                (prefix.ip, prefix.ip_build_id) = (Some(ip), split_build_id(word).0);
            }
            next += 1;
        }
        prefix.rest = words.get(next).map_or("", |word| &text[start(word)..]);
        prefix
    }

    /// Whether it has a column that tells it from prose.
    pub(super) fn is_header(&self) -> bool {
        self.time_ns.is_some()
            || self.tid.is_some()
            || self.pid.is_some() && (self.event.is_some() || self.rest.is_empty())
    }
}

fn thread(word: &str) -> Option<(u32, Option<u32>)> {
    let id = |digits: &str| {
        if digits == "-1" {
            Some(u32::MAX)
        } else {
            digits.parse().ok()
        }
    };
    match word.split_once('/') {
        Some((pid, tid)) => Some((id(pid)?, Some(id(tid)?))),
        None => Some((id(word).filter(|_| word.len() <= 7)?, None)),
    }
}

fn cpu(word: &str) -> Option<u32> {
    word.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

fn address(word: &str) -> Option<u64> {
    let mut word = split_build_id(word).1;
    // Without a digit it is more likely a name, such as `dd`.
    let is_number = word.len() >= 8 || word.bytes().any(|byte| byte.is_ascii_digit());
    take_hex(&mut word).filter(|_| word.is_empty() && is_number)
}

fn time_ns(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.split_once('.')?;
    let scale = 10u64.pow(9u32.checked_sub(fraction.len() as u32)?);
    seconds
        .parse::<u64>()
        .ok()?
        .checked_mul(1_000_000_000)?
        .checked_add(fraction.parse::<u64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_told_apart() {
        let full = SamplePrefix::parse(
            "     Web Content  12/34 [003] 5.000060:   250 cycles:u:   401136 main+0x2 (/bin/a)",
        );
        let (comm, event) = (Some("Web Content"), Some("cycles:u"));
        let (pid, tid, cpu, time_ns) = (Some(12), Some(34), Some(3), Some(5_000_060_000));
        assert_eq!(
            full,
            SamplePrefix {
                comm,
                pid,
                tid,
                cpu,
                time_ns,
                event,
                ip: Some(0x401136),
                ip_build_id: None,
                rest: "main+0x2 (/bin/a)"
            }
        );

        let ids = |text| (SamplePrefix::parse(text).pid, SamplePrefix::parse(text).ip);
        assert_eq!(ids("           400670"), (None, Some(0x400670)));
        assert_eq!(ids(" 400670 "), (Some(400670), None));
        assert_eq!(
            ids("1344719  ffffffff8f3fcdb5"),
            (Some(1344719), Some(0xffffffff8f3fcdb5))
        );
        assert_eq!(
            ids("  br_inst_retired.near_taken:upp:            401310"),
            (None, Some(0x401310))
        );
        assert_eq!(
            ids("              dd    77            401310"),
            (Some(77), Some(0x401310))
        );
    }
}
