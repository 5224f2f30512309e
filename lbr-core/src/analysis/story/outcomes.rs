//! Whether the condition of an `if` held.
//!
//! A compiler may turn a test round, so its jump does not tell. What ran next does: a statement of
//! the body means yes. Something else means no, if the test's other way leads to the body.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::activations::Step;
use super::facts::{CodeFacts, InstructionFacts};
use super::syntax::{IfPart, IfStatement};
use crate::analysis::code::ControlEffect;
use crate::model::{BranchKind, Place};
use crate::symbols::{CodeScope, MarkReliability};

/// How many instructions after a test are looked at.
const LONGEST_SEARCH: usize = 64;

/// A conditional branch in the condition of an `if`.
struct IfTest {
    test: Arc<InstructionFacts>,
    statement: IfStatement,
    /// Whether the body comes next if it falls through, and if it jumps.
    may_lead_to_body: [bool; 2],
}

#[derive(Default)]
pub(super) struct OutcomeFinder {
    tests: HashMap<Place, Option<IfTest>>,
}

impl OutcomeFinder {
    /// Takes the steps of one activation.
    pub fn mark(&mut self, steps: &mut [Step], facts: &mut CodeFacts) {
        for index in 0..steps.len() {
            let (step, later) = (&steps[index], &steps[index + 1..]);
            if !step.facts.is_test() || step.was_interrupted || step.true_position.is_some() {
                continue;
            }
            let known = self.tests.entry(step.facts.place);
            if let Some(test) = known.or_insert_with(|| IfTest::find(&step.facts, facts)) {
                let is_in_place =
                    |step: &&Step| step.true_position.is_none() || !step.facts.is_call();
                let later = later
                    .iter()
                    .take_while(is_in_place)
                    .map(|step| (&*step.facts, step.was_jumped_to));
                steps[index].outcome = test.outcome(step.went_to.is_some(), later);
            }
        }
    }
}

/// Tells the same from the code alone, for a way that need not have been recorded.
pub(in crate::analysis) struct ConditionReader(RefCell<CodeFacts>);

impl ConditionReader {
    pub fn new(scope: CodeScope) -> Self {
        Self(RefCell::new(CodeFacts::new(scope)))
    }

    /// Whether the condition of the `if` that `branch` tests holds, if it has or has not jumped.
    pub fn holds(&self, branch: Place, has_jumped: bool) -> Option<bool> {
        let facts = &mut *self.0.borrow_mut();
        let mut here = facts.at(branch);
        let test = IfTest::find(&here, facts)?;

        // Only the code up to the next choice is sure to run.
        let mut later = Vec::new();
        while later.len() < LONGEST_SEARCH {
            let target = match here.control {
                ControlEffect::Branch(_, target) if later.is_empty() => {
                    target.filter(|_| has_jumped)
                }
                ControlEffect::Branch(BranchKind::Jump, Some(target)) => Some(target),
                ControlEffect::Plain | ControlEffect::Padding => None,
                _ => break,
            };
            here = facts.at(target.map_or(here.next(), |target| here.at_offset(target)));
            later.push((here.clone(), target.is_some()));
        }
        let later = later
            .iter()
            .map(|(facts, was_jumped_to)| (&**facts, *was_jumped_to));
        test.outcome(has_jumped, later)
    }
}

impl IfTest {
    fn find(test: &Arc<InstructionFacts>, facts: &mut CodeFacts) -> Option<Self> {
        let (ControlEffect::Branch(_, Some(target)), Some(position)) =
            (test.control, test.position())
        else {
            return None;
        };
        let lines = facts.lines_of(test.place, position)?;
        let column = column_of(test, test.levels.len() - 1);
        let mut found = Self {
            statement: IfStatement::around(&position.file, &lines, position.line, column)?,
            test: test.clone(),
            may_lead_to_body: [false; 2],
        };
        let ways = [(test.next(), false), (test.at_offset(target), true)];
        found.may_lead_to_body = ways.map(|way| found.reaches_body(way, facts));
        Some(found)
    }

