//! Files: lbr's own, and those of other tools.
//!
//! [`read`] takes a `.lbr` file, perf.data, the text of perf or llvm-profgen, or a snapshot
//! listing, and gives the events that an engine would have given. [`LbrFile`] stores events.
//!
//! ```
//! use lbr_core::format::{self, Input};
//! use lbr_core::model::Modules;
//! use lbr_core::analysis::profile::ProfileBuilder;
//!
//! let text = b"0x401020/0x401000/P/-/-/3 0x401020/0x401000/M/-/-/20";
//! let modules = Modules::default();
//! let mut builder = ProfileBuilder::new(&modules);
//! format::read(Input::from_bytes("pasted text", text), &modules, &mut builder)?;
//! let (_edge, totals) = builder.finish().edges()[0];
//! assert_eq!((totals.count, totals.cycles.unwrap().sum), (2, 23));
//! # Ok::<(), lbr_core::Error>(())
//! ```

mod damage;
mod lbr;
mod listing;
mod named;
mod origin;
mod output_file;
pub(crate) mod perf;
mod text;

pub use lbr::{LbrFile, LbrWriter, merge};
pub use origin::Origin;
pub use output_file::{OutputFile, write_error};

pub use crate::base::Input;
use crate::model::{Modules, Sink};
use crate::{Error, ErrorKind, Result};

/// So much of its start tells a file's format.
const HEAD_SIZE: u64 = 32;

/// What people hand over by mistake, by its first bytes, and what to do instead.
const NOT_RECORDINGS: [(&[u8], &str, &str); 5] = [
    (
        b"\x7fELF",
        "a program, not a recording",
        "to run and record it, put `--` before its name",
    ),
    (
        b"\x1f\x8b",
        "compressed with gzip",
        "unpack it, or pipe it in: zcat FILE | lbr report -",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd",
        "unpack it, or pipe it in: zstdcat FILE | lbr report -",
    ),
    (
        b"\xfd7zXZ",
        "compressed with xz",
        "unpack it, or pipe it in: xzcat FILE | lbr report -",
    ),
    (
        b"\x89LBR",
        "a .lbr file that was cut short or copied as text",
        "copy it again, in binary mode",
    ),
];

/// Sends the events of a recording to `sink`, whatever its format.
///
/// A damaged file gives what precedes the damage, and a warning.
///
/// # Errors
/// If the format is unknown, the recording has no branches, or `sink` fails.
pub fn read(mut input: Input<'_>, modules: &Modules, sink: &mut dyn Sink) -> Result<Origin> {
    read_from(&mut input, modules, sink)
}

fn read_from(input: &mut Input<'_>, modules: &Modules, sink: &mut dyn Sink) -> Result<Origin> {
    let head = input
        .peek(HEAD_SIZE)
        .map_err(|error| input.read_error(error))?;
    let name = input.name();
    if head.starts_with(lbr::MAGIC) {
        log::info!("{name} is read as a .lbr file");
        lbr::read(input, modules, sink)
    } else if perf::is_perf_data(&head) {
        log::info!("{name} is read as perf.data");
        perf::read(input, modules, sink)
    } else if let Some((_, what, remedy)) = NOT_RECORDINGS
        .iter()
        .find(|(magic, ..)| head.starts_with(magic))
    {
        Err(Error::new(ErrorKind::Format, format!("{name} is {what}")).with_remedy(*remedy))
    } else if head.is_empty() {
        Err(Error::new(ErrorKind::Format, format!("{name} is empty"))
            .with_remedy("check the command that wrote it"))
    } else if text::is_text(&head) {
        text::read(input, modules, sink)?;
        Ok(Origin::default())
    } else {
        Err(unknown_format(name))
    }
}

fn unknown_format(name: &str) -> Error {
    let cause = format!("{name} holds no branches in a format that lbr reads");
    Error::new(ErrorKind::Format, cause).with_remedy(
        "give a .lbr file, perf.data, the output of `perf script -F brstack` or `perf report -D`, \
         an input of llvm-profgen, or a snapshot listing",
    )
}

fn no_branch_stacks(name: &str) -> Error {
    Error::new(ErrorKind::Format, format!("{name} holds no branch stacks")).with_remedy(
        "record them with `perf record -b`, or on any machine with `lbr record -- COMMAND`",
    )
}
