//! Which groups are of failing calls, and where each parts from the succeeding ones.

use super::Group;
use super::parting::{Failure, Parting};
use super::routes::Routes;
use crate::symbols::Symbolizer;

/// Finding a parting compares a group with every other, so only the largest get one.
const MOST_COMPARED: usize = 1000;

#[derive(Debug, Clone)]
pub(crate) struct GroupFailures {
    /// Which results count as failures, if some calls failed and some did not.
    pub rule: Option<Failure>,
    /// By the index of the group.
    partings: Vec<Option<Parting>>,
}

impl GroupFailures {
    /// `groups` are given largest first.
    pub fn new(groups: &[Group], symbols: &Symbolizer) -> Self {
        let rule = Failure::infer(groups);
        let mut partings = Vec::new();
        if let Some(rule) = rule {
            log::info!("taking calls with {rule} for the failing ones");
            for group in groups.iter().take(MOST_COMPARED) {
                partings.push(rule.parting(group, groups));
            }

            // The function's graph tells where a loop is left, which the routes alone cannot.
            let exits = Routes::new(groups, symbols).map(|routes| routes.exits);
            for exit in exits.unwrap_or_default() {
                if let Some(parting) = partings.get_mut(exit.group) {
                    *parting = Some(exit.parting);
                }
            }
        }
        Self { rule, partings }
    }

    /// `None` if there is no rule, or the group is not keyed by its result.
    pub fn is_failing(&self, group: &Group) -> Option<bool> {
        let stated = group.key.as_ref()?.has_failed;
        stated.or_else(|| self.rule?.judge(group))
    }

    pub fn parting(&self, group: usize) -> Option<Parting> {
        *self.partings.get(group)?
    }

    /// The index of the failing group that parts soonest, and where it does.
    pub fn first_parting(&self) -> Option<(usize, Parting)> {
        (0..self.partings.len())
            .filter_map(|group| Some((group, self.parting(group)?)))
            .min_by_key(|(_, parting)| (parting.after, parting.at))
    }
}
