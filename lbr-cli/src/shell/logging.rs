//! `-v` and `LBR_LOG`: what lbr is doing, for a bug report.

use std::time::Instant;

use lbr_core::{Error, ErrorKind, Result};
use log::{LevelFilter, Log, Metadata, Record};

use super::messages;

const VARIABLE: &str = "LBR_LOG";

/// Goes through [`messages`], so that a line is harmless to a terminal and never blocks a target.
struct Logger {
    start: Instant,
}

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let seconds = self.start.elapsed().as_secs_f64();
        let module = record.target().trim_start_matches("lbr_core::");
        messages::log(format_args!("{seconds:.3} {module}: {}", record.args()));
    }

    fn flush(&self) {}
}

/// Starts the log. `verbosity` counts the `-v`s, and `LBR_LOG` can ask for more or for less.
pub fn start(verbosity: u8) -> Result<()> {
    let level = match verbosity {
        0 => LevelFilter::Off,
        1 => LevelFilter::Info,
        _ => LevelFilter::Debug,
    };
    let mut filter = env_filter::Builder::new();
    filter.filter_level(level);
    if let Ok(directives) = std::env::var(VARIABLE) {
        filter.try_parse(&directives).map_err(|error| {
            Error::new(ErrorKind::Usage, format!("bad {VARIABLE}: {error}"))
                .with_remedy("set it to info or debug, or for one part to lbr_core::engine=debug")
        })?;
    }

    let filter = filter.build();
    log::set_max_level(filter.filter());
    let logger = env_filter::FilteredLog::new(
        Logger {
            start: Instant::now(),
        },
        filter,
    );
    log::set_logger(Box::leak(Box::new(logger))).expect("the log is started once");

    let arguments: Vec<_> = std::env::args_os().collect();
    log::info!(
        "version {}, run as {arguments:?}",
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}
