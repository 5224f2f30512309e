//! Lines of source files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::symbols::Location;

/// Several times the SQLite amalgamation.
const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_LINE: usize = 400;

/// A line of a program's source.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file, as the debug information names it.
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
    /// What it says, without its indentation, if the file is on this machine.
    pub text: Option<Arc<str>>,
}

impl SourceLine {
    /// `demo.c:7`: the file without its folder, and the line. Not escaped.
    pub fn label(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

type Lines = Option<Vec<Arc<str>>>;

/// The files that have been read.
#[derive(Debug, Default)]
pub(crate) struct Sources(Mutex<HashMap<Arc<str>, Lines>>);

impl Sources {
    /// The innermost frame's line that can be read, so that a library's inlined code counts for the line that
    /// called it; if none can, the outermost.
    pub fn line_of(&self, location: &Location) -> Option<SourceLine> {
        let calls = location.inlined.iter().map(|call| (&call.call_file, call.call_line));
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut found = None;
        for (file, line) in [(&location.file, location.line)].into_iter().chain(calls) {
            let (Some(file), Some(line @ 1..)) = (file, line) else { continue };
            let lines = files.entry(file.clone()).or_insert_with(|| read(file));
            let text = lines.as_ref().and_then(|lines| lines.get(line as usize - 1).cloned());
            if found.insert(SourceLine { file: file.clone(), line, text }).text.is_some() {
                break;
            }
        }
        found
    }
}

fn read(path: &str) -> Lines {
    // The name comes from a binary, and may be a pipe's or a device's.
    std::fs::metadata(path).ok().filter(|file| file.is_file() && (1..=LARGEST_FILE).contains(&file.len()))?;
    let bytes = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let tidy = |line: &str| {
        let start: String = line.trim().chars().take(LONGEST_LINE).collect();
        start.replace('\t', " ").into()
    };
    Some(text.trim_start_matches('\u{feff}').lines().map(tidy).collect())
}
