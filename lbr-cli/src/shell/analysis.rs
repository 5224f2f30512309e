//! From a SOURCE to its analysis.

use lbr_core::analysis::Analysis;
use lbr_core::analysis::profile::ProfileBuilder;
use lbr_core::format::Origin;
use lbr_core::model::{Event, Modules, Sink, Snapshot};
use lbr_core::{Error, ErrorKind, Result};

use super::messages;
use super::output::Outputs;
use super::session::Session;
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
    session: &mut Session,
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
    let origin = source.feed(session, &mut outputs, &modules, &mut |event: Event<'_>| {
        if let (Event::Snapshot(snapshot), ..MOST_SNAPSHOTS) = (event, snapshots.len()) {
            snapshots.push(snapshot.clone());
        }
        builder.event(event)
    })?;
    let profile = builder.finish();
    let analysis = Analysis::new(&profile, &symbols);
    messages::symbol_warnings(&symbols);
    write(&analysis?, Extras { origin, snapshots }, &mut outputs)?;
    messages::symbol_warnings(&symbols);
    outputs.finish()
}