    /// `None` unless it was the condition's last test, and what followed tells. That is each
    /// instruction, and whether it was jumped to.
    fn outcome<'a>(
        &self,
        has_jumped: bool,
        later: impl Iterator<Item = (&'a InstructionFacts, bool)>,
    ) -> Option<bool> {
        for (here, was_jumped_to) in later.take(LONGEST_SEARCH) {
            match self.evidence(here, was_jumped_to) {
                Some(IfPart::Body) => return Some(true),
                Some(IfPart::Next) => return Some(false),
                Some(IfPart::Outside) => {
                    return self.may_lead_to_body[usize::from(!has_jumped)].then_some(false);
                }
                Some(IfPart::Unclear) => return None,
                // The next test decides, or is one whose place is not known.
                _ if here.is_test() => return None,
                _ => {}
            }
        }
        None
    }

    /// Whether the body is the first thing after the condition, on some way from `start`.
    fn reaches_body(&self, start: (Place, bool), facts: &mut CodeFacts) -> bool {
        let mut ways = vec![start];
        for _ in 0..2 * LONGEST_SEARCH {
            let Some((place, was_jumped_to)) = ways.pop() else {
                break;
            };
            let here = facts.at(place);
            match (self.evidence(&here, was_jumped_to), here.control) {
                _ if place == self.test.place => {}
                (Some(IfPart::Body), _) => return true,
                (Some(IfPart::Next | IfPart::Outside | IfPart::Unclear), _) => {}
                (_, ControlEffect::Branch(BranchKind::Jump, Some(target))) => {
                    ways.push((here.at_offset(target), true));
                }
                (_, ControlEffect::Branch(BranchKind::Cond, Some(target))) => {
                    ways.extend([(here.at_offset(target), true), (here.next(), false)]);
                }
                (_, ControlEffect::Plain | ControlEffect::Padding) => {
                    ways.push((here.next(), false))
                }
                _ if here.is_call() => ways.push((here.next(), false)),
                _ => {}
            }
        }
        false
    }

    /// The part of the source that has been reached if this instruction runs. Most say nothing, since
    /// they may have been moved.
    fn evidence(&self, here: &InstructionFacts, was_jumped_to: bool) -> Option<IfPart> {
        let level = self.test.levels.len() - 1;
        let file = &self.test.position()?.file;
        let is_same_call = here.levels.get(..level) == Some(&self.test.levels[..level])
            && here
                .levels
                .get(level)
                .is_some_and(|own| own.function == self.test.levels[level].function);
        let own_part = match here.levels.get(level).filter(|_| is_same_call) {
            Some(own) => own
                .position
                .as_ref()
                .map(|position| match position.file == *file {
                    true => self
                        .statement
                        .part_at(position.line, column_of(here, level)),
                    false => IfPart::Unclear,
                }),
            None => Some(IfPart::Outside),
        };

        // Where a jump lands, the marks may be of the last statements of the code above.
        let begun = here.marks.as_ref().map(|marks| &marks.begun[..]);
        let begins_body = begun.unwrap_or_default().iter().any(|start| {
            start.file == *file && self.statement.part_at(start.line, start.column) == IfPart::Body
        });
        if begins_body {
            return Some(match own_part {
                Some(IfPart::Body) => IfPart::Body,
                _ if was_jumped_to => IfPart::Unclear,
                _ => IfPart::Body,
            });
        }

        let is_fixed = here.is_call()
            || here.is_test()
            || matches!(here.control, ControlEffect::Branch(BranchKind::Ret, _))
            || begun.is_none_or(|begun| !begun.is_empty());
        let may_be_shared = here.reliability() == MarkReliability::StayInPlace;
        match own_part.filter(|_| is_fixed)? {
            // The marks here are those of other statements.
            IfPart::Body
                if may_be_shared && here.levels.len() == level + 1 && here.ends_innermost =>
            {
                Some(IfPart::Unclear)
            }
            part => Some(part),
        }
    }
}

/// The line table has a column only for the innermost function.
fn column_of(facts: &InstructionFacts, level: usize) -> Option<u32> {
    let is_innermost = facts.ends_innermost && level + 1 == facts.levels.len();
    facts.marks.as_ref().filter(|_| is_innermost)?.column
}
