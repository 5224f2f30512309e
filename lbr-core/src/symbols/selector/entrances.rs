//! Where control enters an inlined copy, read from the code of the function around it.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic};

use crate::symbols::image::Image;

/// Bounds the search for the ways into a copy, which is made for each inlined call.
const MOST_FOLLOWED: usize = 4096;

/// A function with one of these in its name is taken never to return.
const NO_RETURN_WORDS: [&str; 9] = [
    "abort",
    "assert",
    "_fail",
    "exit",
    "fatal",
    "panic",
    "throw",
    "longjmp",
    "Unwind_Resume",
];

impl Image {
    /// Whether the function around a copy can reach one of its branches without passing `start`.
    /// Other instructions do not count, since compilers move those ahead of the call that they
    /// belong to.
    pub(super) fn has_side_entrance(&self, start: u64, copy: &[Range<u64>]) -> bool {
        let Some(function) = self.binary.extent(start).filter(|_| !copy.is_empty()) else {
            return false;
        };
        let is_branch_of_copy = |instruction: &Instruction| {
            let is_branch = match instruction.flow_control() {
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::ConditionalBranch => {
                    true
                }
                FlowControl::UnconditionalBranch => {
                    !holds(&function.ranges, instruction.near_branch_target())
                }
                _ => false,
            };
            is_branch && holds(copy, instruction.ip())
        };
        let reached = self.first_reached(
            vec![function.ranges[0].start],
            &function.ranges,
            |instruction| instruction.ip() == start || is_branch_of_copy(instruction),
        );
        reached.iter().any(|&address| address != start)
    }

    /// LLVM does not say where a copy is entered. Its lowest address will often do, but may be the
    /// padding before a loop, or code that was laid out ahead of the test that leads to it.
    pub(super) fn likely_entry(&self, lowest: u64, copy: &[Range<u64>], is_async: bool) -> u64 {
        let Some(function) = self.binary.extent(lowest).filter(|_| !copy.is_empty()) else {
            return lowest;
        };
        let mut starts = vec![function.ranges[0].start];
        if is_async {
            // The function around it starts by jumping through a table of its states.
            starts.extend(self.reached_only_indirectly(&function.ranges[0]));
        }
        let entrances = self.first_reached(starts, &function.ranges, |instruction| {
            holds(copy, instruction.ip())
        });

        if is_async && let Some(entry) = self.past_the_test_of_state(lowest, &entrances, copy) {
            return entry;
        }
        if entrances.contains(&lowest) {
            return lowest;
        }
        // None is found behind a jump table, or far into a large function.
        let past_padding = || {
            let mut instructions = copy.iter().flat_map(|part| self.instructions(part));
            let first = instructions.find(|instruction| instruction.mnemonic() != Mnemonic::Nop);
            first.map_or(lowest, |instruction| instruction.ip())
        };
        entrances.first().copied().unwrap_or_else(past_padding)
    }

    /// An async body starts at `lowest` by testing its state. On the first poll its caller knows
    /// the state, and may jump past that test, to an entrance that the test also leads to.
    fn past_the_test_of_state(
        &self,
        lowest: u64,
        entrances: &BTreeSet<u64>,
        copy: &[Range<u64>],
    ) -> Option<u64> {
        let is_another_entrance = |instruction: &Instruction| {
            instruction.ip() != lowest && entrances.contains(&instruction.ip())
        };
        let entry = *self
            .first_reached(vec![lowest], copy, is_another_entrance)
            .first()?;

        let after_entry = vec![self.instruction(entry)?.next_ip()];
        let again = self.first_reached(after_entry, copy, |instruction| instruction.ip() == entry);
        again.is_empty().then_some(entry)
    }

    /// The instructions that no other falls into or names as its target: the cases of a jump table,
    /// and landing pads.
    fn reached_only_indirectly(&self, code: &Range<u64>) -> Vec<u64> {
        let (mut starts, mut targets) = (Vec::new(), BTreeSet::new());
        let mut falls_in = true;
        for instruction in self.instructions(code).take(MOST_FOLLOWED) {
            if instruction.mnemonic() == Mnemonic::Nop {
                continue;
            }
            if !falls_in {
                starts.push(instruction.ip());
            }
            targets.insert(instruction.near_branch_target());
            falls_in = !matches!(
                instruction.flow_control(),
                FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
                    | FlowControl::Return
            );
        }
        starts.retain(|start| !targets.contains(start));
        starts
    }

    /// Follows direct branches within `parts` from each of `pending`, and gives the instructions at
    /// which `is_goal` stopped it.
    fn first_reached(
        &self,
        mut pending: Vec<u64>,
        parts: &[Range<u64>],
        is_goal: impl Fn(&Instruction) -> bool,
    ) -> BTreeSet<u64> {
        let hot_part = &parts[0];
        let mut reached = BTreeSet::new();
        let mut seen = foldhash::HashSet::default();
        while seen.len() < MOST_FOLLOWED
            && let Some(address) = pending.pop()
        {
            if !holds(parts, address) || !seen.insert(address) {
                continue;
            }
            let Some(instruction) = self.instruction(address) else {
                continue;
            };
            if is_goal(&instruction) {
                reached.insert(address);
                continue;
            }

            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next => pending.push(next),
                // Calls in cold parts seldom return, and what follows one belongs to something
                // else.
                FlowControl::Call | FlowControl::IndirectCall
                    if hot_part.contains(&address) && self.may_return(target) =>
                {
                    pending.push(next)
                }
                FlowControl::ConditionalBranch => pending.extend([next, target]),
                FlowControl::UnconditionalBranch => pending.push(target),
                _ => {}
            }
        }
        reached
    }

    fn may_return(&self, callee: u64) -> bool {
        let table = self.binary.table();
        let name = table.at(callee).map_or("", |symbol| table.name(symbol));
        !NO_RETURN_WORDS.iter().any(|word| name.contains(word))
    }
}

fn holds(parts: &[Range<u64>], address: u64) -> bool {
    parts.iter().any(|part| part.contains(&address))
}
