//! Folded stacks, for flame graphs: `outer;inner COUNT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::Exported;
use super::totals::RecordingTotals;
use crate::analysis::counts::add_to;
use crate::base::safe;
use crate::model::Module;
use crate::symbols::{Location, Symbolizer};

/// The format has one count for a stack, so it gets the first measure.
pub(super) fn write(
    totals: RecordingTotals<'_>,
    exported: &mut Exported,
    out: &mut dyn Write,
) -> io::Result<()> {
    let symbols = totals.symbols;
    let escape = |name: &str| safe(name).replace(';', ":");

    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for row in totals.into_weights(exported).rows {
        let mut names = Vec::new();
        for &frame in row.frames.iter().rev() {
            let location = symbols.locate(frame);
            names.push(escape(&function_name(&location, symbols)));
            for call in location.inlined.iter().rev() {
                names.push(escape(&call.function));
            }
        }
        add_to(lines.entry(names.join(";")).or_default(), row.values[0]);
    }

    for (stack, count) in lines {
        writeln!(out, "{stack} {count}")?;
    }
    Ok(())
}

/// The name of the outer function, or else of the module.
pub(super) fn function_name(location: &Location, symbols: &Symbolizer) -> String {
    match (symbols.function_at(location.place), &location.symbol) {
        // The location's symbol may name only a part of the function.
        (Some(function), _) if function.mangled.is_some() => function.name.to_string(),
        // Debug information may name a function that has no symbol.
        (_, Some(name)) => name.to_string(),
        (Some(function), None) => function.name.to_string(),
        (None, None) => nameless_code(&location.module),
    }
}

/// `[libc.so.6]`: what the code of `module` that lies in no function goes by.
pub(super) fn nameless_code(module: &Module) -> String {
    format!("[{}]", module.name().trim_matches(['[', ']']))
}
