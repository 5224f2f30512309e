//! Loops and their trip counts as text.

use std::fmt;

use super::table::{TableCell, TextTable, coloured, dim, left, plain, right};
use super::{Colour, Style};
use crate::analysis::{Bins, Loop, Loops, TripCounts, buckets};
use crate::base::{compact, counted, percent, thousands};
use crate::symbols::abbreviate;

const DEFAULT_ROWS: usize = 20;
const WIDEST_FUNCTION: usize = 36;

const MOST_BARS: usize = 14;
/// By height, in eighths.
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

impl TripCounts {
    /// The mean as `28.3`. An estimate is `~28`, and one with only a lower bound `≥28`.
    pub fn mean_text(&self) -> String {
        match (self.mean, self.interval) {
            (Some(mean), None) => number(mean),
            (Some(mean), Some((low, high))) if low == high => number(mean),
            (Some(mean), Some((_, high))) if high.is_finite() => format!("~{}", number(mean)),
            (_, Some((low, _))) => format!("≥{}", number((low * 10.0).floor() / 10.0)),
            (None, None) => "?".into(),
        }
    }

    /// The bounds of an estimated mean, as `19–45`.
    pub fn interval_text(&self) -> Option<String> {
        let (low, high) = self
            .interval
            .filter(|(low, high)| high.is_finite() && low < high)?;

        // Both are rounded outwards: small ones to tenths, and others to whole numbers.
        let scale = if high < 10.0 { 10.0 } else { 1.0 };
        let low = (low * scale).floor() / scale;
        let high = (high * scale).ceil() / scale;
        Some(format!("{}–{}", number(low), number(high)))
    }
}

/// With one decimal, unless it is whole or would round to 100 or more.
fn number(value: f64) -> String {
    if value < 99.95 && value.fract() != 0.0 {
        format!("{value:.1}")
    } else {
        compact(value.round() as u64)
    }
}

/// A trip count from a histogram, where a large one stands for its bucket.
pub(super) fn bucket_text(trips: u64) -> String {
    if buckets::is_exact(trips) {
        compact(trips)
    } else {
        format!("{}+", compact(trips))
    }
}

/// `1 ▁▃█▂ 64`: the least value, the bars and the greatest.
fn sparkline(histogram: &[(u64, u64)], label: fn(u64) -> String) -> String {
    let values = || histogram.iter().map(|&(value, _)| value);
    let Some((least, greatest)) = values().min().zip(values().max()) else {
        return String::new();
    };
    if least == greatest {
        return format!("all {}", label(least));
    }

    let Bins { bins, logarithmic } = Bins::new(&[histogram], MOST_BARS);
    let tallest = bins.iter().map(|bin| bin.total()).max().unwrap_or(1) as f64;
    let mut bars = String::new();
    for bin in &bins {
        let eighths = (bin.total() as f64 / tallest * 8.0).ceil();
        bars.push(BARS[eighths as usize]);
    }

    let scale = if logarithmic { " (log)" } else { "" };
    format!("{} {bars} {}{scale}", label(least), label(greatest))
}

impl Loop {
    /// `loop · 28.3 trips · 24 cycles each`.
    pub fn summary(&self) -> String {
        let name = if self.irreducible {
            "irreducible loop"
        } else {
            "loop"
        };
        let mut summary = format!("{name} · {} trips", self.trips.mean_text());
        if let Some(cycles) = &self.cycles_per_iteration {
            summary += &format!(" · {} cycles each", compact(cycles.median));
        }
        summary
    }
}

impl Loops {
    /// How the figures came about, in one line.
    pub fn caption(&self) -> String {
        let counts = match self.stacks {
            _ if self.exact => "exact counts".into(),
            (0, _) => "estimated from sampled counts".into(),
            (read, _) => format!("estimated from {}", counted(read, "stack", "stacks")),
        };
        format!(
            "{counts}; shares are of all {}, without callees",
            self.measure.name()
        )
    }

    /// What a reader must know of the histograms, one line each.
    pub fn notes(&self) -> Vec<String> {
        const LEAN_SHORT: &str =
            "A stack holds short loops whole more often than long ones, so histograms lean short.";
        let (read, followed) = self.stacks;
        let has_histograms = self.loops.iter().any(|hot| !hot.trips.histogram.is_empty());

        let mut notes = Vec::new();
        if self.exact && !self.loops.is_empty() && !has_histograms {
            notes.push("For histograms of trips, record with --trips.".into());
        }
        if !self.exact && read > 0 {
            notes.push(LEAN_SHORT.into());
        }
        if followed < read {
            notes.push(format!(
                "Histograms are from {} of the stacks.",
                thousands(followed)
            ));
        }
        notes
    }

    /// The `rows` hottest as a table that is safe to send to a terminal.
    pub fn to_text(&self, rows: usize, style: Style) -> String {
        if self.loops.is_empty() {
            return "no loop was seen to go round\n".into();
        }

        let columns = [
            right("own"),
            right("total"),
            left("function"),
            left("at"),
            right("entries"),
            right("iterations"),
            right("mean trips"),
            left("interval"),
            left(if self.exact {
                "trips"
            } else {
                "trips seen whole"
            }),
            left("at least"),
            right("cycles"),
            left("cycles an iteration"),
        ];
        let mut table = TextTable::new(columns, style);
        for hot in self.loops.iter().take(rows) {
            table.row(cells(hot));
        }

        let mut notes = self.notes();
        if self.loops.len() > rows {
            let hidden = (self.loops.len() - rows) as u64;
            let hidden = counted(hidden, "colder loop is", "colder loops are");
            notes.insert(0, format!("{hidden} not shown."));
        }

        let count = counted(self.loops.len() as u64, "loop", "loops");
        let title = style.paint(Colour::Bold, &count);
        let mut text = format!("{title}   {}\n\n{table}", self.caption());
        if !notes.is_empty() {
            text += &format!("\n{}\n", notes.join("\n"));
        }
        text
    }
}

fn cells(hot: &Loop) -> Vec<TableCell> {
    let mut position = hot.position();
    if hot.depth > 1 {
        position += &format!(" depth {}", hot.depth);
    }
    if hot.irreducible {
        position += " irreducible";
    }
    let longest_part = match hot.trips.at_least.last() {
        Some(&(trips, _)) => format!("≥{}", compact(trips)),
        None => String::new(),
    };

    let mut cells = vec![
        coloured(Colour::Bold, percent(hot.own_share)),
        plain(percent(hot.share)),
        plain(abbreviate(&hot.function.name, WIDEST_FUNCTION)),
        dim(position),
        plain(compact(hot.entries)),
        plain(compact(hot.iterations)),
        coloured(Colour::Bold, hot.trips.mean_text()),
        plain(hot.trips.interval_text().unwrap_or_default()),
        coloured(Colour::Blue, sparkline(&hot.trips.histogram, bucket_text)),
        coloured(Colour::Blue, longest_part),
    ];
    if let Some(cycles) = &hot.cycles_per_iteration {
        cells.push(coloured(Colour::Bold, compact(cycles.median)));
        cells.push(coloured(
            Colour::Yellow,
            sparkline(&cycles.histogram, compact),
        ));
    }
    cells
}

impl fmt::Display for Loops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(DEFAULT_ROWS, Style::Plain))
    }
}
