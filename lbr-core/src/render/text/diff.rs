//! The differences between two recordings as text.

use std::fmt;

use super::loops::bucket_text;
use super::table::{TableCell, TextTable, coloured, dim, left, plain, right};
use super::{Colour, Style};
use crate::analysis::{Diff, Loop, Pair, SourceLine, StepChange};
use crate::base::{compact, percent, shorten, thousands};
use crate::symbols::abbreviate;

const DEFAULT_ROWS: usize = 10;
/// The shared steps to show on each side of a difference.
const CONTEXT: usize = 2;

const WIDEST_FUNCTION: usize = 40;
const WIDEST_LOCATION: usize = 44;
const WIDEST_CODE: usize = 50;

impl Pair<u64> {
    /// Its [`growth`](Self::growth) as `+12.5%`, `×40`, `new` or `gone`.
    pub fn growth_text(self, scale: f64) -> String {
        const TENFOLD: f64 = 9.0;
        /// Less than this would read `0.0%`, so the difference itself is shown.
        const LEAST_VISIBLE: f64 = 0.0005;

        match self.growth(scale) {
            0.0 => "same".into(),
            f64::INFINITY => "new".into(),
            -1.0 => "gone".into(),
            growth @ TENFOLD.. => format!("×{}", compact((growth + 1.0).round() as u64)),
            growth if growth.abs() < LEAST_VISIBLE => {
                format!("{:+}", self.difference(scale).round())
            }
            growth => format!("{:+.1}%", growth * 100.0),
        }
    }
}

impl Diff {
    /// The `rows` greatest changes of each sort, as text that is safe to send to a terminal.
    pub fn to_text(&self, rows: usize, style: Style) -> String {
        let mut body = String::new();
        if let Some(path) = &self.path
            && path.iter().any(StepChange::differs)
        {
            let title = style.paint(Colour::Bold, "Path of the first snapshots");
            let part = part_shown(rows, 1);
            body += &format!("\n{title}{part}\n{}", path_table(path, style));
        }

        let sections = [
            (
                "Functions",
                self.functions.len(),
                function_table(self, rows, style),
            ),
            ("Lines", self.lines.len(), line_table(self, rows, style)),
            ("Loops", self.loops.len(), loop_table(self, rows, style)),
        ];
        for (title, changes, table) in sections {
            if changes > 0 {
                let title = style.paint(Colour::Bold, title);
                body += &format!("\n{title}{}\n{table}", part_shown(rows, changes));
            }
        }

        if body.is_empty() {
            body += "\nNothing changed.\n";
        }
        heading(self, style) + &body
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(DEFAULT_ROWS, Style::Plain))
    }
}

fn heading(diff: &Diff, style: Style) -> String {
    let Pair { before, after } = diff.branches.map(thousands);
    let growth = diff.branches.growth_text(diff.scale);
    let headline = format!("taken branches: {before} → {after}, {growth}");

    let how = if diff.exact {
        "exact counts".into()
    } else if diff.path.is_some() {
        "counts in the snapshots".into()
    } else {
        format!(
            "sampled; later counts are scaled by {:.3} to the same total",
            diff.scale
        )
    };
    format!("{}   {how}\n", style.paint(Colour::Bold, &headline))
}

fn part_shown(rows: usize, all: usize) -> String {
    if all > rows {
        format!("   {rows} of {}", thousands(all as u64))
    } else {
        String::new()
    }
}

fn function_table(diff: &Diff, rows: usize, style: Style) -> TextTable {
    let columns = [
        right("change"),
        right("taken branches"),
        right("calls"),
        left("function"),
        left("module"),
    ];
    let mut table = TextTable::new(columns, style);
    for change in diff.functions.iter().take(rows) {
        table.row([
            growth(change.branches, diff.scale),
            both_counts(change.branches),
            both_counts(change.calls),
            plain(abbreviate(&change.function, WIDEST_FUNCTION)),
            dim(&change.module),
        ]);
    }
    table
}

