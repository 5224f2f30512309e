//! Writing a file so that a failure never destroys an earlier one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// How many unfinished files of one name may lie side by side.
const MOST_PARTIAL_FILES: u32 = 1000;
/// Linux follows no longer chain of symbolic links (path_resolution(7)).
const MOST_LINKS: usize = 40;

/// A file being written, which replaces an earlier one of its name only once it is
/// [finished](Self::finish).
///
/// Until then the bytes go to `NAME.partial`. Devices and pipes are written directly.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    /// Where the bytes are now.
    path: PathBuf,
    /// Where they belong, if that is elsewhere.
    destination: Option<PathBuf>,
    remove_on_drop: bool,
}

impl OutputFile {
    /// Starts a file that is removed unless it is finished.
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path, false, false).map_err(|error| write_error(path, error))
    }

    /// Starts a file that only its owner may read.
    pub fn create_private(path: &Path) -> Result<Self> {
        Self::open(path, true, false).map_err(|error| write_error(path, error))
    }

    /// Starts a private file that is of use even if unfinished, and so takes its name at once if
    /// that is free.
    pub(super) fn create_recording(path: &Path) -> Result<Self> {
        Self::open(path, true, true).map_err(|error| write_error(path, error))
    }

    fn open(path: &Path, private: bool, named_at_once: bool) -> io::Result<Self> {
        let earlier = fs::metadata(path).ok();
        if let Some(earlier) = &earlier {
            // Renaming would pass over a read-only file, and replace a device.
            let file = OpenOptions::new().append(true).open(path)?;
            if !earlier.is_file() || path.starts_with("/dev/fd") || path == Path::new("/dev/stdout")
            {
                return Ok(Self {
                    file,
                    path: path.into(),
                    destination: None,
                    remove_on_drop: false,
                });
            }
        }

        let destination = follow_links(path);
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        #[cfg(unix)]
        {
            use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
            let inherited = earlier
                .as_ref()
                .map_or(0o666, |earlier| earlier.permissions().mode() & 0o777);
            options.mode(if private { 0o600 } else { inherited });
        }

        // Attempt 0 takes the name itself. The others take the first free `.partial` name.
        let first_attempt = if named_at_once { 0 } else { 1 };
        for attempt in first_attempt..MOST_PARTIAL_FILES {
            let mut path = destination.clone().into_os_string();
            match attempt {
                0 => {}
                1 => path.push(".partial"),
                _ => path.push(format!(".partial{attempt}")),
            }
            match options.open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                opened => {
                    let destination = (attempt > 0).then_some(destination);
                    return Ok(Self {
                        file: opened?,
                        path: path.into(),
                        destination,
                        remove_on_drop: true,
                    });
                }
            }
        }
        Err(io::Error::other("too many .partial files lie beside it"))
    }

    /// Where the bytes are until it is finished.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves what is written at [`path`](Self::path) even if it is never finished.
    pub(super) fn keep(&mut self) {
        self.remove_on_drop = false;
    }

    /// Waits for the bytes to reach the disk, if they are to replace an earlier file. Some file
    /// systems report a full disk only then.
    pub(super) fn sync(&self) -> Result<()> {
        match &self.destination {
            Some(earlier) if earlier.exists() => self
                .file
                .sync_data()
                .map_err(|error| write_error(earlier, error)),
            _ => Ok(()),
        }
    }

    /// Gives the file its name.
    pub fn finish(mut self) -> Result<()> {
        self.sync()?;
        if let Some(destination) = &self.destination {
            fs::rename(&self.path, destination).map_err(|error| write_error(destination, error))?;
        }
        self.keep();
        Ok(())
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.remove_on_drop {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// What `path` leads to, even if that does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else {
            break;
        };
        path.set_file_name(target);
    }
    path
}

/// A failure to write `path`, with its remedy.
pub fn write_error(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::*;
    let remedy = match error.kind() {
        NotFound | NotADirectory => "create its folder, or choose another path with -o",
        StorageFull | QuotaExceeded | FileTooLarge => {
            "free some space, or write to another disk with -o"
        }
        _ => "choose another path with -o",
    };
    Error::io(format_args!("write {}", path.display()), error).with_remedy(remedy)
}
