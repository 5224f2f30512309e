//! The sink, the order in which hits reach it, and how the capture stands.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use crate::Error;
use crate::model::{Event, Sink, Snapshot};

/// A thread that has taken a number delivers its hit within moments, unless it was killed or
/// stopped just then.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub(crate) struct CaptureOutput<'a> {
    pub(crate) sink: &'a mut dyn Sink,
    sink_failed: bool,
    warnings_sent: HashSet<String>,

    /// Snapshots are to be sent in the order of their numbers.
    keeps_order: bool,
    /// Threads report their hits in any order; these wait for the one numbered `next_hit`.
    early: BTreeMap<u64, Snapshot>,
    next_hit: u64,
    /// The hit that was awaited at the last tick though its number had been taken, and since when.
    gap: Option<(u64, Instant)>,

    /// How many snapshots have been handed in, the early ones too.
    pub(crate) delivered: u64,
    /// The number of the snapshot with which the capture ends.
    last_hit: Option<u64>,
    /// How many snapshots end the capture.
    wanted: Option<u64>,
    /// Every thread is to be let go.
    pub(crate) is_over: bool,
    pub(crate) failure: Option<Error>,
}

impl<'a> CaptureOutput<'a> {
    /// The first snapshot is the one after `skip` hits. The capture ends when it has those
    /// `wanted`.
    pub(crate) fn new(
        sink: &'a mut dyn Sink,
        keeps_order: bool,
        skip: u64,
        wanted: Option<u64>,
    ) -> Self {
        Self {
            sink,
            sink_failed: false,
            warnings_sent: HashSet::new(),
            keeps_order,
            early: BTreeMap::new(),
            next_hit: skip.saturating_add(1),
            gap: None,
            delivered: 0,
            last_hit: wanted.map(|wanted| skip.saturating_add(wanted)),
            wanted,
            is_over: wanted == Some(0),
            failure: None,
        }
    }

    /// Sends an event, unless the sink has failed. Its failure ends the capture.
    pub(crate) fn send(&mut self, event: Event<'_>) {
        if !self.sink_failed
            && let Err(error) = self.sink.event(event)
        {
            self.sink_failed = true;
            self.fail(error);
        }
    }

    /// Keeps the first failure, for when the capture has ended.
    pub(crate) fn note_failure(&mut self, error: Error) {
        log::info!("tracing is cut short: {error}");
        if self.failure.is_none() {
            self.failure = Some(error);
        }
    }

    /// Ends the capture; the program runs on.
    pub(crate) fn fail(&mut self, error: Error) {
        self.note_failure(error);
        self.is_over = true;
    }

    /// Warns, once for each text.
    pub(crate) fn warn(&mut self, text: String) {
        if !self.warnings_sent.contains(&text) {
            self.send(Event::Warning(&text));
            self.warnings_sent.insert(text);
        }
    }

    /// Sends a snapshot, or keeps it until those before it have come.
    pub(crate) fn snapshot(&mut self, snapshot: &Snapshot) {
        if self.keeps_order && snapshot.hit > self.next_hit {
            self.early.insert(snapshot.hit, snapshot.clone());
        } else {
            self.send(Event::Snapshot(snapshot));
            if snapshot.hit == self.next_hit {
                self.next_hit += 1;
            }
        }

        self.delivered += 1;
        if self.wanted.is_some_and(|wanted| self.delivered >= wanted) {
            self.is_over = true;
        }
    }

    /// Sends the early snapshots whose turn has come. Done at a stop, this work would count against
    /// the thread that was late, and make it late again.
    pub(crate) fn send_those_due(&mut self) {
        while let Some(next) = self.early.remove(&self.next_hit) {
            self.send(Event::Snapshot(&next));
            self.next_hit += 1;
        }
    }

    /// Stops waiting for a hit that does not come, now that `numbered` hits have taken their
    /// numbers.
    pub(crate) fn close_old_gap(&mut self, numbered: u64) {
        let last_expected = numbered.min(self.last_hit.unwrap_or(u64::MAX));
        if !self.keeps_order || self.next_hit > last_expected {
            self.gap = None;
            return;
        }
        let since = match self.gap {
            Some((hit, since)) if hit == self.next_hit => since,
            _ => {
                self.gap = Some((self.next_hit, Instant::now()));
                return;
            }
        };
        if since.elapsed() < LONGEST_GAP {
            return;
        }

        log::debug!("hit {} has not come, so later ones go first", self.next_hit);
        self.next_hit += 1;
        self.send_those_due();
        if self.last_hit.is_some_and(|last| self.next_hit > last) {
            self.is_over = true;
        }
    }

    /// Sends the snapshots that still wait for one whose thread was killed.
    pub(crate) fn finish(&mut self) {
        for snapshot in std::mem::take(&mut self.early).into_values() {
            self.send(Event::Snapshot(&snapshot));
        }
    }
}
