//! The kernel's names, which come from a list and not from its file, and its random shift.

use std::path::Path;

use crate::base::{Input, each_line};
use crate::model::StoredSymbol;
use crate::{Error, ErrorKind, Result};

/// Ten times the list of a large distribution kernel.
const LARGEST_LIST: usize = 256 << 20;

/// No kernel function is this long; what follows the last symbol of a module is not part of it.
const LONGEST_FUNCTION: u64 = 256 << 10;

/// A copy of `/proc/kallsyms`, or a `System.map`.
pub(super) struct Kallsyms {
    /// By address.
    lines: Vec<Line>,
}

struct Line {
    address: u64,
    name: Box<str>,
    is_code: bool,
    /// It belongs to a module or a BPF program, which each boot places anew.
    is_loaded: bool,
}

impl Kallsyms {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |why| {
            Error::new(ErrorKind::Format, format!("{} {why}", path.display()))
                .with_remedy("on the recorded machine, run: sudo cat /proc/kallsyms > kallsyms")
        };
        let (mut lines, mut size) = (Vec::new(), 0);
        each_line(&mut Input::open(path)?, |text| {
            lines.extend(parse_line(text));
            size += text.len() + 16;
            if size > LARGEST_LIST {
                Err(refuse("is too large for a list of kernel symbols"))
            } else {
                Ok(())
            }
        })?;
        if !lines.iter().any(|line| line.is_code) {
            return Err(refuse("holds no kernel symbols with addresses"));
        }
        // Of aliases the last is the one shown, so markers such as `_text` go first.
        lines.sort_by_key(|line| (line.address, !line.name.starts_with('_')));
        Ok(Self { lines })
    }

    /// How far the kernel with the `recorded` symbols lay above this list.
    pub fn shift(&self, recorded: &[StoredSymbol]) -> Option<u64> {
        shift(recorded, |name| {
            self.lines
                .iter()
                .filter(|line| *line.name == *name)
                .map(|line| line.address)
                .collect()
        })
    }

    /// Its functions, moved up by `shift`, lowest first.
    pub fn functions(&self, shift: u64, with_loaded: bool) -> Vec<StoredSymbol> {
        let wanted = self
            .lines
            .iter()
            .filter(|line| line.is_code && (with_loaded || !line.is_loaded));
        let function = |line: &Line| {
            let next = self.lines.get(
                self.lines
                    .partition_point(|other| other.address <= line.address),
            );
            let size = next.map_or(LONGEST_FUNCTION, |next| {
                LONGEST_FUNCTION.min(next.address - line.address)
            });
            let start = line.address.wrapping_add(shift);
            StoredSymbol::new(start..start.saturating_add(size), &*line.name)
        };
        wanted.map(function).collect()
    }
}

fn parse_line(text: &str) -> Option<Line> {
    let mut words = text.split_whitespace();
    let address = u64::from_str_radix(words.next()?, 16)
        .ok()
        .filter(|&address| address != 0)?;
    let is_code = matches!(
        words.next().filter(|kind| kind.len() == 1)?,
        "t" | "T" | "w" | "W"
    );
    Some(Line {
        address,
        is_code,
        name: words.next()?.into(),
        is_loaded: words.next().is_some(),
    })
}

/// How far the kernel that has the `recorded` symbols lay above the addresses that `addresses_of`
/// gives.
pub(super) fn shift(
    recorded: &[StoredSymbol],
    addresses_of: impl Fn(&str) -> Vec<u64>,
) -> Option<u64> {
    let markers = recorded
        .iter()
        .filter(|symbol| matches!(&*symbol.name, "_text" | "_stext"));
    markers
        .chain(recorded.iter().take(8))
        .find_map(|symbol| match addresses_of(&symbol.name)[..] {
            [only] => Some(symbol.start.wrapping_sub(only)),
            _ => None,
        })
}
