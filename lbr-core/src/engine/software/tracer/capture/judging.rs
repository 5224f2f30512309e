//! Testing the hits that a probe's routine cannot: those whose conditions read memory, and symptoms.

use std::collections::HashSet;

use crate::engine::Site;
use crate::model::HitState;

#[derive(Default)]
pub(crate) struct HitJudge {
    /// How many hits did not pass, because something could not be read.
    pub(super) unreadable: u64,
    /// The processes that have had their one hit.
    have_had_hit: HashSet<u32>,
}

impl HitJudge {
    pub(crate) fn passes(&mut self, site: &Site, pid: u32, state: &dyn HitState) -> bool {
        let result = match &site.condition {
            Some(condition) => condition.evaluate_in(state),
            None => Some(1),
        };
        match result {
            None => {
                self.unreadable += 1;
                false
            }
            Some(0) => false,
            Some(_) => !site.once_for_each_process || self.have_had_hit.insert(pid),
        }
    }

    /// The process has ended, and another may get its id.
    pub(crate) fn forget(&mut self, pid: u32) {
        self.have_had_hit.remove(&pid);
    }
}
