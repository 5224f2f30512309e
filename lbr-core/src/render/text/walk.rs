//! The words around a snapshot's [`Walk`], which are those of its listing.

use super::summary;
use crate::analysis::Walk;
use crate::analysis::history::BranchHistory;
use crate::base::counted;
use crate::model::{Branch, Snapshot};
use crate::symbols::Symbolizer;

impl Walk {
    /// The way to a snapshot's trigger.
    pub fn new(snapshot: &Snapshot, symbols: &Symbolizer) -> Self {
        let history = BranchHistory::folded(&snapshot.branches, &snapshot.removed, symbols);

        let mut caption = summary::snapshot_caption(snapshot, &history);
        if let Some(call) = summary::call(snapshot) {
            caption += &format!("   {call}");
        }
        let end = match (&snapshot.crash, &snapshot.trigger) {
            (Some(crash), _) => Some(summary::crash(crash, symbols)),
            (None, Some(trigger)) if snapshot.call.has_returned() => {
                Some(format!("trigger: {trigger} returns"))
            }
            (None, Some(trigger)) => Some(format!("trigger: {trigger}")),
            (None, None) => None,
        };

        Self {
            title: summary::snapshot_title(snapshot),
            // A picture's caption has less room than a terminal's line, and spaces collapse in it.
            caption: caption.replace("   ", " · ").replace(" = ", "="),
            end,
            ..Self::untitled(&history.branches, symbols)
        }
    }

    /// Branches alone, given oldest first, such as a sample's.
    pub fn of_branches(branches: &[Branch], symbols: &Symbolizer) -> Self {
        let history = BranchHistory::folded(branches, &[], symbols);
        Self {
            title: "Branches".into(),
            caption: counted(history.branches.len() as u64, "branch", "branches"),
            ..Self::untitled(&history.branches, symbols)
        }
    }
}
