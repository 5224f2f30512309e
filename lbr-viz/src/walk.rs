//! A snapshot as a staircase: one box for each stay in a function, further right for a deeper call.

use lbr_core::analysis::{Stop, Walk, WalkStep};
use lbr_core::model::BranchKind;
use lbr_core::render::text::{abbreviate, counted, shorten};

use crate::Picture;
use crate::diagram::{Arrow, Card, Diagram, Fill, Geometry, Route, Row, Tone};
use crate::frame::{Frame, Key};
use crate::graph::cards::clipped;
use crate::stroke::Stroke;
use crate::svg::{Canvas, Point, Rect, cells, point};

/// Older steps are left out, and a note says so.
const MOST_STEPS: usize = 160;
const INDENT: f64 = 28.0;
const DEEPEST: i32 = 14;
const GAP: f64 = 9.0;
const RAIL_PITCH: f64 = 44.0;

/// Draws the way to a trigger, with its steps numbered in order.
pub fn walk(walk: &Walk) -> Picture {
    let skipped = walk.steps.len().saturating_sub(MOST_STEPS);
    let mut stairs = Stairs::new(&walk.steps[skipped..]);
    if let Some(end) = &walk.end {
        let card = stairs
            .diagram
            .cards
            .last_mut()
            .expect("there is a card even with no steps");
        card.rows.push(Row::of(Tone::Alert, shorten(end, 90)));
        card.marked = true;
    }
    let geometry = stairs.geometry();
    let (mut rails, mut bounds) = (Canvas::default(), geometry.bounds());
    let mut drawn: Vec<(usize, usize, usize)> = Vec::new();
    for repeat in walk.repeats.iter().filter(|repeat| repeat.first >= skipped) {
        let inner = drawn
            .iter()
            .filter(|&&(first, last, _)| repeat.first <= first && last <= repeat.last);
        let lane = inner.map(|&(.., lane)| lane + 1).max().unwrap_or(0);
        drawn.push((repeat.first, repeat.last, lane));
        let [top, bottom] = [repeat.first, repeat.last].map(|step| {
            let (card, row) = stairs.rows[step - skipped];
            stairs.diagram.cards[card].row_area(geometry.cards[card], row)
        });
        let (near, far) = (
            top.right() + lane as f64 * RAIL_PITCH + 1.0,
            top.right() + lane as f64 * RAIL_PITCH + 16.0,
        );
        let (top, bottom) = (top.top + 2.5, bottom.bottom() - 2.5);
        rails.arrow(
            "back",
            &[
                point(near, bottom),
                point(far, bottom),
                point(far, top),
                point(near, top),
            ],
            1.4,
        );
        rails.text(
            "blue bold",
            point(far + 4.0, (top + bottom) / 2.0 + 4.0),
            &format!("×{}", repeat.times),
        );
        bounds = bounds.union(Rect::new(far, top, 44.0, 1.0));
    }

    let mut legend = vec![
        (Key::Line(Stroke::Taken), "calls or jumps".into()),
        (Key::Line(Stroke::FallThrough), "returns".into()),
    ];
    legend.extend((!drawn.is_empty()).then(|| (Key::Line(Stroke::Back), "repeats".into())));
    let older = walk
        .steps
        .get(skipped)
        .map_or(0, |step| step.number as u64 - 1);
    let notes = (older > 0).then(|| {
        format!(
            "{} not drawn.",
            counted(older, "older branch is", "older branches are")
        )
    });
    stairs.diagram.frame = Frame {
        title: walk.title.clone(),
        subtitle: walk.caption.clone(),
        legend,
        notes: notes.into_iter().collect(),
    };
    let mut canvas = stairs.diagram.canvas(&geometry);
    canvas.0 += &rails.0;
    // DOT has no way to point at a row, so there the repeats become words.
    for repeat in walk.repeats.iter().filter(|repeat| repeat.first >= skipped) {
        let (card, row) = stairs.rows[repeat.last - skipped];
        let from = if repeat.first < repeat.last {
            format!(" from {}", walk.steps[repeat.first].number)
        } else {
            String::new()
        };
        let row = &mut stairs.diagram.cards[card].rows[row];
        *row = std::mem::take(row).then(Tone::Blue, format!("  ×{}{from}", repeat.times));
    }
    stairs.diagram.picture(&canvas, bounds)
}

#[derive(Default)]
struct Stairs {
    diagram: Diagram,
    /// Each card's depth of calls.
    depths: Vec<i32>,
    /// Each step's card and row.
    rows: Vec<(usize, usize)>,
}

impl Stairs {
    fn new(steps: &[WalkStep]) -> Self {
        let mut stairs = Self::default();
        let columns: Vec<[String; 4]> = steps.iter().map(columns).collect();
        let widths: [usize; 4] = std::array::from_fn(|column| {
            columns
                .iter()
                .map(|row| cells(&row[column]))
                .max()
                .unwrap_or(0)
        });
        let mut function = None;
        for (step, columns) in steps.iter().zip(columns) {
            let branch = step.branches[0];
            if function != Some(&step.from.function) {
                stairs.enter(&step.from, 0, Stroke::Unused);
            }
            let index = stairs.diagram.cards.len() - 1;
            let card = &mut stairs.diagram.cards[index];
            card.rows.extend(
                branch
                    .gap_before
                    .then(|| Row::of(Tone::Alert, "⋯ gap: branches may be missing here")),
            );
            stairs.rows.push((index, card.rows.len()));
            card.rows.push(row(step, columns, widths));
            if let Some(descent) = step.descent {
                stairs.enter(
                    &step.to,
                    descent.into(),
                    if descent < 0 {
                        Stroke::FallThrough
                    } else {
                        Stroke::Taken
                    },
                );
            }
            function = Some(&step.to.function);
        }
        if steps.is_empty() {
            stairs.diagram.cards.push(Card {
                head: Row::of(Tone::Soft, "no branches"),
                ..Card::default()
            });
            stairs.depths.push(0);
        }
        stairs
    }

