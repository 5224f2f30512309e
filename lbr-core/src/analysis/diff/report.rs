//! A [`Diff`] as text and as JSON.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Diff, LineTotals, Pair, StepChange};
use crate::analysis::loop_table::bucket_text;
use crate::analysis::{Loop, Stop};
use crate::base::{compact, percent, shorten, thousands};
use crate::render::text::{Colour, Style, Table};
use crate::symbols::abbreviate;

const DEFAULT_ROWS: usize = 10;
/// The shared steps to show on each side of a difference.
const CONTEXT: usize = 2;

type Cell = (String, Option<Colour>);

impl Pair<u64> {
    /// Its [`growth`](Self::growth) as `+12.5%`, `×40`, `new` or `gone`.
    pub fn growth_text(self, scale: f64) -> String {
        match self.growth(scale) {
            0.0 => "same".into(),
            f64::INFINITY => "new".into(),
            -1.0 => "gone".into(),
            growth @ 9.0.. => format!("×{}", compact((growth + 1.0).round() as u64)),
            growth if growth.abs() < 0.0005 => format!("{:+}", self.difference(scale).round()),
            growth => format!("{:+.1}%", growth * 100.0),
        }
    }
}

/// `a → b`, or one of them if they read the same.
fn arrow(texts: Pair<Option<String>>) -> Cell {
    match texts {
        Pair { before, after } if before == after => (after.unwrap_or_default(), Some(Colour::Dim)),
        Pair { before, after } => (
            format!(
                "{} → {}",
                before.unwrap_or("-".into()),
                after.unwrap_or("-".into())
            ),
            None,
        ),
    }
}

impl Diff {
    fn change(&self, counts: Pair<u64>) -> Cell {
        let colour = match counts.difference(self.scale) {
            0.0 => Colour::Dim,
            ..0.0 => Colour::Green,
            _ => Colour::Red,
        };
        (counts.growth_text(self.scale), Some(colour))
    }

    /// The `rows` greatest changes of each sort, as text that is safe to send to a terminal.
    pub fn to_text(&self, rows: usize, style: Style) -> String {
        let counts = |counts: Pair<u64>| arrow(counts.map(|count| Some(thousands(count))));
        let name = |name: &str| (abbreviate(name, 40).into_owned(), None);
        let how = match self.path {
            _ if self.exact => "exact counts".into(),
            Some(_) => "counts in the snapshots".into(),
            None => format!(
                "sampled; later counts are scaled by {:.3} to the same total",
                self.scale
            ),
        };
        let (before, after) = (
            thousands(self.branches.before),
            thousands(self.branches.after),
        );
        let headline = format!(
            "taken branches: {before} → {after}, {}",
            self.branches.growth_text(self.scale)
        );
        let mut text = format!("{}   {how}\n", style.paint(Colour::Bold, &headline));
        let mut section = |title: &str, table: Table, all: usize| {
            let part = if all > rows {
                format!("   {rows} of {}", thousands(all as u64))
            } else {
                String::new()
            };
            if all > 0 {
                text += &format!("\n{}{part}\n{table}", style.paint(Colour::Bold, title));
            }
        };

        if let Some(path) = self
            .path
            .as_ref()
            .filter(|path| path.iter().any(StepChange::differs))
        {
            section("Path of the first snapshots", path_table(path, style), 1);
        }
        let mut table = Table::new(
            [">change", ">taken branches", ">calls", "function", "module"],
            style,
        );
        for change in self.functions.iter().take(rows) {
            let module = (change.module.clone(), Some(Colour::Dim));
            table.row([
                self.change(change.branches),
                counts(change.branches),
                counts(change.calls),
                name(&change.function),
                module,
            ]);
        }
        section("Functions", table, self.functions.len());

        let mut table = Table::new(
            [
                ">change",
                ">ran",
                ">taken",
                ">mispredicted",
                "function",
                "at",
                "",
            ],
            style,
        );
        for line in self.lines.iter().take(rows) {
            let code = line
                .source
                .after
                .as_ref()
                .and_then(|source| source.text.as_deref())
                .unwrap_or_default();
            let ran = line.totals.map(|totals| totals.count);
            table.row([
                self.change(ran),
                counts(ran),
                arrow(line.totals.map(|totals| totals.taken_share().map(percent))),
                arrow(
                    line.totals
                        .map(|totals| totals.mispredicts.map(|missed| percent(missed.mean()))),
                ),
                name(&line.function),
                (line.position.clone(), Some(Colour::Dim)),
                (shorten(code, 50).into(), None),
            ]);
        }
        section("Lines", table, self.lines.len());

        let mut table = Table::new(
            [
                ">change",
                ">iterations",
                ">mean trips",
                ">most trips",
                ">cycles",
                "function",
                "at",
            ],
            style,
        );
        for change in self.loops.iter().take(rows) {
            let both = |text: fn(&Loop) -> Option<String>| {
                arrow(change.as_ref().map(|own| own.as_ref().and_then(text)))
            };
            let Some(own) = change.after.as_ref().or(change.before.as_ref()) else {
                continue;
            };
            let iterations = change
                .as_ref()
                .map(|own| own.as_ref().map_or(0, |own| own.iterations));
            table.row([
                self.change(iterations),
                counts(iterations),
                both(|own| Some(own.trips.mean_text())),
                both(|own| {
                    own.trips
                        .histogram
                        .last()
                        .filter(|_| own.trips.interval.is_none())
                        .map(|most| bucket_text(most.0))
                }),
                both(|own| {
                    own.cycles_per_iteration
                        .as_ref()
                        .map(|cycles| compact(cycles.median))
                }),
                name(&own.function.name),
                (own.position(), Some(Colour::Dim)),
            ]);
        }
        section("Loops", table, self.loops.len());
        if text.lines().count() == 1 {
            text + "\nNothing changed.\n"
        } else {
            text
        }
    }
}

