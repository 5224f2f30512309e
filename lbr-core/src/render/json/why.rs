//! The JSON of `lbr why`.

use serde::{Serialize, Serializer};

use super::SCHEMA;
use crate::analysis::{Consequence, Decisions, KnownOrder, RunDifference, RunGroup, Suspect, Why};
use crate::symbols::Location;

#[derive(Serialize)]
struct WhyObject<'a> {
    schema: u32,
    verdict: &'static str,
    exact: bool,
    order: &'static str,
    good: RunGroupObject<'a>,
    bad: RunGroupObject<'a>,
    suspects: Vec<SuspectObject<'a>>,
    aftermath: Vec<ConsequenceObject<'a>>,
    end: Option<&'a Location>,
}

impl Serialize for Why {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = WhyObject {
            schema: SCHEMA,
            verdict: match self.verdict {
                RunDifference::Parted => "parted",
                RunDifference::LeftOut => "left-out",
                RunDifference::CountsDiffer => "counts-differ",
                RunDifference::Same => "same",
                RunDifference::Unrelated => "unrelated",
            },
            exact: self.exact,
            order: match self.order {
                KnownOrder::Complete => "complete",
                KnownOrder::Partial => "partial",
                KnownOrder::Unknown => "unknown",
            },
            good: RunGroupObject::new(&self.good),
            bad: RunGroupObject::new(&self.bad),
            suspects: self.suspects.iter().map(SuspectObject::new).collect(),
            aftermath: self.aftermath.iter().map(ConsequenceObject::new).collect(),
            end: self.end.as_ref().map(|end| &end.location),
        };
        object.serialize(serializer)
    }
}

#[derive(Serialize)]
struct RunGroupObject<'a> {
    runs: usize,
    names: &'a [String],
    endings: &'a [String],
}

impl<'a> RunGroupObject<'a> {
    fn new(
        RunGroup {
            runs,
            names,
            endings,
        }: &'a RunGroup,
    ) -> Self {
        Self {
            runs: *runs,
            names,
            endings,
        }
    }
}

#[derive(Serialize)]
struct SuspectObject<'a> {
    at: &'a Location,
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    text: Option<&'a str>,
    holds: Option<bool>,
    good: DecisionsObject,
    bad: DecisionsObject,
    leads_to: &'a Location,
    stack: &'a [Location],
    later: bool,
    edited: bool,
}

impl<'a> SuspectObject<'a> {
    fn new(suspect: &'a Suspect) -> Self {
        let at = &suspect.at;
        Self {
            at: &at.location,
            function: at.function.as_deref(),
            file: at.source.as_ref().map(|source| &*source.file),
            line: at.source.as_ref().map(|source| source.line),
            text: at.text(),
            holds: suspect.bad_way.holds,
            good: DecisionsObject::new(suspect.good),
            bad: DecisionsObject::new(suspect.bad),
            leads_to: &suspect.bad_way.next.location,
            stack: &suspect.stack,
            later: suspect.is_later,
            edited: suspect.is_edited,
        }
    }
}

#[derive(Serialize)]
struct DecisionsObject {
    taken: u64,
    not_taken: u64,
    runs: usize,
}

impl DecisionsObject {
    fn new(
        Decisions {
            taken,
            not_taken,
            runs,
        }: Decisions,
    ) -> Self {
        Self {
            taken,
            not_taken,
            runs,
        }
    }
}

#[derive(Serialize)]
struct ConsequenceObject<'a> {
    kind: &'static str,
    at: &'a Location,
    leads_to: &'a Location,
}

impl<'a> ConsequenceObject<'a> {
    fn new(step: &'a Consequence) -> Self {
        let (kind, at, leads_to) = match step {
            Consequence::Turns(at, way) => ("branch", at, &way.next.location),
            Consequence::Calls(at, callee) => ("call", at, callee),
        };
        Self {
            kind,
            at: &at.location,
            leads_to,
        }
    }
}
