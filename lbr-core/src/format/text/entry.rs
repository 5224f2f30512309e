//! One entry of `brstack`, `brstackoff` or `brstacksym`: `FROM/TO/P/-/-/CYCLES/TYPE/SPEC`.
//!
//! Names and paths may hold slashes and spaces, so nothing here splits at either.

use crate::clean::Entry;
use crate::model::{Address, Branch, BranchKind, RemovalReason};

const UNKNOWN: &str = "[unknown]";
/// In hex digits. llvm-profgen takes any, but a shorter word before a colon is more likely
/// something else.
const BUILD_ID_LENGTHS: std::ops::RangeInclusive<usize> = 4..=128;
const MOST_DIGITS: usize = 16;

/// How many candidates are tried for the end of a dso, for a line's first entry, and for the end of
/// a name. The limits keep a long line of nonsense from taking quadratic time.
const MOST_DSO_ENDS: usize = 8;
const MOST_ENTRY_STARTS: usize = 64;
const MOST_NAME_ENDS: usize = 256;

/// The positions of the fields that follow an entry's two ends.
mod field {
    pub(super) const PREDICTION: u8 = 0;
    pub(super) const IN_TRANSACTION: u8 = 1;
    pub(super) const ABORT: u8 = 2;
    pub(super) const CYCLES: u8 = 3;
    pub(super) const KIND: u8 = 4;
    pub(super) const SPECULATION: u8 = 5;
}

/// Any fields after these may be empty or missing in an entry that is whole.
pub(super) const FIELDS_UP_TO_CYCLES: u8 = field::CYCLES + 1;