impl StepChange {
    /// Whether the snapshots disagree on it.
    pub fn differs(&self) -> bool {
        self.times.before != self.times.after
    }
}

fn path_table(path: &[StepChange], style: Style) -> Table {
    let mut table = Table::new(["", "kind", "from", "", "to", "", ">times"], style);
    let is_shown = |index: usize| {
        path[index.saturating_sub(CONTEXT)..path.len().min(index + CONTEXT + 1)]
            .iter()
            .any(StepChange::differs)
    };
    for (index, change @ StepChange { step, times }) in path.iter().enumerate() {
        if !is_shown(index) {
            if index == 0 || is_shown(index - 1) {
                table.row([("…".into(), Some(Colour::Dim))]);
            }
            continue;
        }
        let (mark, colour) = match (times.before, times.after) {
            (0, _) => ("+", Colour::Green),
            (_, 0) => ("-", Colour::Red),
            _ if change.differs() => ("~", Colour::Yellow),
            _ => (" ", Colour::Dim),
        };
        let end = |stop: &Stop| {
            [
                shorten(&stop.location.label(), 44).into_owned(),
                stop.source
                    .as_ref()
                    .map(|line| line.label())
                    .unwrap_or_default(),
            ]
        };
        let times = match times.before.max(times.after) {
            1 => String::new(),
            _ if mark == "~" => format!("x{} → x{}", times.before, times.after),
            most => format!("x{most}"),
        };
        let cells = [mark.into(), step.branches[0].kind.to_string()]
            .into_iter()
            .chain(end(&step.from))
            .chain(end(&step.to));
        table.row(cells.chain([times]).map(|cell| (cell, Some(colour))));
    }
    table
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(DEFAULT_ROWS, Style::Plain))
    }
}

impl Serialize for Diff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Infinite growth becomes null.
        let counts = |counts: Pair<u64>| json!({"before": counts.before, "after": counts.after, "growth": counts.growth(self.scale)});
        let functions = self.functions.iter().map(|change| {
            json!({"function": *change.function, "module": change.module, "branches": counts(change.branches), "calls": counts(change.calls)})
        });
        let lines = self.lines.iter().map(|line| {
            let source = line.source.as_ref().map(Option::as_ref);
            json!({
                "function": *line.function,
                "position": line.position,
                "file": source.after.or(source.before).map(|source| &*source.file),
                "line": source.map(|source| source.map(|source| source.line)),
                "count": counts(line.totals.map(|totals| totals.count)),
                "branches": counts(line.totals.map(|totals| totals.branches)),
                "taken_share": line.totals.map(LineTotals::taken_share),
                "mispredicts": line.totals.map(|totals| totals.mispredicts.map(|missed| missed.sum)),
            })
        });
        let step = |StepChange { step, times }: &StepChange| json!({"from": step.from.location, "to": step.to.location, "kind": step.branches[0].kind.name(), "times": times});
        let object = json!({
            "schema": crate::render::json::SCHEMA,
            "exact": self.exact,
            "scale": self.scale,
            "branches": counts(self.branches),
            "functions": functions.collect::<Value>(),
            "lines": lines.collect::<Value>(),
            "loops": self.loops,
            "path": self.path.as_ref().map(|path| path.iter().map(step).collect::<Value>()),
        });
        object.serialize(serializer)
    }
}
