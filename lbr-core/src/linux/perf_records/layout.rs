//! Which fields an event's records have, and where they lie.

use std::sync::Arc;

use super::abi::{RECORD_HEADER, SAMPLE_ID_ALL, branches, field, kind};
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
        // The offsets of its members. The first versions end before the last of these.
        const SAMPLE_TYPE: usize = 24;
        const READ_FORMAT: usize = 32;
        const FLAGS: usize = 40;
        const BRANCH_SAMPLE_TYPE: usize = 72;

        let word = |offset| ByteReader(attr).at(offset).u64();
        let flags = word(FLAGS)?;
        Some(Self {
            name: None,
            sample_type: word(SAMPLE_TYPE)?,
            read_format: word(READ_FORMAT)?,
            branch_sample_type: word(BRANCH_SAMPLE_TYPE).unwrap_or(0),
            sample_id_all: flags & SAMPLE_ID_ALL != 0,
        })
    }

    pub(super) fn has(&self, field: u64) -> bool {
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

    /// Reads `field`. A sample starts with its fields, of which `before` come before this one. Any
    /// other record ends with them, and there `after` come after it.
    fn find(&self, record: &[u8], field: u64, before: u64, after: u64) -> Option<u64> {
        const WORD: usize = size_of::<u64>();
        if !self.has(field) {
            return None;
        }
        let size = |fields: u64| WORD * (self.sample_type & fields).count_ones() as usize;
        let offset = if ByteReader(record).u32()? == kind::SAMPLE {
            RECORD_HEADER + size(before)
        } else if self.sample_id_all {
            let offset = record.len().checked_sub(WORD + size(after));
            offset.filter(|&offset| offset >= RECORD_HEADER)?
        } else {
            return None;
        };
        ByteReader(record).at(offset).u64()
    }
}
