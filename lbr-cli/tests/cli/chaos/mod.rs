//! Runs `chaos.c`, whose processes do all that upsets a tracer, under every mode of lbr.
//!
//! A seed decides what the program does and how lbr is used. It cannot decide the timing, so a
//! failure may need many runs of its seed to show again.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `LBR_CHAOS_SEEDS` | A range such as `0..10000`, or one seed | `0..200` |
//! | `LBR_CHAOS_REPEAT` | Runs of each seed | 1 |
//! | `LBR_CHAOS_BINARY` | The lbr to run, by its absolute path | The one built with the tests |
//! | `LBR_CHAOS_ENGINE` | `software` or `hardware` | `software` |
//! | `LBR_CHAOS_SECONDS` | How long any one step of a run may take | 30 |
//! | `LBR_CHAOS_JOBS` | Runs at a time | 2 |
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod plan;
mod program;
mod run;

use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

pub use program::build as build_program;

struct Settings {
    seeds: Range<u64>,
    repeat: usize,
    lbr: String,
    engine: String,
    patience: Duration,
    jobs: usize,
}

impl Settings {
    fn from_environment() -> Self {
        let read = |name: &str, default: &str| {
            std::env::var(format!("LBR_CHAOS_{name}")).unwrap_or_else(|_| default.into())
        };
        let number = |text: &str| {
            text.parse::<u64>()
                .unwrap_or_else(|_| panic!("`{text}` is no number"))
        };
        let seeds = read("SEEDS", "0..200");
        let seeds = match seeds.split_once("..") {
            Some((first, end)) => number(first)..number(end),
            None => number(&seeds)..number(&seeds) + 1,
        };
        Self {
            seeds,
            repeat: number(&read("REPEAT", "1")) as usize,
            lbr: read("BINARY", env!("CARGO_BIN_EXE_lbr")),
            engine: read("ENGINE", "software"),
            patience: Duration::from_secs(number(&read("SECONDS", "30"))),
            jobs: number(&read("JOBS", "2")) as usize,
        }
    }

    /// Tries every seed, prints each failure as it comes, and fails at the end if there was any.
    fn try_each_seed(&self, attempt: impl Fn(u64) -> Result<(), String> + Sync) {
        assert!(
            !self.seeds.is_empty() && self.repeat > 0 && self.jobs > 0,
            "there is nothing to run"
        );
        let seeds = Mutex::new(
            self.seeds
                .clone()
                .flat_map(|seed| std::iter::repeat_n(seed, self.repeat)),
        );
        let next_seed = || seeds.lock().unwrap().next();
        let failed = Mutex::new(Vec::new());
        let work = || {
            while let Some(seed) = next_seed() {
                if let Err(report) = attempt(seed) {
                    // Past the test harness, which would hold it back until a long series is over.
                    let report = format!("\n==== seed {seed}: {report}");
                    std::io::stderr().write_all(report.as_bytes()).unwrap();
                    failed.lock().unwrap().push(seed);
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..self.jobs {
                scope.spawn(work);
            }
        });

        let failed = failed.into_inner().unwrap();
        assert!(
            failed.is_empty(),
            "{} runs failed; set LBR_CHAOS_SEEDS to one of {failed:?}",
            failed.len()
        );
    }
}

#[test]
fn every_run_ends_as_it_does_natively() {
    let settings = Settings::from_environment();
    settings.try_each_seed(|seed| run::run(seed, &settings));
}

#[test]
fn every_sampled_run_ends_as_it_does_natively() {
    let settings = Settings::from_environment();
    settings.try_each_seed(|seed| run::run_sampled(seed, &settings));
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs a minute"]
    fn natively_the_seed_decides_the_result() {
        let settings = Settings::from_environment();
        settings.try_each_seed(|seed| {
            let idle =
                program::run_natively(&program::words(seed, false, false), settings.patience)?;
            let restless =
                program::run_natively(&program::words(seed, true, false), settings.patience)?;
            if idle == restless {
                Ok(())
            } else {
                Err(format!("{idle:?}, and then {restless:?}\n"))
            }
        });
    }
}
