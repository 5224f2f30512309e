//! Lines of source files.

use std::collections::HashMap;
use std::fs::Metadata;
use std::sync::{Arc, Mutex, PoisonError};

use crate::model::{ModuleId, Place};
use crate::symbols::{Location, Symbolizer};

/// Several times the SQLite amalgamation.
const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_LINE: usize = 400;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A line of a program's source.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file, as the debug information names it.
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
    /// What it says, without its indentation, if the file is on this machine and has not changed
    /// since the build.
    pub text: Option<Arc<str>>,
}

impl SourceLine {
    /// `demo.c:7`: the file without its folder, and the line. Not escaped.
    pub fn label(&self) -> String {
        format!("{}:{}", self.file_name(), self.line)
    }

    pub(super) fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }
}

enum SourceText {
    Missing,
    /// It is here, but has changed since the build.
    Stale,
    Lines(Vec<Arc<str>>),
}

/// The files that have been read.
pub(super) struct SourceFiles {
    symbols: Symbolizer,
    /// For each module, since one may have been built before an edit and another after it.
    files: Mutex<HashMap<(ModuleId, Arc<str>), SourceText>>,
}

impl SourceFiles {
    pub fn new(symbols: &Symbolizer) -> Self {
        Self {
            symbols: symbols.clone(),
            files: Mutex::default(),
        }
    }

    /// The innermost frame's line whose file is here, so that a library's inlined code counts for
    /// the line that called it; if none is, the outermost.
    pub fn line_of(&self, location: &Location) -> Option<SourceLine> {
        let calls = location
            .inlined
            .iter()
            .map(|call| (&call.call_file, call.call_line));
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);

        let mut outermost = None;
        for (file, line) in [(&location.file, location.line)].into_iter().chain(calls) {
            let (Some(file), Some(line @ 1..)) = (file, line) else {
                continue;
            };
            let source = SourceLine {
                file: file.clone(),
                line,
                text: None,
            };
            let text = files
                .entry((location.place.module, file.clone()))
                .or_insert_with(|| self.read(location.place, file));

            match text {
                // An edit must not change which line the code counts for, or two builds could not
                // be compared.
                SourceText::Stale => return Some(source),
                SourceText::Lines(lines) if line as usize <= lines.len() => {
                    return Some(SourceLine {
                        text: Some(lines[line as usize - 1].clone()),
                        ..source
                    });
                }
                SourceText::Lines(_) | SourceText::Missing => outermost = Some(source),
            }
        }
        outermost
    }

    /// The file at `path`, from which the code at `place` was compiled.
    fn read(&self, place: Place, path: &str) -> SourceText {
        // The name comes from a binary, and may be a pipe's or a device's.
        let is_fit = |file: Metadata| file.is_file() && (1..=LARGEST_FILE).contains(&file.len());
        if !std::fs::metadata(path).is_ok_and(is_fit) {
            return SourceText::Missing;
        }
        let Ok(bytes) = std::fs::read(path) else {
            return SourceText::Missing;
        };
        if self.symbols.is_stale_source(place, path, &bytes) {
            log::info!("{path:?} has changed since the build, so its text is not shown");
            return SourceText::Stale;
        }

        let text = String::from_utf8_lossy(&bytes);
        let tidy = |line: &str| {
            let start: String = line.trim().chars().take(LONGEST_LINE).collect();
            start.replace('\t', " ").into()
        };
        SourceText::Lines(
            text.trim_start_matches(BYTE_ORDER_MARK)
                .lines()
                .map(tidy)
                .collect(),
        )
    }
}
