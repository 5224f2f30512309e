//! perf.data, in file and pipe mode. `tools/perf/Documentation/perf.data-file-format.txt` specifies
//! it.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::stream::PerfStream;
use crate::base::Input;
use crate::base::bytes::ByteReader;
use crate::format::{Origin, damage};
use crate::linux::perf_records::RecordLayout;
use crate::linux::perf_records::abi::{FILE_HEADER, MAGIC, feature};
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// Those of big-endian files, and of the first version of the format.
const UNREAD_MAGICS: [&[u8]; 2] = [b"2ELIFREP", b"PERFFILE"];
/// Every header starts with the magic and its own size. In pipe mode, that is all of it.
const PIPE_HEADER: u64 = 16;
/// The size of a `perf_file_section`.
const SECTION_SIZE: usize = 16;
const BUFFER_SIZE: usize = 128 << 10;
/// The most that is read of any one part of the header.
const LARGEST_SECTION: u64 = 64 << 20;

pub(crate) fn is_perf_data(head: &[u8]) -> bool {
    head.starts_with(MAGIC) || UNREAD_MAGICS.iter().any(|magic| head.starts_with(magic))
}

pub(crate) fn read(
    input: &mut Input<'_>,
    modules: &Modules,
    sink: &mut dyn Sink,
) -> Result<Origin> {
    let header = input
        .peek(FILE_HEADER)
        .map_err(|error| input.read_error(error))?;
    let name = input.name().to_owned();
    if !header.starts_with(MAGIC) {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("{name} is big-endian, or from before Linux 3.4"),
        )
        .with_remedy("convert it with `perf script -F pid,ip,brstack --show-mmap-events`"));
    }

    let mut stream = PerfStream::new(&name, input.wants_call_stacks(), modules, sink);
    let read_error = |error| Error::io(format_args!("read {name}"), error);
    if ByteReader(&header).at(MAGIC.len()).u64() == Some(PIPE_HEADER) {
        log::debug!("{name} is in pipe mode");
        io::copy(&mut input.take(PIPE_HEADER), &mut io::sink()).map_err(read_error)?;
        return stream.read(
            BufReader::with_capacity(BUFFER_SIZE, input),
            PIPE_HEADER,
            None,
        );
    }

    input.make_seekable().map_err(read_error)?;
    let damaged = || damage::error(&name, "its header is damaged or cut short");
    let header = PerfFileHeader::parse(&header).ok_or_else(damaged)?;
    read_attrs(input, &header, &mut stream).ok_or_else(damaged)?;

    // A recorder that is killed never comes back to fill in the size, or to write the features.
    let data_end = match header.data.size {
        0 => None,
        size => header.data.start.checked_add(size),
    };
    let file_size = input.size().unwrap_or_default();
    match data_end {
        // The table of features follows the samples.
        Some(table) if table <= file_size => {
            let is_whole = read_features(input, header.features, table, &mut stream).is_some();
            if !is_whole {
                let what = "the build ids and event names after the samples are cut short";
                stream.warn(&format!("{name} is damaged after byte {table}: {what}"))?;
            }
        }
        None if file_size > header.data.start => stream.warn(&format!(
            "{name} was never finished, so it has no build ids; was perf killed?"
        ))?,
        // The samples are cut short or missing, which reading them will report.
        _ => {}
    }

    input
        .seek(SeekFrom::Start(header.data.start))
        .map_err(read_error)?;
    stream.read(
        BufReader::with_capacity(BUFFER_SIZE, input),
        header.data.start,
        data_end,
    )
}

/// `struct perf_file_header`.
struct PerfFileHeader {
    attr_size: u64,
    attrs: PerfSection,
    data: PerfSection,
    /// The first 64 bits of the set, which hold all that we read.
    features: u64,
}

impl PerfFileHeader {
    fn parse(header: &[u8]) -> Option<Self> {
        let mut bytes = ByteReader(header).at(PIPE_HEADER as usize);
        let attr_size = bytes.u64()?;
        let attrs = PerfSection::parse(&mut bytes)?;
        let data = PerfSection::parse(&mut bytes)?;
        let _event_types = PerfSection::parse(&mut bytes)?;
        Some(Self {
            attr_size,
            attrs,
            data,
            features: bytes.u64()?,
        })
    }
}

#[derive(Clone, Copy)]
struct PerfSection {
    start: u64,
    size: u64,
}

impl PerfSection {
    fn parse(bytes: &mut ByteReader<'_>) -> Option<Self> {
        Some(Self {
            start: bytes.u64()?,
            size: bytes.u64()?,
        })
    }

    fn read(self, input: &mut Input<'_>) -> Option<Vec<u8>> {
        if self.size > LARGEST_SECTION || self.start.checked_add(self.size)? > input.size()? {
            return None;
        }
        let mut bytes = vec![0; self.size as usize];
        input.seek(SeekFrom::Start(self.start)).ok()?;
        input.read_exact(&mut bytes).ok()?;
        Some(bytes)
    }
}

/// Each event has its `perf_event_attr`, and then the section that lists its ids.
fn read_attrs(
    input: &mut Input<'_>,
    header: &PerfFileHeader,
    stream: &mut PerfStream<'_>,
) -> Option<()> {
    let attr_size = usize::try_from(header.attr_size)
        .ok()
        .filter(|&size| size > SECTION_SIZE)?;
    // A damaged file could have every event name the same huge section.
    let mut id_bytes_left = LARGEST_SECTION.min(input.size()?);
    for entry in header.attrs.read(input)?.chunks_exact(attr_size) {
        let (attr, ids) = entry.split_at(attr_size - SECTION_SIZE);
        let ids = PerfSection::parse(&mut ByteReader(ids))?;
        id_bytes_left = id_bytes_left.checked_sub(ids.size)?;
        stream.add_event(RecordLayout::from_attr(attr)?, &ids.read(input)?);
    }
    Some(())
}

/// The table has a section for each bit that is set in `present`, in order.
fn read_features(
    input: &mut Input<'_>,
    present: u64,
    table: u64,
    stream: &mut PerfStream<'_>,
) -> Option<()> {
    use feature::*;
    for feature in [BUILD_IDS, KERNEL_RELEASE, CPU_NAME, COMMAND, EVENT_NAMES] {
        let bit = 1 << feature;
        if present & bit == 0 {
            continue;
        }
        let earlier = u64::from((present & (bit - 1)).count_ones());
        let size = SECTION_SIZE as u64;
        let start = table + earlier * size;
        let row = PerfSection { start, size }.read(input)?;
        let section = PerfSection::parse(&mut ByteReader(&row))?;
        stream.add_feature(feature, &section.read(input)?);
    }
    Some(())
}
