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

/// The lines of a file, as they are written.
pub(super) type SourceLines = Arc<[Box<str>]>;

#[derive(Clone)]
enum SourceText {
    Missing,
    /// It is here, but has changed since the build.
    Stale,
    Lines(SourceLines),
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
            match self.text_of(location.place, file) {
                // An edit must not change which line the code counts for, or two builds could not
                // be compared.
                SourceText::Stale => return Some(source),
                SourceText::Lines(lines) if line as usize <= lines.len() => {
                    return Some(SourceLine {
                        text: Some(tidied(&lines[line as usize - 1])),
                        ..source
                    });
                }
                SourceText::Lines(_) | SourceText::Missing => outermost = Some(source),
            }
        }
        outermost
    }

    /// Those of a `file` from which the code at `place` was compiled, if it is here and unchanged.
    pub fn lines_of(&self, place: Place, file: &Arc<str>) -> Option<SourceLines> {
        match self.text_of(place, file) {
            SourceText::Lines(lines) => Some(lines),
            SourceText::Missing | SourceText::Stale => None,
        }
    }

    fn text_of(&self, place: Place, file: &Arc<str>) -> SourceText {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let text = files.entry((place.module, file.clone()));
        text.or_insert_with(|| self.read(place, file)).clone()
    }

    /// The file at `path`, from which the code at `place` was compiled.
    fn read(&self, place: Place, path: &str) -> SourceText {
        // The name comes from a binary, and may be a pipe's or a device's.
        let is_fit = |file: Metadata| file.is_file() && (1..=LARGEST_FILE).contains(&file.len());
        let is_here = std::fs::metadata(path).is_ok_and(is_fit);
        let fetch = || self.symbols.fetch_source(place.module, path);
        let found = is_here.then(|| path.into()).or_else(fetch);
        let Some(Ok(bytes)) = found.map(std::fs::read) else {
            return SourceText::Missing;
        };
        if is_here && self.symbols.is_stale_source(place, path, &bytes) {
            log::info!("{path:?} has changed since the build, so its text is not shown");
            return SourceText::Stale;
        }

        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches(BYTE_ORDER_MARK).lines();
        SourceText::Lines(lines.map(Box::from).collect())
    }
}

/// A line as it is shown.
pub(super) fn tidied(line: &str) -> Arc<str> {
    let start: String = line.trim().chars().take(LONGEST_LINE).collect();
    start.replace('\t', " ").into()
}
