//! A report for people to read.

use std::cmp::Reverse;
use std::fmt;

use foldhash::HashMap;

use super::{EdgeRow, Report};
use crate::analysis::profile::{EdgeTotals, Measured};
use crate::base::{counted, percent, safe, thousands};
use crate::model::{BranchKind, Edge, Place};
use crate::render::text::{Colour, Style, Table};
use crate::symbols::{abbreviate, with_inlined};

const TARGETS_SHOWN: usize = 4;

type Cell = (String, Option<Colour>);

impl Report<'_> {
    /// The branches that `Display` shows.
    pub const DEFAULT_ROWS: usize = 20;

    /// Tables of at most `top` rows, safe to send to a terminal.
    pub fn to_text(&self, style: Style, top: usize) -> String {
        // Unless more is asked for, the lesser tables are shorter, so that the report fits a
        // screen.
        let lesser = |default: usize| {
            if top > Self::DEFAULT_ROWS {
                top
            } else {
                default.min(top)
            }
        };
        let sections = [
            ("Functions", self.function_table(style, lesser(10))),
            (
                "Branches",
                self.edge_table(self.edges.iter().collect(), style, top),
            ),
            (
                "Mispredicted branches",
                self.edge_table(self.mispredicted(), style, lesser(5)),
            ),
            ("Indirect branches", self.indirect_table(style, lesser(5))),
        ];
        let mut text = self.heading(style);
        for (title, (table, shown, all)) in sections.into_iter().filter(|(_, (_, _, all))| *all > 0)
        {
            let more = if shown < all {
                format!("   top {shown} of {}", thousands(all as u64))
            } else {
                String::new()
            };
            text += &format!(
                "\n{}{}\n{table}",
                style.paint(Colour::Bold, title),
                style.paint(Colour::Dim, &more)
            );
        }
        text
    }

    fn heading(&self, style: Style) -> String {
        let profile = self.profile;
        let branches = counted(self.taken, "taken branch", "taken branches");
        let mut lines = vec![match profile.samples() {
            0 if profile.is_exact() => {
                format!("{}: {branches}", style.paint(Colour::Bold, "Exact counts"))
            }
            0 if profile.entries() > 0 => {
                format!("{}: {branches}", style.paint(Colour::Bold, "Sampled"))
            }
            0 => "No branches were recorded.".into(),
            samples => {
                format!(
                    "{}: {branches} in {}",
                    style.paint(Colour::Bold, "Sampled"),
                    counted(samples, "stack", "stacks")
                )
            }
        }];
        let mut add = |label: &str, parts: Vec<String>| {
            lines.extend(
                (!parts.is_empty()).then(|| format!("{label}: {}", safe(&parts.join(", ")))),
            );
        };
        add(
            "Events",
            profile
                .events()
                .iter()
                .map(|(name, &samples)| format!("{name} ({})", thousands(samples)))
                .collect(),
        );
        add(
            "Removed",
            profile
                .removed()
                .iter()
                .map(|(reason, &count)| format!("{} {reason}", thousands(count)))
                .collect(),
        );
        add(
            "Filtered",
            profile
                .is_filtered()
                .then(|| "only some kinds of branch were recorded".into())
                .into_iter()
                .collect(),
        );
        let lost = (profile.lost() > 0).then(|| counted(profile.lost(), "stack", "stacks"));
        add("Lost while recording", lost.into_iter().collect());
        let core = profile
            .cycles_core()
            .map(|core| format!("of {core} only; --event picks another kind of core"));
        add("Cycles", core.into_iter().collect());
        lines.iter().map(|line| format!("{line}\n")).collect()
    }

    /// Like the other tables, with how many rows it shows and how many there are.
    fn function_table(&self, style: Style, top: usize) -> (Table, usize, usize) {
        let columns = [
            ">share",
            ">branches",
            ">calls",
            ">mispredicted",
            ">cycles",
            "function",
            "source",
            "module",
        ];
        let mut table = Table::new(columns, style);
        for row in self.functions.iter().take(top) {
            let function = row.function.as_ref();
            let entry = function.map(|function| self.symbols.locate(function.entry));
            let source = entry.and_then(|entry| {
                entry
                    .inlined
                    .last()
                    .map_or(entry.source(), |call| call.call_source())
            });
            table.row([
                self.share(row.totals.count),
                plain(thousands(row.totals.count)),
                plain(function.map(|_| thousands(row.calls)).unwrap_or_default()),
                mispredict_rate(row.totals.mispredicts),
                plain(
                    row.totals
                        .cycles
                        .map(|cycles| thousands(cycles.sum))
                        .unwrap_or_default(),
                ),
                plain(function.map_or("[no symbol]".into(), |function| {
                    abbreviate(&function.name, 56)
                })),
                dim(source.unwrap_or_default()),
                dim(self.symbols.modules().get(row.module).name()),
            ]);
        }
        (table, top, self.functions.len())
    }

    fn edge_table(&self, rows: Vec<&EdgeRow>, style: Style, top: usize) -> (Table, usize, usize) {
        let columns = [
            ">share",
            ">count",
            "kind",
            ">taken",
            ">mispredicted",
            ">cycles",
            "from",
            "",
            "",
            "to",
            "",
        ];
        let mut table = Table::new(columns, style);
        for &row @ EdgeRow { edge, totals } in rows.iter().take(top) {
            let can_vary = matches!(edge.kind, BranchKind::Cond | BranchKind::Unknown)
                || is_indirect(edge.kind);
            let taken = self
                .executed(row)
                .filter(|_| can_vary)
                .map(|executed| ratio(totals.count, executed));
            let ([from, from_source], [to, to_source]) = (self.end(edge.from), self.end(edge.to));
            table.row([
                self.share(totals.count),
                plain(thousands(totals.count)),
                plain(if edge.kind == BranchKind::Unknown {
                    ""
                } else {
                    edge.kind.name()
                }),
                plain(taken.unwrap_or_default()),
                mispredict_rate(totals.mispredicts),
                plain(
                    totals
                        .cycles
                        .map(|cycles| format!("{:.1}", cycles.mean()))
                        .unwrap_or_default(),
                ),
                from,
                from_source,
                dim("->"),
                to,
                to_source,
            ]);
        }
        (table, top, rows.len())
    }

    fn mispredicted(&self) -> Vec<&EdgeRow> {
        let times = |row: &&EdgeRow| {
            row.totals
                .mispredicts
                .map_or(0, |mispredicts| mispredicts.sum)
        };
        let mut rows: Vec<_> = self.edges.iter().filter(|row| times(row) > 0).collect();
        rows.sort_by_key(|row| Reverse(times(row)));
        rows
    }

    fn indirect_table(&self, style: Style, top: usize) -> (Table, usize, usize) {
        let (mut sites, mut index_of) = (
            Vec::<(EdgeTotals, Vec<&EdgeRow>)>::new(),
            HashMap::default(),
        );
        for row in self.edges.iter().filter(|row| is_indirect(row.edge.kind)) {
            let index = *index_of.entry(row.edge.from).or_insert(sites.len());
            sites.resize_with(sites.len().max(index + 1), Default::default);
            sites[index].0 += row.totals;
            sites[index].1.push(row);
        }
        let busiest = sites
            .iter()
            .map(|(totals, _)| totals.count)
            .max()
            .unwrap_or(0);
        // One target, as in a PLT, says nothing new, and the loader's few would crowd out the
        // program's.
        sites.retain(|(totals, targets)| {
            targets.len() > 1 && (top > Self::DEFAULT_ROWS || totals.count >= busiest / 100)
        });
        sites.sort_by_key(|(totals, _)| Reverse(totals.count));

        let mut table = Table::new(
            [
                ">count",
                "kind",
                ">mispredicted",
                "from",
                "",
                ">share",
                "target",
                "",
            ],
            style,
        );
        for (totals, targets) in sites.iter().take(top) {
            let Edge { from, kind, .. } = targets[0].edge;
            let [from, source] = self.end(from);
            let mut site = [
                plain(thousands(totals.count)),
                plain(kind.name()),
                mispredict_rate(totals.mispredicts),
                from,
                source,
            ];
            let (shown, rest) = targets.split_at(targets.len().min(if top == usize::MAX {
                top
            } else {
                TARGETS_SHOWN
            }));
            for target in shown {
                let share = plain(ratio(target.totals.count, totals.count));
                table.row(
                    std::mem::take(&mut site)
                        .into_iter()
                        .chain([share])
                        .chain(self.end(target.edge.to)),
                );
            }
            if !rest.is_empty() {
                let share = ratio(
                    rest.iter()
                        .fold(0, |sum, target| target.totals.count.saturating_add(sum)),
                    totals.count,
                );
                table.row(site.into_iter().chain([
                    plain(share),
                    dim(format!("{} more", thousands(rest.len() as u64))),
                ]));
            }
        }
        (table, top, sites.len())
    }

    fn share(&self, count: u64) -> Cell {
        plain(ratio(count, self.taken))
    }

    fn end(&self, place: Place) -> [Cell; 2] {
        let location = self.symbols.locate(place);
        [
            plain(with_inlined(&location)),
            dim(location.source().unwrap_or_default()),
        ]
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(Style::Plain, Self::DEFAULT_ROWS))
    }
}

fn is_indirect(kind: BranchKind) -> bool {
    matches!(kind, BranchKind::IndirectCall | BranchKind::IndirectJump)
}

fn ratio(part: u64, whole: u64) -> String {
    percent((part as f64 / whole.max(1) as f64).min(1.0))
}

fn mispredict_rate(mispredicts: Option<Measured>) -> Cell {
    let rate = mispredicts.map(Measured::mean);
    (
        rate.map(percent).unwrap_or_default(),
        rate.filter(|&rate| rate >= 0.1).map(|_| Colour::Red),
    )
}

fn plain(text: impl Into<String>) -> Cell {
    (text.into(), None)
}

fn dim(text: impl Into<String>) -> Cell {
    (text.into(), Some(Colour::Dim))
}
