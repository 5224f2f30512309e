//! What all the traced processes have in common: the request, its probes, and where results go.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use super::super::pages::PAGE;
use super::clock::Clock;
use super::jit_names::JitNames;
use super::plan::Plan;
use super::routines::Routines;
use super::segment::Segment;
use crate::capture::process::ModuleFinder;
use crate::capture::{Hits, Request, Site, SiteKind, Triggers};
use crate::model::{Edge, Event, ModuleId, Modules, Sink, Snapshot};
use crate::{Error, Result};

/// A site, with the index of its routine. Its own index is its probe's id.
pub(super) struct Armed {
    pub(super) site: Site,
    pub(super) routine: usize,
}

pub(super) struct Session<'a> {
    pub(super) plan: Plan,
    pub(super) clock: Clock,
    pub(super) routines: Routines,
    pub(super) finder: ModuleFinder,
    pub(super) jit_names: JitNames,
    pub(super) armed: Vec<Armed>,
    armed_in: HashMap<ModuleId, std::ops::Range<usize>>,
    /// Holds the number of hits so far.
    pub(super) hit_counter: Rc<Segment>,
    triggers: Option<&'a mut dyn Triggers>,
    pub(super) output: Output<'a>,
    /// Every edge of any thread's [`Steps`](crate::model::Steps), and the index of each.
    pub(super) edges: (Vec<Edge>, HashMap<Edge, u32>),
    /// Watched calls that never returned.
    pub(super) calls_abandoned: u64,
    /// The process that was launched or attached to.
    pub(super) root: i32,
}

/// The sink, and how the capture stands.
pub(super) struct Output<'a> {
    sink: &'a mut dyn Sink,
    sink_failed: bool,
    said: HashSet<String>,
    /// Threads report their hits in any order; these wait for the one numbered `next_hit`.
    early: BTreeMap<u64, Snapshot>,
    next_hit: u64,
    /// How many snapshots are still wanted, where the capture ends with the last.
    wanted: Option<u64>,
    /// Every thread is to be let go.
    pub(super) is_over: bool,
    pub(super) failure: Option<Error>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        request: &Request,
        triggers: Option<&'a mut dyn Triggers>,
        modules: &Modules,
        sink: &'a mut dyn Sink,
    ) -> Result<Self> {
        let (plan, clock) = (Plan::new(request)?, Clock::new());
        let selection = plan.selection(&clock);
        let wanted = plan.snap.as_ref().and_then(|snap| match snap.hits {
            Hits::First(count) if !snap.on_crash => Some(count),
            _ => None,
        });
        Ok(Self {
            routines: Routines::new(selection)?,
            finder: ModuleFinder::new(modules.clone()),
            jit_names: JitNames::new(modules.clone()),
            armed: Vec::new(),
            armed_in: HashMap::new(),
            hit_counter: Segment::new(PAGE)?,
            triggers,
            output: Output {
                sink,
                sink_failed: false,
                said: HashSet::new(),
                early: BTreeMap::new(),
                next_hit: selection.skip.saturating_add(1),
                wanted,
                is_over: wanted == Some(0),
                failure: None,
            },
            edges: Default::default(),
            calls_abandoned: 0,
            root: 0,
            plan,
            clock,
        })
    }

    /// The ids of the probes in a module.
    pub(super) fn probes_in(&mut self, module: ModuleId, file: &Path) -> std::ops::Range<usize> {
        if let Some(ids) = self.armed_in.get(&module) {
            return ids.clone();
        }
        let first = self.armed.len();
        if let Err(error) = self.arm(module, file) {
            self.output.fail(error);
        }
        self.armed_in.entry(module).or_insert(first..self.armed.len()).clone()
    }

    fn arm(&mut self, module: ModuleId, file: &Path) -> Result<()> {
        let Some(triggers) = &mut self.triggers else { return Ok(()) };
        for site in triggers.sites_in(module, file, self.output.sink)? {
            let at_entry = site.kind != SiteKind::Inside;
            if self.plan.area.watches_returns && !at_entry {
                self.output.warn(format!(
                    "{} is not a function's entry, so it has no return to wait for",
                    site.name
                ));
                continue;
            }
            let routine = self.routines.for_probe(site.condition.as_ref(), at_entry)?;
            self.armed.push(Armed { site, routine });
        }
        Ok(())
    }

    pub(super) fn program_loaded(&mut self) {
        if let Some(Err(error)) =
            self.triggers.as_mut().map(|triggers| triggers.program_loaded(self.output.sink))
        {
            self.output.fail(error);
        }
    }

    /// Numbers a hit that no probe made.
    pub(super) fn count_hit(&self) -> u64 {
        self.hit_counter.view(0).word(0).fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl Output<'_> {
    pub(super) fn send(&mut self, event: Event<'_>) {
        if !self.sink_failed
            && let Err(error) = self.sink.event(event)
        {
            self.sink_failed = true;
            self.fail(error);
        }
    }

    /// Ends the capture; the program runs on.
    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.is_over = true;
    }

    /// Warns, once for each text.
    pub(super) fn warn(&mut self, text: String) {
        if !self.said.contains(&text) {
            self.send(Event::Warning(&text));
            self.said.insert(text);
        }
    }

    /// Sends a snapshot, `in_order` after those with lower numbers.
    pub(super) fn snapshot(&mut self, snapshot: &Snapshot, in_order: bool) {
        if in_order && snapshot.hit > self.next_hit {
            self.early.insert(snapshot.hit, snapshot.clone());
        } else {
            self.send(Event::Snapshot(snapshot));
            self.next_hit += u64::from(snapshot.hit == self.next_hit);
        }
        while let Some(next) = self.early.remove(&self.next_hit) {
            self.send(Event::Snapshot(&next));
            self.next_hit += 1;
        }
        if let Some(wanted) = &mut self.wanted {
            *wanted = wanted.saturating_sub(1);
            self.is_over |= *wanted == 0;
        }
    }

    /// Sends the snapshots that still wait for one whose thread was killed.
    pub(super) fn finish(&mut self) {
        for snapshot in std::mem::take(&mut self.early).into_values() {
            self.send(Event::Snapshot(&snapshot));
        }
    }
}