fn line_table(diff: &Diff, rows: usize, style: Style) -> TextTable {
    let columns = [
        right("change"),
        right("ran"),
        right("taken"),
        right("mispredicted"),
        left("function"),
        left("at"),
        left(""),
    ];
    let mut table = TextTable::new(columns, style);
    for line in diff.lines.iter().take(rows) {
        let ran = line.totals.map(|totals| totals.count);
        let code = line
            .source
            .after
            .as_ref()
            .and_then(|source| source.text.as_deref());
        table.row([
            growth(ran, diff.scale),
            both_counts(ran),
            both(
                line.totals
                    .map(|totals| Some(percent(totals.taken_share()?))),
            ),
            both(
                line.totals
                    .map(|totals| Some(percent(totals.mispredicts?.mean()))),
            ),
            plain(abbreviate(&line.function, WIDEST_FUNCTION)),
            dim(&line.position),
            plain(shorten(code.unwrap_or_default(), WIDEST_CODE)),
        ]);
    }
    table
}

fn loop_table(diff: &Diff, rows: usize, style: Style) -> TextTable {
    let columns = [
        right("change"),
        right("iterations"),
        right("mean trips"),
        right("most trips"),
        right("cycles"),
        left("function"),
        left("at"),
    ];
    let mut table = TextTable::new(columns, style);
    for change in diff.loops.iter().take(rows) {
        let loops = change.as_ref().map(Option::as_ref);
        let Some(latest) = loops.after.or(loops.before) else {
            continue;
        };
        let cycles = loops.map(|own| own?.cycles_per_iteration.as_ref());
        table.row([
            growth(change.iterations(), diff.scale),
            both_counts(change.iterations()),
            both(loops.map(|own| Some(own?.trips.mean_text()))),
            both(loops.map(|own| most_trips(own?))),
            both(cycles.map(|cycles| Some(compact(cycles?.median)))),
            plain(abbreviate(&latest.function.name, WIDEST_FUNCTION)),
            dim(latest.position()),
        ]);
    }
    table
}

/// Samples cannot tell this.
fn most_trips(own: &Loop) -> Option<String> {
    let &(most, _) = own.trips.histogram.last()?;
    own.trips.interval.is_none().then(|| bucket_text(most))
}

fn path_table(path: &[StepChange], style: Style) -> TextTable {
    let is_shown = |index: usize| {
        let around = index.saturating_sub(CONTEXT)..path.len().min(index + CONTEXT + 1);
        path[around].iter().any(StepChange::differs)
    };

    let columns = [
        left(""),
        left("kind"),
        left("from"),
        left(""),
        left("to"),
        left(""),
        right("times"),
    ];
    let mut table = TextTable::new(columns, style);
    for (index, change) in path.iter().enumerate() {
        if is_shown(index) {
            table.row(step_cells(change));
        } else if index == 0 || is_shown(index - 1) {
            table.row([dim("…")]);
        }
    }
    table
}

fn step_cells(StepChange { step, times }: &StepChange) -> impl Iterator<Item = TableCell> {
    let (mark, colour) = match (times.before, times.after) {
        (0, _) => ("+", Colour::Green),
        (_, 0) => ("-", Colour::Red),
        (before, after) if before != after => ("~", Colour::Yellow),
        _ => (" ", Colour::Dim),
    };

    let mut texts = vec![mark.into(), step.branches[0].kind.to_string()];
    for end in [&step.from, &step.to] {
        texts.push(shorten(&end.location.label(), WIDEST_LOCATION).into_owned());
        texts.push(
            end.source
                .as_ref()
                .map(SourceLine::label)
                .unwrap_or_default(),
        );
    }
    texts.push(match times.before.max(times.after) {
        1 => String::new(),
        _ if mark == "~" => format!("x{} → x{}", times.before, times.after),
        most => format!("x{most}"),
    });
    texts.into_iter().map(move |text| coloured(colour, text))
}

fn growth(counts: Pair<u64>, scale: f64) -> TableCell {
    let colour = match counts.difference(scale) {
        0.0 => Colour::Dim,
        ..0.0 => Colour::Green,
        _ => Colour::Red,
    };
    coloured(colour, counts.growth_text(scale))
}

/// `a → b`, or one of them if they read the same.
fn both(texts: Pair<Option<String>>) -> TableCell {
    if texts.before == texts.after {
        return dim(texts.after.unwrap_or_default());
    }
    let Pair { before, after } = texts.map(|text| text.unwrap_or("-".into()));
    plain(format!("{before} → {after}"))
}

fn both_counts(counts: Pair<u64>) -> TableCell {
    both(counts.map(|count| Some(thousands(count))))
}
