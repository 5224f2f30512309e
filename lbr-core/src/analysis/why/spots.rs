//! Chooses, of the functions that are inlined into each other at an instruction, the ones to show.

use super::findings::{CodeSpot, Destination};
use super::way::Turn;
use crate::analysis::SourceLine;
use crate::analysis::code::{ControlEffect, control_at, next_instruction};
use crate::analysis::source::{SourceFiles, tidied};
use crate::analysis::story::ConditionReader;
use crate::model::{BranchKind, Place};
use crate::symbols::{CodeScope, Location, SourceFrame, Symbolizer, split_clone};

/// How many instructions after a branch are searched for another line.
const LONGEST_SEARCH: usize = 64;

pub(super) struct SpotReader<'a> {
    symbols: &'a Symbolizer,
    scope: &'a CodeScope,
    sources: SourceFiles,
    conditions: ConditionReader,
}

/// The frames of the chosen code at a branch.
pub(super) struct InlineChain {
    /// The one that a person would name.
    pub named: CodeSpot,
    /// Those that it was inlined into, innermost first.
    pub outside: Vec<CodeSpot>,
    /// Those that were inlined into it, outermost first.
    pub inside: Vec<CodeSpot>,
}

impl<'a> SpotReader<'a> {
    pub fn new(symbols: &'a Symbolizer, scope: &'a CodeScope) -> Self {
        Self {
            symbols,
            scope,
            sources: SourceFiles::new(symbols),
            conditions: ConditionReader::new(scope.clone()),
        }
    }

    /// Those of the chosen code at `place`, innermost first.
    pub fn chosen_frames(&self, place: Place) -> Vec<CodeSpot> {
        if !self.scope.touches(place) {
            return Vec::new();
        }
        let location = self.symbols.locate(place);
        let frames = location.frames().into_iter().rev();
        let chosen = frames.filter(|frame| self.scope.has_frame(&location, frame));
        chosen.map(|frame| self.spot(&location, &frame)).collect()
    }

    /// The innermost frame of the chosen code, or else the function that holds `place`.
    pub fn innermost(&self, place: Place) -> CodeSpot {
        self.chosen_frames(place)
            .into_iter()
            .next()
            .unwrap_or_else(|| {
                let location = self.symbols.locate(place);
                self.spot(&location, &location.frames()[0])
            })
    }

    /// A helper such as `is_empty` holds the comparison, but its caller's `if` decides.
    pub fn chain(&self, branch: Place) -> InlineChain {
        let mut frames = self.chosen_frames(branch);
        if frames.is_empty() {
            frames.push(self.innermost(branch));
        }
        let decides = |spot: &CodeSpot| spot.text().is_some_and(is_decision);
        let named = frames.iter().position(decides);
        let named = named
            .or(frames.iter().position(|spot| spot.source.is_some()))
            .unwrap_or(0);

        let outside = frames.split_off(named + 1);
        let named = frames.remove(named);
        frames.reverse();
        InlineChain {
            named,
            outside,
            inside: frames,
        }
    }

    /// Where a branch leads by a `turn`, which begins at `start` if that is known.
    pub fn destination(
        &self,
        branch: &InlineChain,
        turn: Turn,
        start: Option<Place>,
    ) -> Destination {
        let at = &branch.named;
        // An inlined helper's test says nothing sure of its caller's condition.
        let holds = match turn {
            Turn::Taken | Turn::FallsThrough if branch.inside.is_empty() => self
                .conditions
                .holds(at.location.place, turn == Turn::Taken),
            _ => None,
        };
        let next = start.map_or_else(|| at.clone(), |start| self.next_line(branch, start));
        Destination { next, holds }
    }

    /// The first code from `start` on that is sure to be of another line, or else the next choice
    /// or call.
    fn next_line(&self, branch: &InlineChain, start: Place) -> CodeSpot {
        let mut place = start;
        for _ in 0..LONGEST_SEARCH {
            // What is inlined deeper counts for the line that calls it.
            let frames = self.chosen_frames(place);
            let level = frames.len().saturating_sub(branch.outside.len() + 1);
            let Some(here) = frames
                .into_iter()
                .nth(level)
                .filter(|_| branch.named.source.is_some())
            else {
                break;
            };
            let is_other_line = here.source.is_some() && here.source != branch.named.source;
            if is_other_line && self.begins_statement(place) {
                return here;
            }

            let next = match control_at(self.symbols, place) {
                Some(ControlEffect::Branch(BranchKind::Jump, Some(target))) => {
                    Some(Place::new(place.module, target))
                }
                Some(ControlEffect::Plain | ControlEffect::Padding) => {
                    next_instruction(self.symbols, place)
                }
                _ => None,
            };
            match next {
                Some(next) if self.is_in_one_function(place, next) => place = next,
                _ => return here,
            }
        }
        self.innermost(start)
    }

    /// Other instructions may have been moved here from a line that is never reached.
    fn begins_statement(&self, place: Place) -> bool {
        let marks = self
            .symbols
            .image(place.module)
            .and_then(|image| image.statement_marks(place));
        marks.is_none_or(|marks| !marks.begun.is_empty())
    }

    fn is_in_one_function(&self, a: Place, b: Place) -> bool {
        self.symbols
            .function_at(a)
            .is_some_and(|function| function.contains(b))
    }

    fn spot(&self, location: &Location, frame: &SourceFrame<'_>) -> CodeSpot {
        let line = frame.file.zip(frame.line.filter(|&line| line > 0));
        let source = line.map(|(file, line)| {
            let lines = self.sources.lines_of(location.place, file);
            let text = lines.and_then(|lines| Some(tidied(lines.get(line as usize - 1)?)));
            SourceLine {
                file: file.clone(),
                line,
                text,
            }
        });
        let unnamed = || Some(self.symbols.function_at(location.place)?.name.clone());
        CodeSpot {
            location: location.clone(),
            function: frame
                .function
                .map(|name| split_clone(name).0.into())
                .or_else(unnamed),
            source,
        }
    }
}

/// Whether a line of source seems to choose between ways.
fn is_decision(line: &str) -> bool {
    const KEYWORDS: [&str; 6] = ["if", "else", "switch", "match", "while", "for"];
    let code = line.split("//").next().unwrap_or(line);
    let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.any(|word| KEYWORDS.contains(&word)) || code.contains("=>")
}
