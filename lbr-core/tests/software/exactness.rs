use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use lbr_core::engine::Mode;
use lbr_core::model::{Address, BranchKind, KindSet, Place};
use lbr_testdata::Program;

use crate::random_program::{self, LAYOUTS};
use crate::reference::{Reference, single_step};
use crate::support::*;

/// Checks the stream, the ring and the counts against the reference, and returns that.
fn check_whole_run(program: &Path, last: &str) -> Reference {
    without_aslr();
    let what = program.display().to_string();
    let reference = single_step(Command::new(program));

    let deep = trace(
        &request(program, &[], Mode::Snap(every_hit(65536))),
        &[last],
        None,
    );
    assert_eq!(deep.status.code(), Some(reference.exit_code), "{what}");
    let [snapshot] = &deep.events.snapshots[..] else {
        panic!("{what}: {last} should be hit once")
    };
    let end = reference
        .branches
        .iter()
        .rposition(|branch| branch.1 == u64::from(snapshot.branches.last().unwrap().to))
        .unwrap()
        + 1;
    assert!(
        reference.branches.len() - end <= 1,
        "{what}: {last} should be the end"
    );
    assert_same(
        &taken(&snapshot.branches),
        &reference.branches[..end],
        &what,
    );

    let ring = trace(
        &request(program, &[], Mode::Snap(every_hit(63))),
        &[last],
        None,
    );
    assert_same(
        &taken(&ring.events.snapshots[0].branches),
        &reference.branches[end - 63..end],
        &what,
    );

    let ends = snapshot
        .branches
        .iter()
        .flat_map(|branch| [branch.from, branch.to]);
    check_counts(program, &reference, &ends.collect::<Vec<_>>(), &deep);
    reference
}

fn check_counts(program: &Path, reference: &Reference, known: &[Address], earlier: &Traced) {
    let recorded = trace(&request(program, &[], record(true)), &[], None);
    let name =
        |traced: &Traced, place: Place| traced.symbols.modules().get(place.module).path.clone();
    let base = |address: &Address| {
        (
            name(earlier, address.place),
            u64::from(*address).wrapping_sub(address.place.offset.0),
        )
    };
    let bases: BTreeMap<_, _> = known.iter().map(base).collect();
    let runtime = |place: Place| bases[&name(&recorded, place)].wrapping_add(place.offset.0);

    let steps = recorded
        .events
        .steps
        .iter()
        .map(|edge| (runtime(edge.from), runtime(edge.to), edge.kind));
    assert_same(&steps.collect::<Vec<_>>(), &reference.branches, "steps");

    // Without the steps, the engine counts in another way.
    let counted = trace(&request(program, &[], record(false)), &[], None);
    let totals = |traced: &Traced| {
        traced
            .events
            .counts
            .iter()
            .map(|counts| (counts.edges.clone(), counts.runs.clone()))
            .collect::<Vec<_>>()
    };
    assert_same(&totals(&counted), &totals(&recorded), "counters");
    let ordered = trace(&request(program, &[], ordered(1 << 30)), &[], None);
    assert_same(&totals(&ordered), &totals(&recorded), "with an order");

    let [counts] = &recorded.events.counts[..] else {
        panic!("one thread, one set of counts")
    };
    let mut expected = BTreeMap::new();
    reference
        .branches
        .iter()
        .for_each(|&branch| *expected.entry(branch).or_insert(0) += 1);
    let edges = counts
        .edges
        .iter()
        .map(|(edge, count)| ((runtime(edge.from), runtime(edge.to), edge.kind), *count));
    assert_same(
        &Vec::from_iter(BTreeMap::from_iter(edges)),
        &Vec::from_iter(expected),
        "edge counts",
    );

    let mut executed: BTreeMap<u64, u64> = reference.executed.keys().map(|&pc| (pc, 0)).collect();
    for (run, count) in &counts.runs {
        executed
            .range_mut(runtime(run.first)..=runtime(run.last))
            .for_each(|(_, total)| *total += count);
    }
    // A jump over a `lock` prefix makes two instructions of the same bytes, which runs cannot tell
    // apart.
    let is_inner = |pc: u64| {
        reference.executed.contains_key(&(pc - 1)) && reference.branches.iter().any(|b| b.1 == pc)
    };
    let wrong = executed
        .iter()
        .find(|&(&pc, &count)| count != reference.executed[&pc] && !is_inner(pc));
    assert_eq!(wrong, None, "executions of an instruction");
}

#[test]
fn a_static_program_equals_the_reference() {
    let reference = check_whole_run(
        &Program::new("engine/mixed.c").flags(["-static"]).build(),
        "_exit",
    );
    assert_eq!(reference.exit_code, 42);
    assert_eq!(
        reference
            .branches
            .iter()
            .filter(|branch| branch.2 == BranchKind::Signal)
            .count(),
        3
    );
}

