//! Telling the kernel's own branches from those of the probe that took the snapshot.
//!
//! Ordinary code enters capture code through a *door*: a trampoline, a tracepoint's dispatcher or a
//! trap. Whatever follows the newest such entry is noise. Further back lies the noise of earlier
//! hits, and of the entry half of a return probe:
//!
//! ```text
//! caller   -> f             kept
//! f+4      -> trampoline    noise, through a door
//!   ...                     noise, with whatever the trampoline calls
//! trampoline -> f+9         noise
//!   ...                     kept: f's own route
//! f+90     -> trampoline    kept: f's return
//!   ...                     noise, up to the snapshot
//! ```

use super::entry::{can_fall_through, is_kernel};
use super::names::{CodeRole, KernelPosition};
use super::stack::WorkingStack;
use super::{Entry, thunks};
use crate::model::{Address, Branch, BranchKind, KindSet, Modules, Place, RemovalReason, Snapshot};

/// The last offset at which a function's probe site lies: after `endbr64`, and the `int3` of a
/// kprobe.
const LAST_PATCH_SITE: u64 = 5;
/// The size of the `call` with which a trampoline runs a helper or the probed function.
const CALL_SIZE: u64 = 5;

/// How a snapshot of kernel code was taken.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KernelCapture<'a> {
    /// Whether the hardware recorded only some kinds of branch; `None` guesses from the entries.
    pub filtered: Option<bool>,
    /// The kinds to keep.
    pub keep: KindSet,
    /// Where execute breakpoints were set. They stop recording, so they add nothing to their own
    /// snapshot.
    pub breakpoints: &'a [Place],
    /// Where the function would have returned to without its return probe.
    pub return_address: Option<Address>,
}

impl Default for KernelCapture<'_> {
    fn default() -> Self {
        Self {
            filtered: None,
            keep: KindSet::ALL,
            breakpoints: &[],
            return_address: None,
        }
    }
}

/// Fills `snapshot.branches` and `snapshot.removed` from a stack of kernel branches, newest first.
///
/// `modules` must hold a name for each address that has one.
pub fn kernel_snapshot(
    raw: &[Entry],
    capture: &KernelCapture<'_>,
    modules: &Modules,
    snapshot: &mut Snapshot,
) {
    let mut stack = WorkingStack::new(raw, capture.filtered != Some(false));
    thunks::fold(&mut stack, modules);
    let hops: Vec<_> = stack
        .kept
        .iter()
        .map(|slot| NamedBranch::new(&slot.branch, modules))
        .collect();
    let filtered = capture.filtered.unwrap_or_else(|| looks_filtered(&hops));
    snapshot.filtered = filtered || capture.keep != KindSet::ALL;

    let mut noise = NoiseFinder {
        marks: vec![false; hops.len()],
        hops: &hops,
        filtered,
        breakpoints: capture.breakpoints,
    };
    let end = if capture.breakpoints.is_empty() {
        noise.mark_newest()
    } else {
        hops.len()
    };
    noise.mark_earlier(end);
    for position in
        (0..hops.len()).filter(|&position| !noise.marks[position] && noise.is_return(position))
    {
        let resumed = (position + 1..hops.len())
            .take_while(|&later| noise.marks[later])
            .last();
        let destination = match resumed {
            Some(last) if last + 1 < hops.len() => Some(hops[last].branch.to).filter(|_| !filtered),
            _ => capture.return_address,
        };
        let branch = &mut stack.kept[position].branch;
        (branch.kind, branch.to) = (BranchKind::Ret, destination.unwrap_or(branch.to));
    }
    stack.remove(RemovalReason::Capture, |position, _| noise.marks[position]);
    if !filtered {
        stack.mark_gaps(|older, newer| is_break(older, newer, modules));
    }
    stack.finish(capture.keep, snapshot);
}

/// Whether taking the snapshot pushed all of the history out of the stack.
pub(crate) fn overwritten(snapshot: &Snapshot) -> bool {
    snapshot.branches.is_empty()
        && snapshot
            .removed
            .iter()
            .any(|entry| entry.reason == RemovalReason::Capture)
}

/// A branch, with the part that each end plays.
struct NamedBranch {
    branch: Branch,
    from: KernelPosition,
    to: KernelPosition,
}

impl NamedBranch {
    fn new(branch: &Branch, modules: &Modules) -> Self {
        Self {
            branch: *branch,
            from: KernelPosition::of(branch.from, modules),
            to: KernelPosition::of(branch.to, modules),
        }
    }

    fn touches(&self, test: impl Fn(CodeRole) -> bool) -> bool {
        test(self.from.role) || test(self.to.role)
    }

