//! Runs random structured programs, which know their own trip counts, through the counter.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};

use super::*;
use crate::model::{Counts, ModuleId, Modules};
use crate::symbols::Search;

type Histograms = BTreeMap<(u64, u64), u64>;

/// Each takes 64 bytes before its body and 64 after.
#[derive(Debug, Clone)]
enum Statement {
    If(Vec<Statement>),
    DoWhile(Vec<Statement>),
    /// Entered by a jump to its test at the bottom, into which the body falls.
    Rotated(Vec<Statement>),
    Recurse,
    Signal,
}

fn size(body: &[Statement]) -> u64 {
    let inner = |statement: &Statement| match statement {
        Statement::If(body) | Statement::DoWhile(body) | Statement::Rotated(body) => size(body),
        Statement::Recurse | Statement::Signal => 0,
    };
    body.iter().map(|statement| 128 + inner(statement)).sum()
}

struct Machine<'a> {
    program: &'a [Statement],
    rng: TestRng,
    edges: Vec<Edge>,
    taken: Vec<u32>,
    expected: Histograms,
}

const ENTRY: u64 = 0x1000;

impl Machine<'_> {
    fn branch(&mut self, from: u64, to: u64, kind: BranchKind) {
        let edge = Edge::new(
            Place::new(ModuleId::UNMAPPED, from),
            Place::new(ModuleId::UNMAPPED, to),
            kind,
        );
        let id = self
            .edges
            .iter()
            .position(|known| *known == edge)
            .unwrap_or(self.edges.len());
        self.edges.extend((id == self.edges.len()).then_some(edge));
        self.taken.push(id as u32);
    }

    fn call(&mut self, from: u64, kind: BranchKind, back: u64, depth: u32) {
        self.branch(from, ENTRY, kind);
        self.run(self.program, ENTRY, depth);
        self.branch(ENTRY + size(self.program), back, BranchKind::Ret);
    }

    fn run(&mut self, body: &[Statement], mut at: u64, depth: u32) {
        for statement in body {
            let end = at + size(std::slice::from_ref(statement));
            let (top, bottom, trips) = (at + 32, end - 32, 1 + self.rng.next_u64() % 4);
            let mut header = None;
            match statement {
                Statement::If(_) if trips > 2 => self.branch(at + 8, bottom, BranchKind::Cond),
                Statement::If(body) => self.run(body, at + 64, depth),
                Statement::DoWhile(body) => {
                    self.run(body, at + 64, depth);
                    for _ in 1..trips {
                        self.branch(bottom, top, BranchKind::Cond);
                        self.run(body, at + 64, depth);
                    }
                    header = Some(top);
                }
                Statement::Rotated(body) => {
                    self.branch(at + 8, bottom, BranchKind::Jump);
                    for _ in 1..trips {
                        self.branch(bottom + 8, top, BranchKind::Cond);
                        self.run(body, at + 64, depth);
                    }
                    header = Some(bottom);
                }
                _ if depth == 2 || self.taken.len() > 2000 => {}
                Statement::Recurse => self.call(top, BranchKind::Call, top + 5, depth + 1),
                Statement::Signal => {
                    self.call(top, BranchKind::Signal, 0x100, depth + 1);
                    self.branch(0x107, top, BranchKind::Signal);
                }
            }
            if let Some(header) = header.filter(|_| trips > 1) {
                *self.expected.entry((header, trips)).or_default() += 1;
            }
            at = end;
        }
    }
}

fn programs() -> impl Strategy<Value = Vec<Statement>> {
    let leaf = prop_oneof![
        Just(Statement::Recurse),
        Just(Statement::Signal),
        Just(Statement::DoWhile(Vec::new()))
    ];
    let statement = leaf.prop_recursive(3, 12, 3, |inner| {
        let body = || prop::collection::vec(inner.clone(), 0..3);
        prop_oneof![
            body().prop_map(Statement::If),
            body().prop_map(Statement::DoWhile),
            body().prop_map(Statement::Rotated)
        ]
    });
    prop::collection::vec(statement, 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn two_threads_in_small_batches_give_the_true_trips(
        program in programs(),
        batch in 1..40usize,
        rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        let mut machine =
            Machine { program: &program, rng, edges: Vec::new(), taken: Vec::new(), expected: Histograms::new() };
        let threads = [1, 2].map(|tid| {
            machine.call(0x10, BranchKind::Call, 0x15, 0);
            (ThreadId { pid: 1, tid }, std::mem::take(&mut machine.taken))
        });

        let mut found = Histograms::new();
        let mut sink = |event: Event<'_>| {
            if let Event::Trips(trips) = event {
                for &(count, times) in &trips.histogram {
                    *found.entry((trips.header.offset.0, count)).or_default() += times;
                }
            }
            Ok(())
        };
        let mut counter = TripCounter::new(&mut sink, Symbolizer::new(Modules::default(), Search::default()));
        let mut known = 0;
        for round in 0..threads[0].1.len().max(threads[1].1.len()) {
            for (thread, taken) in &threads {
                let Some(taken) = taken.chunks(batch).nth(round) else { continue };
                known = taken.iter().fold(known, |known, &id| known.max(id as usize + 1));
                counter.event(Event::Steps(Steps::new(*thread, &machine.edges[..known], taken))).unwrap();
            }
        }
        for (thread, _) in threads {
            counter.event(Event::Counts(&Counts { thread, ..Counts::default() })).unwrap();
        }
        prop_assert_eq!(found, machine.expected);
    }
}
