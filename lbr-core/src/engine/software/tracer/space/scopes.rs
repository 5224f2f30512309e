//! Which of a space's branches start in the code that a request has chosen.

use std::cell::RefCell;

use super::TracedSpace;
use crate::engine::software::area::BranchEntry;
use crate::model::Place;
use crate::symbols::CodeScope;

/// The answer for each source that has been asked about, by its index. Finding one out takes debug
/// information.
type KnownSources = RefCell<Vec<Option<bool>>>;

#[derive(Default)]
pub(crate) struct SourceScopes {
    only: KnownSources,
    story: KnownSources,
}

impl TracedSpace {
    /// Whether a branch is kept for the request's `only`.
    #[inline]
    pub(crate) fn starts_in(&self, only: &CodeScope, entry: BranchEntry) -> bool {
        self.look_up(&self.scopes.only, entry, |place| only.contains(place))
    }

    /// Whether a branch is part of the request's `story`.
    #[inline]
    pub(crate) fn starts_in_story(&self, story: &CodeScope, entry: BranchEntry) -> bool {
        self.look_up(&self.scopes.story, entry, |place| story.touches(place))
    }

    #[inline]
    fn look_up(
        &self,
        known: &KnownSources,
        entry: BranchEntry,
        test: impl Fn(Place) -> bool,
    ) -> bool {
        let (mut known, ends) = (known.borrow_mut(), &self.translator.ends);
        if known.len() < ends.len() {
            known.resize(ends.len(), None);
        }
        // The program can overwrite its stream, so the index may be anything.
        known
            .get_mut(entry.source() as usize)
            .is_some_and(|answer| {
                *answer.get_or_insert_with(|| test(self.locator.branch(ends, entry).from.place))
            })
    }
}
