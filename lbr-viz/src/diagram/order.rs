//! Decides which way is down, so that the layout engine is given no cycle to break badly.

use std::collections::BTreeMap;

use super::Diagram;

/// An order of the cards in which each region's are together, its header first, and most arrows go
/// forward.
#[derive(Debug)]
pub(super) struct CardOrder {
    /// Each card's position.
    pub rank: Vec<usize>,
    /// Pairs of a header and a card in its region to which no arrow leads from it.
    pub unreached: Vec<(usize, usize)>,
}

/// What a region holds directly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RegionMember {
    Card(usize),
    Region(usize),
}

impl CardOrder {
    pub fn of(diagram: &Diagram) -> Self {
        let mut order = Self {
            rank: vec![0; diagram.cards.len()],
            unreached: Vec::new(),
        };
        order.number(diagram, None, &mut 0);
        order
    }

    /// Gives ranks from `next` on to the cards in `level`, which is a region or the whole diagram.
    fn number(&mut self, diagram: &Diagram, level: Option<usize>, next: &mut usize) {
        for member in self.members_top_down(diagram, level) {
            match member {
                RegionMember::Region(region) => self.number(diagram, Some(region), next),
                RegionMember::Card(card) => {
                    self.rank[card] = *next;
                    *next += 1;
                }
            }
        }
    }

    /// The reverse postorder of a depth-first search, with the header first. It also notes the
    /// cards that the header does not reach.
    fn members_top_down(&mut self, diagram: &Diagram, level: Option<usize>) -> Vec<RegionMember> {
        // A member is taken out when the search comes to it.
        let mut unvisited = successors(diagram, level);
        let header = level.map(|region| diagram.regions[region].header);

        let mut finished = Vec::new();
        for card in header.into_iter().chain(0..diagram.cards.len()) {
            let member = member_holding(diagram, level, card);
            let Some(root) = member.and_then(|member| unvisited.remove_entry(&member)) else {
                continue;
            };
            if let Some(header) = header
                && header != card
            {
                self.unreached.push((header, card));
            }

            let mut stack = vec![root];
            while let Some((member, pending)) = stack.last_mut() {
                if let Some(successor) = pending.pop() {
                    stack.extend(unvisited.remove_entry(&successor));
                } else {
                    finished.push(*member);
                    stack.pop();
                }
            }
        }

        finished.reverse();
        finished.sort_by_key(|&member| Some(member) != header.map(RegionMember::Card));
        finished
    }
}

/// Where the arrows from each member of `level` lead. The heaviest is last, and so is followed
/// first, so that it is never the one to point up.
fn successors(
    diagram: &Diagram,
    level: Option<usize>,
) -> BTreeMap<RegionMember, Vec<RegionMember>> {
    let member_of = |card| member_holding(diagram, level, card);
    let mut successors: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for member in (0..diagram.cards.len()).filter_map(member_of) {
        successors.entry(member).or_default();
    }

    let mut lightest_first: Vec<_> = diagram.arrows.iter().collect();
    lightest_first.sort_by(|a, b| a.weight.total_cmp(&b.weight));
    for arrow in lightest_first {
        if let (Some(from), Some(to)) = (member_of(arrow.from), member_of(arrow.to)) {
            successors.entry(from).or_default().push(to);
        }
    }
    successors
}

/// The member of `level` that is or holds `card`.
fn member_holding(diagram: &Diagram, level: Option<usize>, card: usize) -> Option<RegionMember> {
    if diagram.cards[card].region == level {
        return Some(RegionMember::Card(card));
    }
    diagram
        .regions_of(card)
        .find(|&region| diagram.regions[region].parent == level)
        .map(RegionMember::Region)
}
