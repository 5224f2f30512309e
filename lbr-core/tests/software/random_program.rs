//! Seeded assembly programs with every kind of branch, in which every register, the flags and the
//! red zone stay live across each branch. One wrong bit sends the program down another path.

use std::fmt::Write;
use std::path::PathBuf;

use lbr_testdata::Program;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const REGISTERS: [&str; 15] = [
    "rax", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15",
];
const CONDITIONS: [&str; 16] = [
    "o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g",
];
const BLOCKS: usize = 64;
const FUNCTIONS: usize = 6;

/// How the program is linked, which decides the engine's path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    Low,
    /// Its data is too far from the code cache for 32-bit displacements.
    HighWithFarData,
    /// Its code is writable, so it is checked each time it runs.
    Writable,
}

pub const LAYOUTS: [Layout; 3] = [Layout::Low, Layout::HighWithFarData, Layout::Writable];

struct Writer {
    rng: TestRng,
    text: String,
}

impl Writer {
    fn below(&mut self, limit: usize) -> usize {
        self.rng.next_u32() as usize % limit
    }

    /// The three that the engine borrows come up more often.
    fn register(&mut self) -> &'static str {
        let any = REGISTERS[self.below(REGISTERS.len())];
        [any, any, any, "r11", "r10", "rcx"][self.below(6)]
    }

    fn line(&mut self, line: impl AsRef<str>) {
        writeln!(self.text, "{}", line.as_ref()).unwrap();
    }

    fn work(&mut self) {
        for _ in 0..=self.below(4) {
            let (a, b, cell) = (self.register(), self.register(), 8 * self.below(8));
            let condition = CONDITIONS[self.below(16)];
            let line = match self.below(12) {
                0 => format!("adc {a}, {b}"),
                1 => format!("sbb {a}, {}", self.below(1 << 30)),
                2 => format!("cmov{condition} {a}, [rip+cells+{cell}]; add {a}, {b}"),
                3 => format!("xadd [rip+cells+{cell}], {a}"),
                4 => format!("adc qword ptr [rip+cells+{cell}], {}", self.below(1 << 30)),
                5 => format!("lea {a}, [{a}+{b}*2+{cell}]"),
                6 => format!("xchg {a}, [rsp-{}]", 64 + cell),
                7 => format!("bswap {a}; nop dword ptr [rax]"),
                8 => format!("movq xmm1, {a}; paddq xmm1, [rip+cells]; movq {b}, xmm1"),
                9 => format!("je 1f; .byte 0xf0; 1: add [rip+cells+{cell}], {a}"),
                10 => format!(
                    "set{condition} byte ptr [rip+cells+{cell}]; adc {a}, [rip+cells+{cell}]"
                ),
                _ => format!("cmp {a}, {b}"),
            };
            self.line(line);
        }
    }

    fn transfer(&mut self) {
        let (a, block, function) = (self.register(), self.below(BLOCKS), self.below(FUNCTIONS));
        let condition = CONDITIONS[self.below(16)];
        let short = ["loop", "loope", "loopne", "jrcxz", "jecxz"][self.below(5)];
        let line = match self.below(19) {
            0..=3 => format!("j{condition} block{block}"),
            4 => format!("j{condition} 1f; jmp block{block}; 1:"),
            5 => format!("movzx ecx, cl; {short} 1f; jmp 2f; 1: jmp block{block}; 2:"),
            6 => {
                format!("mov ecx, 3; 1: adc rax, rcx; loop 1b; jz 1f; 1: loop 1f; 1: mov rcx, {a}")
            }
            7 => format!("j{condition} 1f; lea {a}, [rip+block{block}]; jmp {a}; 1:"),
            8 => "movzx r11d, r11b; lea r9, [rip+table]; notrack jmp [r9+r11*8]".to_owned(),
            9 => format!("j{condition} 1f; bnd jmp [rip+table+{}]; 1:", 8 * block),
            10 => format!("call function{function}"),
            11 => format!("lea {a}, [rip+function{function}]; call {a}"),
            12 => format!("lea {a}, [rip+function{function}]; push {a}; call [rsp]; pop {a}"),
            13 => format!("call [rip+functions+{}]", 8 * function),
            14 => format!("push {a}; push {a}; call pops_two"),
            15 => format!(
                "j{condition} 1f; lea {a}, [rip+block{block}]; push {a}; rep ret; 1: jmp 1f; 1: call 1f; 1: pop {a}"
            ),
            16 => "lea rsi, [rip+cells]; lea rdi, [rsi+21]; mov ecx, 3; rep movsb; call checkpoint"
                .to_owned(),
            // The flags that `syscall` leaves in r11 show whether the program is being stepped.
            17 => "mov eax, 102; syscall; mov r11, rcx".to_owned(),
            _ => "call checkpoint".to_owned(),
        };
        self.line(line);
    }
}

