//! The kernel's names, which come from a list and not from its file, and its random shift.

use std::io::Read;
use std::path::Path;

use crate::model::StoredSymbol;
use crate::{Error, ErrorKind, Result};

/// Ten times the list of a large distribution kernel.
const LARGEST_LIST: u64 = 256 << 20;

/// No kernel function is this long; what follows the last symbol of a module is not part of it.
const LONGEST_FUNCTION: u64 = 256 << 10;

/// The code symbols in a copy of `/proc/kallsyms` or a `System.map`, lowest first.
pub(super) fn read_kallsyms(path: &Path) -> Result<Vec<StoredSymbol>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_LIST + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::io(format_args!("read {}", path.display()), error))?;
    let refuse = |why| {
        Err(Error::new(ErrorKind::Format, format!("{} {why}", path.display()))
            .with_remedy("on the recorded machine, run: sudo cat /proc/kallsyms > kallsyms"))
    };
    if bytes.len() as u64 > LARGEST_LIST {
        return refuse("is over 256 MiB, too large for a list of kernel symbols");
    }
    match parse_kallsyms(&String::from_utf8_lossy(&bytes)) {
        symbols if symbols.is_empty() => refuse("holds no kernel symbols with addresses"),
        symbols => Ok(symbols),
    }
}

fn parse_kallsyms(text: &str) -> Vec<StoredSymbol> {
    let mut entries: Vec<_> = text.trim_start_matches('\u{feff}').lines().filter_map(parse_line).collect();
    // Of aliases the last is the one shown, so markers such as `_text` go first.
    entries.sort_by_key(|&(address, _, name)| (address, !name.starts_with('_')));
    let code = entries.iter().filter(|(_, kind, _)| matches!(*kind, "t" | "T" | "w" | "W"));
    code.map(|&(start, _, name)| {
        let next = entries.get(entries.partition_point(|entry| entry.0 <= start));
        let end = next.map_or(u64::MAX, |entry| entry.0).min(start.saturating_add(LONGEST_FUNCTION));
        StoredSymbol::new(start..end, name)
    })
    .collect()
}

fn parse_line(line: &str) -> Option<(u64, &str, &str)> {
    let mut words = line.split_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
    Some((address, words.next()?, words.next()?))
}

/// How far the kernel that has the `recorded` symbols lay above the addresses that `address_of` gives.
pub(super) fn shift(recorded: &[StoredSymbol], address_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let markers = recorded.iter().filter(|symbol| symbol.marks_kernel_start());
    markers
        .chain(recorded.iter().take(8))
        .find_map(|symbol| Some(symbol.start.wrapping_sub(address_of(&symbol.name)?)))
}
