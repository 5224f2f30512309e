//! The expected results are model-labelled, from the rules in `docs/hardware-engine.md`.

use std::fs;

use super::*;
use crate::model::RemovalReason;

struct Listing {
    snapshots: Vec<Snapshot>,
    warnings: Vec<String>,
    modules: Modules,
}

impl Listing {
    fn read(text: &str) -> Self {
        let (modules, mut snapshots, mut warnings) = (Modules::default(), Vec::new(), Vec::new());
        let mut sink = |event: Event<'_>| {
            match event {
                Event::Snapshot(snapshot) => snapshots.push(snapshot.clone()),
                Event::Warning(warning) => warnings.push(warning.to_owned()),
                _ => {}
            }
            Ok(())
        };
        let mut reader = ListingReader::new(&modules);
        text.lines()
            .for_each(|line| reader.line(line, &mut sink).unwrap());
        reader.finish(&mut sink).unwrap();
        Self {
            snapshots,
            warnings,
            modules,
        }
    }

    fn emulated(name: &str) -> Self {
        Self::read(
            &fs::read_to_string(
                lbr_testdata::repository().join(format!("testdata/listings/{name}.txt")),
            )
            .unwrap(),
        )
    }

    fn branches(&self) -> Vec<String> {
        let name = |address: Address| match self.modules.symbol_at(address.place) {
            Some(symbol) => format!("{}+{}", symbol.name, address.place.offset.0 - symbol.start),
            None => format!("{:#x}", u64::from(address)),
        };
        self.snapshots[0]
            .branches
            .iter()
            .map(|branch| format!("{} {}", name(branch.from), name(branch.to)))
            .collect()
    }

    /// The raw positions that went as capture noise, a folded thunk counting with its branch.
    fn noise(&self) -> Vec<usize> {
        let removed = self.snapshots[0].removed.iter().rev();
        removed
            .filter(|entry| entry.reason == RemovalReason::Capture)
            .map(|entry| entry.index)
            .collect()
    }
}

#[test]
fn emulated_listings_are_cut_at_their_anchor() {
    const ENTRY: &str = "x64_sys_call+5132 __x64_sys_getpgid+0";
    // The newest branch that is kept, and the raw position of the oldest noise.
    let cases = [
        ("skylake-6.12-breakpoint", ENTRY, None),
        ("sapphirerapids-6.12-breakpoint", ENTRY, None),
        (
            "skylake-6.1-breakpoint",
            "x64_sys_call+2655 __x64_sys_getpgid+0",
            None,
        ),
        ("skylake-6.12-fentry", ENTRY, Some(16)),
        ("sapphirerapids-6.12-fentry", ENTRY, Some(13)),
        (
            "skylake-6.1-fentry",
            "x64_sys_call+2655 __x64_sys_getpgid+0",
            Some(20),
        ),
        ("skylake-6.12-kprobe", ENTRY, Some(27)),
        ("sapphirerapids-6.12-kprobe", ENTRY, Some(24)),
        (
            "skylake-6.12-fexit",
            "__x64_sys_getpgid+19 bpf_trampoline_6442467733+49",
            Some(31),
        ),
        (
            "sapphirerapids-6.12-fexit",
            "__x64_sys_getpgid+19 bpf_trampoline_6442467733+49",
            Some(31),
        ),
        (
            "skylake-6.1-fexit",
            "__x64_sys_getpgid+15 bpf_trampoline_6442490988+46",
            Some(19),
        ),
        (
            "skylake-6.12-kretprobe",
            "__x64_sys_getpgid+19 arch_rethook_trampoline+0",
            Some(28),
        ),
        (
            "sapphirerapids-6.12-kretprobe",
            "__x64_sys_getpgid+19 arch_rethook_trampoline+0",
            Some(25),
        ),
        (
            "skylake-6.12-tracepoint",
            "syscall_exit_to_user_mode_prepare+92 syscall_exit_to_user_mode_prepare+220",
            Some(14),
        ),
        (
            "sapphirerapids-6.12-tracepoint",
            "syscall_exit_to_user_mode_prepare+92 syscall_exit_to_user_mode_prepare+220",
            Some(11),
        ),
        (
            "skylake-6.1-tracepoint",
            "syscall_exit_to_user_mode_prepare+99 syscall_exit_to_user_mode_prepare+252",
            Some(19),
        ),
    ];
    for (name, newest, oldest_noise) in cases {
        let listing = Listing::emulated(name);
        assert_eq!(listing.branches().last().unwrap(), newest, "{name}");
        assert_eq!(listing.noise().last().copied(), oldest_noise, "{name}");
        let snapshot = &listing.snapshots[0];
        assert_eq!(
            snapshot.branches.len() + snapshot.removed.len(),
            32,
            "{name}"
        );
        assert_eq!(listing.warnings, [""; 0], "{name}");
    }
}

#[test]
fn a_return_probe_leaves_just_the_route_of_its_function() {
    let route = Listing::emulated("sapphirerapids-6.12-fexit").branches();
    assert_eq!(route[0], "__x64_sys_getpgid+12 do_getpgid+0");
    assert!(
        route.contains(&"__rcu_read_lock+32 do_getpgid+14".to_owned()),
        "a shared helper stays: {route:#?}"
    );
    assert!(
        route.contains(&"pid_vnr+76 do_getpgid+48".to_owned()),
        "a thunk is folded: {route:#?}"
    );
    assert_eq!(route.len(), 11);
}

