//! Which instructions show that their lines ran.
//!
//! An optimiser moves instructions to where their statements may never be reached. With GCC a line
//! counts once the mark of its start has been passed and one of its instructions has run. With LLVM
//! it must have done what cannot be done on spec: a store or a branch.
//!
//! An optimiser also makes one piece of code of two lines that read alike, and names only one.

use foldhash::HashSet;

use super::SourcePosition;
use super::activations::Step;
use super::facts::{CodeFacts, InstructionFacts};
use crate::analysis::code::ControlEffect;
use crate::symbols::MarkReliability;

/// A line's twin is looked for this far up and down, within its function.
const FURTHEST_TWIN: usize = 1000;

/// Takes the steps of one activation.
pub(super) fn choose_lines(steps: &mut [Step]) {
    let (mut passed, mut awaited) = (HashSet::default(), HashSet::default());
    let mut last_begun = None;
    let mut has_jumped_since = false;

    for step in steps {
        let facts = &step.facts;
        let Some(marks) = &facts.marks else {
            step.stands_for_line = true;
            continue;
        };
        if marks.reliability == MarkReliability::MoveWithCode {
            step.stands_for_line =
                facts.is_store || matches!(facts.control, ControlEffect::Branch(..));
            continue;
        }
        has_jumped_since |= step.was_jumped_to;
        for start in &marks.begun {
            let position = SourcePosition {
                file: start.file.clone(),
                line: start.line,
            };
            passed.insert(position.clone());
            awaited.insert(position.clone());
            (last_begun, has_jumped_since) = (Some(position), false);
        }

        let Some(position) = facts.position() else {
            continue;
        };
        if !facts.ends_innermost {
            step.stands_for_line = !marks.begun.is_empty();
            continue;
        }
        step.stands_for_line = awaited.remove(position);

        // GCC has two statements that end alike share their end, which keeps the line of one.
        let is_borrowed = marks.reliability == MarkReliability::StayInPlace
            && marks.has_statement(&position.file, position.line)
            && !passed.contains(position);
        if is_borrowed && has_jumped_since {
            step.true_position = last_begun
                .clone()
                .filter(|begun| begun.file == position.file);
        }
    }
}

/// Another line that reads the same as that at `position`, and may be the one that ran as `code`.
/// The line that ran before it is at `previous`.
pub(super) fn twin_of(
    code: &InstructionFacts,
    position: &SourcePosition,
    previous: Option<&SourcePosition>,
    facts: &CodeFacts,
) -> Option<u32> {
    let marks = code
        .marks
        .as_ref()
        .filter(|_| code.reliability() != MarkReliability::Unoptimised)?;
    let lines = facts.lines_of(code.place, position)?;
    let text_at = |line: u32| {
        lines
            .get((line as usize).wrapping_sub(1))
            .map(|text| &**text)
    };
    let statement_at = |line| Some(text_at(line)?.rsplit_once(';')?.0.trim());
    let own = statement_at(position.line)?;
    let is_alike = |&line: &u32| line != position.line && statement_at(line) == Some(own);

    let expected = previous
        .filter(|previous| previous.file == position.file)
        .map(|previous| previous.line + 1);
    let is_in_function = |&line: &u32| {
        text_at(line)
            .is_some_and(|text| !text.starts_with('}') && !text.split(' ').any(|word| word == "fn"))
    };
    let above = (1..position.line)
        .rev()
        .take(FURTHEST_TWIN)
        .take_while(is_in_function);
    let below = (position.line + 1..)
        .take(FURTHEST_TWIN)
        .take_while(is_in_function);
    // Those such as `break` share their jump even where each keeps its mark.
    let is_one_word = !own.contains([' ', '(']);
    let without_code = above
        .chain(below)
        .filter(is_alike)
        .filter(|&line| is_one_word || !marks.has_statement(&position.file, line));
    // The likeliest is the first after the line before.
    let likeliest = without_code.min_by_key(|&line| line.wrapping_sub(expected.unwrap_or(0)));
    expected.filter(is_alike).or(likeliest)
}
