//! Gives the pieces that a compiler cut out of functions back to them.

use std::ops::Range;

use foldhash::HashMap;

use super::name;

/// A symbol, from a file's table or from a recording.
pub(super) struct NamedRange<'a> {
    pub range: Range<u64>,
    pub name: &'a str,
    /// For a local symbol, the number of its source file.
    pub source: Option<u32>,
}

/// The pieces of one module.
#[derive(Default)]
pub(super) struct FunctionParts {
    /// By the start of a piece, the entry of its function.
    entries: HashMap<u64, u64>,
    /// By the entry of a function, its pieces.
    pieces: HashMap<u64, Vec<Range<u64>>>,
}

impl FunctionParts {
    /// `symbols` are in order of address.
    pub fn find(symbols: &[NamedRange<'_>]) -> Self {
        let mut pieces = Vec::new();
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::default();
        for (index, symbol) in symbols.iter().enumerate() {
            let wholes = name::wholes(symbol.name);
            if !wholes.is_empty() && !symbol.range.is_empty() {
                by_name.extend(wholes.iter().map(|&whole| (whole, Vec::new())));
                pieces.push((index, wholes));
            }
        }
        if pieces.is_empty() {
            return Self::default();
        }
        for (index, symbol) in symbols.iter().enumerate() {
            if let Some(namesakes) = by_name.get_mut(symbol.name) {
                namesakes.push(index);
            }
        }

        // A tail comes before its own cold part, which then follows it to the function.
        pieces.sort_by_key(|(_, wholes)| wholes.len());
        let mut parts = Self::default();
        for (piece, wholes) in pieces {
            let Some(owner) = wholes
                .iter()
                .rev()
                .find_map(|whole| owner(symbols, piece, &by_name[whole]))
            else {
                continue;
            };
            let (range, start) = (&symbols[piece].range, symbols[owner].range.start);
            let entry = parts.entry_of(start).unwrap_or(start);
            // A piece may have aliases, and a linker may have merged it with an identical function.
            if range.start != entry && !parts.entries.contains_key(&range.start) {
                parts.entries.insert(range.start, entry);
                parts.pieces.entry(entry).or_default().push(range.clone());
            }
        }
        parts
    }

    /// The entry of the function that the piece at `start` belongs to.
    pub fn entry_of(&self, start: u64) -> Option<u64> {
        self.entries.get(&start).copied()
    }

    /// All the code of the function whose own symbol covers `body`, with that first.
    pub fn ranges(&self, body: Range<u64>) -> Vec<Range<u64>> {
        let pieces = self.pieces.get(&body.start).into_iter().flatten().cloned();
        std::iter::once(body).chain(pieces).collect()
    }
}

/// Which of `namesakes` the piece belongs to. Static functions in several files may share a name.
fn owner(symbols: &[NamedRange<'_>], piece: usize, namesakes: &[usize]) -> Option<usize> {
    let NamedRange { name, source, .. } = symbols[piece];
    let mut candidates = namesakes.iter().copied();
    if let Some(own) = candidates
        .clone()
        .find(|&index| source.is_some() && symbols[index].source == source)
    {
        return Some(own);
    }

    // A tail outlives a static function that was inlined everywhere, so its namesake may be a
    // stranger.
    if name::is_tail(name) && !is_unique(name) && source.is_some() {
        return candidates.find(|&index| are_neighbours(symbols, piece, index));
    }

    // The linker makes a hidden function local, and lists it under no source file.
    let globals: Vec<usize> = candidates
        .filter(|&index| symbols[index].source.is_none())
        .collect();
    match (&globals[..], namesakes) {
        ([only], _) | (_, [only]) => Some(*only),
        _ => None,
    }
}

/// Whether C++ allows only one function of this name in a program.
fn is_unique(symbol: &str) -> bool {
    symbol.starts_with("_Z") && !symbol.starts_with("_ZL") && !symbol.contains("_GLOBAL__N")
}

/// Whether the two seem to come from one object file: no static function of another lies between
/// them.
fn are_neighbours(symbols: &[NamedRange<'_>], piece: usize, other: usize) -> bool {
    let own = [None, symbols[piece].source, symbols[other].source];
    symbols[piece.min(other)..piece.max(other)]
        .iter()
        .all(|symbol| own.contains(&symbol.source))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of each symbol's function, if it is a piece.
    fn owners(symbols: &[(&str, Option<u32>)]) -> Vec<Option<u64>> {
        let named = symbols
            .iter()
            .zip(0..)
            .map(|(&(name, source), at)| NamedRange {
                range: at..at + 1,
                name,
                source,
            });
        let parts = FunctionParts::find(&named.collect::<Vec<_>>());
        (0..symbols.len() as u64)
            .map(|at| parts.entry_of(at))
            .collect()
    }

    #[test]
    fn a_piece_goes_to_the_function_of_its_own_file() {
        let symbols = [
            ("f.cold", Some(1)),
            ("f.cold", Some(2)),
            ("f", Some(2)),
            ("f", None),
        ];
        assert_eq!(owners(&symbols), [Some(3), Some(2), None, None]);
    }

    #[test]
    fn a_tail_is_not_given_to_a_stranger() {
        let symbols = [
            ("f.part.0.cold", Some(1)),
            ("f.part.0", Some(1)),
            ("g", Some(2)),
            ("f", None),
        ];
        assert_eq!(owners(&symbols), [Some(1), None, None, None]);
    }

    #[test]
    fn a_tails_cold_part_follows_the_tail() {
        let symbols = [
            ("f.part.0.cold", Some(1)),
            ("g", Some(2)),
            ("f.part.0", Some(1)),
            ("f", None),
        ];
        assert_eq!(owners(&symbols), [Some(3), None, Some(3), None]);
    }
}
