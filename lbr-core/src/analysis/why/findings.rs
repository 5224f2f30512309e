//! What `why` has found: plain data.

use std::sync::Arc;

use crate::analysis::{GraphDiff, SourceLine};
use crate::model::Place;
use crate::symbols::Location;

/// Where bad runs parted from good ones. It prints as the text of `lbr why`, and serialises as its
/// JSON.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Why {
    /// How the runs differ in the chosen code.
    pub verdict: RunDifference,
    /// Whether every branch was counted. Otherwise a way may only have escaped the samples.
    pub exact: bool,
    /// What is known of the bad run's order.
    pub order: KnownOrder,
    /// The runs that worked.
    pub good: RunGroup,
    /// Those that did not.
    pub bad: RunGroup,
    /// Likeliest first, and at most one for each source line.
    pub suspects: Vec<Suspect>,
    /// What the first suspect's thread went on to do that no good run did, oldest first.
    pub aftermath: Vec<Consequence>,
    /// The last line of the chosen code that this thread had not left when it ended.
    pub end: Option<CodeSpot>,
    /// Outside the chosen code, each module in which the runs parted, and at how many branches.
    pub elsewhere: Vec<(String, usize)>,
}

/// How runs differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunDifference {
    /// Bad runs went a way that good ones did not, or went less often.
    Parted,
    /// They did not, but they left out a way that good ones went.
    LeftOut,
    /// Both went the same ways, some more often.
    CountsDiffer,
    /// Both took the same branches equally often.
    Same,
    /// They have none of the chosen code in common.
    Unrelated,
}

/// How much a recording tells of when its branches were taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum KnownOrder {
    /// The first and last time of each, and the calls around it.
    Complete,
    /// The same, but only for the run's beginning.
    Partial,
    /// Nothing.
    Unknown,
}

/// The good runs, or the bad ones.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RunGroup {
    /// How many there are.
    pub runs: usize,
    /// Their names, each once.
    pub names: Vec<String>,
    /// How they ended, each way once.
    pub endings: Vec<String>,
}

/// A branch that may have decided.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Suspect {
    /// The branch, under the one of its inlined frames that a person would name.
    pub at: CodeSpot,
    /// The frames that were inlined into that one, outermost first.
    pub inside: Vec<CodeSpot>,
    /// What the good runs did there.
    pub good: Decisions,
    /// What the bad ones did.
    pub bad: Decisions,
    /// Whether the bad way is to take the branch, and not to fall through.
    pub bad_way_is_taken: bool,
    /// For an indirect branch, the bad way's target.
    pub target: Option<Place>,
    /// Where the bad way leads.
    pub bad_way: Destination,
    /// Where the other way leads; for an indirect branch, the commonest other.
    pub good_way: Option<Destination>,
    /// The branch, and then the calls that first led to it, as far out as they are known.
    pub stack: Vec<Location>,
    /// The chosen code's frames in those calls, inlined ones too, innermost first.
    pub callers: Vec<CodeSpot>,
    /// It came after the first suspect, in the same thread.
    pub is_later: bool,
    /// Its line differs between the good runs' build and the bad runs'.
    pub is_edited: bool,
}

/// What runs did at a branch. An indirect one counts as taken when it went to the bad way's target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decisions {
    /// How often it was taken, in all the runs together.
    pub taken: u64,
    /// How often it was not.
    pub not_taken: u64,
    /// How many of the runs went the bad way.
    pub runs: usize,
}

/// Where one way of a branch leads.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Destination {
    /// The first code on it that is of another line.
    pub next: CodeSpot,
    /// Whether the source's condition holds on this way, where that can be told.
    pub holds: Option<bool>,
}

/// An instruction, as one of the functions that were inlined into each other there sees it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct CodeSpot {
    /// The instruction.
    pub location: Location,
    /// That function.
    pub function: Option<Arc<str>>,
    /// Its line.
    pub source: Option<SourceLine>,
}

/// A step on the way from a suspect to the exit.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Consequence {
    /// A branch went the other way, as when an error is handed up.
    Turns(CodeSpot, Destination),
    /// A call was made, of this function.
    Calls(CodeSpot, Location),
}

/// The routes of a good run and a bad one through a suspect's function.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RouteFork {
    /// The bad run's graph, with the good run's counts as those before.
    pub routes: GraphDiff,
    /// The block that ends with the suspect.
    pub block: usize,
    /// The link that is its bad way, unless that leaves the function.
    pub link: Option<usize>,
    /// The suspect.
    pub suspect: Suspect,
}

impl CodeSpot {
    /// `parse.c:12`, or without debug information `parse+0x1c`. Not escaped.
    pub fn position(&self) -> String {
        match &self.source {
            Some(source) => source.label(),
            None => self.location.label(),
        }
    }

    /// What its line says, if that is known.
    pub fn text(&self) -> Option<&str> {
        self.source.as_ref()?.text.as_deref()
    }
}

impl Suspect {
    /// How often `runs` went the bad way, and how often another.
    pub fn by_way(&self, runs: Decisions) -> (u64, u64) {
        if self.bad_way_is_taken {
            (runs.taken, runs.not_taken)
        } else {
            (runs.not_taken, runs.taken)
        }
    }
}
