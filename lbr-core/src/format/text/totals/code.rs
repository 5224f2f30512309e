//! Finds out from a program's instructions what the numbers in a profile of it mean.

use std::collections::BTreeMap;

use iced_x86::{FlowControl, Instruction, OpKind};

use super::Pairs;
use crate::arch::decode::instruction_at;
use crate::format::text::program::GivenProgram;

const PAGE: u64 = 0x1000;

pub(super) struct ProfiledCode<'a> {
    program: &'a GivenProgram,
    /// The program's file, if its instructions can be decoded.
    bytes: Option<Vec<u8>>,
    /// The address that the profile's numbers count from.
    base: u64,
}

impl<'a> ProfiledCode<'a> {
    /// The file does not say what its numbers count from, so this takes the base under which most
    /// of `branches` are branches of the program. `None` if under each, most are not.
    pub(super) fn fit(program: &'a GivenProgram, branches: &Pairs) -> Option<Self> {
        let bases = [
            // llvm-profgen's default.
            program.extent().start / PAGE * PAGE,
            // Its `--use-offset=0`.
            0,
            // Its `--use-first-loadable-segment-as-base`, and AutoFDO 0.19.
            program.first_address,
            // Later AutoFDO, which has file offsets.
            program.bias(),
        ];
        let bytes = if program.is_x86_64 {
            std::fs::read(&program.module.path).ok()
        } else {
            None
        };
        let mut code = Self {
            program,
            bytes,
            base: 0,
        };

        let (mut best_base, mut best_score) = (0, 0);
        for base in bases {
            code.base = base;
            let score = branches
                .keys()
                .filter(|&&(from, to)| code.has_branch(from, to))
                .count();
            if score > best_score {
                (best_base, best_score) = (base, score);
            }
        }
        code.base = best_base;
        log::debug!("the profile counts from {best_base:#x}, where {best_score} branches fit");

        // Branches from other binaries, which all have one source, say nothing either way.
        let from_outside = |&&(from, to): &&(u64, u64)| {
            code.offset_of(from).is_none() && code.offset_of(to).is_some()
        };
        let judged = branches.len() - branches.keys().filter(from_outside).count();
        (best_score > 0 && 2 * best_score > judged).then_some(code)
    }

    pub(super) fn offset_of(&self, number: u64) -> Option<u64> {
        self.program.offset_of(number.wrapping_add(self.base))
    }

    /// Its addresses are in the profile's own terms.
    fn instruction_at(&self, number: u64) -> Option<Instruction> {
        let bytes = self
            .bytes
            .as_ref()?
            .get(usize::try_from(self.offset_of(number)?).ok()?..)?;
        let instruction = instruction_at(bytes, number);
        (!instruction.is_invalid()).then_some(instruction)
    }

    fn has_branch(&self, from: u64, to: u64) -> bool {
        if self.bytes.is_none() {
            return self.offset_of(from).is_some() && self.offset_of(to).is_some();
        }
        let Some(instruction) = self.instruction_at(from) else {
            return false;
        };
        match instruction.flow_control() {
            _ if instruction.op0_kind() == OpKind::NearBranch64 => {
                instruction.near_branch_target() == to
            }
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => true,
            _ => false,
        }
    }

    /// Joins the pieces into which llvm-profgen cuts a run where it enters or leaves inlined code
    /// (`VirtualUnwinder::unwindLinear`). Left apart, they would say that control never passed
    /// there.
    pub(super) fn join_runs(&self, pieces: &Pairs, branches: &Pairs) -> Pairs {
        let mut departures = BTreeMap::new();
        let mut arrivals = BTreeMap::new();
        for (&(from, to), &count) in branches {
            add(&mut departures, from, count);
            add(&mut arrivals, to, count);
        }

        // How many runs start at each instruction though no branch arrives there.
        let mut unexplained = BTreeMap::<u64, u64>::new();
        for (&(first, _), &count) in pieces {
            add(&mut unexplained, first, count);
        }
        for (first, count) in &mut unexplained {
            *count = count.saturating_sub(arrivals.get(first).copied().unwrap_or(0));
        }

        // By first instruction, so the piece that goes on from a run is still waiting when that run
        // is taken.
        let (mut waiting, mut joined) = (pieces.clone(), Pairs::new());
        while let Some(((first, last), mut count)) = waiting.pop_first() {
            let next = self
                .instruction_at(last)
                .map(|instruction| instruction.next_ip());
            let next = next.filter(|&next| next > first && next > last);
            if let Some(next) = next {
                // A piece that ends at no branch must go on. One that ends at a branch does if that
                // is the only way to explain the next.
                let mut unlimited = u64::MAX;
                let spare = match unexplained.get_mut(&next) {
                    Some(spare) if departures.contains_key(&last) => spare,
                    _ => &mut unlimited,
                };
                while count > 0 && *spare > 0 {
                    let Some((&piece, left)) =
                        waiting.range_mut((next, next)..=(next, u64::MAX)).next()
                    else {
                        break;
                    };
                    let moved = count.min(*left).min(*spare);
                    count -= moved;
                    *left -= moved;
                    *spare -= moved;
                    if *left == 0 {
                        waiting.remove(&piece);
                    }
                    add(&mut waiting, (first, piece.1), moved);
                }
            }
            add(&mut joined, (first, last), count);
        }
        joined
    }
}

fn add<Key: Ord>(counts: &mut BTreeMap<Key, u64>, key: Key, count: u64) {
    if count > 0 {
        let sum = counts.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
}
