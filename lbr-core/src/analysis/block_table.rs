//! A graph as text: one line for each block that ran.

use std::fmt;

use super::{Graph, LinkKind};
use crate::base::{counted, list, percent, safe, thousands};
use crate::render::text::{Colour, Style, Table};

impl Graph {
    /// The blocks that ran and where they led, as a table that is safe to send to a terminal.
    pub fn to_text(&self, style: Style) -> String {
        let mut table = Table::new([">count", "block", "source", "goes to", ""], style);
        for (index, block) in self
            .blocks
            .iter()
            .enumerate()
            .filter(|(_, block)| block.count > 0)
        {
            let mut links: Vec<_> = self
                .links_from(index)
                .iter()
                .filter(|link| link.count > 0)
                .collect();
            links.sort_by_key(|link| std::cmp::Reverse(link.count));
            let outflow =
                super::total(links.iter().map(|link| link.count).chain([block.left])) as f64;
            let ways = links.iter().map(|link| {
                let target = if link.kind == LinkKind::FallThrough {
                    "next".into()
                } else {
                    self.label(&self.blocks[link.to].start)
                };
                (target, link.count)
            });
            let ways = ways.chain((block.left > 0).then(|| ("out".into(), block.left)));
            let ways: Vec<_> = ways
                .map(|(target, count)| format!("{target} {}", percent(count as f64 / outflow)))
                .collect();
            let nest = block.in_loop.map(|nest| &self.loops[nest]);
            let indent = "│ ".repeat(nest.map_or(0, |nest| nest.totals.depth));
            table.row([
                (thousands(block.count), None),
                (format!("{indent}{}", self.label(&block.start)), None),
                (
                    block.instructions[0]
                        .source
                        .as_ref()
                        .map(|line| line.label())
                        .unwrap_or_default(),
                    Some(Colour::Dim),
                ),
                (list(&ways, 3).replace(" 100%", ""), None),
                (
                    nest.filter(|nest| nest.header == index)
                        .map(|nest| nest.totals.summary())
                        .unwrap_or_default(),
                    Some(Colour::Blue),
                ),
            ]);
        }
        let unseen = self.blocks.iter().filter(|block| block.count == 0).count() as u64;
        let what = if self.exact {
            "never ran"
        } else {
            "in no sample"
        };
        let unseen = if unseen > 0 {
            format!("\n{} {what}.\n", counted(unseen, "block", "blocks"))
        } else {
            String::new()
        };
        format!(
            "{}   {}\n\n{table}{unseen}",
            style.paint(Colour::Bold, &safe(&self.function.name)),
            safe(&self.caption())
        )
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(Style::Plain))
    }
}
