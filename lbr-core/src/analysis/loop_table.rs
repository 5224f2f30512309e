//! Loops as text and as CSV.

use std::fmt::{self, Write};

use super::trips::buckets;
use super::{Bins, Loop, Loops, TripCounts};
use crate::base::{compact, counted, percent, thousands};
use crate::render::text::{Colour, Style, Table, csv_text};
use crate::symbols::abbreviate;

const DEFAULT_ROWS: usize = 20;
const SPARK_WIDTH: usize = 14;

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
        let scale = if high < 10.0 { 10.0 } else { 1.0 };
        Some(format!(
            "{}–{}",
            number((low * scale).floor() / scale),
            number((high * scale).ceil() / scale)
        ))
    }
}

fn number(value: f64) -> String {
    if value < 99.95 && value.fract() != 0.0 {
        format!("{value:.1}")
    } else {
        compact(value.round() as u64)
    }
}

/// A trip count from a histogram, where a large one stands for its bucket.
pub(super) fn bucket_text(trips: u64) -> String {
    if buckets::greatest(trips) == trips {
        compact(trips)
    } else {
        format!("{}+", compact(trips))
    }
}

/// `1 ▁▃█▂ 64`: the least value, the bars and the greatest.
fn spark(histogram: &[(u64, u64)], name: fn(u64) -> String) -> String {
    let Bins {
        bins, logarithmic, ..
    } = Bins::new(&[histogram], SPARK_WIDTH);
    let values = || histogram.iter().map(|pair| pair.0);
    let Some((least, greatest)) = values().min().zip(values().max()) else {
        return String::new();
    };
    if least == greatest {
        return format!("all {}", name(least));
    }
    let tallest = bins.iter().map(|bin| bin.total()).max().unwrap_or(1) as f64;
    let bar = |times: u64| {
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [(times as f64 / tallest * 8.0).ceil() as usize]
    };
    let bars: String = bins.iter().map(|bin| bar(bin.total())).collect();
    format!(
        "{} {bars} {}{}",
        name(least),
        name(greatest),
        if logarithmic { " (log)" } else { "" }
    )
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
        let (read, followed) = self.stacks;
        let notes = [
            (self.exact
                && !self.loops.is_empty()
                && self.loops.iter().all(|hot| hot.trips.histogram.is_empty()))
            .then(|| "For histograms of trips, record with --trips.".into()),
            (!self.exact && read > 0).then(|| {
                "A stack holds short loops whole more often than long ones, so histograms lean short.".into()
            }),
            (followed < read).then(|| format!("Histograms are from {} of the stacks.", thousands(followed))),
        ];
        notes.into_iter().flatten().collect()
    }

    /// The `rows` hottest as a table that is safe to send to a terminal.
    pub fn to_text(&self, rows: usize, style: Style) -> String {
        if self.loops.is_empty() {
            return "no loop was seen to go round\n".into();
        }
        let seen = if self.exact {
            "trips"
        } else {
            "trips seen whole"
        };
        let names = [
            ">own",
            ">total",
            "function",
            "at",
            ">entries",
            ">iterations",
            ">mean trips",
            "interval",
        ];
        let mut table = Table::new(
            names
                .into_iter()
                .chain([seen, "at least", ">cycles", "cycles an iteration"]),
            style,
        );
        for hot in self.loops.iter().take(rows) {
            let cycles = hot.cycles_per_iteration.as_ref();
            let depth = if hot.depth > 1 {
                format!(" depth {}", hot.depth)
            } else {
                String::new()
            };
            let irreducible = if hot.irreducible { " irreducible" } else { "" };
            let longest = hot
                .trips
                .at_least
                .last()
                .map(|&(trips, _)| format!("≥{}", compact(trips)));
            table.row([
                (percent(hot.own_share), Some(Colour::Bold)),
                (percent(hot.share), None),
                (abbreviate(&hot.function.name, 36).into(), None),
                (
                    format!("{}{depth}{irreducible}", hot.position()),
                    Some(Colour::Dim),
                ),
                (compact(hot.entries), None),
                (compact(hot.iterations), None),
                (hot.trips.mean_text(), Some(Colour::Bold)),
                (hot.trips.interval_text().unwrap_or_default(), None),
                (spark(&hot.trips.histogram, bucket_text), Some(Colour::Blue)),
                (longest.unwrap_or_default(), Some(Colour::Blue)),
                (
                    cycles
                        .map(|cycles| compact(cycles.median))
                        .unwrap_or_default(),
                    Some(Colour::Bold),
                ),
                (
                    cycles
                        .map(|cycles| spark(&cycles.histogram, compact))
                        .unwrap_or_default(),
                    Some(Colour::Yellow),
                ),
            ]);
        }
        let more = self.loops.len().saturating_sub(rows) as u64;
        let more = (more > 0).then(|| {
            format!(
                "{} not shown.",
                counted(more, "colder loop is", "colder loops are")
            )
        });
        let notes: String = more
            .into_iter()
            .chain(self.notes())
            .map(|note| format!("\n{note}"))
            .collect();
        let end = if notes.is_empty() { "" } else { "\n" };
        let count = counted(self.loops.len() as u64, "loop", "loops");
        format!(
            "{}   {}\n\n{table}{notes}{end}",
            style.paint(Colour::Bold, &count),
            self.caption()
        )
    }

    /// One row for each loop, under a heading. Histograms are lists such as `1:20 4:3`.
    pub fn to_csv(&self) -> String {
        let mut csv = "function,module,header,file,line,depth,irreducible,exact,own_share,share,entries,iterations,\
                       mean_trips,mean_trips_low,mean_trips_high,median_cycles,mean_cycles,histogram,at_least\n"
            .to_owned();
        self.loops
            .iter()
            .for_each(|hot| _ = writeln!(csv, "{}", self.csv_fields(hot).join(",")));
        csv
    }

    fn csv_fields(&self, hot: &Loop) -> [String; 19] {
        fn known(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let list = |pairs: &[(u64, u64)]| {
            pairs
                .iter()
                .map(|(trips, times)| format!("{trips}:{times}"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let (source, cycles) = (hot.source.as_ref(), hot.cycles_per_iteration.as_ref());
        [
            csv_text(&hot.function.name),
            csv_text(&hot.header.module.path.to_string_lossy()),
            csv_text(&hot.header.label()),
            known(source.map(|source| csv_text(&source.file))),
            known(source.map(|source| source.line)),
            hot.depth.to_string(),
            hot.irreducible.to_string(),
            self.exact.to_string(),
            format!("{:.6}", hot.own_share),
            format!("{:.6}", hot.share),
            hot.entries.to_string(),
            hot.iterations.to_string(),
            known(hot.trips.mean),
            known(hot.trips.interval.map(|(low, _)| low)),
            known(
                hot.trips
                    .interval
                    .map(|(_, high)| high)
                    .filter(|high| high.is_finite()),
            ),
            known(cycles.map(|cycles| cycles.median)),
            known(cycles.map(|cycles| cycles.mean)),
            list(&hot.trips.histogram),
            list(&hot.trips.at_least),
        ]
    }
}

impl fmt::Display for Loops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(DEFAULT_ROWS, Style::Plain))
    }
}
