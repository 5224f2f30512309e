//! From a SOURCE to its analysis.

use lbr_core::analysis::Analysis;
use lbr_core::analysis::profile::ProfileBuilder;
use lbr_core::format::Origin;
use lbr_core::model::{Event, Modules, Sink, Snapshot};
use lbr_core::{Error, ErrorKind, Result};

use super::invocation::Invocation;
use super::messages;
use super::output::Outputs;
use super::source::SourceArgs;

/// More than a page can hold.
const MOST_SNAPSHOTS: usize = 50;

/// What a SOURCE held besides its totals.
pub struct Extras {
    pub origin: Origin,
    /// The first few.
    pub snapshots: Vec<Snapshot>,
}

/// Reads or records `source`, then lets `write` fill the outputs, and finishes them.
pub fn analyse(
    source: &SourceArgs,
    invocation: &mut Invocation,
    mut outputs: Outputs,
    write: impl FnOnce(&Analysis<'_>, Extras, &mut Outputs) -> Result<()>,
) -> Result<()> {
    if source.record.target.has_filter() {
        return Err(Error::new(
            ErrorKind::Usage,
            "blocks and loops need every kind of branch",
        )
        .with_remedy("leave out --filter"));
    }

    let modules = Modules::default();
    let symbols = source.record.symbols.symbolizer(&modules)?;
    let mut builder = ProfileBuilder::new(&modules).folding_thunks(&symbols);
    let mut snapshots = Vec::new();
    let origin = source.feed(invocation, &mut outputs, &modules, &mut |event: Event<
        '_,
    >| {
        if let Event::Snapshot(snapshot) = event
            && snapshots.len() < MOST_SNAPSHOTS
        {
            snapshots.push(snapshot.clone());
        }
        builder.event(event)
    })?;
    let profile = builder.finish();

    // A warning may explain why the analysis failed, so it comes before the error.
    let analysis = Analysis::new(&profile, &symbols);
    messages::symbol_warnings(&symbols);
    write(&analysis?, Extras { origin, snapshots }, &mut outputs)?;
    // Writing reads source files, which may bring more.
    messages::symbol_warnings(&symbols);
    outputs.finish()
}