    /// Whether one of lbr's programs was running already. Its only backward branch marks its start.
    fn is_inside_own_program(&self) -> bool {
        match (self.from.role, self.to.role) {
            (CodeRole::OwnProgram, CodeRole::OwnProgram) => self.to.offset > self.from.offset,
            (CodeRole::OwnProgram, _) => true,
            (from, CodeRole::OwnProgram) => self.to.offset > 0 && !from.is_capture(),
            _ => false,
        }
    }

    /// Whether it goes from outside capture code to the start of a door.
    fn enters(&self) -> bool {
        let is_outside = matches!(
            self.from.role,
            CodeRole::Ordinary | CodeRole::Helper | CodeRole::Thunk
        );
        is_outside && self.to.role.is_door() && self.to.offset == 0
    }
}

/// A whole history has both calls and branches into the middle of a function.
fn looks_filtered(hops: &[NamedBranch]) -> bool {
    let has_call = hops
        .iter()
        .any(|hop| hop.to.offset == 0 && !hop.to.role.is_door());
    !has_call
        || !hops
            .iter()
            .any(|hop| hop.to.offset != 0 && !hop.from.role.is_door())
}

fn is_break(older: &Branch, newer: &Branch, modules: &Modules) -> bool {
    if newer.from.runtime.is_some() && !is_kernel(newer.from) {
        return true;
    }
    // Names alone do not say which function lies after which.
    let comparable = older.to.runtime.is_some() && newer.from.runtime.is_some()
        || KernelPosition::of(older.to, modules).function
            == KernelPosition::of(newer.from, modules).function;
    let is_system_call = |name: &str| name.starts_with("entry_SYSCALL");
    let in_entry = |address: Address| {
        modules
            .symbol_at(address.place)
            .is_some_and(|symbol| is_system_call(&symbol.name))
    };
    // Architectural LBR drops the entry from user code, so the system call starts with no branch
    // into it.
    comparable && !can_fall_through(older.to, newer.from)
        || in_entry(newer.from)
            && KernelPosition::of(older.to, modules).role == CodeRole::InterruptReturn
}

struct NoiseFinder<'a> {
    /// Oldest first.
    hops: &'a [NamedBranch],
    marks: Vec<bool>,
    filtered: bool,
    breakpoints: &'a [Place],
}