/// With no argument it runs 1,500 blocks. Each argument adds `blocks_per_argument`, and with two or
/// more, a timer interrupts it 2,000 times a second.
fn source(seed: u8, layout: Layout, blocks_per_argument: u32) -> String {
    let mut out = Writer {
        rng: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
        text: String::new(),
    };
    out.line(".intel_syntax noprefix; .globl _start");
    out.line(if layout == Layout::Writable {
        ".section .code, \"awx\""
    } else {
        ".text"
    });
    out.line(format!(
        "_start: mov rbx, [rsp]; dec rbx; cmp rbx, 2; sbb rdx, rdx; not rdx; and edx, 500
         mov [rip+timer+8], rdx; mov [rip+timer+24], rdx
         xor eax, eax; test rbx, rbx; setnz al; imul rax, {blocks_per_argument}; add rax, 1500; shl rax, 4; mov [rip+fuel], rax
         lea rax, [rip+handler]; mov [rip+action], rax; lea rax, [rip+restorer]; mov [rip+action+16], rax
         mov qword ptr [rip+action+8], 0x0c000000
         lea rax, [rip+signal_stack]; mov [rip+stack], rax; mov qword ptr [rip+stack+16], 32768
         mov eax, 131; lea rdi, [rip+stack]; xor esi, esi; syscall
         mov eax, 13; mov edi, 14; lea rsi, [rip+action]; xor edx, edx; mov r10d, 8; syscall
         mov eax, 38; xor edi, edi; lea rsi, [rip+timer]; syscall
         lea rsp, [rip+stack_top]"
    ));
    for index in 0..256 {
        out.line(format!(
            "lea rax, [rip+block{}]; mov [rip+table+{}], rax",
            index % BLOCKS,
            8 * index
        ));
    }
    for index in 0..FUNCTIONS {
        out.line(format!(
            "lea rax, [rip+function{index}]; mov [rip+functions+{}], rax",
            8 * index
        ));
    }
    for register in REGISTERS {
        let value = out.rng.next_u64();
        out.line(format!("movabs {register}, {value}"));
    }
    out.line("cmp rax, rbx");
    for block in 0..BLOCKS {
        out.line(format!(
            "block{block}: xchg rcx, [rip+fuel]; lea rcx, [rcx-16]; jrcxz 8f; xchg rcx, [rip+fuel]"
        ));
        // Every 16 blocks it goes somewhere new, so that it cannot stay in one cycle.
        out.line(
            "push rcx; movzx ecx, byte ptr [rip+fuel]; jrcxz 7f; pop rcx; jmp 9f; 8: jmp finish",
        );
        out.line("7: movzx ecx, byte ptr [rip+fuel+1]; lea rbx, [rip+table]; mov rbx, [rbx+rcx*8]; pop rcx; jmp rbx; 9:");
        out.work();
        out.transfer();
        out.work();
        out.transfer();
    }
    out.line("jmp block0");
    for function in 0..FUNCTIONS {
        out.line(format!("function{function}:"));
        out.work();
        let (next, condition) = (function + 1, CONDITIONS[out.below(16)]);
        out.line(format!("j{condition} function{next}; ret"));
    }
    out.line(format!(
        "function{FUNCTIONS}: ret; pops_two: ret 16; handler: ret; restorer:"
    ));
    // The timer stops after 2,000 signals, so that a machine too slow to keep up with it still gets
    // done.
    out.line("inc qword ptr [rip+signals]; cmp qword ptr [rip+signals], 2000; sbb rax, rax; and [rip+timer+8], rax");
    out.line(
        "and [rip+timer+24], rax; mov eax, 38; xor edi, edi; lea rsi, [rip+timer]; xor edx, edx; syscall",
    );
    out.line("mov eax, 15; syscall");
    out.line(".type checkpoint, @function; checkpoint: adc rax, rdi; ret; .size checkpoint, .-checkpoint");
    out.line(".type finish, @function; finish:");
    for register in REGISTERS {
        out.line(format!("adc rdi, {register}; rol rdi, 7"));
    }
    out.line("movabs rax, 0x9e3779b97f4a7c15; imul rdi, rax; shr rdi, 57; mov eax, 231; syscall; .size finish, .-finish");
    out.line(if layout == Layout::HighWithFarData {
        ".bss; .zero 0x60000000"
    } else {
        ".bss"
    });
    out.line(".balign 64; cells: .zero 64; fuel: .zero 8; table: .zero 2048; functions: .zero 64");
    out.line("signals: .zero 8; timer: .zero 32; action: .zero 32; stack: .zero 24; signal_stack: .zero 32768; .zero 4096; stack_top:");
    out.line(".section .note.GNU-stack, \"\", @progbits");
    out.text
}

pub fn build(seed: u8, layout: Layout, blocks_per_argument: u32) -> PathBuf {
    let name = format!("random-{seed}-{layout:?}-{blocks_per_argument}");
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join(name).with_extension("s");
    std::fs::write(&path, source(seed, layout, blocks_per_argument)).unwrap();
    let link = if layout == Layout::HighWithFarData {
        "-static-pie"
    } else {
        "-static"
    };
    Program::new(path).flags(["-g0", "-nostdlib", link]).build()
}
