//! From a SOURCE to its analysis.

use lbr_core::analysis::Analysis;
use lbr_core::format::Origin;
use lbr_core::model::{Event, Modules, Sink};
use lbr_core::profile::ProfileBuilder;
use lbr_core::{Error, ErrorKind, Result};

use super::messages;
use super::output::Outputs;
use super::session::Session;
use super::source::SourceArgs;

/// Reads or records `source`, showing each event to `watch`, then lets `write` fill the outputs, and finishes them.
pub fn analyse(
    source: &SourceArgs,
    session: &mut Session,
    mut outputs: Outputs,
    watch: &mut (dyn FnMut(&Event<'_>) + Send),
    write: impl FnOnce(&Analysis<'_>, &Origin, &mut Outputs) -> Result<()>,
) -> Result<()> {
    if source.record.target.has_filter() {
        return Err(Error::new(ErrorKind::Usage, "blocks and loops need every kind of branch")
            .with_remedy("leave out --filter"));
    }
    let modules = Modules::default();
    let symbols = source.record.symbols.symbolizer(&modules)?;
    let mut builder = ProfileBuilder::new(&modules);
    let origin = source.feed(session, &mut outputs, &modules, &mut |event: Event<'_>| {
        watch(&event);
        builder.event(event)
    })?;
    let profile = builder.finish();
    let analysis = Analysis::new(&profile, &symbols);
    messages::symbol_warnings(&symbols);
    write(&analysis?, &origin, &mut outputs)?;
    messages::symbol_warnings(&symbols);
    outputs.finish()
}
