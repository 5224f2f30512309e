//! What a capture delivered, and how that falls short of what was asked.

use std::collections::HashSet;
use std::sync::Arc;

use lbr_core::Result;
use lbr_core::engine::trigger::TriggerSet;
use lbr_core::engine::{Hits, Snap};
use lbr_core::model::Event;
use lbr_core::render::text::{counted, list};

use super::SnapArgs;
use crate::shell::messages;

#[derive(Default)]
pub(super) struct HitTally {
    pub snapshots: u64,
    lost: u64,
    crashed: bool,
    /// The names of those that were hit.
    triggers: HashSet<Arc<str>>,
    /// The last of them, which saves a look-up for most hits.
    latest: Option<Arc<str>>,
}

impl HitTally {
    pub fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Lost(count) => self.lost += count,
            Event::Snapshot(snapshot) => {
                self.snapshots += 1;
                self.crashed |= snapshot.crash.is_some();
                if snapshot.trigger != self.latest {
                    self.latest.clone_from(&snapshot.trigger);
                    self.triggers.extend(self.latest.clone());
                }
            }
            _ => {}
        }
    }

    /// Says how the result falls short of what was asked.
    pub fn report(
        &self,
        args: &SnapArgs,
        snap: &Snap,
        triggers: &TriggerSet,
        resolved: Result<()>,
    ) -> Result<()> {
        if self.lost > 0 {
            let lost = counted(self.lost, "snapshot was", "snapshots were");
            messages::warning(format!(
                "{lost} lost, coming faster than they could be read"
            ));
        }
        if snap.hits == Hits::First(self.snapshots) {
            // The capture ended early, so what is missing might still have been loaded.
            if let Err(error) = resolved {
                messages::warning(format!("{} before the count was reached", error.cause()));
            }
            return Ok(());
        }

        let saw_every_hit = snap.skip == 0 && args.last.is_none() && self.lost == 0;
        let idle: Vec<_> = match self.snapshots {
            0 if resolved.is_ok() => args.on.clone(),
            _ if saw_every_hit => triggers
                .never_hit(|name| self.triggers.contains(name))
                .iter()
                .map(ToString::to_string)
                .collect(),
            _ => Vec::new(),
        };
        if !idle.is_empty() && self.lost == 0 {
            messages::warning(never_hit(&idle, args, snap));
        }
        if args.on_panic && self.snapshots == 0 {
            messages::note("nothing panicked");
        }
        if args.on_exit && self.snapshots == 0 {
            messages::warning(never_hit(&["exit".into()], args, snap));
        }
        if snap.after.is_some() && self.snapshots == 0 {
            messages::note("the program ended before that time");
        }
        if snap.on_crash && !self.crashed {
            messages::note("nothing crashed");
        }
        resolved
    }
}

/// Says that the `idle` triggers gave no snapshot, and what a hit would have had to pass.
fn never_hit(idle: &[String], args: &SnapArgs, snap: &Snap) -> String {
    let mut how = String::new();
    if args.condition.is_some() {
        how += " with the condition true";
    }
    if snap.slower_than.is_some() {
        how += " by a call that slow";
    }
    if snap.skip > 0 {
        how += &format!(" after the {} skipped", snap.skip);
    }
    let verb = if idle.len() == 1 { "was" } else { "were" };
    let what = if snap.at_return && how.is_empty() {
        "seen to return"
    } else {
        "hit"
    };
    format!("{} {verb} never {what}{how}", list(idle, 6))
}
