//! What compilers and linkers do to a function's name, undone.

use std::borrow::Cow;

/// What compilers put after a dot to name a copy or a piece of a function.
const CLONE_MARKS: &[&str] = &[
    "cold",
    "part",
    "isra",
    "constprop",
    "llvm",
    "lto_priv",
    "localalias",
    "__uniq",
    "specialized",
    "argprom",
    "argelim",
];

/// Longer names are left mangled, since they can expand without bound.
const LONGEST: usize = 16 * 1024;

/// A C++ or Rust symbol as its source spells it; any other name as it is.
///
/// ```
/// use lbr_core::symbols::demangle;
/// assert_eq!(demangle("_ZN4Tree6insertEi.cold"), "Tree::insert(int).cold");
/// assert_eq!(demangle("_ZN3app5parse17h0123456789abcdefE"), "app::parse");
/// ```
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if !(symbol.starts_with("_Z") || symbol.starts_with("_R")) || symbol.len() > LONGEST {
        return symbol.into();
    }
    let (base, suffix) =
        symbol.strip_suffix("@plt").map_or_else(|| split_clone(symbol), |base| (base, "@plt"));
    let mut text = Bounded(String::new());
    let written = if base.starts_with("_R") || legacy_rust_stem(base).is_some() {
        use std::fmt::Write;
        rustc_demangle::try_demangle(base).is_ok_and(|name| write!(text, "{name:#}").is_ok())
    } else {
        let options = cpp_demangle::DemangleOptions::new().no_return_type();
        cpp_demangle::Symbol::new(base)
            .is_ok_and(|name| name.structured_demangle(&mut text, &options).is_ok())
    };
    // The number after `.llvm.` only keeps the linker's names apart.
    let suffix = suffix.split(".llvm.").next().unwrap_or_default();
    if written { (text.0 + suffix).into() } else { symbol.into() }
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 4 * LONGEST { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// `parse` and `.isra.0.cold`, of `parse.isra.0.cold`. A Go name such as `main.parse` stays whole.
pub(crate) fn split_clone(symbol: &str) -> (&str, &str) {
    let mut base = symbol;
    while let Some((before, last)) = base.rsplit_once('.') {
        let number = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
        if before.is_empty() || !(number || CLONE_MARKS.contains(&last)) {
            break;
        }
        base = before;
    }
    symbol.split_at(base.len())
}

/// `parse.isra.0`, of `parse.isra.0.cold`: the function that this rarely run part was moved out of.
pub(super) fn hot_part(symbol: &str) -> Option<&str> {
    let (base, suffix) = split_clone(symbol);
    suffix.find(".cold").map(|at| &symbol[..base.len() + at])
}

/// A Rust symbol of the legacy mangling up to its hash, which is all that tells generic instances apart.
pub(super) fn legacy_rust_stem(symbol: &str) -> Option<&str> {
    let rest = split_clone(symbol).0.strip_suffix('E').filter(|rest| rest.starts_with("_ZN"))?;
    let (stem, hash) = rest.split_at_checked(rest.len().checked_sub(16)?)?;
    stem.strip_suffix("17h").filter(|_| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// `memcpy`, of `memcpy@@GLIBC_2.14`.
pub(super) fn without_version(symbol: &str) -> &str {
    symbol.split_once('@').map_or(symbol, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mangling_reads_as_source() {
        for (symbol, expected) in [
            ("_RNvNtCs1234_3app4json5parse", "app::json::parse"),
            ("_ZN3app5parse17h0123456789abcdefE.llvm.123", "app::parse"),
            ("_Z3maxIiET_S0_S0_.isra.0", "max<int>(int, int).isra.0"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_Zbroken", "_Zbroken"),
            ("main.parse", "main.parse"),
        ] {
            assert_eq!(demangle(symbol), expected);
        }
    }

    #[test]
    fn a_cold_part_names_its_function() {
        assert_eq!(
            ["f.cold", "f.isra.0.cold.1", "f.part.0"].map(hot_part),
            [Some("f"), Some("f.isra.0"), None]
        );
    }
}
