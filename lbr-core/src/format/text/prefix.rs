//! The columns before the entries: `[COMM] [PID[/TID]] [[CPU]] [TIME:] [PERIOD] [EVENT:] [IP [SYM]
//! [(DSO)]]`.
//!
//! `perf script` does not say which it printed, so each is told by its shape and its neighbours.

use super::entry::{split_build_id, take_hex};
use super::lone_number::NARROWEST_ADDRESS_COLUMN;

/// More than any real choice of columns gives.
const MOST_WORDS: usize = 24;
/// The digits of the largest id of a process.
const LONGEST_ID: usize = 7;
/// A word of this many hex letters is an address even with no digit in it.
const SHORTEST_ALL_LETTER_ADDRESS: usize = 8;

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
        let mut buffer = [""; MOST_WORDS];
        let mut count = 0;
        for word in text.split_ascii_whitespace().take(MOST_WORDS) {
            buffer[count] = word;
            count += 1;
        }
        let words = &buffer[..count];

        // A thread's name may hold spaces, so it is all that comes before the first known column.
        let first_mark = words.iter().position(|word| is_mark(word));
        let thread_at = find_thread(text, words, first_mark);
        let comm_end = thread_at
            .or(first_mark)
            .or_else(|| words.iter().position(|word| address(word).is_some()));

        let mut prefix = Self::default();
        let mut next = 0;
        if let Some(end) = comm_end {
            let comm = text[..start_of(words[end], text)].trim();
            prefix.comm = (!comm.is_empty()).then_some(comm);
            next = end;
        }
        if let Some((pid, tid)) = thread_at.and_then(|at| thread(words[at])) {
            prefix.pid = Some(pid);
            prefix.tid = tid;
            next += 1;
        }

        // The instruction pointer is the last column that is read.
        while prefix.ip.is_none()
            && let Some(&word) = words.get(next)
        {
            if let Some(cpu) = cpu(word) {
                prefix.cpu = Some(cpu);
            } else if let Some(label) = word.strip_suffix(':') {
                match time_ns(label) {
                    Some(time) => prefix.time_ns = Some(time),
                    None => prefix.event = Some(label),
                }
            } else if !is_period(text, words, next) {
                let Some(ip) = address(word) else { break };
                prefix.ip = Some(ip);
                prefix.ip_build_id = split_build_id(word).0;
            }
            next += 1;
        }
        prefix.rest = words
            .get(next)
            .map_or("", |word| &text[start_of(word, text)..]);
        prefix
    }

    /// Whether it has a column that tells it from prose.
    pub(super) fn is_header(&self) -> bool {
        self.time_ns.is_some()
            || self.tid.is_some()
            || (self.pid.is_some() && (self.event.is_some() || self.rest.is_empty()))
    }
}

/// Where `word`, which is a part of `text`, starts in it.
fn start_of(word: &str, text: &str) -> usize {
    word.as_ptr() as usize - text.as_ptr() as usize
}

/// Whether a word is padded as an address is: perf right-aligns those in 16 columns, and ids in 7
/// at most.
fn is_wide(word: &str, text: &str) -> bool {
    let start = start_of(word, text);
    let padding = start - text[..start].trim_end().len();
    padding + word.len() >= NARROWEST_ADDRESS_COLUMN
}

/// Whether its punctuation shows a word to be the CPU, the time or the event.
fn is_mark(word: &str) -> bool {
    cpu(word).is_some() || word.ends_with(':')
}

/// The position of `PID` or `PID/TID`, which comes just before the first mark if there is one.
fn find_thread(text: &str, words: &[&str], first_mark: Option<usize>) -> Option<usize> {
    if let Some(mark) = first_mark {
        return mark
            .checked_sub(1)
            .filter(|&at| thread(words[at]).is_some());
    }
    // With no mark to go by, a number might also be an address that has no letter in it.
    let at = words.iter().position(|word| thread(word).is_some())?;
    let address_follows = words
        .get(at + 1)
        .is_some_and(|word| address(word).is_some());
    (address_follows || words[at].contains('/') || !is_wide(words[at], text)).then_some(at)
}

/// A period is a number that the event or the instruction pointer follows.
fn is_period(text: &str, words: &[&str], at: usize) -> bool {
    let is_later_column =
        |word: &&str| word.ends_with(':') || (is_wide(word, text) && address(word).is_some());
    words[at].parse::<u64>().is_ok() && words.get(at + 1).is_some_and(is_later_column)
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
        None => Some((id(word).filter(|_| word.len() <= LONGEST_ID)?, None)),
    }
}

fn cpu(word: &str) -> Option<u32> {
    word.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

fn address(word: &str) -> Option<u64> {
    let mut word = split_build_id(word).1;
    // Without a digit it is more likely a name, such as `dd`.
    let is_number =
        word.len() >= SHORTEST_ALL_LETTER_ADDRESS || word.bytes().any(|byte| byte.is_ascii_digit());
    take_hex(&mut word).filter(|_| word.is_empty() && is_number)
}

/// `SECONDS.FRACTION`, with up to nine digits after the point.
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
