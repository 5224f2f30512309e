//! Reading lbr's JSON.

use serde_json::Value;

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("{value} is no array"))
}

/// The text at a JSON pointer in each of `values`, where `null` is empty.
pub fn column<'a>(values: &'a [Value], pointer: &str) -> Vec<&'a str> {
    values
        .iter()
        .map(|value| {
            value
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        })
        .collect()
}

/// The kind of the newest branch, and the functions at its ends.
pub fn newest(snapshot: &Value) -> [&str; 3] {
    let branch = items(&snapshot["branches"]).last().unwrap_or(&Value::Null);
    [
        &branch["kind"],
        &branch["from"]["symbol"],
        &branch["to"]["symbol"],
    ]
    .map(|text| text.as_str().unwrap_or_default())
}

/// The functions at both ends of each of `branches`.
pub fn functions(branches: &Value) -> Vec<&str> {
    let branches = items(branches);
    [
        column(branches, "/from/symbol"),
        column(branches, "/to/symbol"),
    ]
    .concat()
}
