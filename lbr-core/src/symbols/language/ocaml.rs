//! ocamlopt's names: `camlStdlib__List__map_236` is `Stdlib.List.map`.

use super::is_number;

pub(super) fn demangle(symbol: &str) -> Option<String> {
    let is_module = |name: &str| name.starts_with(|c: char| c.is_ascii_uppercase());
    let path = symbol.strip_prefix("caml").filter(|path| is_module(path))?;

    // OCaml 5.1 put a dot before the function. Until then it began after the last module, whose
    // name is a capital's.
    let (modules, function) = path.split_once('.').or_else(|| {
        let ends = path
            .match_indices("__")
            .map(|(at, _)| (&path[..at], &path[at + 2..]));
        ends.into_iter()
            .find(|(_, rest)| !rest.split("__").any(is_module))
    })?;

    // The stamp at the end changes with every edit, but is all that an anonymous function has.
    let function = match function.rsplit_once('_') {
        Some((name, stamp)) if is_number(stamp) && name != "fun" => name,
        _ => function,
    };
    let function = unescape(function)?;
    let modules = modules.replace("__", ".");
    if function.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        Some(format!("{modules}.{function}"))
    } else {
        Some(format!("{modules}.({function})"))
    }
}

/// What an assembler would refuse is a dollar and two hex digits.
fn unescape(name: &str) -> Option<String> {
    let mut pieces = name.split('$');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        plain.push(u8::from_str_radix(digits, 16).ok()?.into());
        plain += rest;
    }
    (!plain.is_empty()).then_some(plain)
}
