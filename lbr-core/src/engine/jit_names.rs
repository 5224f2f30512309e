//! Names for generated code, from the `/tmp/perf-PID.map` that JITs write for perf.
//!
//! The format is in the kernel's tools/perf/Documentation/jit-interface.txt. Most JITs append to
//! the file as they compile, but the JVM writes it anew each time that it is asked to.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, SystemTime};

use crate::linux::process::{ProcStatus, ThreadStat};
use crate::model::{Module, ModuleKind, Modules, StoredSymbol};

/// The most that is read at a time; the largest JITs write a few dozen megabytes.
const MAX_BYTES: u64 = 1 << 30;
/// So much of what was last read is compared, to tell a file that grew from one that was written
/// anew.
const TAIL_BYTES: usize = 4096;
/// Far below the usual limit on open files.
const MOST_HELD_FOLDERS: usize = 128;

pub(crate) struct JitNames {
    modules: Modules,
    files: HashMap<u32, MapFile>,
}

impl JitNames {
    pub(crate) fn new(modules: Modules) -> Self {
        Self {
            modules,
            files: HashMap::new(),
        }
    }

    /// Stores the names that a process has written since the last call. The first call must come
    /// while it lives, or its file is not found in a container.
    pub(crate) fn catch_up(&mut self, pid: u32) {
        let may_hold_folder = self.files.len() < MOST_HELD_FOLDERS && pid != std::process::id();
        let file = self
            .files
            .entry(pid)
            .or_insert_with(|| MapFile::new(pid, may_hold_folder));
        let text = file.read_new_lines().unwrap_or_default();
        if !text.is_empty() {
            let module = self
                .modules
                .intern(Module::new(ModuleKind::Anonymous, format!("[jit:{pid}]")));
            self.modules.add_symbols(
                module,
                String::from_utf8_lossy(&text).lines().filter_map(parse),
            );
        }
    }

    /// Catches up with every process so far. A JIT may write a name long after the code ran, or
    /// only as it exits.
    pub(crate) fn catch_up_with_all(&mut self) {
        let pids: Vec<u32> = self.files.keys().copied().collect();
        for pid in pids {
            let has_gone = !fs::exists(format!("/proc/{pid}")).unwrap_or(true);
            self.catch_up(pid);
            if has_gone {
                self.files.remove(&pid);
            }
        }
    }
}

/// One process's file, and how much of it has been read.
struct MapFile {
    pid: u32,
    /// It has the pid that the process sees in its own namespace.
    name: String,
    /// The process's `/tmp` as it was when we first looked, for when the process has gone.
    folder: Option<File>,
    started: Option<SystemTime>,
    /// The file when it was last read.
    version: Option<Version>,
    read: u64,
    /// The bytes just before `read`.
    tail: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    inode: (u64, u64),
    len: u64,
    changed: (i64, i64),
}

