//! The ways to write a name whose scopes are joined by dots, as in Go, D, OCaml, Ada and Pascal.

use super::glob;

/// The name with and without generic arguments, and with and without the `(*` and `)` of a Go
/// method's receiver.
pub(super) fn spellings(path: &str) -> Vec<String> {
    let mut spellings = vec![path.to_owned(), without_arguments(path)];
    for index in 0..spellings.len() {
        if let Some((package, rest)) = spellings[index].split_once(".(*") {
            let plain = format!("{package}.{}", rest.replacen(").", ".", 1));
            spellings.push(plain);
        }
    }
    spellings
}

/// What is left of the name after each scope, and after each folder of a Go package.
pub(super) fn tails(path: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let mut starts = Vec::new();
    for (at, c) in path.char_indices() {
        match c {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            '.' | '/' if depth == 0 => starts.push(at + 1),
            _ => {}
        }
    }
    starts.into_iter().map(|start| &path[start..])
}

/// As [`glob`], except that the star of a receiver or of an operator is a star.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let protect = |text: &str| text.replace("(*", "(\0").replace("\"*", "\"\0");
    glob(&protect(pattern), &protect(name))
}

/// Without Go's `[int]` and D's `!(int)`.
pub(super) fn without_arguments(path: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0usize);
    for c in path.chars() {
        match c {
            '(' if depth == 0 && plain.ends_with('!') => {
                plain.pop();
                depth = 1;
            }
            '[' => depth += 1,
            '(' if depth > 0 => depth += 1,
            ')' | ']' if depth > 0 => depth -= 1,
            _ if depth == 0 => plain.push(c),
            _ => {}
        }
    }
    plain
}
