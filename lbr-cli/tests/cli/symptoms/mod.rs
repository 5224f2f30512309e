//! Snapshots that read like the program: values, symptoms as triggers, groups and stories.

mod debuginfod;
mod groups;
mod story;
mod triggers;
pub mod values;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lbr_testdata::Program;
use serde_json::Value;

use crate::one_hit::build_go;
use crate::snap::{line_of, snap, snap_json};

/// A program in `testdata/programs/symptoms`.
pub fn program(file: &str) -> PathBuf {
    static GO: LazyLock<PathBuf> = LazyLock::new(|| build_go("symptoms/values.go"));
    match file {
        "values.go" => GO.clone(),
        "values.rs" => Program::new("symptoms/values.rs")
            .flags(["-Copt-level=0"])
            .build(),
        _ => Program::new(Path::new("symptoms").join(file))
            .flags(["-w"])
            .build(),
    }
}

/// `count = -3, ret = 3`.
pub fn values_of(hit: &Value) -> String {
    let text = |value: &Value, key| value[key].as_str().unwrap().to_owned();
    let values = hit["values"].as_array().unwrap().iter();
    let values = values.map(|value| format!("{} = {}", text(value, "name"), text(value, "text")));
    values.collect::<Vec<_>>().join(", ")
}

/// The values at every hit.
fn all_values(options: &[&str], file: &str, args: &[&str]) -> Vec<String> {
    let hits = snap_json(
        &[options, &["--count", "all"]].concat(),
        &program(file),
        args,
    );
    hits.iter().map(values_of).collect()
}

/// The numbers of the lines that have this mark, in some stories of one file.
pub fn marked_lines(stories: &str, mark: &str) -> Vec<usize> {
    let marked = stories.lines().filter(|line| line.ends_with(mark));
    marked
        .map(|line| line_number(line).unwrap_or_else(|| panic!("{stories}")))
        .collect()
}

fn line_number(row: &str) -> Option<usize> {
    row.split_whitespace()
        .next()?
        .split_once(':')?
        .1
        .parse()
        .ok()
}

/// Checks that the stories of a run mark the lines that end in these comments, and returns them.
fn assert_marks(
    options: &[&str],
    file: &str,
    args: &[&str],
    mark: &str,
    comments: &[&str],
) -> String {
    let ran = snap(options, &program(file), args);
    let lines = comments
        .iter()
        .map(|comment| line_of(&format!("symptoms/{file}"), comment));
    assert_eq!(
        marked_lines(&ran.stdout, mark),
        Vec::from_iter(lines),
        "{options:?}\n{}{}",
        ran.stdout,
        ran.stderr
    );
    ran.stdout
}
