//! The parts of a condition that read memory, as BPF.
//!
//! A program cannot wait for a page, so what is not in memory at the hit is unreadable.

use super::{OperandPlaces, compile, is_zero};
use crate::linux::bpf::asm::Reg::{R0, R1, R2, R3, R4, R8, R9};
use crate::linux::bpf::asm::{AluOp, BpfAssembler, BpfHelper, JumpTest, Reg, WORD};
use crate::model::{TextPattern, TextSource};

/// The verifier follows every trip of a loop. A string that is not settled by so many bytes counts
/// as unreadable.
const LONGEST_STRING: u32 = 256;

/// Calls one of two helpers, by whether the address in R3 is the kernel's.
pub(in crate::engine::hardware::bpf) fn call_for_address(
    asm: &mut BpfAssembler,
    for_user: BpfHelper,
    for_kernel: BpfHelper,
) {
    let (kernel, done) = (asm.label(), asm.label());
    asm.jump_if(R3, JumpTest::SignedBelow, 0, kernel);
    asm.call(for_user);
    asm.jump(done);
    asm.bind(kernel);
    asm.call(for_kernel);
    asm.bind(done);
}

/// R0 = the number of so many `bytes` at R0.
pub(super) fn load(asm: &mut BpfAssembler, bytes: u8, places: OperandPlaces) {
    asm.mov(R3, R0);
    asm.store(places.temporaries, 0);
    asm.address_of(R1, places.temporaries);
    asm.mov(R2, i32::from(bytes));
    call_for_address(asm, BpfHelper::ReadUser, BpfHelper::ReadKernel);
    asm.jump_if(R0, JumpTest::NotEqual, 0, places.unreadable);
    asm.load(R0, places.temporaries);
}

/// A pattern as a set of states, in which bit `n` says that `n` of its bytes have been matched.
struct PatternBits {
    /// Each byte that it has, with the states that this leads into.
    by_byte: Vec<(u8, u64)>,
    /// The states that any byte leads into, for `?`.
    by_any: u64,
    /// The states that any byte stays in, for `*`.
    staying: u64,
    last: u64,
}

impl PatternBits {
    fn new(pattern: &TextPattern) -> Self {
        let mut bits = Self {
            by_byte: Vec::new(),
            by_any: 0,
            staying: 0,
            last: 1,
        };
        for &byte in &pattern.bytes {
            if pattern.is_glob && byte == b'*' {
                bits.staying |= bits.last;
                continue;
            }
            bits.last <<= 1;
            match bits.by_byte.iter_mut().find(|(known, _)| *known == byte) {
                _ if pattern.is_glob && byte == b'?' => bits.by_any |= bits.last,
                Some((_, states)) => *states |= bits.last,
                None => bits.by_byte.push((byte, bits.last)),
            }
        }
        bits
    }

    /// Moves the `states` on by the byte in R0.
    fn advance(&self, asm: &mut BpfAssembler, states: Reg) {
        asm.mov(R4, R0);
        asm.constant(R3, self.by_any);
        for &(byte, next) in &self.by_byte {
            asm.mov(R0, R4);
            asm.op(AluOp::Xor, R0, i32::from(byte));
            is_zero(asm);
            asm.constant(R1, next);
            asm.op(AluOp::Mul, R0, R1);
            asm.op(AluOp::Or, R3, R0);
        }
        asm.constant(R1, self.staying);
        asm.op(AluOp::And, R1, states);
        asm.op(AluOp::ShiftLeft, states, 1);
        asm.op(AluOp::And, states, R3);
        asm.op(AluOp::Or, states, R1);
    }
}

/// R0 = whether the string matches. It uses R8 and R9.
pub(super) fn compile_match(
    asm: &mut BpfAssembler,
    source: &TextSource,
    pattern: &TextPattern,
    places: OperandPlaces,
) {
    const STATES: Reg = R8;
    const INDEX: Reg = R9;
    let (start, length) = (places.temporaries, places.further_on().temporaries);
    let rest = places.further_on().further_on();
    match source {
        TextSource::Terminated { address, most } => {
            compile(asm, address, places);
            asm.store(start, R0);
            asm.store(length, *most as i32);
        }
        TextSource::Counted {
            address,
            length: count,
        } => {
            compile(asm, address, places);
            asm.store(start, R0);
            compile(asm, count, places.further_on());
            asm.store(length, R0);
        }
        TextSource::Comm => {
            asm.address_of(R1, places.comm);
            asm.mov(R2, 2 * WORD as i32);
            asm.call(BpfHelper::Comm);
            asm.address_of(R0, places.comm);
            asm.store(start, R0);
            asm.store(length, 2 * WORD as i32);
        }
    }

    let bits = PatternBits::new(pattern);
    let [next_byte, end] = [(); 2].map(|()| asm.label());
    asm.mov(STATES, 1);
    asm.mov(INDEX, 0);

    asm.bind(next_byte);
    asm.load(R1, length);
    asm.op(AluOp::Sub, R1, INDEX);
    asm.jump_if(R1, JumpTest::SignedBelow, 1, end);
    asm.jump_if(
        INDEX,
        JumpTest::Equal,
        LONGEST_STRING as i32,
        places.unreadable,
    );
    asm.load(R0, start);
    asm.op(AluOp::Add, R0, INDEX);
    load(asm, 1, rest);
    if !matches!(source, TextSource::Counted { .. }) {
        asm.jump_if(R0, JumpTest::Equal, 0, end);
    }
    bits.advance(asm, STATES);
    asm.op(AluOp::Add, INDEX, 1);

    // It is settled once no state is left, or a `*` at the pattern's end is reached.
    asm.constant(R1, bits.last & bits.staying);
    asm.op(AluOp::And, R1, STATES);
    asm.jump_if(R1, JumpTest::NotEqual, 0, end);
    asm.jump_if(STATES, JumpTest::NotEqual, 0, next_byte);

    asm.bind(end);
    asm.mov(R0, STATES);
    asm.op(AluOp::ShiftRight, R0, bits.last.trailing_zeros() as i32);
    asm.op(AluOp::And, R0, 1);
}