#[test]
fn a_listing_that_is_all_noise_says_so() {
    for name in [
        "zen4-6.12-breakpoint",
        "zen4-6.12-fentry",
        "skylake-6.1-kprobe",
        "skylake-6.1-kretprobe",
    ] {
        let listing = Listing::emulated(name);
        assert_eq!(listing.branches(), [""; 0], "{name}");
        assert!(listing.warnings[0].contains("overwrote"), "{name}");
    }
}

fn numbered(lines: &[&str]) -> String {
    lines
        .iter()
        .enumerate()
        .map(|(id, line)| format!("ID: {id} from {}\n", line.replace(' ', " to ")))
        .collect()
}

const HISTORY: [&str; 3] = ["caller+40 f+0", "caller+9 caller+30", "main+7 caller+0"];

#[test]
fn any_amount_of_noise_gives_the_same_result() {
    for length in [0, 2, 7, 14] {
        let mut lines = vec!["bpf_prog_0123456789abcdef+20 bpf_prog_0123456789abcdef+8"; length];
        if length > 0 {
            lines[length - 1] = "f+4 bpf_trampoline_1+0";
        }
        lines.extend(HISTORY);
        let listing = Listing::read(&numbered(&lines));
        assert!(
            listing.branches().iter().rev().eq(HISTORY),
            "{length}: {:?}",
            listing.branches()
        );
        assert_eq!(listing.noise().len(), length);
    }
}

#[test]
fn an_interrupt_during_capture_is_noise() {
    let noise = [
        "bpf_trampoline_1+62 bpf_prog_1+0",
        "native_irq_return_iret+0 bpf_trampoline_1+20",
        "tick+30 native_irq_return_iret+0",
        "asm_sysvec_timer+9 tick+0",
        "bpf_trampoline_1+20 asm_sysvec_timer+0",
        "f+4 bpf_trampoline_1+0",
    ];
    let listing = Listing::read(&numbered(&[&noise[..], &HISTORY].concat()));
    assert!(
        listing.branches().iter().rev().eq(HISTORY),
        "{:?}",
        listing.branches()
    );
}

#[test]
fn under_a_filter_the_callees_of_the_function_stay() {
    let calls = [
        "bpf_trampoline_1+95 bpf_prog_1+0",
        "__bpf_prog_enter_recur+12 __rcu_read_lock+0",
        "bpf_trampoline_1+78 __bpf_prog_enter_recur+0",
        "g+50 __rcu_read_unlock+0",
        "f+12 g+0",
    ];
    assert_eq!(
        Listing::read(&numbered(&calls)).branches(),
        ["f+12 g+0", "g+50 __rcu_read_unlock+0"]
    );
    let returns = [
        "__bpf_prog_enter_recur+74 bpf_trampoline_1+83",
        "__rcu_read_lock+32 __bpf_prog_enter_recur+17",
        "f+19 bpf_trampoline_1+49",
        "__rcu_read_lock+32 f+14",
    ];
    assert_eq!(
        Listing::read(&numbered(&returns)).branches(),
        ["__rcu_read_lock+32 f+14", "f+19 bpf_trampoline_1+49"]
    );
}

#[test]
fn under_a_filter_the_marks_of_an_earlier_hit_enclose_its_helpers() {
    let conditionals = [
        "caller+9 caller+30",
        "f+20 f+40",
        "migrate_enable+9 migrate_enable+30",
        "bpf_prog_1_lbr+900 bpf_prog_1_lbr+904",
        "strscpy+9 strscpy+30",
        "bpf_prog_1_lbr+120 bpf_prog_1_lbr+104",
        "migrate_disable+27 migrate_disable+44",
        "strscpy+9 strscpy+30",
    ];
    assert_eq!(
        Listing::read(&numbered(&conditionals)).branches(),
        ["strscpy+9 strscpy+30", "f+20 f+40", "caller+9 caller+30"]
    );
}

#[test]
fn numbering_splits_snapshots_and_shows_missing_lines() {
    let listing = Listing::read(
        "[#03] ffffffff81000010 a+0x10 (a.c:1) -> ffffffff81000100 b+0x0 (b.c:2)\n\
         \x20     . inlined (a.h:3)\n\
         [#01] 0xffffffff81000108:b+8 -> 0xffffffffc0001000\n\
         12:00:00.1 -> 12:00:00.2 TID/PID 1/1\n\
         [#01] a+0x10 -> b+0x0\n\
         [#00] b+0x10 -> \n",
    );
    assert_eq!(listing.branches(), ["a+16 b+0", "b+8 0xffffffffc0001000"]);
    assert!(listing.snapshots[0].branches[1].gap_before);
    assert_eq!(listing.snapshots.len(), 2);
    assert!(listing.warnings[0].contains("snapshot 2 has an entry that is cut short"));
}

mod shared {
    use super::*;

    fn public(name: &str) -> Listing {
        Listing::read(
            &fs::read_to_string(lbr_testdata::shared(&format!("listings/{name}.txt"))).unwrap(),
        )
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn the_mailing_list_example_shows_five_trips_and_the_return() {
        let listing = public("lkml-2021-fexit");
        assert_eq!(listing.noise(), (0..10).collect::<Vec<_>>());
        assert_eq!(
            listing.branches()[..5],
            ["bpf_fexit_loop_test1+20 bpf_fexit_loop_test1+13"; 5]
        );
        assert_eq!(listing.snapshots[0].branches[5].kind, BranchKind::Ret);
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn retsnoops_example_loses_its_trampoline_and_ends_with_the_return() {
        let listing = public("retsnoop-readme-lbr");
        assert_eq!(listing.noise(), [4]);
        assert_eq!(
            listing.branches()[3],
            "array_map_alloc_check+116 __kretprobe_trampoline+0"
        );
        assert_eq!(listing.snapshots[0].branches[3].kind, BranchKind::Ret);
    }
}
