//! Fortran's names, written as gdb writes them: `grid::relax`.

/// A procedure of a module: `__grid_MOD_relax` from gfortran, and `_QMgridPrelax` from flang.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    if let Some(tagged) = symbol.strip_prefix("_Q") {
        return flang(tagged);
    }
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    // A submodule is `parent.child`.
    (module.split('.').all(is_name) && !procedure.is_empty())
        .then(|| format!("{module}::{procedure}"))
}

/// A procedure outside any module, whose symbol is its name and an underscore.
pub(super) fn external(symbol: &str) -> Option<String> {
    symbol
        .strip_suffix('_')
        .filter(|name| is_name(name))
        .map(str::to_owned)
}

/// Names are in lower case, each after a capital: Module, Submodule, host (F) or Procedure.
/// See `flang/docs/BijectiveInternalNameUniquing.md` in LLVM.
fn flang(tagged: &str) -> Option<String> {
    const TAGS: [char; 4] = ['M', 'S', 'F', 'P'];
    // The main program is a host with no name.
    let names: Vec<_> = tagged
        .strip_prefix(TAGS)?
        .split(TAGS)
        .filter(|name| !name.is_empty())
        .collect();
    (tagged.contains('P') && !names.is_empty() && names.iter().all(|name| is_name(name)))
        .then(|| names.join("::"))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
