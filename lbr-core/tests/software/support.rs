use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;

use lbr_core::engine;
use lbr_core::engine::trigger::TriggerSet;
use lbr_core::engine::{Hits, Mode, Record, Request, Snap, Target};
use lbr_core::model::{Branch, Counts, Edge, Engine, Event, Modules, Order, Sink, Snapshot};
use lbr_core::symbols::{Search, Symbolizer};

use crate::reference::Taken;

/// Gives every program that this thread starts the same addresses.
pub fn without_aslr() {
    // SAFETY: it only sets a flag of the calling thread.
    let previous = unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as u64) };
    assert_ne!(previous, -1);
}

pub fn taken(branches: &[Branch]) -> Vec<Taken> {
    branches
        .iter()
        .map(|branch| (branch.from.into(), branch.to.into(), branch.kind))
        .collect()
}

/// Fails with the first difference, not with two lists of thousands.
pub fn assert_same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T], what: &str) {
    let same = found
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    let rest = |list: &[T]| {
        format!(
            "{:x?}",
            &list[same.saturating_sub(2)..list.len().min(same + 2)]
        )
    };
    assert!(
        found == expected,
        "{what}: they part at {same}:\n   found {}\nexpected {}",
        rest(found),
        rest(expected)
    );
}

pub fn request(program: &Path, args: &[&str], mode: Mode) -> Request {
    let words = [program.into()]
        .into_iter()
        .chain(args.iter().map(OsString::from))
        .collect();
    let mut request = Request::new(Target::Command(words), mode);
    request.engine = Some(Engine::Software);
    request
}

pub fn every_hit(depth: usize) -> Snap {
    let mut snap = Snap::default();
    (snap.depth, snap.hits) = (Some(depth), Hits::All);
    snap
}

pub fn record(steps: bool) -> Mode {
    let mut record = Record::default();
    record.steps = steps;
    Mode::Record(record)
}

pub fn ordered(branches: u64) -> Mode {
    let mut record = Record::default();
    record.ordered_branches = branches;
    Mode::Record(record)
}

#[derive(Default)]
pub struct Events {
    pub snapshots: Vec<Snapshot>,
    pub counts: Vec<Counts>,
    pub orders: Vec<Order>,
    pub steps: Vec<Edge>,
    pub notes: Vec<String>,
}

impl Sink for Events {
    fn event(&mut self, event: Event<'_>) -> lbr_core::Result<()> {
        match event {
            Event::Snapshot(snapshot) => self.snapshots.push(snapshot.clone()),
            Event::Counts(counts) => self.counts.push(counts.clone()),
            Event::Order(order) => self.orders.push(order.clone()),
            Event::Steps(steps) => self
                .steps
                .extend(steps.taken.iter().map(|&id| steps.edges[id as usize])),
            Event::Note(text) | Event::Warning(text) => self.notes.push(text.to_owned()),
            other => panic!("unexpected {other:?}"),
        }
        Ok(())
    }
}

pub struct Traced {
    pub events: Events,
    pub status: ExitStatus,
    pub symbols: Symbolizer,
}

pub fn trace(request: &Request, on: &[&str], condition: Option<&str>) -> Traced {
    let modules = Modules::default();
    let symbols = Symbolizer::new(modules.clone(), Search::default());
    let mut events = Events::default();
    let places = on.iter().map(|place| place.parse().unwrap()).collect();
    let mut triggers = (!on.is_empty()).then(|| {
        TriggerSet::new(
            places,
            condition.map(|text| text.parse().unwrap()),
            request,
            &symbols,
        )
        .unwrap()
    });
    let outcome = engine::run(
        request,
        triggers.as_mut().map(|triggers| triggers as _),
        &modules,
        &mut events,
    );
    drop(triggers);
    Traced {
        status: outcome.unwrap().wait().unwrap().unwrap(),
        events,
        symbols,
    }
}
