//! What can be read at a hit, and the strings among that.

use std::sync::Arc;

use super::{Condition, Operand};
use crate::base::matches_glob;

/// A condition reads this many bytes of a string, which is as long as a path can be.
pub(crate) const LONGEST_TESTED: usize = 4096;

/// A thread's registers and memory at a hit, as far as an engine has them.
pub(crate) trait HitState {
    fn operand(&self, operand: Operand) -> Option<u64>;

    /// Reads up to the first byte that it cannot, and returns how many it did.
    fn read(&self, _address: u64, _buffer: &mut [u8]) -> usize {
        0
    }

    /// The thread's name.
    fn comm(&self) -> Option<Arc<str>> {
        None
    }

    /// What to say in place of a value that could not be had.
    fn why_unread(&self) -> &'static str {
        "not read"
    }
}

/// Where a string is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum TextSource {
    /// In memory, up to a zero byte.
    #[non_exhaustive]
    Terminated {
        /// Where it starts.
        address: Box<Condition>,
        /// The size of the array that holds it, which it may fill.
        most: u32,
    },
    /// In memory, with its length elsewhere.
    #[non_exhaustive]
    Counted {
        /// Where it starts.
        address: Box<Condition>,
        /// In bytes. One below 0, as a call that failed gives, counts as 0.
        length: Box<Condition>,
    },
    /// It is the thread's name.
    Comm,
}

/// What a string is compared with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TextPattern {
    pub(crate) bytes: Vec<u8>,
    /// `*` and `?` are wildcards.
    pub(crate) is_glob: bool,
}

impl TextSource {
    /// Up to `limit` of its bytes, and whether those are all.
    pub(crate) fn read(&self, state: &dyn HitState, limit: usize) -> Option<(Vec<u8>, bool)> {
        match self {
            Self::Comm => Some((state.comm()?.as_bytes().into(), true)),
            Self::Counted { address, length } => {
                let length = (length.evaluate_in(state)? as i64).max(0) as usize;
                let mut bytes = vec![0; length.min(limit)];
                let has_all = bytes.is_empty()
                    || state.read(address.evaluate_in(state)?, &mut bytes) == bytes.len();
                has_all.then_some((bytes, length <= limit))
            }
            Self::Terminated { address, most } => {
                let most = *most as usize;
                let mut bytes = vec![0; most.min(limit + 1)];
                let count = state.read(address.evaluate_in(state)?, &mut bytes);
                let end = memchr::memchr(0, &bytes[..count]);

                let fills_array = count == most && most < LONGEST_TESTED && most <= limit;
                bytes.truncate(end.unwrap_or(count.min(limit)));
                (count > 0).then_some((bytes, end.is_some() || fills_array))
            }
        }
    }

    pub(super) fn parts(&self) -> Vec<&Condition> {
        match self {
            Self::Terminated { address, .. } => vec![address],
            Self::Counted { address, length } => vec![address, length],
            Self::Comm => Vec::new(),
        }
    }
}

impl TextPattern {
    /// `None` if the string cannot be read far enough to tell.
    pub(super) fn matches(&self, source: &TextSource, state: &dyn HitState) -> Option<bool> {
        let (text, is_whole) = source.read(state, LONGEST_TESTED)?;
        if !self.is_glob {
            let may_be_equal = !is_whole && self.bytes.starts_with(&text);
            return (!may_be_equal).then_some(is_whole && self.bytes == text);
        }
        let matches = matches_glob(&self.bytes, &text);
        let is_settled = is_whole || (matches && self.bytes.ends_with(b"*"));
        is_settled.then_some(matches)
    }
}
