//! Free Pascal's names, which are in capitals: `SHAPES$_$TTREE_$__$$_INSERT$LONGINT$$BOOLEAN` is
//! `SHAPES.TTREE.INSERT(LONGINT)`.

pub(super) fn demangle(symbol: &str) -> Option<String> {
    let (owner, routine) = symbol.split_once("_$$_")?;
    let (unit, inner) = owner.split_once("$_$").unwrap_or((owner, ""));
    let mut scopes = vec![unit.strip_prefix("P$").unwrap_or(unit)];

    // Classes end in `_$_`, and routines that it is nested in have their signatures.
    for scope in inner.split("_$_") {
        scopes.extend(scope.split('$').next().filter(|name| !name.is_empty()));
    }

    // An operator is a dollar and a word. The result's type follows two dollars.
    let routine = routine.strip_prefix('$').unwrap_or(routine);
    let mut words = routine.split("$$").next()?.split('$');
    scopes.push(words.next().filter(|name| !name.is_empty())?);
    let parameters: Vec<_> = words.collect();
    match &parameters[..] {
        [] => Some(scopes.join(".")),
        // A long signature is replaced by its checksum.
        [checksum] if checksum.starts_with("crc") => Some(format!("{}(…)", scopes.join("."))),
        _ => Some(format!("{}({})", scopes.join("."), parameters.join(", "))),
    }
}
