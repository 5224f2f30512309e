//! Reading a function's code for the branches that would make one call look like several.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use crate::arch::decode::decoder_at;
use crate::engine::Shape;
use crate::model::Place;
use crate::symbols::{Function, Image, NamePattern, Symbolizer};

/// The offset of `stackguard0` in a goroutine (runtime2.go), with which a Go function compares its
/// stack pointer.
const GO_STACK_GUARD: u64 = 16;
/// That comparison is among the first instructions, however large the frame.
const GO_PROLOGUE_INSTRUCTIONS: usize = 5;

pub(super) struct ShapeReader<'a> {
    symbols: &'a Symbolizer,
    /// The module is a Go program that keeps its goroutine in `r14`, as all have since Go 1.17.
    is_go: bool,
    resumptions: Vec<u64>,
}

impl<'a> ShapeReader<'a> {
    pub(super) fn new(symbols: &'a Symbolizer, image: &Image, wants_returns: bool) -> Self {
        let mut reader = Self {
            symbols,
            is_go: false,
            resumptions: Vec::new(),
        };
        if image.is_go() {
            reader.resumptions = reader.go_resumptions(image);
        }
        if wants_returns {
            let entries = image.functions_named(&NamePattern::new("runtime.main"));
            let mut functions = entries
                .iter()
                .filter_map(|entry| symbols.function_at(entry.place));
            reader.is_go =
                functions.any(|function| checks_go_stack(&reader.instructions(&function)));
        }
        reader
    }

    fn go_resumptions(&self, image: &Image) -> Vec<u64> {
        let names = ["runtime.asyncPreempt", "runtime.asyncPreempt.abi0"].map(NamePattern::new);
        let entries = names.iter().flat_map(|name| image.functions_named(name));
        let functions = entries.filter_map(|entry| self.symbols.function_at(entry.place));
        let instructions = functions.flat_map(|function| self.instructions(&function));
        let returns = instructions
            .filter(|(_, instruction)| instruction.flow_control() == FlowControl::Return);
        returns.map(|(offset, _)| offset).collect()
    }

    pub(super) fn shape_of(&self, entry: Place) -> Shape {
        let Some(function) = self.symbols.function_at(entry) else {
            return Shape::default();
        };
        let mut instructions = self.instructions(&function);
        if function.entry != entry {
            // The probe is at a part that the compiler split off, and the jump to it from the head
            // is its call.
            let part = function
                .ranges
                .iter()
                .find(|part| part.contains(&entry.offset.0));
            instructions.retain(|(offset, _)| part.is_some_and(|part| part.contains(offset)));
        }
        let entry_address = self.symbols.elf_address(entry).map(|address| address.0);

        let mut shape = Shape {
            resumptions: self.resumptions.clone(),
            ..Shape::default()
        };
        let mut returns = Vec::new();
        for (offset, instruction) in &instructions {
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if entry_address == Some(instruction.near_branch_target()) =>
                {
                    shape.jumps_to_entry.push(*offset);
                }
                FlowControl::Return => returns.push(*offset),
                _ => {}
            }
        }
        if self.is_go && (checks_go_stack(&instructions) || self.is_go_leaf(&function)) {
            shape.moving_stack_returns = Some(returns);
        }
        shape
    }

    /// A leaf checks no stack, and yet may be preempted. Assembly and the runtime may run without a
    /// goroutine.
    fn is_go_leaf(&self, function: &Function) -> bool {
        !function.name.starts_with("runtime.")
            && self
                .symbols
                .locate(function.entry)
                .file
                .is_some_and(|file| file.ends_with(".go"))
    }

    /// Each with its offset, starting at the entry.
    fn instructions(&self, function: &Function) -> Vec<(u64, Instruction)> {
        let module = function.entry.module;
        let mut instructions = Vec::new();
        for part in &function.ranges {
            let address = self.symbols.elf_address(Place::new(module, part.start));
            let (Some(address), Some(code)) = (address, self.symbols.code(module, part.clone()))
            else {
                continue;
            };
            for instruction in decoder_at(&code, address.0) {
                instructions.push((
                    part.start + instruction.ip().wrapping_sub(address.0),
                    instruction,
                ));
            }
        }
        instructions
    }
}

fn checks_go_stack(instructions: &[(u64, Instruction)]) -> bool {
    instructions
        .iter()
        .take(GO_PROLOGUE_INSTRUCTIONS)
        .any(|(_, instruction)| {
            instruction.mnemonic() == Mnemonic::Cmp
                && instruction.memory_base() == Register::R14
                && instruction.memory_displacement64() == GO_STACK_GUARD
        })
}
