//! Gives ranked leads their names, source lines and calls.

use std::collections::BTreeSet;

use super::evidence::{Evidence, Lead, Testimony};
use super::findings::{CodeSpot, Consequence, Decisions, Destination, Suspect};
use super::ranking::Ranking;
use super::spots::{InlineChain, SpotReader};
use super::timeline::StrangeCall;
use super::way::{Turn, Way};
use crate::model::Edge;
use crate::symbols::CodeScope;

pub(super) struct Describer<'a> {
    evidence: &'a Evidence<'a>,
    ranking: &'a Ranking<'a>,
    scope: &'a CodeScope,
    spots: SpotReader<'a>,
}

impl<'a> Describer<'a> {
    pub fn new(evidence: &'a Evidence<'a>, ranking: &'a Ranking<'a>, scope: &'a CodeScope) -> Self {
        let spots = SpotReader::new(evidence.symbols, scope);
        Self {
            evidence,
            ranking,
            scope,
            spots,
        }
    }

    pub fn suspects(&self) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        let mut lines = BTreeSet::new();
        for lead in &self.ranking.leads {
            let chain = self.spots.chain(lead.way.at);
            if lines.insert((chain.named.function.clone(), chain.named.position())) {
                suspects.push(self.suspect(lead, chain));
            }
        }
        suspects
    }

    fn suspect(&self, lead: &Lead, chain: InlineChain) -> Suspect {
        let way = lead.way;
        let bad_way_is_taken = way.turn != Turn::FallsThrough;
        let decisions = |Testimony { counts, runs }| {
            let (taken, not_taken) = match bad_way_is_taken {
                true => (counts.this_way, counts.otherwise),
                false => (counts.otherwise, counts.this_way),
            };
            Decisions {
                taken,
                not_taken,
                runs,
            }
        };

        let calls = self.ranking.calls_at(way);
        let places = [way.at]
            .into_iter()
            .chain(calls.iter().map(|call| call.from));
        let mut callers = chain.outside.clone();
        callers.extend(
            calls
                .iter()
                .flat_map(|call| self.spots.chosen_frames(call.from)),
        );

        Suspect {
            good: decisions(lead.good),
            bad: decisions(lead.bad),
            bad_way_is_taken,
            target: match way.turn {
                Turn::To(target) => Some(target),
                Turn::Taken | Turn::FallsThrough => None,
            },
            bad_way: self.destination(&chain, way),
            good_way: self
                .other_way(way)
                .map(|other| self.destination(&chain, other)),
            stack: places
                .map(|place| self.evidence.symbols.locate(place))
                .collect(),
            callers,
            is_edited: self.evidence.is_edited(way.at),
            is_later: self.ranking.is_after(way, self.ranking.leads[0].way),
            at: chain.named,
            inside: chain.inside,
        }
    }

    /// The opposite way, or the target to which good runs of this build went most.
    fn other_way(&self, way: Way) -> Option<Way> {
        way.opposite().or_else(|| {
            let alike = self
                .evidence
                .good
                .iter()
                .filter(|witness| witness.is_same_build());
            let edges = alike.flat_map(|witness| witness.run.profile.edges_from(way.at));
            let others = edges.filter(|(edge, _)| Way::of(edge) != way);
            others
                .max_by_key(|(_, totals)| totals.count)
                .map(|(edge, _)| Way::of(edge))
        })
    }

    fn destination(&self, chain: &InlineChain, way: Way) -> Destination {
        self.spots
            .destination(chain, way.turn, self.evidence.start_of(way))
    }

    /// What followed the first lead, without what happened inside the calls that it lists.
    pub fn aftermath(&self) -> Vec<Consequence> {
        let first = self.ranking.leads.first();
        let Some((timeline, index)) = first.and_then(|lead| self.ranking.timeline_of(lead.way))
        else {
            return Vec::new();
        };
        let cause = &timeline.turnings[index];

        let mut steps = Vec::new();
        for later in &timeline.turnings[index + 1..] {
            if cause.hands_up_to(later) {
                let chain = self.spots.chain(later.way.at);
                let destination = self.destination(&chain, later.way);
                steps.push((later.time, Consequence::Turns(chain.named, destination)));
            }
        }
        for &StrangeCall {
            edge: Edge { from, to, .. },
            time,
            strayed,
        } in &timeline.strange_calls
        {
            if time > cause.time && !cause.encloses(strayed) && self.scope.contains(from) {
                let callee = self.evidence.symbols.locate(to);
                steps.push((time, Consequence::Calls(self.spots.innermost(from), callee)));
            }
        }

        // At one time, a call comes before the conditionals that fall through in its function.
        steps.sort_by_key(|(time, step)| (*time, matches!(step, Consequence::Turns(..))));
        // The first call on each new way says what that way is for.
        let is_call = |(_, step): &mut (u64, Consequence)| matches!(step, Consequence::Calls(..));
        steps.dedup_by(|step, before| is_call(step) && is_call(before));
        steps.into_iter().map(|(_, step)| step).collect()
    }

    pub fn end(&self) -> Option<CodeSpot> {
        let (timeline, _) = self.ranking.timeline_of(self.ranking.leads.first()?.way)?;
        timeline
            .end
            .iter()
            .find_map(|&place| self.spots.chosen_frames(place).into_iter().next())
    }
}
