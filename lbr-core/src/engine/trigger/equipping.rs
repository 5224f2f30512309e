//! Gives a site its condition, and says what is read at its hits.

use std::collections::HashSet;
use std::sync::Arc;

use super::Expression;
use super::names::Unbound;
use crate::Result;
use crate::engine::Site;
use crate::model::{Condition, Event, Operand, Sink};
use crate::values::{ErrorStyle, HitReading, Prototype};

/// A glob may arm thousands of functions, and the same warning would fit each.
const MOST_WARNINGS: usize = 4;

/// What all sites of a capture have in common.
#[derive(Debug, Default)]
pub(super) struct SiteEquipment {
    pub test: Option<Expression>,
    /// Which calls count as failed.
    pub failure: Option<Expression>,
    pub at_return: bool,
    warned: HashSet<String>,
    unsent: Vec<String>,
}

impl SiteEquipment {
    pub fn new(test: Option<Expression>, at_return: bool) -> Self {
        Self {
            test,
            at_return,
            ..Self::default()
        }
    }

    /// Whether hits need arguments or a result, which only a real call has.
    pub fn needs_call(&self) -> bool {
        self.at_return || self.test.as_ref().is_some_and(Expression::needs_call)
    }

    /// `function` is the call that has the prototype's values, if one does.
    pub fn equip(
        &mut self,
        site: &mut Site,
        function: Option<Arc<str>>,
        prototype: Prototype,
    ) -> Result<(), Unbound> {
        let prototype = match self.at_return {
            true => prototype.after_return(),
            false => prototype.on_entry(),
        };
        let name = function.as_deref().unwrap_or(&site.name);
        let condition = self.bind(self.test.clone(), name, &prototype)?;
        let failure = self.bind(self.failure.clone(), name, &prototype)?;

        let mut tests = condition.iter().chain(&failure);
        let reads_errno = tests.any(|test| test.reads(&|operand| operand == Operand::Errno));
        site.condition = condition;
        site.signature.clone_from(&prototype.signature);
        let reading = HitReading {
            function,
            // Otherwise the result is shown with it.
            shows_errno: reads_errno && prototype.errors != ErrorStyle::Errno,
            prototype,
            failure,
        };
        site.reading = Some(reading.into());
        Ok(())
    }

    fn bind(
        &mut self,
        expression: Option<Expression>,
        name: &str,
        prototype: &Prototype,
    ) -> Result<Option<Condition>, Unbound> {
        let Some(expression) = expression else {
            return Ok(None);
        };
        let (condition, warnings) = expression.bind_to(name, prototype)?;
        for warning in warnings {
            self.warn(warning);
        }
        Ok(Some(condition))
    }

    pub fn warn(&mut self, warning: String) {
        if self.warned.len() < MOST_WARNINGS && self.warned.insert(warning.clone()) {
            self.unsent.push(warning);
        }
    }

    pub fn send_warnings(&mut self, sink: &mut dyn Sink) -> Result<()> {
        for warning in std::mem::take(&mut self.unsent) {
            sink.event(Event::Warning(&warning))?;
        }
        Ok(())
    }
}
