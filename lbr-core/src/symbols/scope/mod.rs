//! The code that `--only` chooses.

mod ownership;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ownership::Ownership;

use super::selector::names_module;
use super::{Location, NamePattern, Symbolizer};
use crate::base::{matches_glob, safe, shorten};
use crate::model::{LeadUp, Place, RemovalReason, Removed, Snapshot};
use crate::{Error, ErrorKind, Result};

const MINE: &str = "mine";
/// Room for the longest names that templates make.
const LONGEST: usize = 16 * 1024;

/// Some of a program's code: its own, or that of some modules, functions and source files. Clones
/// share what has been found out.
///
/// ```
/// # use lbr_core::symbols::{CodeScope, Search, Symbolizer};
/// # let symbols = Symbolizer::new(Default::default(), Search::default());
/// let scope = CodeScope::new(&["libz.so.1", "json::*", "src/parser/"], &symbols)?;
/// # Ok::<(), lbr_core::Error>(())
/// ```
#[derive(Clone)]
pub struct CodeScope {
    symbols: Symbolizer,
    /// Set if it takes in the program's own code.
    mine: Option<Arc<Ownership>>,
    names: Vec<ScopeName>,
}

/// It may be a module's, a function's or a source file's, and means whichever it fits.
#[derive(Clone)]
struct ScopeName {
    text: String,
    function: NamePattern,
}

/// One function of those that are inlined into each other at an instruction, and where it stands.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SourceFrame<'a> {
    pub function: Option<&'a Arc<str>>,
    pub file: Option<&'a Arc<str>>,
    pub line: Option<u32>,
}

impl Location {
    /// The function that holds it, and then each inlined one, inwards.
    pub(crate) fn frames(&self) -> Vec<SourceFrame<'_>> {
        let mut frames = Vec::new();
        let mut function = self.symbol.as_ref();
        for call in self.inlined.iter().rev() {
            frames.push(SourceFrame {
                function,
                file: call.call_file.as_ref(),
                line: call.call_line,
            });
            function = Some(&call.function);
        }
        frames.push(SourceFrame {
            function,
            file: self.file.as_ref(),
            line: self.line,
        });
        frames
    }
}

impl CodeScope {
    /// The program and its own libraries: not the loader, a language's runtime or standard library,
    /// nor the system's libraries.
    pub fn mine(symbols: &Symbolizer) -> Self {
        Self {
            symbols: symbols.clone(),
            mine: Some(Arc::default()),
            names: Vec::new(),
        }
    }

    /// The code that any of `names` means: `mine`, a module, functions, or source files.
    ///
    /// # Errors
    /// If a name is empty, or longer than 16 KiB.
    pub fn new(names: &[impl AsRef<str>], symbols: &Symbolizer) -> Result<Self> {
        let mut scope = Self {
            mine: None,
            ..Self::mine(symbols)
        };
        for name in names {
            let name = name.as_ref();
            let text = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if text.is_empty() || text.len() > LONGEST {
                let cause = format!("`{}` names no code", shorten(&safe(text), 60));
                return Err(Error::new(ErrorKind::Usage, cause).with_remedy(
                    "write mine, a library such as libz.so.1, functions such as 'json::*', or \
                     source files such as src/parser/",
                ));
            }
            scope = scope.and(text);
        }
        Ok(scope)
    }

    pub(crate) fn symbols(&self) -> &Symbolizer {
        &self.symbols
    }

    /// The same, and the code that `name` means.
    #[must_use]
    pub(crate) fn and(mut self, name: &str) -> Self {
        if name == MINE {
            self.mine = Some(Arc::default());
        } else {
            self.names.push(ScopeName {
                text: name.into(),
                function: NamePattern::new(name),
            });
        }
        self
    }

    /// Whether the instruction at `place` is part of it. A function takes in what is inlined into
    /// it, but `mine` and a source file do not.
    pub fn contains(&self, place: Place) -> bool {
        let module = self.symbols.modules().get(place.module);
        if self
            .names
            .iter()
            .any(|name| names_module(&name.text, &module))
        {
            return true;
        }
        let may_be_mine = self.may_be_mine(place);
        if !may_be_mine && self.names.is_empty() {
            return false;
        }

        let location = self.symbols.locate(place);
        let frames = location.frames();
        let is_named =
            |frame: &SourceFrame<'_>| self.names.iter().any(|one| one.names_function(frame));
        frames.iter().any(is_named) || self.has_frame(&location, &frames[frames.len() - 1])
    }

