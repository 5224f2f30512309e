//! From good runs and bad ones to the branch that decided.
//!
//! A *way* is a branch with one of its outcomes. Every way that a bad run went and no good one did,
//! at a branch that both reached, is a *lead*. Most are harmless, since inputs differ in more than
//! one respect, and many are the failure being reported. What came after a lead tells them apart.
//!
//! | Modules | Job |
//! |---|---|
//! | [`run`], [`way`] | A run's counts and order, and what it did at one branch |
//! | [`evidence`], [`counterparts`] | The leads, also between two builds |
//! | [`timeline`], [`stacks`], [`callers`] | When the bad run went each, and in which calls |
//! | [`score`], [`ranking`] | Which of them began the failure |
//! | [`describe`], [`spots`], [`findings`] | The result, with names and source lines |
//! | [`fork`] | Both routes through a suspect's function, for its picture |

mod callers;
mod counterparts;
mod describe;
mod evidence;
mod findings;
mod fork;
mod ranking;
mod run;
mod score;
mod spots;
mod stacks;
mod timeline;
mod way;

use std::collections::BTreeMap;

use describe::Describer;
use evidence::{Evidence, Lead, Witness};
pub use findings::{
    CodeSpot, Consequence, Decisions, Destination, KnownOrder, RouteFork, RunDifference, RunGroup,
    Suspect, Why,
};
use ranking::Ranking;
pub use run::{ObservedRun, RunObserver};
use way::Way;

use crate::symbols::{CodeScope, Symbolizer};
use crate::{Error, ErrorKind, Result};

/// Good runs and bad ones, of one build or of two, ready to be compared.
///
/// ```no_run
/// use lbr_core::analysis::{Inquiry, RunObserver};
/// use lbr_core::format::{Input, read};
/// use lbr_core::symbols::{Search, Symbolizer};
///
/// let symbols = Symbolizer::new(Default::default(), Search::default());
/// let observe = |file: &str| -> lbr_core::Result<_> {
///     let mut observer = RunObserver::new(&symbols);
///     read(Input::open(file)?, symbols.modules(), &mut observer)?;
///     Ok([observer.finish(file)])
/// };
/// let (good, bad) = (observe("good.lbr")?, observe("bad.lbr")?);
/// println!("{}", Inquiry::new(&good, &bad, &symbols)?.why());
/// # Ok::<(), lbr_core::Error>(())
/// ```
pub struct Inquiry<'a> {
    evidence: Evidence<'a>,
    scope: CodeScope,
}

impl<'a> Inquiry<'a> {
    /// Looks for suspects in the program's own code. `symbols` are those that observed the runs.
    ///
    /// # Errors
    /// Without a run of each sort, or if one lacks some kinds of branch.
    pub fn new(
        good: &'a [ObservedRun],
        bad: &'a [ObservedRun],
        symbols: &'a Symbolizer,
    ) -> Result<Self> {
        if good.is_empty() || bad.is_empty() {
            let error = Error::new(ErrorKind::Usage, "a good run and a bad one are needed");
            return Err(error.with_remedy("give at least one of each"));
        }
        good.iter().chain(bad).try_for_each(ObservedRun::check)?;
        Ok(Self {
            evidence: Evidence::new(good, bad, symbols)?,
            scope: CodeScope::mine(symbols),
        })
    }

    /// Looks in this code instead.
    #[must_use]
    pub fn within(self, scope: CodeScope) -> Self {
        Self { scope, ..self }
    }

    /// The suspects, and how the failure went on from the first.
    pub fn why(&self) -> Why {
        let evidence = &self.evidence;
        let is_chosen = |lead: &Lead| self.scope.touches(lead.way.at);
        let (mut leads, elsewhere): (Vec<_>, _) = evidence.leads().into_iter().partition(is_chosen);
        let exact = evidence
            .witnesses()
            .all(|witness| witness.run.profile.is_exact());

        let edits: Vec<_> = evidence.few_edits().into_iter().filter(is_chosen).collect();
        let mut verdict = RunDifference::Parted;
        if leads.is_empty() {
            // Samples leave out most ways.
            if exact {
                leads = evidence.omissions().into_iter().filter(is_chosen).collect();
            }
            verdict = if leads.is_empty() {
                self.likeness()
            } else {
                RunDifference::LeftOut
            };
        }

        let mut ranking = Ranking::new(evidence, leads);
        if verdict == RunDifference::Parted {
            ranking.lead_with(edits);
        }
        let describer = Describer::new(evidence, &ranking, &self.scope);
        Why {
            verdict,
            exact,
            order: ranking.run.order,
            good: group_of(&evidence.good),
            bad: group_of(&evidence.bad),
            suspects: describer.suspects(),
            aftermath: describer.aftermath(),
            end: describer.end(),
            elsewhere: self.by_module(&elsewhere),
        }
    }

    /// How alike runs are that went the same ways.
    fn likeness(&self) -> RunDifference {
        let (good, bad) = (&self.evidence.good[0], &self.evidence.bad[0]);
        let mut verdict = RunDifference::Unrelated;
        for (edge, _) in bad.run.profile.edges() {
            let way = Way::of(edge);
            if !good.went(way) || !self.scope.touches(edge.from) {
                continue;
            }
            if self
                .evidence
                .witnesses()
                .any(|other| other.counts(way) != bad.counts(way))
            {
                return RunDifference::CountsDiffer;
            }
            verdict = RunDifference::Same;
        }
        verdict
    }

    fn by_module(&self, leads: &[Lead]) -> Vec<(String, usize)> {
        let mut counts = BTreeMap::new();
        for lead in leads {
            let module = self.evidence.symbols.modules().get(lead.way.at.module);
            *counts.entry(module.name().into_owned()).or_default() += 1;
        }
        counts.into_iter().collect()
    }

    /// The routes through the function of one of the [`why`](Self::why)'s suspects.
    ///
    /// # Errors
    /// If its blocks cannot be told, as from a recording that was cut short.
    pub fn fork_at(&self, suspect: &Suspect) -> Result<RouteFork> {
        fork::at(&self.evidence, suspect)
    }
}

fn group_of(witnesses: &[Witness<'_>]) -> RunGroup {
    let (mut names, mut endings) = (Vec::new(), Vec::new());
    for Witness { run, .. } in witnesses {
        if !names.contains(&run.name) {
            names.push(run.name.clone());
        }
        endings.extend(
            run.ending
                .clone()
                .filter(|ending| !endings.contains(ending)),
        );
    }
    RunGroup {
        runs: witnesses.len(),
        names,
        endings,
    }
}
