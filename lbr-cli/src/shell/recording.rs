//! A `.lbr` output: a file, or a stream whose reader may stall.

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::JoinHandle;

use lbr_core::Result;
use lbr_core::format::{LbrFile, Origin, write_error};
use lbr_core::model::{Event, Modules, Sink};

use super::messages;
use super::spool::Spool;

/// Where a recording will go.
pub struct Destination {
    pub path: PathBuf,
    pub spool: Option<Spool>,
}

pub struct Recording {
    file: LbrFile,
    stream: Option<SpooledRecording>,
}

/// An [`LbrFile`] takes only a path. So it gets a pipe of ours, which a thread empties into the
/// spool at once.
struct SpooledRecording {
    spool: Spool,
    copier: JoinHandle<()>,
    dropped: u64,
    /// How many of those the stream does not tell of yet.
    untold: u64,
}

impl Recording {
    pub fn start(destination: &Destination, modules: &Modules, origin: &Origin) -> Result<Self> {
        let Some(spool) = &destination.spool else {
            return Ok(Self {
                file: LbrFile::create(&destination.path, modules, origin)?,
                stream: None,
            });
        };

        let failed = |error| write_error(spool.name(), error);
        let (mut reader, writer) = io::pipe().map_err(failed)?;
        let mut copy = spool.clone();
        // If the spool fails, the pipe closes, and the next write to it fails too.
        let copier =
            std::thread::Builder::new().spawn(move || _ = io::copy(&mut reader, &mut copy));
        let stream = SpooledRecording {
            spool: spool.clone(),
            copier: copier.map_err(failed)?,
            dropped: 0,
            untold: 0,
        };
        Ok(Self {
            file: LbrFile::create(path_of(&writer), modules, origin)?,
            stream: Some(stream),
        })
    }

    /// Adds `event`. A stalled reader loses it if `may_drop` and it is a snapshot or a sample.
    pub fn add(&mut self, event: Event<'_>, may_drop: bool) -> Result<()> {
        if let Some(stream) = &mut self.stream {
            if may_drop
                && matches!(event, Event::Snapshot(_) | Event::Sample(_))
                && !stream.spool.has_room()
            {
                stream.dropped += 1;
                stream.untold += 1;
                return Ok(());
            }
            stream.tell_of_losses(&mut self.file)?;
        }
        self.file.event(event)
    }

    pub fn finish(mut self, origin: Option<&Origin>) -> Result<()> {
        if let Some(origin) = origin {
            self.file.set_origin(origin);
        }
        let Some(mut stream) = self.stream else {
            return self.file.finish();
        };

        stream.tell_of_losses(&mut self.file)?;
        let finished = self.file.finish();
        let _ = stream.copier.join();
        messages::dropped(
            stream.dropped,
            ["snapshot or sample", "snapshots or samples"],
            stream.spool.name(),
        );
        let flushed = stream
            .spool
            .flush()
            .map_err(|error| write_error(stream.spool.name(), error));
        stream.spool.close();
        flushed.and(finished)
    }
}

impl SpooledRecording {
    fn tell_of_losses(&mut self, file: &mut LbrFile) -> Result<()> {
        match std::mem::take(&mut self.untold) {
            0 => Ok(()),
            count => file.event(Event::Lost(count)),
        }
    }
}

#[cfg(unix)]
fn path_of(pipe: &io::PipeWriter) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(pipe)).into()
}

#[cfg(not(unix))]
fn path_of(_: &io::PipeWriter) -> PathBuf {
    unreachable!("only a tracer spools, and only Linux has one")
}
