//! The memory that a site's values lie in, for an engine that must copy it at the hit.

use super::reading::HitReading;
use super::text::{LONGEST_TEXT, MOST_ELEMENTS, SOCKET_ADDRESS_BYTES};
use super::types::{RecordView, TypeForm};
use super::variable::{Storage, Variable};
use crate::model::{BinaryOp, Condition, TextSource};

/// No more bytes are copied from one place. That is enough to tell whether a string is cut.
pub(crate) const LONGEST_FETCH: usize = LONGEST_TEXT + 8;
/// What lies in further places is shown as not read.
const MOST_FETCHES: usize = 12;
/// Pointers are followed through this many values.
const DEEPEST: usize = 3;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MemoryFetch {
    pub address: Condition,
    /// In bytes. Without one it ends at a zero byte.
    pub length: Option<Condition>,
}

impl HitReading {
    /// The nearest first, so that each value has its turn before any has its details.
    pub fn fetches(&self) -> Vec<MemoryFetch> {
        let mut plan = FetchPlan::default();
        if let Some(test) = &self.failure {
            plan.add_read_by(test);
        }

        let parameters = self.prototype.parameters.iter().map(|one| &one.variable);
        let mut level: Vec<_> = self
            .prototype
            .result
            .iter()
            .chain(parameters)
            .cloned()
            .collect();
        for _ in 0..=DEEPEST {
            level = level
                .iter()
                .flat_map(|variable| plan.add_variable(variable))
                .collect();
        }
        plan.fetches.truncate(MOST_FETCHES);
        plan.fetches
    }
}

#[derive(Default)]
struct FetchPlan {
    fetches: Vec<MemoryFetch>,
}

impl FetchPlan {
    fn add(&mut self, address: Condition, length: Option<Condition>) {
        let fetch = MemoryFetch { address, length };
        if !self.fetches.contains(&fetch) {
            self.fetches.push(fetch);
        }
    }

    fn add_bytes(&mut self, address: Condition, bytes: u64) {
        self.add(address, Some(Condition::Constant(bytes)));
    }

    fn add_text(&mut self, source: &TextSource) {
        match source {
            TextSource::Terminated { address, .. } => self.add(*address.clone(), None),
            TextSource::Counted { address, length } => {
                self.add(*address.clone(), Some(*length.clone()))
            }
            TextSource::Comm => {}
        }
    }

    fn add_read_by(&mut self, condition: &Condition) {
        for part in condition.parts() {
            self.add_read_by(part);
        }
        match condition {
            Condition::Load { bytes, address } => self.add_bytes(*address.clone(), (*bytes).into()),
            Condition::Matches(source, _) => self.add_text(source),
            _ => {}
        }
    }

    /// Adds its own bytes, and returns the values that it points to.
    fn add_variable(&mut self, variable: &Variable) -> Vec<Variable> {
        if let Some(address) = variable.address() {
            self.add_bytes(address, variable.ty.size);
        }
        if let Storage::Registers(pieces) = &variable.storage {
            // One half of a pair may be on the stack.
            pieces
                .iter()
                .for_each(|piece| self.add_read_by(&piece.value));
        }
        self.follow_pointers(variable)
    }

    fn follow_pointers(&mut self, variable: &Variable) -> Vec<Variable> {
        if self.fetches.len() >= MOST_FETCHES {
            return Vec::new();
        }
        if let Some(source) = variable.string() {
            source.iter().for_each(|source| self.add_text(source));
            return Vec::new();
        }
        let (count, fields) = match &variable.ty.form {
            TypeForm::TextList => (
                Ok(Condition::Constant(MOST_ELEMENTS as u64 + 1)),
                Vec::new(),
            ),
            TypeForm::SocketAddress => {
                if let Ok(address) = variable.raw_bits() {
                    self.add_bytes(address, SOCKET_ADDRESS_BYTES as u64);
                }
                return Vec::new();
            }
            TypeForm::Record {
                view: RecordView::Slice { length, .. },
                ..
            } => (variable.word(*length), Vec::new()),
            TypeForm::Record { fields, .. } => {
                (Err("no list"), fields.iter().take(MOST_ELEMENTS).collect())
            }
            TypeForm::Variants { variants, .. } => (
                Err("no list"),
                variants
                    .iter()
                    .flat_map(|variant| &variant.fields)
                    .collect(),
            ),
            _ => return Vec::from_iter(variable.referent()),
        };

        let mut targets = Vec::new();
        for field in fields {
            targets.extend(self.follow_pointers(&variable.part(field)));
        }
        if let Ok(count) = count
            && let Ok(first) = variable.target(Condition::Constant(0))
            && let Some(address) = first.address()
        {
            let length = count.with(BinaryOp::Multiply, Condition::Constant(first.ty.size));
            self.add(address, Some(length));
            for index in 0..MOST_ELEMENTS as u64 {
                let element = variable.target(Condition::Constant(index));
                targets.extend(
                    element
                        .iter()
                        .flat_map(|element| self.follow_pointers(element)),
                );
            }
        }
        targets
    }
}
