use super::FunctionRow;
use crate::base::{list, near_matches};
use crate::model::{Module, ModuleKind};
use crate::symbols::{NamePattern, Symbolizer, abbreviate};
use crate::{Error, ErrorKind, Result};

/// Which code a report is about. The default is all of it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Focus {
    /// Only the branches of functions that one of these [`NamePattern`]s means, unless there are
    /// none.
    pub functions: Vec<String>,
    /// Only the branches of modules with one of these paths or names, unless there are none.
    ///
    /// `libc` means `libc.so.6` too, and `kernel` means the kernel.
    pub modules: Vec<String>,
}

impl Focus {
    /// Whether each row is in focus.
    pub(super) fn choose(&self, rows: &[FunctionRow], symbols: &Symbolizer) -> Result<Vec<bool>> {
        let module_of = |row: &FunctionRow| symbols.modules().get(row.module);
        let mut hottest: Vec<_> = rows.iter().collect();
        hottest.sort_by_key(|row| std::cmp::Reverse(row.totals.count));

        let in_modules = any_of(&self.modules, rows, |name| {
            let found: Vec<_> = rows
                .iter()
                .map(|row| is_called(&module_of(row), name))
                .collect();
            let names = hottest.iter().map(|row| module_of(row).name().into_owned());
            if found.contains(&true) {
                Ok(found)
            } else {
                Err(not_found("module", name, names))
            }
        })?;
        let named = any_of(&self.functions, rows, |name| {
            let (pattern, aliases) = (NamePattern::new(name), symbols.functions_named(name));
            let is_meant = |row: &FunctionRow| {
                row.function.as_ref().is_some_and(|function| {
                    *function.name == *name
                        || pattern.matches(function.mangled.as_ref().unwrap_or(&function.name))
                        || aliases.iter().any(|alias| alias.entry == function.entry)
                })
            };
            let found: Vec<_> = rows.iter().map(is_meant).collect();
            let names = hottest
                .iter()
                .filter_map(|row| Some(row.function.as_ref()?.name.to_string()));
            if found.contains(&true) {
                Ok(found)
            } else {
                Err(not_found("function", name, names))
            }
        })?;
        Ok(in_modules
            .into_iter()
            .zip(named)
            .map(|(a, b)| a && b)
            .collect())
    }
}

fn any_of(
    names: &[String],
    rows: &[FunctionRow],
    find: impl Fn(&str) -> Result<Vec<bool>>,
) -> Result<Vec<bool>> {
    let mut kept = vec![names.is_empty(); rows.len()];
    for name in names {
        kept.iter_mut()
            .zip(find(name)?)
            .for_each(|(kept, found)| *kept |= found);
    }
    Ok(kept)
}

fn is_called(module: &Module, name: &str) -> bool {
    let own = module.name();
    module.path == std::path::Path::new(name)
        || own
            .strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(".so"))
        || own.trim_matches(['[', ']']) == name
        || name == "kernel" && module.kind == ModuleKind::Kernel
}

fn not_found(what: &str, name: &str, hottest_first: impl Iterator<Item = String>) -> Error {
    let mut seen = std::collections::HashSet::new();
    let names: Vec<_> = hottest_first
        .filter(|name| seen.insert(name.clone()))
        .collect();
    let (near, short): (_, Vec<_>) = (
        near_matches(name, &names),
        names.iter().map(|name| abbreviate(name, 60)).collect(),
    );
    let remedy = match (&near[..], &short[..]) {
        (_, []) => "no function has a name here: point to the program with --binary".into(),
        ([], _) => format!("these did, hottest first: {}", list(&short, 12)),
        _ => format!("did you mean {}?", near.join(", ")),
    };
    Error::new(
        ErrorKind::NotFound,
        format!("no {what} `{name}` took a branch in this recording"),
    )
    .with_remedy(remedy)
}
