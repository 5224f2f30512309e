//! Where the branches of one build are in another.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::way::{Turn, Way};
use crate::Result;
use crate::analysis::diff::{CodeMatcher, DiffSide, MatchKey, relative};
use crate::analysis::profile::Profile;
use crate::analysis::{Analysis, Comparison, Graph, HotFunction, Instruction, LinkKind, Pair};
use crate::model::{BranchKind, ModuleId, ModuleKind, Place};
use crate::symbols::Symbolizer;

/// From the places of *our* run to those of *theirs*.
#[derive(Default)]
pub(super) struct Counterparts {
    /// Our modules that they lack, if they have others instead.
    rebuilt: BTreeSet<ModuleId>,
    places: HashMap<Place, Place>,
    /// Conditionals that their compiler wrote the other way round.
    turned_round: HashSet<Place>,
    /// Instructions of functions that both ran, for which none of theirs was found.
    unmatched: HashSet<Place>,
    /// Conditionals whose line is new, or has been edited.
    edited: BTreeSet<Place>,
    /// All our conditionals in functions that both ran.
    conditionals: Vec<Place>,
}

/// What a way of ours is to them.
pub(super) enum Counterpart {
    Is(Way),
    /// It is in code that they never ran, or that they do not have.
    Absent,
    Unknown,
}

impl Counterparts {
    pub fn new(ours: &Profile, theirs: &Profile, symbols: &Symbolizer) -> Result<Self> {
        let modules = Pair {
            before: theirs,
            after: ours,
        }
        .map(files_of);
        let mut found = Self::default();
        if modules.before.is_subset(&modules.after) || modules.after.is_subset(&modules.before) {
            return Ok(found);
        }

        let rebuilt = &modules.after - &modules.before;
        let is_rebuilt = |hot: &HotFunction| rebuilt.contains(&hot.function.entry.module);
        let (before, after) = (
            Analysis::new(theirs, symbols)?,
            Analysis::new(ours, symbols)?,
        );
        Comparison::new(&before, &after, None)?.match_code(is_rebuilt, |_, matcher| {
            found.add_function(matcher);
        });
        Ok(Self { rebuilt, ..found })
    }

    pub fn is_same_build(&self) -> bool {
        self.rebuilt.is_empty()
    }

    pub fn conditionals(&self) -> &[Place] {
        &self.conditionals
    }

    /// Whether the conditional at `place` is on a line that was written since their build.
    pub fn is_edited(&self, place: Place) -> bool {
        self.edited.contains(&place)
    }

    /// Whether it is, and their build has no such conditional.
    pub fn is_added(&self, place: Place) -> bool {
        self.is_edited(place) && self.unmatched.contains(&place)
    }

    pub fn of(&self, way: Way) -> Counterpart {
        let Some(at) = self.place(way.at) else {
            let is_unknown = self.unmatched.contains(&way.at) && !self.is_added(way.at);
            return if is_unknown {
                Counterpart::Unknown
            } else {
                Counterpart::Absent
            };
        };
        let turn = match way.turn {
            Turn::To(target) if self.unmatched.contains(&target) => return Counterpart::Unknown,
            // They have no branch to a place of our build, so that counts as never taken.
            Turn::To(target) => Turn::To(self.place(target).unwrap_or(target)),
            direct => direct,
        };

        let theirs = Way { at, turn };
        let opposite = theirs
            .opposite()
            .filter(|_| self.turned_round.contains(&way.at));
        Counterpart::Is(opposite.unwrap_or(theirs))
    }

    pub fn place(&self, ours: Place) -> Option<Place> {
        if self.rebuilt.contains(&ours.module) {
            self.places.get(&ours).copied()
        } else {
            Some(ours)
        }
    }

    fn add_function(&mut self, matcher: &CodeMatcher<'_>) {
        let Pair { before, after } = matcher.graphs;
        if matcher.same_code {
            let by_offset = |own| (relative(before, own), place_of(own));
            let theirs: HashMap<_, _> = before.instructions().map(by_offset).collect();
            for ours in after.instructions() {
                let found = theirs.get(&relative(after, ours));
                self.places
                    .extend(found.map(|&theirs| (place_of(ours), theirs)));
            }
        } else {
            self.match_by_lines(matcher);
        }
        self.find_edits(matcher);
        self.places
            .insert(after.function.entry, before.function.entry);

        for ours in after.instructions() {
            if !self.places.contains_key(&place_of(ours)) {
                self.unmatched.insert(place_of(ours));
            }
            if ours.kind == Some(BranchKind::Cond) {
                self.conditionals.push(place_of(ours));
            }
        }
    }

