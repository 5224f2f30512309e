//! The lines of `--show-mmap-events`, `--show-task-events` and `--show-lost-events`, and the same
//! in a dump.

use super::entry::take_hex;
use crate::linux::perf_records::Mmap;
use crate::model::ThreadId;

pub(super) enum SideBand<'a> {
    /// With its build id.
    Mmap(Mmap<'a>, Option<Vec<u8>>),
    Fork {
        child: ThreadId,
        parent: ThreadId,
    },
    KernelSymbol(std::ops::Range<u64>, &'a str),
    Lost(u64),
    LostSamples(u64),
    /// A mapping that cannot be read.
    Damaged,
    Other,
}

impl<'a> SideBand<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (_, record) = line.split_once("PERF_RECORD_")?;
        let (kind, rest) = record.split_at(record.find([' ', '(', ':']).unwrap_or(record.len()));
        let parsed = match kind {
            "MMAP" | "MMAP2" => mmap(rest).or(Some(Self::Damaged)),
            "FORK" => fork(rest),
            "KSYMBOL" => kernel_symbol(rest),
            "LOST" => last_number(rest).map(Self::Lost),
            "LOST_SAMPLES" => last_number(rest).map(Self::LostSamples),
            _ => None,
        };
        Some(parsed.unwrap_or(Self::Other))
    }
}

/// ` PID/TID: [0xSTART(0xLENGTH) @ 0xOFFSET ...]: r-xp PATH`
fn mmap(text: &str) -> Option<SideBand<'_>> {
    let hex = |text: &str| take_hex(&mut text.trim_start().trim_start_matches("0x"));
    let (pid, rest) = text.split_once('/')?;
    let (range, rest) = rest.split_once('[')?.1.split_once("]:")?;
    let (protection, path) = rest.trim().split_once(' ')?;
    let (length, offset) = range.split_once('(')?.1.split_once('@')?;
    let mmap = Mmap {
        // The kernel's is -1.
        pid: pid.trim().parse::<i32>().ok()? as u32,
        start: hex(range)?,
        length: hex(length)?,
        offset: hex(offset)?,
        build_id: None,
        path: path.trim().as_bytes(),
    };
    if !protection.contains('x') {
        return Some(SideBand::Other);
    }
    Some(SideBand::Mmap(mmap, build_id_in(offset)))
}

/// The bytes that the hex digits of `<BUILDID>` spell.
fn build_id_in(text: &str) -> Option<Vec<u8>> {
    let (_, digits) = text.split_once('<')?;
    let pairs = digits.as_bytes().as_chunks::<2>().0.iter();
    let id: Vec<_> = pairs
        .map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
        .collect();
    (!id.is_empty()).then_some(id)
}

/// `lost 12` in a script, and `id:3: lost:12` in a dump.
fn last_number(text: &str) -> Option<u64> {
    text.trim_end().rsplit([' ', ':']).next()?.parse().ok()
}

/// ` addr START len LENGTH type 1 flags 0x0 name NAME`
fn kernel_symbol(text: &str) -> Option<SideBand<'_>> {
    let words: Vec<_> = text.split_ascii_whitespace().collect();
    let ["addr", mut start, "len", length, .., "name", name] = words[..] else {
        return None;
    };
    let start = take_hex(&mut start)?;
    Some(SideBand::KernelSymbol(
        start..start.checked_add(length.parse().ok()?)?,
        name,
    ))
}

/// `(PID:TID):(PID:TID)`
fn fork(text: &str) -> Option<SideBand<'_>> {
    let mut ids = text
        .split(['(', ':', ')'])
        .filter(|id| !id.is_empty())
        .map(|id| id.parse().ok());
    let mut thread = || {
        Some(ThreadId {
            pid: ids.next()??,
            tid: ids.next()??,
        })
    };
    Some(SideBand::Fork {
        child: thread()?,
        parent: thread()?,
    })
}