impl NoiseFinder<'_> {
    /// Marks the capture that took this snapshot, and returns the position at which it begins.
    fn mark_newest(&mut self) -> usize {
        let is_ours = |role: CodeRole| role.is_capture() || role == CodeRole::Program;
        let may_be_ours = |hop: &&NamedBranch| {
            hop.touches(is_ours)
                || [hop.from, hop.to].iter().all(|end| {
                    matches!(
                        end.role,
                        CodeRole::Helper | CodeRole::Thunk | CodeRole::Unnamed
                    )
                })
        };
        let count = self.hops.len();
        let run = count - self.hops.iter().rev().take_while(may_be_ours).count();
        let Some(oldest_ours) = (run..count).find(|&position| self.hops[position].touches(is_ours))
        else {
            // Under a filter, the capture may show only as the branches inside its helpers.
            let start = if self.filtered { run } else { count };
            self.marks[start..].fill(true);
            return start;
        };
        // With every branch recorded, even an interrupt in the middle of the capture is known to be
        // inside it.
        let earliest = if self.filtered { oldest_ours } else { 0 };
        let anchor = (earliest..count)
            .rev()
            .find(|&position| self.is_return(position) || self.is_entry(position));
        let start = match anchor {
            Some(anchor) if self.is_return(anchor) => anchor + 1,
            Some(anchor) => self.start_of_site(anchor),
            None if self.filtered
                && (run..oldest_ours)
                    .all(|at| self.hops[at].from.function == self.hops[at].to.function) =>
            {
                run
            }
            None => earliest,
        };
        self.marks[start..].fill(true);
        start
    }

    /// Marks the capture code before `end`, with whatever it called.
    fn mark_earlier(&mut self, end: usize) {
        for position in 0..end {
            let hop = &self.hops[position];
            if !hop.touches(CodeRole::is_capture) || self.is_return(position) {
                continue;
            }
            let start = if hop.enters() {
                self.start_of_site(position)
            } else if self.filtered {
                if hop.is_inside_own_program() {
                    self.start_of_excursion(position)
                } else {
                    position
                }
            } else if hop.from.role.is_capture() {
                position
            } else {
                self.start_of_excursion(position)
            };
            let last = self.end_of_exit(position, end);
            self.marks[start..=last].fill(true);
        }
        if self.filtered {
            // The calls and returns that would tie a helper to its caller may be hidden, so
            // nearness must do.
            (1..end).for_each(|position| self.absorb(position, position - 1));
            (1..end)
                .rev()
                .for_each(|position| self.absorb(position - 1, position));
        }
    }

    fn absorb(&mut self, position: usize, neighbour: usize) {
        let is_shared = |end: KernelPosition| {
            matches!(
                end.role,
                CodeRole::Helper | CodeRole::Thunk | CodeRole::Program | CodeRole::InterruptReturn
            )
        };
        let hop = &self.hops[position];
        self.marks[position] |= self.marks[neighbour] && is_shared(hop.from) && is_shared(hop.to);
    }

    /// Whether the probed code entered capture here, other than by returning.
    fn is_entry(&self, position: usize) -> bool {
        let hop = &self.hops[position];
        // A kernel that hides its trampolines' names still shows the patch site that calls one.
        let calls_unnamed = hop.from.role == CodeRole::Ordinary
            && hop.to.role == CodeRole::Unnamed
            && hop.from.function.is_some()
            && hop.from.offset <= LAST_PATCH_SITE;
        hop.enters() || calls_unnamed
    }

    /// Whether this is the probed function's return, which a return probe diverts into capture
    /// code.
    fn is_return(&self, position: usize) -> bool {
        let hop = &self.hops[position];
        if hop.from.role.is_capture()
            || matches!(
                hop.from.role,
                CodeRole::InterruptReturn | CodeRole::Program | CodeRole::Unnamed
            )
        {
            return false;
        }
        let past_patch_site =
            hop.from.role == CodeRole::Ordinary && hop.from.offset > LAST_PATCH_SITE;
        match hop.to.role {
            CodeRole::ReturnTrampoline => hop.to.offset == 0,
            CodeRole::Trampoline if hop.to.offset > 0 => self.ends_the_probed_call(position),
            // Old listings credit a trampoline's addresses to the wrong name.
            CodeRole::Trampoline => past_patch_site && hop.branch.kind == BranchKind::Unknown,
            CodeRole::Capture => {
                past_patch_site
                    && hop.to.offset == 0
                    && self.hops.get(position + 1).is_some_and(|next| {
                        next.from.function == hop.to.function
                            && next.to.function == hop.to.function
                            && next.to.offset == 0
                    })
            }
            _ => false,
        }
    }

    /// A trampoline calls both its helpers and the probed function, and either may end in a shared
    /// helper.
    fn ends_the_probed_call(&self, position: usize) -> bool {
        let landing = &self.hops[position];
        let earlier = self.hops[..position].iter().rev();
        let is_the_call = |hop: &&NamedBranch| {
            hop.from.function == landing.to.function
                && hop.from.offset + CALL_SIZE == landing.to.offset
        };
        if let Some(call) = earlier.clone().find(is_the_call) {
            return !call.to.role.is_capture()
                && !matches!(call.to.role, CodeRole::Program | CodeRole::Unnamed);
        }
        let inside = earlier.take_while(|hop| !self.filtered && !hop.from.role.is_capture());
        inside
            .chain([landing])
            .any(|hop| hop.from.role == CodeRole::Ordinary)
    }

    /// A tracepoint's site is reached by a jump that is only there while the tracepoint is on.
    fn start_of_site(&self, anchor: usize) -> usize {
        let site = &self.hops[anchor];
        if site.to.role != CodeRole::Dispatcher || self.filtered {
            return anchor;
        }
        let is_local = |position: &usize| {
            let hop = &self.hops[*position];
            hop.from.function == site.from.function && hop.to.function == site.from.function
        };
        let mut local = (0..anchor).rev().take_while(is_local).take(3);
        local
            .find(|&position| self.hops[position].branch.kind != BranchKind::Cond)
            .unwrap_or(anchor)
    }

    /// Where capture code called out, for the branch at `position` to come back to it.
    fn start_of_excursion(&self, position: usize) -> usize {
        let is_before = |hop: &NamedBranch| {
            hop.touches(CodeRole::is_capture) || self.breakpoints.contains(&hop.branch.to.place)
        };
        self.hops[..position]
            .iter()
            .rposition(is_before)
            .map_or(0, |before| before + 1)
    }

    /// Capture code may leave through other code: the way back from a trap, or a helper that it
    /// jumps to.
    fn end_of_exit(&self, position: usize, end: usize) -> usize {
        let (hop, later) = (&self.hops[position], &self.hops[position + 1..end]);
        let more = if self.filtered || hop.to.role.is_capture() {
            0
        } else if hop.from.role == CodeRole::Trap {
            later
                .iter()
                .position(|hop| hop.from.role == CodeRole::InterruptReturn)
                .map_or(0, |last| last + 1)
        } else if hop.to.role == CodeRole::Helper && hop.to.offset == 0 {
            later
                .iter()
                .take_while(|hop| hop.from.role == CodeRole::Helper)
                .count()
        } else {
            0
        };
        position + more
    }
}
