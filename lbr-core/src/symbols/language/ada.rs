//! GNAT's names: `geo__area__2` is the second `geo.area`.

use super::is_number;

const OPERATORS: &[(&str, &str)] = &[
    ("Oabs", "abs"),
    ("Oadd", "+"),
    ("Oand", "and"),
    ("Oconcat", "&"),
    ("Odivide", "/"),
    ("Oeq", "="),
    ("Oexpon", "**"),
    ("Oge", ">="),
    ("Ogt", ">"),
    ("Ole", "<="),
    ("Olt", "<"),
    ("Omod", "mod"),
    ("Omultiply", "*"),
    ("One", "/="),
    ("Onot", "not"),
    ("Oor", "or"),
    ("Orem", "rem"),
    ("Osubtract", "-"),
    ("Oxor", "xor"),
];

/// What marks a task's body, a task as a scope, and the body of a protected subprogram, which runs
/// under the lock.
const BODY_MARKS: [&str; 4] = ["TKB", "TK", "TB", "N"];

/// As in gdb, what the compiler made up keeps its symbol.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    let name = match symbol.strip_prefix("_ada_") {
        Some(library_unit) => library_unit,
        None if symbol.contains("__") => symbol,
        None => return None,
    };
    for (mark, attribute) in [("___elabb", "'Elab_Body"), ("___elabs", "'Elab_Spec")] {
        if let Some(unit) = name.strip_suffix(mark) {
            return Some(scopes(unit)? + attribute);
        }
    }

    // `Xnb` says how it is nested in packages' bodies.
    scopes(
        name.trim_end_matches(['b', 'n'])
            .strip_suffix('X')
            .unwrap_or(name),
    )
}

fn scopes(name: &str) -> Option<String> {
    let mut scopes = Vec::new();
    for word in name.split("__") {
        let is_overload_number = word.split('_').all(is_number);
        let is_block = word.strip_prefix("B_").is_some_and(is_number);
        if !scopes.is_empty() && (is_overload_number || is_block) {
            continue;
        }
        if let Some((_, sign)) = OPERATORS.iter().find(|(code, _)| *code == word) {
            scopes.push(format!("\"{sign}\""));
            continue;
        }
        let word = BODY_MARKS
            .iter()
            .find_map(|mark| word.strip_suffix(mark))
            .unwrap_or(word);
        let is_plain = word
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_plain || !word.starts_with(|c: char| c.is_ascii_lowercase()) {
            return None;
        }
        scopes.push(word.to_owned());
    }
    Some(scopes.join("."))
}
