//! What part a kernel function plays in taking a snapshot, told by its name.

use super::entry::is_kernel;
use crate::model::{Address, ModuleKind, Modules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CodeRole {
    /// The traced kernel's own code.
    Ordinary,
    /// An address in the kernel that has no name: generated code, which next to capture code is
    /// more of it.
    Unnamed,
    /// A stand-in for `ret` or for an indirect branch, against speculation.
    Thunk,
    /// Called by capture code and by ordinary code alike.
    Helper,
    /// The last instruction of an interrupt.
    InterruptReturn,
    /// A BPF program or perf's own code. It is part of the capture when it leads to the snapshot;
    /// elsewhere it may be working for another tool.
    Program,
    /// One of lbr's own programs. It has no loop, and marks its start and end so that they show
    /// under any filter.
    OwnProgram,
    /// Runs only because of a probe, and is called by other such code.
    Capture,
    /// Capture code that is entered from a function's first instructions, or returned into.
    Trampoline,
    /// Capture code that a function returns into.
    ReturnTrampoline,
    /// Capture code that a tracepoint calls.
    Dispatcher,
    /// The handler of the debug or breakpoint exception.
    Trap,
}

/// The first match counts. A `*` at either end stands for any text.
const ROLES: &[(CodeRole, &[&str])] = &[
    (
        CodeRole::Thunk,
        &[
            "__x86_indirect_*",
            "*_return_thunk",
            "srso_safe_ret",
            "srso_alias_safe_ret",
        ],
    ),
    (
        CodeRole::ReturnTrampoline,
        &[
            "*rethook_trampoline",
            "*kretprobe_trampoline",
            "return_to_handler",
        ],
    ),
    (
        CodeRole::Trampoline,
        &[
            "bpf_trampoline_*",
            "ftrace_trampoline",
            "ftrace_caller*",
            "ftrace_regs_call*",
            "kprobe_optinsn_page",
            "<bpf_tram*",
        ],
    ),
    (
        CodeRole::Dispatcher,
        &[
            "__bpf_trace_*",
            "__traceiter_*",
            "perf_trace_*",
            "perf_syscall_e*",
            "__SCT__tp_func_*",
        ],
    ),
    (CodeRole::Trap, &["asm_exc_debug", "asm_exc_int3"]),
    (
        CodeRole::Capture,
        &[
            "__bpf_prog_enter*",
            "__bpf_prog_exit*",
            "__bpf_tramp_*",
            "bpf_get_branch_snapshot",
            "*_branch_stack",
            "bpf_trace_run*",
            "trace_call_bpf",
            "perf_call_bpf_*",
            "fprobe_*",
            "kprobe_*",
            "kretprobe_*",
            "__kretprobe_*",
            "get_kprobe",
            "optimized_callback",
            "opt_pre_handler",
            "aggr_pre_handler",
            "pre_handler_kretprobe",
            "rethook_*",
            "arch_rethook_*",
            "trampoline_handler",
            "ftrace_call",
            "ftrace_ops_*",
            "arch_ftrace_ops_*",
            "exc_debug*",
            "exc_int3",
            "do_int3",
            "hw_breakpoint_exceptions_notify",
            "perf_bp_event",
        ],
    ),
    (
        CodeRole::Program,
        &[
            "bpf_prog_*",
            "bpf_get_smp_processor_id",
            "bpf_overflow_handler",
            "__perf_event_overflow",
            "intel_pmu_*",
            "__intel_pmu_*",
            "amd_pmu_*",
        ],
    ),
    (
        CodeRole::Helper,
        &[
            "migrate_disable",
            "migrate_enable",
            "__rcu_read_lock",
            "__rcu_read_unlock",
            "rcu_is_watching",
            "native_read_msr",
            "native_write_msr",
            "*native_set_debugreg",
            "preempt_count_add",
            "preempt_count_sub",
            "bpf_get_current_pid_tgid",
            "perf_swevent_*",
            "*notifier_call_chain",
            "notify_die",
            "irqentry_nmi_exit",
            "ct_nmi_exit",
            "paranoid_exit",
            "restore_regs_and_return_to_kernel",
        ],
    ),
    (
        CodeRole::InterruptReturn,
        &[
            "native_irq_return_iret",
            "native_iret",
            "early_xen_iret_patch",
        ],
    ),
];

fn role_of(name: &str) -> CodeRole {
    // The kernel calls a program `bpf_prog_TAG_NAME`, and lbr names all of its own `lbr`.
    if name.starts_with("bpf_prog_") && name.ends_with("_lbr") {
        return CodeRole::OwnProgram;
    }
    for &(role, patterns) in ROLES {
        if patterns.iter().any(|pattern| matches(pattern, name)) {
            return role;
        }
    }
    CodeRole::Ordinary
}

fn matches(pattern: &str, name: &str) -> bool {
    if let Some(end) = pattern.strip_prefix('*') {
        name.ends_with(end)
    } else if let Some(start) = pattern.strip_suffix('*') {
        name.starts_with(start)
    } else {
        name == pattern
    }
}

impl CodeRole {
    /// Whether the code runs only because of a probe.
    pub fn is_capture(self) -> bool {
        matches!(self, Self::Capture | Self::OwnProgram) || self.is_door()
    }

    /// Whether ordinary code enters capture here.
    pub fn is_door(self) -> bool {
        matches!(
            self,
            Self::Trampoline | Self::ReturnTrampoline | Self::Dispatcher | Self::Trap
        )
    }
}

/// An address, as a position in a function.
#[derive(Debug, Clone, Copy)]
pub(super) struct KernelPosition {
    pub role: CodeRole,
    /// Where the function starts, if it has a name.
    pub function: Option<u64>,
    /// The distance from there, or 0 if it has no name.
    pub offset: u64,
}

impl KernelPosition {
    pub fn of(address: Address, modules: &Modules) -> Self {
        let Some(symbol) = modules.symbol_at(address.place) else {
            let in_kernel =
                is_kernel(address) || modules.get(address.place.module).kind == ModuleKind::Kernel;
            let role = if in_kernel {
                CodeRole::Unnamed
            } else {
                CodeRole::Ordinary
            };
            return Self {
                role,
                function: None,
                offset: 0,
            };
        };

        // Clones such as `kprobe_perf_func.cold` play the part of their original.
        let role = role_of(symbol.name.split('.').next().unwrap_or_default());
        Self {
            role,
            function: Some(symbol.start),
            offset: address.place.offset.0 - symbol.start,
        }
    }
}

/// Whether a frame at the top of a kernel stack belongs to the probe that read the stack.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) fn is_probe_frame(frame: Address, modules: &Modules) -> bool {
    let role = KernelPosition::of(frame, modules).role;
    role.is_capture() || matches!(role, CodeRole::Program | CodeRole::Unnamed)
}