    /// Whether the instruction at `place` is part of it, or of a call that was inlined into it.
    pub fn touches(&self, place: Place) -> bool {
        if !self.may_be_mine(place) && self.names.is_empty() {
            return false;
        }
        let location = self.symbols.locate(place);
        let frames = location.frames();
        frames.iter().any(|frame| self.has_frame(&location, frame))
    }

    /// Whether one of the frames at `location` is part of it.
    pub(crate) fn has_frame(&self, location: &Location, frame: &SourceFrame<'_>) -> bool {
        let is_named = |name: &ScopeName| {
            name.names_function(frame)
                || frame.file.is_some_and(|file| name.names_file(file))
                || names_module(&name.text, &location.module)
        };
        let is_mine = |mine: &Arc<Ownership>| mine.has_frame(&self.symbols, location, frame);
        self.mine.as_ref().is_some_and(is_mine) || self.names.iter().any(is_named)
    }

    /// This needs no debug information, and settles most of a system library's code.
    fn may_be_mine(&self, place: Place) -> bool {
        let mine = self.mine.as_ref();
        mine.is_some_and(|mine| mine.has_module(&self.symbols, place.module))
    }

    /// The error for a recording with no branch of it.
    pub(crate) fn nothing_ran(&self) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("no branch in this recording starts in {self}"),
        )
        .with_remedy("`lbr report` with no --only shows the modules, functions and files that ran")
    }

    /// Takes out of `snapshot` the branches that start in other code. They stay among its removed
    /// entries.
    pub fn narrow(&self, snapshot: &mut Snapshot) {
        let is_kept = |branch: &crate::model::Branch| self.contains(branch.from.place);
        if snapshot.branches.iter().all(is_kept) {
            return;
        }
        // A story needs the ends of each straight run.
        let lead_up = snapshot.lead_up.get_or_insert_with(LeadUp::default);
        if lead_up.branches.is_empty() && !snapshot.filtered {
            lead_up.branches.clone_from(&snapshot.branches);
        }

        // An entry's index counts from the newest, the removed ones included.
        let taken: Vec<_> = snapshot.removed.iter().map(|entry| entry.index).collect();
        let indices = (0..).filter(|index| !taken.contains(index));
        for (branch, index) in snapshot.branches.iter().rev().zip(indices) {
            if !is_kept(branch) {
                let entry = Removed::new(index, *branch, RemovalReason::Filtered);
                snapshot.removed.push(entry);
            }
        }
        snapshot
            .removed
            .sort_by_key(|entry| std::cmp::Reverse(entry.index));
        snapshot.branches.retain(is_kept);
        snapshot.filtered = true;
    }
}

impl ScopeName {
    fn names_function(&self, frame: &SourceFrame<'_>) -> bool {
        frame
            .function
            .is_some_and(|name| self.function.matches(name))
    }

    /// It names a file by the end of its path, or a folder that the file is somewhere below.
    fn names_file(&self, file: &str) -> bool {
        if !self.text.contains(['/', '.']) {
            return false;
        }
        if self.text.contains(['*', '?']) {
            let anywhere = format!("*/{}", self.text);
            let mut patterns = [&self.text, &anywhere].into_iter();
            return patterns.any(|pattern| matches_glob(pattern.as_bytes(), file.as_bytes()));
        }
        let wanted = Path::new(self.text.trim_start_matches("./"));
        Path::new(file)
            .ancestors()
            .any(|path| path.ends_with(wanted))
    }
}

/// As it was written.
impl fmt::Display for CodeScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mine = self.mine.as_ref().map(|_| MINE);
        let names = self.names.iter().map(|name| &*name.text);
        let all: Vec<_> = mine.into_iter().chain(names).collect();
        f.pad(&safe(&all.join(", ")))
    }
}

impl fmt::Debug for CodeScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CodeScope({self})")
    }
}
