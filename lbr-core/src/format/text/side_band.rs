//! The lines of `--show-mmap-events`, `--show-task-events` and `--show-lost-events`.

use super::entry::take_hex;
use crate::format::perf::Mmap;
use crate::model::ThreadId;

pub(super) enum SideBand<'a> {
    /// With its build id.
    Mmap(Mmap<'a>, Option<Vec<u8>>),
    Fork {
        child: ThreadId,
        parent: ThreadId,
    },
    Lost(u64),
    Other,
}

impl<'a> SideBand<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (_, record) = line.split_once("PERF_RECORD_")?;
        let (kind, rest) = record.split_at(record.find([' ', '(', ':']).unwrap_or(record.len()));
        let parsed = match kind {
            "MMAP" | "MMAP2" => mmap(rest),
            "FORK" => fork(rest),
            "LOST" => rest.split_whitespace().last().and_then(|count| count.parse().ok()).map(Self::Lost),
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
    let (start, (length, offset)) = (hex(range)?, range.split_once('(')?.1.split_once('@')?);
    let build_id = offset.split_once('<').map(|(_, digits)| {
        let pairs = digits.as_bytes().as_chunks::<2>().0.iter();
        pairs.map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect::<Vec<_>>()
    });
    let (pid, path) = (pid.trim().parse::<i32>().ok()? as u32, path.trim().as_bytes());
    let mmap = Mmap { pid, start, length: hex(length)?, offset: hex(offset)?, build_id: None, path };
    protection.contains('x').then(|| SideBand::Mmap(mmap, build_id.filter(|id| !id.is_empty())))
}

/// `(PID:TID):(PID:TID)`
fn fork(text: &str) -> Option<SideBand<'_>> {
    let mut ids = text.split(['(', ':', ')']).filter(|id| !id.is_empty()).map(|id| id.parse().ok());
    let mut thread = || Some(ThreadId { pid: ids.next()??, tid: ids.next()?? });
    Some(SideBand::Fork { child: thread()?, parent: thread()? })
}
