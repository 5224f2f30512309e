//! What compilers and linkers add to a function's name, taken off.

/// What compilers put after a dot to name a copy or a piece of a function.
const CLONE_MARKS: &[&str] = &[
    "cold",
    "warm",
    "part",
    "__part",
    "eh",
    "isra",
    "constprop",
    "llvm",
    "lto_priv",
    "localalias",
    "__uniq",
    "specialized",
    "argprom",
    "argelim",
    "abi0",
];

/// The marks of code that was moved out of a function's body, and is reached only from there: by
/// GCC's and clang's splitting, by BOLT, and by clang's `-fbasic-block-sections`, which puts
/// landing pads in `.eh`.
const FRAGMENT_MARKS: &[&str] = &["cold", "warm", "__part", "eh"];

/// GCC's partial inlining cuts off a function's tail, so that callers can inline the head and call
/// only the tail.
const TAIL_MARK: &str = "part";

/// A legacy Rust symbol ends in a name of 17 characters: `h` and a hash in hex.
pub(super) const RUST_HASH_MARK: &str = "17h";
const RUST_HASH_DIGITS: usize = 16;

/// `parse` and `.isra.0.cold`, of `parse.isra.0.cold`. A Go name such as `main.parse` stays whole.
pub(crate) fn split_clone(symbol: &str) -> (&str, &str) {
    let mut base = symbol;
    while let Some((before, last)) = base.rsplit_once('.') {
        // A tail always has a number, and `main.part` is a function of Go's.
        let is_mark =
            CLONE_MARKS.contains(&last) && (last != TAIL_MARK || base.len() < symbol.len());
        let is_clone_number = is_number(last) && !is_go_closure(before);
        if before.is_empty() || !(is_mark || is_clone_number) {
            break;
        }
        base = before;
    }
    symbol.split_at(base.len())
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Go calls a closure inside `main.run.func1` `main.run.func1.2`, which is not a copy of it.
fn is_go_closure(symbol: &str) -> bool {
    symbol
        .rsplit_once(".func")
        .is_some_and(|(_, numbers)| numbers.split('.').all(is_number))
}

/// Whether the symbol names code that is reached only from inside its function.
pub(super) fn is_fragment(symbol: &str) -> bool {
    piece_marks(symbol).any(|mark| mark != TAIL_MARK)
}

/// Whether the symbol names a function's tail, or a fragment of one.
pub(super) fn is_tail(symbol: &str) -> bool {
    piece_marks(symbol).any(|mark| mark == TAIL_MARK)
}

/// `part` and `cold`, of `parse.part.0.isra.0.cold`.
pub(super) fn piece_marks(symbol: &str) -> impl Iterator<Item = &str> {
    split_clone(symbol)
        .1
        .split('.')
        .filter(|mark| is_piece_mark(mark))
}

fn is_piece_mark(mark: &str) -> bool {
    mark == TAIL_MARK || FRAGMENT_MARKS.contains(&mark)
}

/// `parse` and then `parse.part.0`, of `parse.part.0.cold`: what a piece was cut out of, outermost
/// first.
pub(super) fn wholes(symbol: &str) -> Vec<&str> {
    let (base, suffix) = split_clone(symbol);
    let mut wholes = Vec::new();
    let mut end = base.len();
    for mark in suffix.split('.').skip(1) {
        if is_piece_mark(mark) {
            wholes.push(&symbol[..end]);
        }
        end += 1 + mark.len();
    }
    wholes
}

/// A Rust symbol of the legacy mangling up to its hash, which is all that tells generic instances
/// apart.
pub(super) fn legacy_rust_stem(symbol: &str) -> Option<&str> {
    let rest = split_clone(symbol)
        .0
        .strip_suffix('E')
        .filter(|rest| rest.starts_with("_ZN"))?;
    let (stem, hash) = rest.split_at_checked(rest.len().checked_sub(RUST_HASH_DIGITS)?)?;
    stem.strip_suffix(RUST_HASH_MARK)
        .filter(|_| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// `memcpy`, of `memcpy@@GLIBC_2.14`.
pub(super) fn without_version(symbol: &str) -> &str {
    symbol.split_once('@').map_or(symbol, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_names_what_it_was_cut_out_of() {
        assert_eq!(wholes("f.cold"), ["f"]);
        assert_eq!(wholes("f.isra.0.cold.1"), ["f.isra.0"]);
        assert_eq!(wholes("f.__part.12"), ["f"]);
        assert_eq!(wholes("f.part.0.cold"), ["f", "f.part.0"]);
        for whole in ["f.constprop.0", "main.part", "main.coldStart"] {
            assert!(wholes(whole).is_empty(), "{whole}");
        }
    }

    #[test]
    fn a_nested_go_closure_is_no_clone() {
        assert_eq!(split_clone("main.run.func1.2"), ("main.run.func1.2", ""));
    }
}