    fn enter(&mut self, stop: &Stop, descent: i32, stroke: Stroke) {
        let module = stop.location.module.name();
        let is_named = stop.location.module.kind == lbr_core::model::ModuleKind::Named
            || *module == *stop.function;
        let head = Row::of(Tone::Bold, abbreviate(&stop.function, 64)).ending(
            Tone::Soft,
            if is_named {
                "".into()
            } else {
                shorten(&module, 28)
            },
        );
        let to = self.diagram.cards.len();
        let arrow = |from| Arrow {
            from,
            to,
            stroke,
            weight: 0.02,
            label: Vec::new(),
        };
        self.diagram.arrows.extend(to.checked_sub(1).map(arrow));
        self.diagram.cards.push(Card {
            head,
            fill: Fill::Heat(1),
            ..Card::default()
        });
        self.depths
            .push(self.depths.last().map_or(0, |depth| depth + descent));
    }

    fn geometry(&self) -> Geometry {
        let shallowest = self.depths.iter().copied().min().unwrap_or(0);
        let left = |card: usize| f64::from((self.depths[card] - shallowest).min(DEEPEST)) * INDENT;
        let cards = self.diagram.cards.iter().enumerate();
        let right = cards
            .clone()
            .map(|(index, card)| left(index) + card.size().0)
            .fold(0.0, f64::max);
        let mut geometry = Geometry::default();
        for (index, card) in cards {
            let above = geometry.cards.last().copied();
            // An arrow that comes straight down needs room for its head.
            let top = above.map_or(0.0, |above| {
                above.bottom()
                    + if above.left == left(index) {
                        2.0 * GAP
                    } else {
                        GAP
                    }
            });
            let area = Rect::new(left(index), top, right - left(index), card.size().1);
            geometry.routes.extend(above.map(|above| Route {
                points: connect(above, area),
                ..Route::default()
            }));
            geometry.cards.push(area);
        }
        geometry
    }
}

fn connect(from: Rect, to: Rect) -> Vec<Point> {
    let x = from.left.min(to.left) + 10.0;
    let (leaving, arriving) = (from.bottom() - 11.5, Card::top_strip(to).centre().y);
    match to.left.total_cmp(&from.left) {
        std::cmp::Ordering::Greater => {
            vec![
                point(x, from.bottom()),
                point(x, arriving),
                point(to.left, arriving),
            ]
        }
        std::cmp::Ordering::Less => vec![
            point(from.left, leaving),
            point(x, leaving),
            point(x, to.top),
        ],
        std::cmp::Ordering::Equal => vec![point(x, from.bottom()), point(x, to.top)],
    }
}

/// Its number, kind, addresses and source line.
fn columns(step: &WalkStep) -> [String; 4] {
    let kind = match step.branches[0].kind {
        BranchKind::Unknown => "",
        BranchKind::IndirectCall => "call*",
        BranchKind::IndirectJump => "jump*",
        kind => kind.name(),
    };
    let label = |stop: &Stop| shorten(&stop.label, 20).into_owned();
    let ends = if step.descent.is_some() {
        label(&step.from)
    } else {
        format!("{} → {}", label(&step.from), label(&step.to))
    };
    let source = step
        .from
        .source
        .as_ref()
        .map(|line| shorten(&line.label(), 24).into_owned());
    [
        step.number.to_string(),
        kind.into(),
        ends,
        source.unwrap_or_default(),
    ]
}

fn row(step: &WalkStep, [number, kind, ends, source]: [String; 4], widths: [usize; 4]) -> Row {
    let padded = |text: String, width: usize| {
        if width == 0 {
            text
        } else {
            format!("{text:width$}  ")
        }
    };
    let code = step
        .from
        .source
        .as_ref()
        .and_then(|line| line.text.as_ref())
        .map(|text| clipped(text, 50));
    let inlined = step
        .from
        .location
        .inlined
        .first()
        .map(|call| format!("in {}", abbreviate(&call.function, 40)));
    let row = Row::of(Tone::Bold, format!("{number:>0$}  ", widths[0]))
        .then(Tone::Blue, padded(kind, widths[1]))
        .then(Tone::Soft, padded(ends, widths[2]))
        .then(Tone::Soft, padded(source, widths[3]))
        .then(Tone::Plain, code.or(inlined).unwrap_or_default());
    let cycles = || step.branches.iter().filter_map(|branch| branch.cycles);
    let missed = step
        .branches
        .iter()
        .filter(|branch| branch.mispredicted == Some(true))
        .count();
    let some = |count: usize, word: &str| {
        (count > 0).then(|| {
            if step.branches.len() == 1 {
                word.into()
            } else {
                format!("{count} {word}")
            }
        })
    };
    let remarks = [
        some(
            step.branches
                .iter()
                .filter(|branch| branch.doubtful)
                .count(),
            "doubtful",
        ),
        some(missed, "mispredicted"),
        cycles().min().zip(cycles().max()).map(|(least, most)| {
            if least == most {
                counted(least.into(), "cycle", "cycles")
            } else {
                format!("{least}–{most} cycles")
            }
        }),
    ];
    row.ending(
        if missed > 0 { Tone::Alert } else { Tone::Soft },
        remarks.into_iter().flatten().collect::<Vec<_>>().join(", "),
    )
}
