//! Reading, writing and merging recordings.

mod fake_perf;
mod lbr_files;
mod perf_data;
mod perf_dump;
mod perf_script;
mod profgen;
mod shared;

use lbr_core::analysis::profile::{Profile, ProfileBuilder};
use lbr_core::analysis::report::{Focus, Report};
use lbr_core::format::Input;
use lbr_core::model::{Event, Modules, Place, Sample, Sink};
use lbr_core::symbols::{Search, Symbolizer};
use lbr_core::{Result, format};

/// All that reading a recording gave.
#[derive(Debug)]
struct Loaded {
    profile: Profile,
    samples: Vec<Sample>,
    warnings: Vec<String>,
}

fn load_input(input: Input<'_>) -> Result<Loaded> {
    let modules = Modules::default();
    let (mut builder, mut samples, mut warnings) =
        (ProfileBuilder::new(&modules), Vec::new(), Vec::new());
    format::read(input, &modules, &mut |event: Event<'_>| {
        match event {
            Event::Sample(sample) => samples.push(sample.clone()),
            Event::Warning(text) => warnings.push(text.to_owned()),
            _ => {}
        }
        builder.event(event)
    })?;
    Ok(Loaded {
        profile: builder.finish(),
        samples,
        warnings,
    })
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Loaded> {
    load_input(Input::from_bytes("test", bytes.as_ref()))
}

impl Loaded {
    fn label(&self, place: Place) -> String {
        let modules = self.profile.modules();
        match modules.symbol_at(place) {
            Some(symbol) => format!("{}+{:x}", symbol.name, place.offset.0 - symbol.start),
            None => format!("{}+{:x}", modules.get(place.module).name(), place.offset.0),
        }
    }

    /// Each edge as `app+20 -> app+10 x3`, sorted.
    fn edges(&self) -> Vec<String> {
        let edges = self.profile.edges().iter();
        let mut edges: Vec<_> = edges
            .map(|(edge, totals)| {
                format!(
                    "{} -> {} x{}",
                    self.label(edge.from),
                    self.label(edge.to),
                    totals.count
                )
            })
            .collect();
        edges.sort();
        edges
    }

    fn runs(&self) -> Vec<String> {
        let runs = self.profile.runs().iter();
        runs.map(|(run, totals)| {
            format!(
                "{}..{:x} x{}",
                self.label(run.first),
                run.last.offset.0,
                totals.count
            )
        })
        .collect()
    }

    fn report<T>(&self, view: impl FnOnce(&Report<'_>) -> T) -> T {
        let symbols = Symbolizer::new(self.profile.modules().clone(), Search::default());
        view(&Report::new(&self.profile, &symbols, &Focus::default()).unwrap())
    }

    fn json(&self) -> serde_json::Value {
        self.report(|report| serde_json::to_value(report.json(usize::MAX)).unwrap())
    }
}

/// A runner that tries the same cases every time.
fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::default()))
}
