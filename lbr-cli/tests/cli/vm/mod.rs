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

#[test]
#[ignore = "needs the VM"]
fn skylake() {
    let left_to_slow = [
        "self-test",
        "go preempted at a hit",
        "kernel filters",
        "kernel system-call tracepoint",
        "failing open by kprobe",
        "record, a process and the system",
    ];
    SKYLAKE.run(
        everything(SKYLAKE)
            .into_iter()
            .filter(|case| !left_to_slow.contains(&&*case.name))
            .collect(),
    );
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