/// One end of a branch, with the `(dso)` that may follow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TextEnd<'a> {
    pub(super) spot: TextSpot<'a>,
    pub(super) dso: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TextSpot<'a> {
    Number(u64),
    /// `BUILDID:0xADDRESS`, as llvm-profgen takes it.
    InBuild(&'a str, u64),
    Named(&'a str, u64),
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TextFlags {
    pub(super) mispredicted: Option<bool>,
    pub(super) cycles: Option<u32>,
    pub(super) kind: BranchKind,
    pub(super) removal: Option<RemovalReason>,
    /// How many followed the two ends. It is the same for all entries of a line, unless one was cut
    /// short.
    pub(super) fields: u8,
}

impl TextFlags {
    #[inline(always)]
    pub(super) fn entry(self, from: Address, to: Address) -> Entry {
        let Self {
            cycles,
            mispredicted,
            kind,
            removal,
            ..
        } = self;
        Entry {
            branch: Branch {
                cycles,
                mispredicted,
                ..Branch::new(from, to, kind)
            },
            removal,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TextEntry<'a> {
    pub(super) from: TextEnd<'a>,
    pub(super) to: TextEnd<'a>,
    pub(super) flags: TextFlags,
}

/// Takes hex digits off the front of `text`.
pub(super) fn take_hex(text: &mut &str) -> Option<u64> {
    let (number, rest) = split_hex(text.as_bytes(), 0, 0)?;
    *text = &text[text.len() - rest.len()..];
    Some(number)
}

/// Reads a number whose first `length` digits are known to make `number`.
#[inline(always)]
fn split_hex(bytes: &[u8], mut number: u64, mut length: usize) -> Option<(u64, &[u8])> {
    /// The value of each byte as a hex digit, or `u8::MAX`. It is faster than `to_digit`.
    const VALUES: [u8; 256] = {
        let (mut values, mut byte) = ([u8::MAX; 256], 0);
        while byte < 128 {
            if let Some(value) = (byte as u8 as char).to_digit(16) {
                values[byte] = value as u8;
            }
            byte += 1;
        }
        values
    };
    while let Some(digit @ ..16) = bytes.get(length).map(|&byte| VALUES[usize::from(byte)]) {
        number = (number << 4) | u64::from(digit);
        length += 1;
    }
    (1..=MOST_DIGITS)
        .contains(&length)
        .then(|| (number, &bytes[length..]))
}

/// Takes ` (path)` or `(path)`, which a slash must follow.
#[inline]
fn take_dso<'a>(text: &mut &'a str) -> Option<&'a str> {
    if text.starts_with('/') {
        return None;
    }
    let inside = text.strip_prefix(' ').unwrap_or(text).strip_prefix('(')?;
    // A path may hold `)/` too, but hardly one followed by what follows a dso.
    let ends = |&end: &usize| {
        let after = &inside[end + 1..];
        after.strip_prefix('/').is_some_and(|next| {
            next.starts_with("0x")
                || starts_with_flags(after)
                || inside[..end].matches('(').count() == inside[..end].matches(')').count()
        })
    };
    let end = memchr::memchr_iter(b')', inside.as_bytes())
        .take(MOST_DSO_ENDS)
        .find(ends)?;
    *text = &inside[end + 1..];
    Some(&inside[..end])
}

/// The `BUILDID` of `BUILDID:REST`, if `text` starts with one, and the rest.
#[inline]
pub(super) fn split_build_id(text: &str) -> (Option<&str>, &str) {
    let length = text.bytes().take_while(u8::is_ascii_hexdigit).count();
    match text[length..].strip_prefix(':') {
        Some(rest) if BUILD_ID_LENGTHS.contains(&length) => (Some(&text[..length]), rest),
        _ => (None, text),
    }
}

/// Takes `[BUILDID:][0x]ADDRESS`, as a frame of a call chain is written.
pub(super) fn take_frame<'a>(text: &mut &'a str) -> Option<(Option<&'a str>, u64)> {
    let (build_id, rest) = split_build_id(text);
    *text = rest.strip_prefix("0x").unwrap_or(rest);
    Some((build_id, take_hex(text)?))
}

/// Whether `text` starts as a numeric entry does.
pub(super) fn starts_numeric(text: &str) -> bool {
    text.starts_with("0x") || split_build_id(text).1.starts_with("0x")
}

#[inline]
fn take_number<'a>(text: &mut &'a str) -> Option<TextEnd<'a>> {
    if let Some(digits) = text.strip_prefix("0x") {
        *text = digits;
        return Some(TextEnd {
            spot: TextSpot::Number(take_hex(text)?),
            dso: take_dso(text),
        });
    }
    let (build_id, rest) = split_build_id(text);
    *text = rest.strip_prefix("0x")?;
    Some(TextEnd {
        spot: TextSpot::InBuild(build_id?, take_hex(text)?),
        dso: take_dso(text),
    })
}

/// Takes an entry of `brstack` or `brstackoff`. The rest is spoilt if there is none.
#[inline]
pub(super) fn take_numeric<'a>(text: &mut &'a str) -> Option<TextEntry<'a>> {
    let from = take_number(text)?;
    *text = text.strip_prefix('/')?;
    Some(TextEntry {
        from,
        to: take_number(text)?,
        flags: take_flags(text)?,
    })
}

/// Reads numeric entries that have no dso and no build id, as nearly all do, at a fraction of the
/// cost of [`take_numeric`].
pub(super) struct PlainEntries {
    /// The first digits of the last long address, which its neighbours mostly share.
    high_digits: [u8; 8],
    /// Their value.
    high: u64,
}

impl PlainEntries {
    pub(super) fn new() -> Self {
        Self {
            high_digits: [b'0'; 8],
            high: 0,
        }
    }

