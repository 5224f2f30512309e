//! The snapshots that a [`Tracer`](super::Tracer) took.

use std::fmt;
use std::ops::Deref;
use std::path::Path;

use crate::Result;
use crate::format::{LbrFile, Origin};
use crate::model::{Event, Sink, Snapshot};
use crate::render::text::Listing;
use crate::symbols::Symbolizer;

/// Snapshots of another process, as a slice. `Display` lists them as `lbr snap` does.
///
/// ```
/// let (_, snapshots) = lbr_core::Tracer::command(["true"]).on("libc:exit").snapshots()?;
/// let call = snapshots[0].branches.last().unwrap();
/// assert_eq!(snapshots.symbols().locate(call.to).label(), "exit");
/// println!("{snapshots}");
/// # Ok::<(), lbr_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Snapshots {
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) symbols: Symbolizer,
    pub(super) origin: Origin,
}

impl Snapshots {
    /// Names their addresses.
    pub fn symbols(&self) -> &Symbolizer {
        &self.symbols
    }

    /// Writes them as a `.lbr` file, for `lbr show` and `lbr diff`.
    ///
    /// # Errors
    /// If the file cannot be written; an earlier file of that name then stays.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut file = LbrFile::create(path.as_ref(), self.symbols.modules(), &self.origin)?;
        for snapshot in &self.snapshots {
            file.event(Event::Snapshot(snapshot))?;
        }
        file.finish()
    }
}

impl Deref for Snapshots {
    type Target = [Snapshot];

    fn deref(&self) -> &[Snapshot] {
        &self.snapshots
    }
}

impl fmt::Display for Snapshots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for snapshot in &self.snapshots {
            writeln!(f, "{}", Listing::new(snapshot, &self.symbols))?;
        }
        Ok(())
    }
}
