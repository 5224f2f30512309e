//! How a disturbance shows in a snapshot, and assertions that tell it from a failure.
//!
//! A disturbance counts only in the very snapshot that is wrong, and only if it can cause what is
//! wrong. So each assertion says which evidence it accepts.

use serde_json::Value;

use super::json::{column, functions, items, newest};
use super::retry::Disturbance;

/// Parts of the names of kernel functions that run for an interrupt, and never for a probe.
const INTERRUPT_CODE: [&str; 6] = [
    "sysvec_",
    "_interrupt",
    "irq_exit",
    "softirq",
    "apic",
    "tick_",
];
/// The same, for a context switch.
const SWITCH_CODE: [&str; 3] = ["finish_task_switch", "__schedule", "_sched_in"];
/// Returns from the kernel take slots, of which Linux may show nothing.
const HIDDEN_SLOTS: usize = 4;

/// Asserts that `needed` of the `hits` are right. If they would be, but for those in which
/// `evidence` finds a disturbance, it asks for another boot.
#[track_caller]
pub fn assert_enough(
    needed: usize,
    hits: &[Value],
    is_right: impl Fn(&Value) -> bool,
    evidence: impl Fn(&Value) -> Option<Disturbance>,
) {
    let (mut disturbances, mut unexplained) = (Vec::new(), Vec::new());
    for hit in hits.iter().filter(|hit| !is_right(hit)) {
        match evidence(hit) {
            Some(disturbance) => disturbances.push(disturbance),
            None => unexplained.push(hit),
        }
    }

    let right = hits.len() - disturbances.len() - unexplained.len();
    assert!(
        right + disturbances.len() >= needed,
        "{right} of {} are right, where {needed} must be; this shows no disturbance: {}",
        hits.len(),
        unexplained.first().copied().unwrap_or(&Value::Null)
    );
    if right < needed {
        disturbances[0].ask_for_another_boot();
    }
}

/// As [`assert_enough`], where all are needed.
#[track_caller]
pub fn assert_each(
    hits: &[Value],
    is_right: impl Fn(&Value) -> bool,
    evidence: impl Fn(&Value) -> Option<Disturbance>,
) {
    assert_enough(hits.len(), hits, is_right, evidence);
}

/// Asserts the kind and the ends of the newest branch in user code.
#[track_caller]
pub fn assert_newest(hit: &Value, expected: [&str; 3]) {
    if let Some(disturbance) = emptied(hit) {
        disturbance.ask_for_another_boot();
    }
    assert_eq!(newest(hit), expected);
}

/// Asserts the functions that the last branches in user code went to.
#[track_caller]
pub fn assert_went_through(hit: &Value, expected: &[&str]) {
    let branches = items(&hit["branches"]);
    let seen = column(branches, "/to/symbol");
    if seen.ends_with(expected) {
        return;
    }

    // A switch leaves the right end, with nothing or a gap before it.
    let last_gap = branches
        .iter()
        .rposition(|branch| branch["gap_before"] == true);
    if expected.ends_with(&seen[last_gap.unwrap_or(0)..]) {
        Disturbance::ContextSwitch.ask_for_another_boot();
    }
    panic!("{seen:?} does not end with {expected:?}");
}

/// A switch after the last user branch leaves no entry, except for returns from the kernel.
pub fn emptied(hit: &Value) -> Option<Disturbance> {
    let is_empty = items(&hit["branches"]).is_empty()
        && items(&hit["removed"]).iter().all(is_return_from_kernel);
    is_empty.then_some(Disturbance::ContextSwitch)
}

/// A switch leaves an LBR of this `depth` with free slots. This is evidence only where the snapshot
/// also lacks a branch that the program is known to have just taken.
pub fn wiped(hit: &Value, depth: usize) -> Option<Disturbance> {
    let slots = items(&hit["branches"]).len() + items(&hit["removed"]).len();
    (slots + HIDDEN_SLOTS < depth).then_some(Disturbance::ContextSwitch)
}