    /// Gives the two ends of the entry that `bytes` starts with, its flags and the rest.
    #[inline(always)]
    pub(super) fn split<'a>(&mut self, bytes: &'a [u8]) -> Option<(u64, u64, TextFlags, &'a [u8])> {
        let (from, rest) = self.address(bytes.strip_prefix(b"0x")?)?;
        let (to, rest) = self.address(rest.strip_prefix(b"/0x")?)?;
        let (flags, rest) = split_flags(rest).filter(|_| !rest.starts_with(b" ("))?;
        Some((from, to, flags, rest))
    }

    #[inline(always)]
    fn address<'a>(&mut self, bytes: &'a [u8]) -> Option<(u64, &'a [u8])> {
        if bytes.first_chunk() == Some(&self.high_digits) {
            return split_hex(bytes, self.high, self.high_digits.len());
        }
        let (number, rest) = split_hex(bytes, 0, 0)?;
        if let Some((&high, low)) = bytes[..bytes.len() - rest.len()].split_first_chunk() {
            self.high_digits = high;
            self.high = number >> (4 * low.len());
        }
        Some((number, rest))
    }
}

/// Where a line's first numeric entry starts.
pub(super) fn find_numeric(line: &str) -> Option<usize> {
    // After a plus, `0x` starts an offset, and after a slash an entry's second half.
    let starts = memchr::memchr_iter(b'x', line.as_bytes()).filter_map(|x| x.checked_sub(1));
    let mut starts = starts
        .filter(|&start| line.as_bytes()[start] == b'0' && !line[..start].ends_with(['+', '/']));
    let start = starts
        .by_ref()
        .take(MOST_ENTRY_STARTS)
        .find(|&start| take_numeric(&mut &line[start..]).is_some())?;
    if !line[..start].ends_with(':') {
        return Some(start);
    }

    // The colon ends a build id, which is part of the entry, or else a column.
    let word = line[..start]
        .rfind([' ', '\t'])
        .map_or(0, |space| space + 1);
    Some(if split_build_id(&line[word..start]).1.is_empty() {
        word
    } else {
        start
    })
}

/// Takes an entry of `brstacksym`. Whatever precedes a line's first entry becomes part of its
/// source's name.
pub(super) fn take_symbolic<'a>(text: &mut &'a str) -> Option<TextEntry<'a>> {
    let all = *text;
    let flags_at =
        memchr::memchr_iter(b'/', all.as_bytes()).find(|&at| starts_with_flags(&all[at..]))?;
    let (from, rest) = split_named(&all[..flags_at + 1])?;
    let (to, rest) = split_named(rest)?;
    *text = &all[flags_at..];
    Some(TextEntry {
        from,
        to,
        flags: take_flags(text).filter(|_| rest.is_empty())?,
    })
}

/// The first `name+0x1f` or `[unknown]` that a slash follows, and what comes after the slash.
fn split_named(text: &str) -> Option<(TextEnd<'_>, &str)> {
    memchr::memchr2_iter(b'+', b'[', text.as_bytes())
        .take(MOST_NAME_ENDS)
        .find_map(|at| {
            let (name, mut rest) = text.split_at(at);
            let spot = if let Some(after) = rest.strip_prefix(UNKNOWN) {
                rest = after;
                // The name is kept for the sake of the columns before a line's first entry.
                if name.is_empty() {
                    TextSpot::Unknown
                } else {
                    TextSpot::Named(&text[..at + UNKNOWN.len()], 0)
                }
            } else {
                rest = rest.strip_prefix("+0x")?;
                TextSpot::Named(name, take_hex(&mut rest)?)
            };
            let dso = take_dso(&mut rest);
            Some((TextEnd { spot, dso }, rest.strip_prefix('/')?))
        })
}

/// `text` without the `[unknown]` that ends it, if one does.
pub(super) fn before_unknown(text: &str) -> Option<&str> {
    text.strip_suffix(UNKNOWN)
}

pub(super) fn has_flags(line: &str) -> bool {
    memchr::memchr_iter(b'/', line.as_bytes()).any(|at| starts_with_flags(&line[at..]))
}

/// Whether it starts with the first three fields, such as `/P/-/-`.
fn starts_with_flags(text: &str) -> bool {
    let [b'/', b'P' | b'M' | b'-', rest @ ..] = text.as_bytes() else {
        return false;
    };
    matches!(
        rest.strip_prefix(b"N").unwrap_or(rest),
        [b'/', b'X' | b'-', b'/', b'A' | b'-', ..]
    )
}

