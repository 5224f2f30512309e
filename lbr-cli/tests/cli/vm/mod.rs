//! The hardware engine, under real Linux on emulated CPUs. A boot is slow, so each runs many cases.
//!
//! `LBR_VM_CASES=kernel,crash` runs only the cases whose names hold one of those words.
//! `LBR_VM_BINARY` names another lbr for the guests, where an optimised one is much quicker.
//!
//! A case that fails is not run again, unless its snapshots show a disturbance that explains what
//! is wrong with them: see [`evidence`].
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod chaos;
mod evidence;
mod guest;
mod json;
mod kernel;
mod machine;
mod questions;
mod record;
mod retry;
mod user;
mod values;

use guest::{Case, Guest};

const HASWELL: Guest = Guest {
    cpu: "haswell",
    kernel: "6.12",
};
const SKYLAKE: Guest = Guest {
    cpu: "skylake",
    kernel: "6.12",
};
const SAPPHIRE_RAPIDS: Guest = Guest {
    cpu: "sapphirerapids",
    kernel: "6.12",
};
const ZEN4: Guest = Guest {
    cpu: "zen4",
    kernel: "6.12",
};

fn essentials(guest: Guest) -> Vec<Case> {
    vec![
        machine::doctor(guest),
        user::threads(guest),
        kernel::best_way(guest),
    ]
}

/// Includes the essentials, so that `.ci/run --full` need not run those apart.
fn everything(guest: Guest) -> Vec<Case> {
    let groups = [
        machine::cases(guest),
        user::cases(guest),
        kernel::cases(guest),
        questions::cases(guest),
        values::cases(),
        record::cases(),
    ];
    groups.into_iter().flatten().collect()
}

/// The cases that take longest or are most like others. Only `slow` runs them.
const LEFT_TO_SLOW: [&str; 12] = [
    "self-test",
    "overrun",
    "kernel filters",
    "kernel system-call tracepoint",
    "kernel kprobe",
    "kernel kretprobe",
    "kernel int",
    "failing open by kprobe",
    "crash, null",
    "crash, smash",
    "crash, overflow",
    "record, a process and the system",
];

fn run_on_skylake(groups: impl IntoIterator<Item = Vec<Case>>) {
    let cases = groups.into_iter().flatten();
    SKYLAKE.run(
        cases
            .filter(|case| !LEFT_TO_SLOW.contains(&&*case.name))
            .collect(),
    );
}

// These are two, so that each core has a guest.
#[test]
#[ignore = "needs the VM"]
fn skylake_with_processes() {
    run_on_skylake([
        machine::cases(SKYLAKE),
        user::cases(SKYLAKE),
        values::essentials(),
    ]);
}

#[test]
#[ignore = "needs the VM"]
fn skylake_with_the_kernel_and_returns() {
    run_on_skylake([
        kernel::cases(SKYLAKE),
        questions::cases(SKYLAKE),
        record::cases(),
    ]);
}

#[test]
#[ignore = "needs the VM"]
fn the_other_cpus() {
    for guest in [HASWELL.on_linux_6_1(), SAPPHIRE_RAPIDS, ZEN4] {
        guest.run(essentials(guest));
    }
}

mod slow {
    use super::*;

    macro_rules! everything_on {
        ($($name:ident: $guest:expr,)*) => {$(
            #[test]
            #[ignore = "needs the VM"]
            fn $name() {
                $guest.run(everything($guest));
            }
        )*};
    }

    everything_on! {
        skylake: SKYLAKE,
        haswell: HASWELL,
        haswell_on_linux_6_1: HASWELL.on_linux_6_1(),
        skylake_on_linux_6_1: SKYLAKE.on_linux_6_1(),
        sapphire_rapids: SAPPHIRE_RAPIDS,
        sapphire_rapids_on_linux_6_1: SAPPHIRE_RAPIDS.on_linux_6_1(),
        zen4: ZEN4,
    }

    #[test]
    #[ignore = "needs the VM"]
    fn zen4_on_linux_6_1() {
        ZEN4.on_linux_6_1().run(
            [vec![machine::too_old_for_snapshots()], record::cases()]
                .into_iter()
                .flatten()
                .collect(),
        );
    }

    #[test]
    #[ignore = "needs the VM"]
    fn chaos() {
        chaos::run_on(SKYLAKE);
    }

    #[test]
    #[ignore = "needs the VM"]
    fn the_first_hit_never_races_the_setup() {
        SKYLAKE.run(vec![user::tight_loop(200)]);
    }
}