    fn find_edits(&mut self, matcher: &CodeMatcher<'_>) {
        let theirs = matcher.graphs.before.instructions();
        let their_texts: BTreeSet<_> = theirs.filter_map(text_of).collect();
        let their_lines = by_line(matcher, DiffSide::Before);

        for ours in matcher.graphs.after.instructions() {
            let (Some(BranchKind::Cond), Some(line)) =
                (ours.kind, matcher.key(DiffSide::After, ours))
            else {
                continue;
            };
            // After an edit in place, the old text is gone.
            let is_edited = match text_of(ours) {
                Some(text) if !their_texts.is_empty() => !their_texts.contains(text),
                _ => !their_lines.contains_key(&(line, ours.kind)),
            };
            if is_edited {
                self.edited.insert(place_of(ours));
            }
        }
    }

    /// Matches the instructions of each line and kind in order, if both builds have as many.
    fn match_by_lines(&mut self, matcher: &CodeMatcher<'_>) {
        let [theirs, ours] = [DiffSide::Before, DiffSide::After].map(|side| by_line(matcher, side));
        for (key @ (_, kind), ours) in &ours {
            let is_conditional = *kind == Some(BranchKind::Cond);
            let theirs = theirs.get(key).map_or(&[][..], Vec::as_slice);
            if theirs.len() != ours.len() {
                continue;
            }

            for (&(our_block, our_place), &(their_block, their_place)) in ours.iter().zip(theirs) {
                if is_conditional {
                    let blocks = Pair {
                        before: their_block,
                        after: our_block,
                    };
                    match is_turned_round(matcher, blocks) {
                        Some(true) => _ = self.turned_round.insert(our_place),
                        Some(false) => {}
                        None => continue,
                    }
                }
                self.places.insert(our_place, their_place);
            }
        }
    }
}

/// The programs and libraries that ran.
fn files_of(profile: &Profile) -> BTreeSet<ModuleId> {
    let modules = profile.modules();
    let has_run = |&id: &ModuleId| !profile.edges_in(id, 0..u64::MAX).is_empty();
    let is_file = |&id: &ModuleId| modules.get(id).kind == ModuleKind::File;
    modules.ids().filter(has_run).filter(is_file).collect()
}

fn place_of(instruction: &Instruction) -> Place {
    instruction.location.place
}

/// Each instruction's block and place, by its line and its kind.
type LineInstructions = BTreeMap<(MatchKey, Option<BranchKind>), Vec<(usize, Place)>>;

fn by_line(matcher: &CodeMatcher<'_>, side: DiffSide) -> LineInstructions {
    let mut lines = LineInstructions::new();
    for (index, block) in matcher.graphs.get(side).blocks.iter().enumerate() {
        for own in &block.instructions {
            if let Some(key) = matcher.key(side, own) {
                lines
                    .entry((key, own.kind))
                    .or_default()
                    .push((index, place_of(own)));
            }
        }
    }
    lines
}

fn text_of(instruction: &Instruction) -> Option<&str> {
    instruction.source.as_ref()?.text.as_deref()
}

/// Whether the conditionals that end two `blocks` lead to the same lines by opposite ways, if
/// their lines tell.
fn is_turned_round(matcher: &CodeMatcher<'_>, blocks: Pair<usize>) -> Option<bool> {
    let lines_after = |side, is_taken: bool| {
        let graph: &Graph = matcher.graphs.get(side);
        let mut links = graph.links_from(blocks.get(side)).iter();
        let link = links.find(|link| (link.kind != LinkKind::FallThrough) == is_taken);
        let next = link
            .iter()
            .flat_map(|link| &graph.blocks[link.to].instructions);
        next.filter_map(|own| matcher.key(side, own))
            .collect::<BTreeSet<_>>()
    };
    let [theirs, ours] = [DiffSide::Before, DiffSide::After]
        .map(|side| [true, false].map(|is_taken| lines_after(side, is_taken)));

    let shared = |their_way: usize, our_way: usize| (&theirs[their_way] & &ours[our_way]).len();
    let (alike, crossed) = (shared(0, 0) + shared(1, 1), shared(0, 1) + shared(1, 0));
    (alike != crossed).then_some(crossed > alike)
}
