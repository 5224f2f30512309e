//! A small assembler for the instructions that lbr's programs use.

use std::os::fd::AsRawFd;

use super::sys::{BpfInstruction, BpfMap};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reg {
    /// The result of a helper, and of the program.
    R0,
    /// R1 to R5 are a helper's arguments, and do not survive the call.
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    /// The top of the 512-byte stack.
    Frame,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum RegOrImm {
    Reg(Reg),
    /// Extended to 64 bits with its sign.
    Imm(i32),
}

impl From<Reg> for RegOrImm {
    fn from(register: Reg) -> Self {
        Self::Reg(register)
    }
}

impl From<i32> for RegOrImm {
    fn from(number: i32) -> Self {
        Self::Imm(number)
    }
}

/// A 64-bit word in memory: a register and a displacement.
#[derive(Debug, Clone, Copy)]
pub(crate) struct At(pub Reg, pub i32);

impl At {
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0, self.1 + bytes as i32)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum AluOp {
    Add = 0x00,
    Sub = 0x10,
    Mul = 0x20,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
    Xor = 0xa0,
    Move = 0xb0,
    ShiftRightSigned = 0xc0,
}

/// An unsigned comparison.
#[derive(Debug, Clone, Copy)]
pub(crate) enum JumpTest {
    Equal = 0x10,
    Above = 0x20,
    NotEqual = 0x50,
    Below = 0xa0,
    AtMost = 0xb0,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum BpfHelper {
    MapLookup = 1,
    MapUpdate = 2,
    MapDelete = 3,
    Time = 5,
    Cpu = 8,
    ThreadIds = 14,
    Comm = 16,
    CurrentTask = 35,
    KernelStack = 67,
    ReadUser = 112,
    ReadKernel = 113,
    SignalThread = 117,
    ThreadIdsInNamespace = 120,
    RingReserve = 131,
    RingSubmit = 132,
    ThisCpuPointer = 154,
    CurrentTaskTyped = 158,
    UserRegisters = 175,
    BranchSnapshot = 176,
    ReturnValue = 184,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BpfLabel(usize);

#[derive(Debug, Default)]
pub(crate) struct BpfAssembler {
    code: Vec<BpfInstruction>,
    labels: Vec<usize>,
    jumps: Vec<(usize, BpfLabel)>,
}

impl BpfAssembler {
    fn push(&mut self, code: u8, destination: Reg, source: u8, offset: i32, immediate: i32) {
        let offset = i16::try_from(offset).expect("a displacement fits in 16 bits");
        self.code.push(BpfInstruction {
            code,
            registers: destination as u8 | source << 4,
            offset,
            immediate,
        });
    }

    fn push_with(&mut self, code: u8, destination: Reg, source: RegOrImm) {
        match source {
            RegOrImm::Reg(source) => self.push(code | 0x08, destination, source as u8, 0, 0),
            RegOrImm::Imm(number) => self.push(code, destination, 0, 0, number),
        }
    }

    /// The two-slot load, whose `kind` tells the kernel what to make of the number.
    fn push_wide(&mut self, destination: Reg, kind: u8, number: u64) {
        self.push(0x18, destination, kind, 0, number as i32);
        self.push(0, Reg::R0, 0, 0, (number >> 32) as i32);
    }

    pub fn op(&mut self, op: AluOp, destination: Reg, source: impl Into<RegOrImm>) {
        self.push_with(0x07 | op as u8, destination, source.into());
    }

    pub fn mov(&mut self, destination: Reg, source: impl Into<RegOrImm>) {
        self.op(AluOp::Move, destination, source);
    }

    pub fn constant(&mut self, destination: Reg, number: u64) {
        self.push_wide(destination, 0, number);
    }

    pub fn map(&mut self, destination: Reg, map: &BpfMap) {
        self.push_wide(destination, 1, map.as_raw_fd() as u64);
    }

    /// The address of the only value of an array, with no helper call and so no branch.
    pub fn map_value(&mut self, destination: Reg, map: &BpfMap) {
        self.push_wide(destination, 2, map.as_raw_fd() as u64);
    }

    pub fn kernel_variable(&mut self, destination: Reg, btf_id: u32) {
        self.push_wide(destination, 3, btf_id.into());
    }

    pub fn address_of(&mut self, destination: Reg, at: At) {
        self.mov(destination, at.0);
        self.op(AluOp::Add, destination, at.1);
    }

    pub fn load(&mut self, destination: Reg, at: At) {
        self.push(0x79, destination, at.0 as u8, at.1, 0);
    }

    pub fn load_u32(&mut self, destination: Reg, at: At) {
        self.push(0x61, destination, at.0 as u8, at.1, 0);
    }

    pub fn store(&mut self, at: At, source: impl Into<RegOrImm>) {
        match source.into() {
            RegOrImm::Reg(source) => self.push(0x7b, at.0, source as u8, at.1, 0),
            RegOrImm::Imm(number) => self.push(0x7a, at.0, 0, at.1, number),
        }
    }

    /// Copies `bytes`, a whole number of words, through R1.
    pub fn copy(&mut self, to: At, from: At, bytes: usize) {
        for offset in (0..bytes).step_by(8) {
            self.load(Reg::R1, from.plus(offset));
            self.store(to.plus(offset), Reg::R1);
        }
    }

    /// Adds `amount` to the word atomically, and leaves the word's old value in `amount`.
    pub fn fetch_add(&mut self, at: At, amount: Reg) {
        self.push(0xdb, at.0, amount as u8, at.1, 0x01);
    }

    pub fn call(&mut self, helper: BpfHelper) {
        self.push(0x85, Reg::R0, 0, 0, helper as i32);
    }

    pub fn label(&mut self) -> BpfLabel {
        self.labels.push(usize::MAX);
        BpfLabel(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: BpfLabel) {
        self.labels[label.0] = self.code.len();
    }

    pub fn jump(&mut self, target: BpfLabel) {
        self.jumps.push((self.code.len(), target));
        self.push(0x05, Reg::R0, 0, 0, 0);
    }

    pub fn jump_if(
        &mut self,
        left: Reg,
        test: JumpTest,
        right: impl Into<RegOrImm>,
        target: BpfLabel,
    ) {
        self.jumps.push((self.code.len(), target));
        self.push_with(0x05 | test as u8, left, right.into());
    }

    /// Ends the program, which returns R0.
    pub fn finish(mut self) -> Vec<BpfInstruction> {
        self.push(0x95, Reg::R0, 0, 0, 0);
        for (at, label) in self.jumps {
            let distance = self.labels[label.0] as isize - at as isize - 1;
            self.code[at].offset =
                i16::try_from(distance).expect("a label is bound, and within reach");
        }
        self.code
    }
}
