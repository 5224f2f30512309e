use std::sync::Arc;

use super::abi::{SAMPLE_ID_ALL, branches, field, kind};
use crate::base::bytes::ByteReader;

/// What an event's attributes say about its records.
#[derive(Debug, Clone, Default)]
pub(crate) struct RecordLayout {
    /// The counter's name.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) sample_type: u64,
    pub(crate) read_format: u64,
    pub(crate) branch_sample_type: u64,
    /// Records other than samples end with their thread, time and id.
    pub(crate) sample_id_all: bool,
}

impl RecordLayout {
    /// Reads a `perf_event_attr` of any age.
    pub(crate) fn from_attr(attr: &[u8]) -> Option<Self> {
        let word = |offset| ByteReader(attr).at(offset).u64();
        let flags = word(40)?;
        Some(Self {
            name: None,
            sample_type: word(24)?,
            read_format: word(32)?,
            branch_sample_type: word(72).unwrap_or(0),
            sample_id_all: flags & SAMPLE_ID_ALL != 0,
        })
    }

    pub(crate) fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// Its branch stacks list the calls that are open, and are no history.
    pub(crate) fn is_call_stack(&self) -> bool {
        self.has(field::BRANCH_STACK) && self.branch_sample_type & branches::CALL_STACK != 0
    }

    pub(crate) fn has_history(&self) -> bool {
        self.has(field::BRANCH_STACK) && !self.is_call_stack()
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.branch_sample_type & branches::ANY == 0
            && self.branch_sample_type & branches::SOME_KINDS != 0
    }

    /// The time of a whole record, header included.
    pub(crate) fn time_of(&self, record: &[u8]) -> Option<u64> {
        use field::*;
        self.find(
            record,
            TIME,
            IDENTIFIER | IP | TID,
            ID | STREAM_ID | CPU | IDENTIFIER,
        )
    }

    /// The id of the event that wrote a whole record. All events of one file keep it in the same
    /// place.
    pub(crate) fn id_of(&self, record: &[u8]) -> Option<u64> {
        use field::*;
        self.find(record, IDENTIFIER, 0, 0)
            .or_else(|| self.find(record, ID, IP | TID | TIME | ADDR, STREAM_ID | CPU))
    }

    /// A field that follows `before` in a sample, and that `after` follow at the end of any other
    /// record.
    fn find(&self, record: &[u8], field: u64, before: u64, after: u64) -> Option<u64> {
        let size = |fields: u64| 8 * (self.sample_type & fields).count_ones() as usize;
        let offset = match ByteReader(record).u32().filter(|_| self.has(field))? {
            kind::SAMPLE => 8 + size(before),
            _ if self.sample_id_all => record
                .len()
                .checked_sub(8 + size(after))
                .filter(|&offset| offset >= 8)?,
            _ => return None,
        };
        ByteReader(record).at(offset).u64()
    }
}
