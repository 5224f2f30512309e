//! Objective-C methods for the GNU run-time: `_i_Tree_Extra_insert_at_` is
//! `-[Tree(Extra) insert:at:]`.

pub(super) fn demangle(symbol: &str) -> Option<String> {
    let (sign, rest) = match symbol.split_at_checked(3)? {
        ("_i_", rest) => ('-', rest),
        ("_c_", rest) => ('+', rest),
        _ => return None,
    };
    let (class, rest) =
        rest.split_at(leading_underscores(rest) + rest.trim_start_matches('_').find('_')?);
    let (category, selector) = rest[1..].split_once('_')?;
    let category = if category.is_empty() {
        String::new()
    } else {
        format!("({category})")
    };

    // Colons became underscores too. A selector that has any colon ends in one, and none starts
    // with one.
    let (private, words) = selector.split_at(leading_underscores(selector));
    let words = if words.ends_with('_') {
        words.replace('_', ":")
    } else {
        words.to_owned()
    };
    (!words.is_empty()).then(|| format!("{sign}[{class}{category} {private}{words}]"))
}

fn leading_underscores(text: &str) -> usize {
    text.len() - text.trim_start_matches('_').len()
}