fn take_flags(text: &mut &str) -> Option<TextFlags> {
    let (flags, rest) = split_flags(text.as_bytes())?;
    *text = &text[text.len() - rest.len()..];
    Some(flags)
}

/// Reads the fields after an entry's ends, and gives the rest, which starts with a space.
#[inline(always)]
fn split_flags(mut rest: &[u8]) -> Option<(TextFlags, &[u8])> {
    let mut flags = TextFlags {
        mispredicted: None,
        cycles: None,
        kind: BranchKind::Unknown,
        removal: None,
        fields: 0,
    };

    // By far the commonest start, `/P/-/-/CYCLES`, in one step.
    if let [
        b'/',
        prediction @ (b'P' | b'M'),
        b'/',
        b'-',
        b'/',
        b'-',
        b'/',
        first @ b'0'..=b'9',
        after @ ..,
    ] = rest
    {
        let mut cycles = u32::from(first - b'0');
        rest = after;
        while let [digit @ b'0'..=b'9', after @ ..] = rest {
            cycles = cycles
                .checked_mul(10)?
                .checked_add(u32::from(digit - b'0'))?;
            rest = after;
        }
        flags.mispredicted = Some(*prediction == b'M');
        flags.cycles = (cycles != 0).then_some(cycles);
        flags.fields = FIELDS_UP_TO_CYCLES;
    }

    // Any other start, and any further fields, one by one.
    while let [b'/', after @ ..] = rest {
        let length = after
            .iter()
            .position(|&byte| byte == b'/' || byte <= b' ')
            .unwrap_or(after.len());
        let text;
        (text, rest) = after.split_at(length);
        match (flags.fields, text) {
            (field::PREDICTION, [prediction @ (b'P' | b'M' | b'-'), not_taken @ ..])
                if matches!(not_taken, [] | [b'N']) =>
            {
                flags.mispredicted = (*prediction != b'-').then_some(*prediction == b'M');
                flags.removal = (!not_taken.is_empty()).then_some(RemovalReason::NotTaken);
            }
            (field::IN_TRANSACTION, b"X" | b"-")
            | (field::ABORT, b"A" | b"-")
            | (field::CYCLES, b"-") => {}
            (..field::CYCLES, _) | (field::CYCLES, []) => return None,
            (field::CYCLES, digits) => {
                let add = |sum: u32, digit: &u8| {
                    sum.checked_mul(10)?
                        .checked_add(char::from(*digit).to_digit(10)?)
                };
                flags.cycles = Some(digits.iter().try_fold(0, add)?).filter(|&cycles| cycles != 0);
            }
            (field::KIND, name) => flags.kind = kind_named(name),
            (field::SPECULATION, b"SPEC_WRONG_PATH") => {
                flags.removal = Some(RemovalReason::WrongPath)
            }
            _ => {}
        }
        flags.fields = flags.fields.checked_add(1)?;
    }
    rest.first()
        .is_none_or(|&byte| byte <= b' ')
        .then_some((flags, rest))
}

/// perf names a kind by its `PERF_BR_*` constant.
#[inline]
pub(super) fn kind_named(name: &[u8]) -> BranchKind {
    match name {
        b"COND" => BranchKind::Cond,
        b"UNCOND" => BranchKind::Jump,
        b"IND" => BranchKind::IndirectJump,
        b"CALL" | b"COND_CALL" => BranchKind::Call,
        b"IND_CALL" => BranchKind::IndirectCall,
        b"RET" | b"COND_RET" => BranchKind::Ret,
        b"SYSCALL" | b"SYSRET" => BranchKind::Syscall,
        b"ERET" | b"IRQ" | b"SERROR" => BranchKind::Interrupt,
        _ => BranchKind::Unknown,
    }
}