#[test]
fn a_dynamic_program_equals_the_reference() {
    let reference = check_whole_run(&Program::new("engine/mixed.c").build(), "_exit");
    assert!(reference.branches.len() > 5000 && reference.exit_code == 42);
}

#[test]
fn random_programs_equal_the_reference() {
    let mut kinds = std::collections::BTreeSet::new();
    for seed in 0..12 {
        let program = random_program::build(seed, LAYOUTS[usize::from(seed) % 3], 0);
        kinds.extend(
            check_whole_run(&program, "finish")
                .branches
                .iter()
                .map(|branch| branch.2),
        );
    }
    use BranchKind::*;
    assert_eq!(
        Vec::from_iter(kinds),
        [Cond, Jump, IndirectJump, Call, IndirectCall, Ret]
    );
}

#[test]
fn a_filter_keeps_the_last_branches_of_its_kinds() {
    without_aslr();
    let program = random_program::build(1, LAYOUTS[0], 0);
    let kinds = [BranchKind::Ret, BranchKind::IndirectCall];
    let mut expected = single_step(Command::new(&program)).branches;
    expected.retain(|branch| kinds.contains(&branch.2));
    let mut request = request(&program, &[], Mode::Snap(every_hit(40)));
    request.filter = KindSet::from_iter(kinds);
    let found = taken(&trace(&request, &["finish"], None).events.snapshots[0].branches);
    assert_same(&found, &expected[expected.len() - 40..], "filtered");
}

/// A timer catches the thread at every kind of place in the translated code.
#[test]
fn signals_at_any_moment_change_nothing_else() {
    without_aslr();
    let mut signals = 0;
    for (seed, layout) in (20..).zip(LAYOUTS) {
        let program = random_program::build(seed, layout, 100_000);
        let [calm, mut interrupted] = [&["long"][..], &["long", "timer"]]
            .map(|args| trace(&request(&program, args, record(true)), &[], None));
        assert_eq!(
            calm.status,
            Command::new(&program).arg("long").status().unwrap()
        );
        assert_eq!(interrupted.status, calm.status);
        // Each signal adds its delivery, the handler's `ret`, and the return to where it struck.
        let (steps, mut kept) = (std::mem::take(&mut interrupted.events.steps), Vec::new());
        for step in steps {
            kept.push(step);
            if let [.., delivery, _, back] = kept[..]
                && (delivery.kind, back.kind, delivery.from)
                    == (BranchKind::Signal, BranchKind::Signal, back.to)
            {
                kept.truncate(kept.len() - 3);
                signals += 1;
            }
        }
        assert_same(&kept, &calm.events.steps, "steps");

        // Every other program begins with its direct branches in the stream.
        let mode = ordered(u64::from(seed % 2) * 500_000);
        let mut counted = trace(&request(&program, &["long", "timer"], mode), &[], None)
            .events
            .counts
            .remove(0)
            .edges;
        let expected = &calm.events.counts[0].edges;
        let signal_targets: Vec<_> = counted
            .iter()
            .filter(|(edge, _)| edge.kind == BranchKind::Signal)
            .map(|(edge, _)| edge.to)
            .collect();
        // What is left over is the handler's `ret`.
        counted.retain(|(edge, _)| {
            edge.kind != BranchKind::Signal
                && (expected.iter().any(|(known, _)| known == edge)
                    || !signal_targets.contains(&edge.from))
        });
        assert_same(&counted, expected, "counters");
    }
    assert!(signals > 30, "only {signals} signals arrived");
}

#[test]
fn signals_neither_add_nor_lose_a_hit() {
    without_aslr();
    for (seed, layout) in (30..).zip(LAYOUTS) {
        let program = random_program::build(seed, layout, 300_000);
        for at_return in [false, true] {
            let mut snap = every_hit(8);
            (snap.at_return, snap.hits) = (at_return, lbr_core::engine::Hits::Last(1));
            let last_hit = |args| {
                let traced = trace(
                    &request(&program, args, Mode::Snap(snap.clone())),
                    &["checkpoint"],
                    Some("arg0 & 1"),
                );
                (traced.status, traced.events.snapshots[0].hit)
            };
            assert_eq!(
                last_hit(&["long", "timer"]),
                last_hit(&["long"]),
                "{layout:?}"
            );
        }
        let ring = trace(
            &request(&program, &["long", "timer"], Mode::Snap(every_hit(8))),
            &["finish"],
            None,
        );
        assert_eq!(
            ring.status,
            Command::new(&program).arg("long").status().unwrap()
        );
    }
}
