//! Runs random structured programs, which know their own trip counts, through the counter.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};

use super::*;
use crate::model::{Counts, ModuleId, Modules};
use crate::symbols::Search;

type TripHistograms = BTreeMap<(u64, u64), u64>;

/// Each takes 64 bytes before its body and 64 after.
#[derive(Debug, Clone)]
enum TestStatement {
    If(Vec<TestStatement>),
    DoWhile(Vec<TestStatement>),
    /// Entered by a jump to its test at the bottom, into which the body falls.
    Rotated(Vec<TestStatement>),
    Recurse,
    Signal,
}

fn size(body: &[TestStatement]) -> u64 {
    let inner = |statement: &TestStatement| match statement {
        TestStatement::If(body) | TestStatement::DoWhile(body) | TestStatement::Rotated(body) => {
            size(body)
        }
        TestStatement::Recurse | TestStatement::Signal => 0,
    };
    body.iter().map(|statement| 128 + inner(statement)).sum()
}

struct ProgramRunner<'a> {
    program: &'a [TestStatement],
    rng: TestRng,
    edges: Vec<Edge>,
    taken: Vec<u32>,
    expected: TripHistograms,
}

const ENTRY: u64 = 0x1000;

impl ProgramRunner<'_> {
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
        if id == self.edges.len() {
            self.edges.push(edge);
        }
        self.taken.push(id as u32);
    }

    fn call(&mut self, from: u64, kind: BranchKind, back: u64, depth: u32) {
        self.branch(from, ENTRY, kind);
        self.run(self.program, ENTRY, depth);
        self.branch(ENTRY + size(self.program), back, BranchKind::Ret);
    }

    fn run(&mut self, body: &[TestStatement], mut at: u64, depth: u32) {
        for statement in body {
            let end = at + size(std::slice::from_ref(statement));
            let (top, bottom, trips) = (at + 32, end - 32, 1 + self.rng.next_u64() % 4);
            let mut header = None;
            match statement {
                TestStatement::If(_) if trips > 2 => self.branch(at + 8, bottom, BranchKind::Cond),
                TestStatement::If(body) => self.run(body, at + 64, depth),
                TestStatement::DoWhile(body) => {
                    self.run(body, at + 64, depth);
                    for _ in 1..trips {
                        self.branch(bottom, top, BranchKind::Cond);
                        self.run(body, at + 64, depth);
                    }
                    header = Some(top);
                }
                TestStatement::Rotated(body) => {
                    self.branch(at + 8, bottom, BranchKind::Jump);
                    for _ in 1..trips {
                        self.branch(bottom + 8, top, BranchKind::Cond);
                        self.run(body, at + 64, depth);
                    }
                    header = Some(bottom);
                }
                _ if depth == 2 || self.taken.len() > 2000 => {}
                TestStatement::Recurse => self.call(top, BranchKind::Call, top + 5, depth + 1),
                TestStatement::Signal => {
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

fn programs() -> impl Strategy<Value = Vec<TestStatement>> {
    let leaf = prop_oneof![
        Just(TestStatement::Recurse),
        Just(TestStatement::Signal),
        Just(TestStatement::DoWhile(Vec::new()))
    ];
    let statement = leaf.prop_recursive(3, 12, 3, |inner| {
        let body = || prop::collection::vec(inner.clone(), 0..3);
        prop_oneof![
            body().prop_map(TestStatement::If),
            body().prop_map(TestStatement::DoWhile),
            body().prop_map(TestStatement::Rotated)
        ]
    });
    prop::collection::vec(statement, 1..4)
}

/// Sends each thread's steps in turn, `batch` at a time, and gathers the trips that come out.
fn count_trips(edges: &[Edge], threads: &[(ThreadId, Vec<u32>)], batch: usize) -> TripHistograms {
    let mut found = TripHistograms::new();
    let mut sink = |event: Event<'_>| {
        if let Event::Trips(trips) = event {
            for &(count, times) in &trips.histogram {
                *found.entry((trips.header.offset.0, count)).or_default() += times;
            }
        }
        Ok(())
    };
    let symbols = Symbolizer::new(Modules::default(), Search::default());
    let mut counter = TripCounter::new(&mut sink, symbols);

    // As from the engine, an edge is not sent before it is first taken.
    let mut known = 0;
    let longest = threads.iter().map(|(_, taken)| taken.len()).max().unwrap();
    for round in 0..longest {
        for (thread, taken) in threads {
            let Some(taken) = taken.chunks(batch).nth(round) else {
                continue;
            };
            known = taken
                .iter()
                .fold(known, |known, &id| known.max(id as usize + 1));
            let steps = Steps::new(*thread, &edges[..known], taken);
            counter.event(Event::Steps(steps)).unwrap();
        }
    }

    for &(thread, _) in threads {
        let counts = Counts {
            thread,
            ..Counts::default()
        };
        counter.event(Event::Counts(&counts)).unwrap();
    }
    found
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn two_threads_in_small_batches_give_the_true_trips(
        program in programs(),
        batch in 1..40usize,
        rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        let mut runner = ProgramRunner {
            program: &program,
            rng,
            edges: Vec::new(),
            taken: Vec::new(),
            expected: TripHistograms::new(),
        };
        let threads = [1, 2].map(|tid| {
            runner.call(0x10, BranchKind::Call, 0x15, 0);
            (ThreadId { pid: 1, tid }, std::mem::take(&mut runner.taken))
        });
        prop_assert_eq!(count_trips(&runner.edges, &threads, batch), runner.expected);
    }
}
