//! Decides which way is down, so that the layout engine is given no cycle to break badly.

use std::collections::BTreeMap;

use super::Diagram;

/// An order of the cards in which each region's are together, its header first, and most arrows go
/// forward.
#[derive(Debug)]
pub(super) struct Order {
    /// Each card's position.
    pub rank: Vec<usize>,
    /// Pairs of a header and a card in its region to which no arrow leads from it.
    pub unreached: Vec<(usize, usize)>,
}

/// What a region holds directly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Card(usize),
    Region(usize),
}

impl Order {
    pub fn of(diagram: &Diagram) -> Self {
        let mut order = Self {
            rank: vec![0; diagram.cards.len()],
            unreached: Vec::new(),
        };
        order.number(diagram, None, &mut 0);
        order
    }

    fn number(&mut self, diagram: &Diagram, level: Option<usize>, next: &mut usize) {
        let item_of = |card| item_at(diagram, level, card);
        let mut successors: BTreeMap<Item, Vec<Item>> = (0..diagram.cards.len())
            .filter_map(item_of)
            .map(|item| (item, Vec::new()))
            .collect();
        let mut arrows: Vec<_> = diagram.arrows.iter().collect();
        // The heaviest is followed first, so that it is never the one to point up.
        arrows.sort_by(|a, b| a.weight.total_cmp(&b.weight));
        for (from, to) in arrows
            .iter()
            .filter_map(|arrow| item_of(arrow.from).zip(item_of(arrow.to)))
        {
            successors.entry(from).or_default().push(to);
        }

        let header = level.map(|region| diagram.regions[region].header);
        let mut finished = Vec::new();
        for card in header.into_iter().chain(0..diagram.cards.len()) {
            let Some((root, pending)) =
                item_of(card).and_then(|item| successors.remove_entry(&item))
            else {
                continue;
            };
            self.unreached.extend(
                header
                    .filter(|&header| header != card)
                    .map(|header| (header, card)),
            );
            let mut stack = vec![(root, pending)];
            while let Some((item, pending)) = stack.last_mut() {
                if let Some(successor) = pending.pop() {
                    stack.extend(successors.remove_entry(&successor));
                } else {
                    finished.push(*item);
                    stack.pop();
                }
            }
        }
        finished.reverse();
        finished.sort_by_key(|&item| Some(item) != header.map(Item::Card));
        for item in finished {
            match item {
                Item::Region(region) => self.number(diagram, Some(region), next),
                Item::Card(card) => {
                    self.rank[card] = *next;
                    *next += 1;
                }
            }
        }
    }
}

/// The item of `level` that is or holds `card`.
fn item_at(diagram: &Diagram, level: Option<usize>, card: usize) -> Option<Item> {
    if diagram.cards[card].region == level {
        return Some(Item::Card(card));
    }
    diagram
        .regions_of(card)
        .find(|&region| diagram.regions[region].parent == level)
        .map(Item::Region)
}