impl Version {
    fn of(file: &Metadata) -> Self {
        Self {
            inode: (file.dev(), file.ino()),
            len: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}

impl MapFile {
    fn new(pid: u32, may_hold_folder: bool) -> Self {
        let status = ProcStatus::of(pid as i32);
        let innermost = status
            .field("NStgid")
            .and_then(|pids| pids.split_whitespace().last()?.parse().ok());
        let mut folder = None;
        if may_hold_folder {
            let flags = libc::O_PATH | libc::O_DIRECTORY;
            folder = File::options()
                .read(true)
                .custom_flags(flags)
                .open(format!("/proc/{pid}/root/tmp"))
                .ok();
        }
        Self {
            pid,
            name: format!("perf-{}.map", innermost.unwrap_or(pid)),
            folder,
            started: start_time(pid),
            version: None,
            read: 0,
            tail: Vec::new(),
        }
    }

    fn open(&self) -> io::Result<File> {
        // Anyone can put a pipe of that name in /tmp, which must not make us wait.
        let open = |path: String| {
            File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(path)
        };
        open(format!("/proc/{}/root/tmp/{}", self.pid, self.name)).or_else(|_| match &self.folder {
            Some(folder) => open(format!(
                "/proc/thread-self/fd/{}/{}",
                folder.as_raw_fd(),
                self.name
            )),
            None => open(format!("/tmp/perf-{}.map", self.pid)),
        })
    }

    fn read_new_lines(&mut self) -> io::Result<Vec<u8>> {
        let mut file = self.open()?;
        let metadata = file.metadata()?;
        let version = Version::of(&metadata);
        // An earlier process with the same pid may have left its file.
        let is_left_over = self
            .started
            .is_some_and(|start| metadata.modified().is_ok_and(|time| time < start));
        if !metadata.is_file() || is_left_over || self.version == Some(version) {
            return Ok(Vec::new());
        }
        if !self.has_only_grown(&file, version) {
            self.read = 0;
            self.tail.clear();
        }

        let mut text = Vec::new();
        file.seek(SeekFrom::Start(self.read))?;
        file.take(MAX_BYTES).read_to_end(&mut text)?;
        // The last line may be half written.
        text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1));

        self.version = Some(version);
        self.read += text.len() as u64;
        self.tail
            .extend(&text[text.len().saturating_sub(TAIL_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        Ok(text)
    }

    fn has_only_grown(&self, file: &File, now: Version) -> bool {
        let mut tail = vec![0; self.tail.len()];
        self.version
            .is_some_and(|before| before.inode == now.inode && before.len < now.len)
            && file
                .read_exact_at(&mut tail, self.read - self.tail.len() as u64)
                .is_ok()
            && tail == self.tail
    }
}

/// A time shortly before a process started.
fn start_time(pid: u32) -> Option<SystemTime> {
    /// `USER_HZ` on x86.
    const TICKS_A_SECOND: u64 = 100;
    /// For coarse time stamps, and small corrections of the clock.
    const SLACK: Duration = Duration::from_secs(5);

    let ticks = ThreadStat::of(pid as i32, pid as i32)?.start_ticks;
    let uptime: f64 = fs::read_to_string("/proc/uptime")
        .ok()?
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    // A container may be shown an uptime of its own, which says nothing here.
    let age = Duration::try_from_secs_f64(uptime + 1.0)
        .ok()?
        .checked_sub(Duration::from_secs(ticks / TICKS_A_SECOND))?;
    SystemTime::now().checked_sub(age + SLACK)
}

/// `START SIZE NAME`, in hex; the JVM writes `0x` and V8 does not.
fn parse(line: &str) -> Option<StoredSymbol> {
    let mut fields = line.splitn(3, ' ');
    let mut hex = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (hex()?, hex()?);
    Some(StoredSymbol::new(
        start..start.checked_add(size)?,
        fields.next()?.trim(),
    ))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Child, Command, Stdio};

    use super::*;
    use crate::model::Place;
    use crate::symbols::{Search, Symbolizer};

    /// A process in whose name a test writes a map.
    struct Jit {
        child: Child,
        path: String,
        names: JitNames,
        symbols: Symbolizer,
    }

    impl Jit {
        fn start() -> Self {
            let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
            let (path, modules) = (format!("/tmp/perf-{}.map", child.id()), Modules::default());
            let symbols = Symbolizer::new(modules.clone(), Search::default());
            Self {
                child,
                path,
                names: JitNames::new(modules),
                symbols,
            }
        }

        fn append(&self, text: &str) {
            let mut file = File::options()
                .create(true)
                .append(true)
                .open(&self.path)
                .unwrap();
            file.write_all(text.as_bytes()).unwrap();
        }

        fn end(&mut self) {
            drop(self.child.stdin.take());
            self.child.wait().unwrap();
        }

        fn stored_name(&self, address: u64) -> String {
            let module = Module::new(ModuleKind::Anonymous, format!("[jit:{}]", self.child.id()));
            let place = Place::new(self.symbols.modules().intern(module), address);
            let name = self
                .symbols
                .locate(place)
                .symbol
                .map(|name| name.to_string());
            assert_eq!(
                self.symbols
                    .function_at(place)
                    .map(|function| function.name.to_string()),
                name
            );
            name.unwrap_or_default()
        }

        fn name(&mut self, address: u64) -> String {
            self.names.catch_up(self.child.id());
            self.stored_name(address)
        }
    }

    impl Drop for Jit {
        fn drop(&mut self) {
            self.end();
            let _ = fs::remove_file(&self.path);
        }
    }

    #[test]
    fn a_name_counts_once_its_line_is_whole() {
        let mut jit = Jit::start();
        assert_eq!(jit.name(0x1008), "");
        jit.append("1000 10 first\n2000 10 sec");
        assert_eq!([jit.name(0x1008), jit.name(0x2008)], ["first", ""]);
        jit.append("ond\n");
        assert_eq!(jit.name(0x2008), "second");
    }

    #[test]
    fn the_newest_name_wins_where_addresses_are_reused() {
        let mut jit = Jit::start();
        jit.append("1000 20 a\n1020 20 b\n1040 40 c\n");
        assert_eq!(
            [0x1008, 0x1018, 0x1028, 0x1048, 0x1078].map(|at| jit.name(at)),
            ["a", "a", "b", "c", "c"]
        );
        jit.append("1010 40 new\n1018 0 empty\n");
        let names = [0x1008, 0x1018, 0x1028, 0x1048, 0x1078].map(|at| jit.name(at));
        assert_eq!(names, ["a", "new", "new", "new", "c"]);
    }

    #[test]
    fn a_file_that_is_written_anew_is_read_from_its_start() {
        let mut jit = Jit::start();
        for name in ["original", "short", "longer_than_all_that_came_before"] {
            fs::write(&jit.path, format!("1000 10 {name}\n")).unwrap();
            assert_eq!(jit.name(0x1000), name);
        }
        fs::remove_file(&jit.path).unwrap();
        jit.append("1000 10 replaced\n");
        assert_eq!(jit.name(0x1000), "replaced");
    }

    #[test]
    fn names_written_at_exit_are_found() {
        let mut jit = Jit::start();
        assert_eq!(jit.name(0x1000), "");
        jit.append("1000 10 late\n");
        jit.end();
        jit.names.catch_up_with_all();
        assert_eq!(jit.stored_name(0x1000), "late");
    }

    #[test]
    fn the_file_of_an_earlier_process_with_the_same_pid_is_ignored() {
        let mut jit = Jit::start();
        jit.append("1000 10 stale\n");
        File::open(&jit.path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(3600))
            .unwrap();
        assert_eq!(jit.name(0x1000), "");
    }
}