/// Among kernel branches, a disturbance leaves its own code.
pub fn kernel_disturbance(hit: &Value) -> Option<Disturbance> {
    kernel_disturbance_in(&[functions(&hit["branches"]), functions(&hit["removed"])].concat())
}

/// The disturbance that one of these kernel functions belongs to.
pub fn kernel_disturbance_in(functions: &[&str]) -> Option<Disturbance> {
    let has_any = |parts: &[&str]| {
        let is_one = |name: &&str| parts.iter().any(|part| name.contains(part));
        functions.iter().any(is_one)
    };
    if has_any(&SWITCH_CODE) {
        Some(Disturbance::ContextSwitch)
    } else if has_any(&INTERRUPT_CODE) {
        Some(Disturbance::Interrupt)
    } else {
        None
    }
}

fn is_return_from_kernel(removed: &Value) -> bool {
    removed["reason"] == "kernel"
}

mod tests {
    use serde_json::json;

    use super::super::retry::CaseResult::{self, Disturbed, Failed, Passed};
    use super::Disturbance::{ContextSwitch, Interrupt};
    use super::*;

    /// A snapshot of calls to these functions, oldest first. `^f` is a return from the kernel to
    /// `f`, and `|f` has a gap before it.
    fn snapshot(slots: &str) -> Value {
        let slots: Vec<_> = slots.split_whitespace().collect();
        let (mut branches, mut removed) = (Vec::new(), Vec::new());
        for (position, slot) in slots.iter().enumerate() {
            let to = json!({"symbol": slot.trim_start_matches(['^', '|'])});
            if slot.starts_with('^') {
                let index = slots.len() - 1 - position;
                removed.push(json!({"to": to, "reason": "kernel", "index": index}));
            } else {
                let gap = slot.starts_with('|');
                branches.push(json!({"to": to, "kind": "call", "gap_before": gap}));
            }
        }
        json!({"branches": branches, "removed": removed})
    }

    #[test]
    fn a_wrong_newest_branch_fails_and_a_missing_one_does_not() {
        let check = |slots| CaseResult::of(|| assert_newest(&snapshot(slots), ["call", "", "f"]));
        assert_eq!(check("^main f"), Passed);
        assert_eq!(check("^main g"), Failed);
        assert_eq!(check("^f"), Disturbed(ContextSwitch));
    }

    #[test]
    fn a_route_may_be_cut_but_not_wrong() {
        let check = |slots| CaseResult::of(|| assert_went_through(&snapshot(slots), &["f", "g"]));
        assert_eq!(check("main f g"), Passed);
        assert_eq!(check("^f g"), Disturbed(ContextSwitch));
        assert_eq!(check("main |g"), Disturbed(ContextSwitch));
        assert_eq!(check("main g"), Failed);
    }

    #[test]
    fn a_history_that_filled_the_lbr_was_not_wiped() {
        let evidence = |slots: usize| wiped(&snapshot(&"f ".repeat(slots)), 16);
        assert_eq!(evidence(3), Some(ContextSwitch));
        assert_eq!(evidence(14), None);
    }

    #[test]
    fn a_trigger_is_no_interrupt() {
        let in_the_kernel = |slots| kernel_disturbance(&snapshot(slots));
        assert_eq!(in_the_kernel("exc_debug irqentry_exit do_syscall_64"), None);
        assert_eq!(in_the_kernel("irq_exit_rcu do_syscall_64"), Some(Interrupt));
        assert_eq!(in_the_kernel("finish_task_switch"), Some(ContextSwitch));
    }

    #[test]
    fn one_disturbed_hit_does_not_excuse_another() {
        let hits = ["f", "^f", "g"].map(snapshot);
        let check = |needed| {
            CaseResult::of(|| assert_enough(needed, &hits, |hit| newest(hit)[2] == "f", emptied))
        };
        assert_eq!(check(1), Passed);
        assert_eq!(check(2), Disturbed(ContextSwitch));
        assert_eq!(check(3), Failed);
    }
}
