//! What the translator needs to know about one of the program's instructions.

use iced_x86::{Code, Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::arena::Refusal;
use super::x86::Gpr;

pub(super) const MAX_LEN: usize = 15;

/// What an instruction does to the flow of control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum InstructionFlow {
    /// Nothing, and it has no other effect either.
    Nop,
    Next,
    /// It traps, so what follows may not be code.
    Trap,
    Jump,
    /// A `jcc` with this condition code.
    Cond(u8),
    /// `loop` or `jrcxz`, which only have a short form.
    ShortCond,
    /// `xbegin`, whose transaction we abort at once.
    Abort,
    Call,
    IndirectJump,
    IndirectCall,
    /// A return that pops this many more bytes.
    Ret(u16),
    Syscall,
    Undecodable,
    Refused(Refusal),
}

impl InstructionFlow {
    /// Whether the next instruction is likely to run after this one, at once or after a return.
    pub(super) fn goes_on(self) -> bool {
        use InstructionFlow::*;
        matches!(
            self,
            Nop | Next | Cond(_) | ShortCond | Call | IndirectCall | Syscall
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct DecodedInstruction {
    pub(super) pc: u64,
    /// Where a direct branch goes, or what a RIP-relative operand names.
    pub(super) target: u64,
    pub(super) flow: InstructionFlow,
    pub(super) len: u8,
    /// The offset of a RIP-relative displacement, or 0.
    pub(super) displacement: u8,
    pub(super) reads_r11: bool,
    pub(super) may_write_r11: bool,
    pub(super) may_write_memory: bool,
    pub(super) flags: FlagUse,
}

/// What an instruction makes of the arithmetic flags that it finds. Only the commonest are told
/// apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FlagUse {
    Overwritten,
    Untouched,
    MayBeRead,
}

/// Whether the flags at the start of `run` can be changed with no effect on the program.
pub(super) fn flags_are_dead(run: &[DecodedInstruction]) -> bool {
    run.iter()
        .map(|instruction| instruction.flags)
        .find(|&flags| flags != FlagUse::Untouched)
        == Some(FlagUse::Overwritten)
}

fn flags_of(mnemonic: Mnemonic) -> FlagUse {
    use Mnemonic::*;
    match mnemonic {
        Cmp | Test | Add | Sub | And | Or | Xor | Neg => FlagUse::Overwritten,
        Mov | Movzx | Movsx | Movsxd | Lea | Push | Pop | Nop | Endbr64 | Cdqe | Movaps
        | Movups | Movdqa | Movdqu | Movq | Movd | Pxor => FlagUse::Untouched,
        _ => FlagUse::MayBeRead,
    }
}

impl DecodedInstruction {
    pub(super) fn next(&self) -> u64 {
        self.pc + u64::from(self.len)
    }

    /// Decodes the next instruction. `bytes` starts with it.
    #[inline]
    pub(super) fn new(
        decoder: &mut Decoder<'_>,
        instruction: &mut Instruction,
        bytes: &[u8],
    ) -> Self {
        decoder.decode_out(instruction);
        let flow = flow_of(instruction, bytes);
        let mut decoded = Self {
            pc: instruction.ip(),
            target: instruction.near_branch_target(),
            flow,
            len: instruction.len() as u8,
            displacement: 0,
            reads_r11: false,
            may_write_r11: false,
            may_write_memory: false,
            flags: if matches!(flow, InstructionFlow::Next | InstructionFlow::Nop) {
                flags_of(instruction.mnemonic())
            } else {
                FlagUse::MayBeRead
            },
        };
        if matches!(
            flow,
            InstructionFlow::Next
                | InstructionFlow::Trap
                | InstructionFlow::IndirectJump
                | InstructionFlow::IndirectCall
        ) {
            let is_r11 = |register: Register| register.full_register() == Register::R11;
            decoded.may_write_r11 = register_operands(instruction).into_iter().any(is_r11);
            decoded.reads_r11 = decoded.may_write_r11
                || is_r11(instruction.memory_base())
                || is_r11(instruction.memory_index());
            decoded.may_write_memory = instruction.op0_kind() >= OpKind::MemorySegSI;
            if instruction.is_ip_rel_memory_operand() {
                decoded.target = instruction.ip_rel_memory_address();
                decoded.displacement = decoder
                    .get_constant_offsets(instruction)
                    .displacement_offset() as u8;
            }
        }
        decoded
    }
}

fn register_operands(instruction: &Instruction) -> [Register; 4] {
    [
        instruction.op0_register(),
        instruction.op1_register(),
        instruction.op2_register(),
        instruction.op3_register(),
    ]
}

#[inline]
fn flow_of(instruction: &Instruction, bytes: &[u8]) -> InstructionFlow {
    let len = instruction.len();
    match instruction.flow_control() {
        _ if instruction.is_invalid() => InstructionFlow::Undecodable,
        _ if uses_gs(instruction) => InstructionFlow::Refused(Refusal::UsesGs),
        FlowControl::Next => match instruction.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => InstructionFlow::Nop,
            Mnemonic::Hlt => InstructionFlow::Trap,
            _ => InstructionFlow::Next,
        },
        // Control falls through either way, so it is never taken.
        FlowControl::ConditionalBranch
            if instruction.near_branch_target() == instruction.next_ip() =>
        {
            InstructionFlow::Next
        }
        FlowControl::ConditionalBranch if instruction.is_jcc_short() => {
            InstructionFlow::Cond(bytes[len - 2] & 15)
        }
        FlowControl::ConditionalBranch if instruction.is_jcc_near() => {
            InstructionFlow::Cond(bytes[len - 5] & 15)
        }
        FlowControl::ConditionalBranch => InstructionFlow::ShortCond,
        FlowControl::Interrupt if bytes[..len].ends_with(&[0xcd, 0x80]) => {
            InstructionFlow::Refused(Refusal::FarTransfer)
        }
        FlowControl::Interrupt | FlowControl::Exception => InstructionFlow::Trap,
        // Without transactional memory `xbegin` is an invalid instruction, and must stay one.
        FlowControl::XbeginXabortXend if is_x86_feature_detected!("rtm") => InstructionFlow::Abort,
        FlowControl::XbeginXabortXend => InstructionFlow::Trap,
        _ => match instruction.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => InstructionFlow::Jump,
            Code::Call_rel32_64 => InstructionFlow::Call,
            Code::Jmp_rm64 => InstructionFlow::IndirectJump,
            Code::Call_rm64 => InstructionFlow::IndirectCall,
            Code::Retnq => InstructionFlow::Ret(0),
            Code::Retnq_imm16 => InstructionFlow::Ret(instruction.immediate16()),
            Code::Syscall => InstructionFlow::Syscall,
            Code::Vmcall | Code::Vmmcall => InstructionFlow::Trap,
            _ => InstructionFlow::Refused(Refusal::FarTransfer),
        },
    }
}

fn uses_gs(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == Register::GS
        || (instruction.op0_register() == Register::GS && instruction.mnemonic() != Mnemonic::Push)
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Rdgsbase | Mnemonic::Wrgsbase | Mnemonic::Lgs
        )
}

/// Rewrites a RIP-relative operand as `[register + 0]`, with a register that the instruction does
/// not use.
pub(super) fn rebase(bytes: &mut [u8], displacement: usize) -> Gpr {
    bytes[displacement..displacement + 4].fill(0);
    // rsi, rdi and rbp, or r14, r15 and r13 if a prefix says so: no instruction with an explicit
    // memory operand uses them implicitly, and none has more than two register operands beside it.
    let free = [6, 7, 5].into_iter().find_map(|base| {
        bytes[displacement - 1] = bytes[displacement - 1] & 0x38 | 0x80 | base;
        let instruction = Decoder::new(64, bytes, 0).decode();
        let base = instruction.memory_base().full_register();
        register_operands(&instruction)
            .iter()
            .all(|used| used.full_register() != base)
            .then(|| base.number())
    });
    free.expect("one of three registers is free") as Gpr
}
