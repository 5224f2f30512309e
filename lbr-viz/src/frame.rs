//! What surrounds every picture: a title above, a legend and notes below.

use lbr_core::render::text::shorten;

use crate::Picture;
use crate::stroke::Stroke;
use crate::svg::{Canvas, Rect, point, sans_width};

const MARGIN: f64 = 24.0;
const LEAST_WIDTH: f64 = 560.0;
const LINE: f64 = 18.0;
const KEY_WIDTH: f64 = 24.0;

#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub title: String,
    pub subtitle: String,
    pub legend: Vec<(Key, String)>,
    pub notes: Vec<String>,
}

/// The sample beside an entry of the legend.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Key {
    Line(Stroke),
    /// The scale of heat.
    Heat,
    /// A rectangle of this class.
    Bar(&'static str),
}

impl Frame {
    /// The whole picture, given its content and the area that this covers.
    pub fn around(&self, content: &Canvas, bounds: Rect) -> Picture {
        let title = shorten(&self.title, 70);
        let width = bounds
            .width
            .max(LEAST_WIDTH)
            .max(sans_width(&title, 19.0) * 1.2);
        let mut canvas = Canvas::default();
        let mut y = MARGIN + 14.0;
        canvas.text("sans title", point(MARGIN, y), &title);
        y += 3.0;
        for line in wrap(&self.subtitle, width, 12.0) {
            y += LINE;
            canvas.text("sans subtitle soft", point(MARGIN, y), &line);
        }
        y += 22.0;
        canvas.place(
            content,
            point(
                MARGIN + (width - bounds.width) / 2.0 - bounds.left,
                y - bounds.top,
            ),
        );
        y += bounds.height + 14.0;

        let mut x = f64::INFINITY;
        for (key, text) in &self.legend {
            let key_width = if matches!(key, Key::Heat) {
                2.5 * KEY_WIDTH
            } else {
                KEY_WIDTH
            };
            let needed = key_width + 6.0 + sans_width(text, 11.0);
            if x + needed > MARGIN + width {
                (x, y) = (MARGIN, y + LINE);
            }
            let area = Rect::new(x, y - 10.0, key_width, 12.0);
            match *key {
                Key::Line(stroke) => {
                    let width = if stroke == Stroke::Unused { 1.0 } else { 2.5 };
                    canvas.arrow(
                        stroke.class(),
                        &[point(x, y - 4.0), point(area.right(), y - 4.0)],
                        width,
                    );
                }
                Key::Heat => (0..5).for_each(|heat| {
                    let step = Rect {
                        left: x + f64::from(heat) * key_width / 5.0,
                        width: key_width / 5.0,
                        ..area
                    };
                    canvas.rect(format_args!("head-{heat}"), step, 0.0);
                }),
                Key::Bar(class) => canvas.rect(class, area, 2.0),
            }
            canvas.text("sans soft", point(area.right() + 6.0, y), text);
            x += needed + 14.0;
        }
        for line in self.notes.iter().flat_map(|note| wrap(note, width, 11.0)) {
            y += LINE;
            canvas.text("sans soft", point(MARGIN, y), &line);
        }
        let (width, height) = ((width + 2.0 * MARGIN).ceil(), (y + MARGIN - 4.0).ceil());
        Picture {
            title: self.title.clone(),
            body: canvas.0,
            width,
            height,
            dot: None,
        }
    }
}

fn wrap(text: &str, width: f64, size: f64) -> Vec<String> {
    let most = (width / sans_width("x", size)) as usize;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').map(|word| shorten(word, most)) {
        match lines.last_mut() {
            Some(line) if sans_width(line, size) + sans_width(&word, size) < width => {
                *line += &format!(" {word}")
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}
