//! One HTML file with everything in it. It loads nothing, and its policy forbids it to.

mod sections;

use lbr_core::Result;
use lbr_core::analysis::{Analysis, Walk};
use lbr_core::render::text::{compact, thousands};

use crate::svg::{Canvas, Escaped};
use crate::{GraphOptions, theme};

/// Colder functions get no graph once the page is this large.
const MOST_BYTES: usize = 8_000_000;
/// Colder functions are left out of the list.
const MOST_LISTED: usize = 5_000;

/// About what one function takes in the list.
const BYTES_PER_LISTED: usize = 300;
const MOST_LOOPS: usize = 200;

/// What a [`page`] holds besides its analysis.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PageOptions {
    /// What was recorded, such as a command line.
    pub title: String,
    /// Names and values for the summary, such as the CPU.
    pub facts: Vec<(String, String)>,
    /// How many of the hottest functions get a graph and a listing, as far as 8 MB allows.
    pub functions: usize,
    /// How to draw them.
    pub graph: GraphOptions,
    /// The snapshots to draw.
    pub walks: Vec<Walk>,
}

impl Default for PageOptions {
    fn default() -> Self {
        Self {
            title: "Branches".into(),
            facts: Vec::new(),
            functions: 100,
            graph: GraphOptions::default(),
            walks: Vec::new(),
        }
    }
}

/// A self-contained HTML page: a summary, searchable functions with graphs and listings, loops and
/// snapshots.
pub fn page(analysis: &Analysis<'_>, options: &PageOptions) -> Result<String> {
    let mut loops = analysis.loops();
    // The list has the order and the shares of a report.
    let mut listed = analysis.functions().to_vec();
    listed.sort_by_key(|hot| std::cmp::Reverse(hot.branches));
    listed.truncate(MOST_LISTED);
    let listed = &listed[..];
    let mut views = Canvas::default();
    for (index, walk) in options.walks.iter().enumerate() {
        sections::walk(&mut views, index, walk, listed);
    }

    // For each function that is drawn, the place and the block of each loop's header.
    let mut drawn = Vec::new();
    for (index, function) in listed.iter().enumerate().take(options.functions) {
        if index > 0 && views.0.len() + BYTES_PER_LISTED * listed.len() > MOST_BYTES {
            break;
        }
        let graph = analysis.graph(function);
        sections::function(&mut views, index, &graph, options, listed)?;
        drawn.push(
            graph
                .loops
                .iter()
                .map(|nest| (nest.totals.header.place, nest.header))
                .collect(),
        );
    }

    let tiles = tiles(analysis, loops.loops.len());
    let chart = crate::loops(&loops, crate::DEFAULT_LOOPS)?;
    sections::summary(&mut views, options, &tiles, analysis, listed, &chart);
    loops.loops.truncate(MOST_LOOPS);
    sections::loops(&mut views, &loops, listed, &drawn);
    sections::walks(&mut views, &options.walks);

    let mut list = Canvas::default();
    sections::list(&mut list, analysis, listed, drawn.len());
    let snapshots = if options.walks.is_empty() {
        ""
    } else {
        r##"<a href="#snapshots">Snapshots</a>"##
    };
    Ok(format!(
        include_str!("page.html"),
        title = Escaped(&options.title),
        style = theme::for_page() + include_str!("page.css"),
        script = include_str!("page.js"),
        list = list.0,
        views = views.0,
        snapshots = snapshots,
    ))
}

/// The figures at the top of the summary, each with what it counts.
fn tiles(analysis: &Analysis<'_>, loops: usize) -> Vec<(String, &'static str)> {
    let profile = analysis.profile();
    let removed: u64 = profile.removed().values().sum();
    let branches = if profile.is_exact() {
        "taken branches, exact"
    } else {
        "taken branches, sampled"
    };

    let mut tiles = vec![(compact(profile.entries().saturating_sub(removed)), branches)];
    if profile.samples() > 0 {
        tiles.push((thousands(profile.samples()), "stacks"));
    }
    tiles.push((thousands(analysis.functions().len() as u64), "functions"));
    tiles.push((thousands(loops as u64), "loops"));
    if removed > 0 {
        tiles.push((thousands(removed), "entries removed"));
    }
    if profile.lost() > 0 {
        tiles.push((thousands(profile.lost()), "stacks lost"));
    }
    tiles
}
