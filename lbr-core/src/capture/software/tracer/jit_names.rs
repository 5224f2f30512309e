//! Names for generated code, from the `/tmp/perf-PID.map` that JITs write for perf.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use crate::model::{Module, ModuleKind, Modules, StoredSymbol};

/// The most that is read at a time; the largest JITs write a few dozen megabytes.
const MAX_BYTES: u64 = 1 << 30;

pub(super) struct JitNames {
    modules: Modules,
    /// How much of each process's file has been read.
    read: HashMap<u32, u64>,
}

impl JitNames {
    pub(super) fn new(modules: Modules) -> Self {
        Self { modules, read: HashMap::new() }
    }

    /// Stores the names that a process has written since the last call.
    pub(super) fn catch_up(&mut self, pid: u32) {
        // Anyone can put a pipe of that name in /tmp, which must not make us wait.
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(format!("/tmp/perf-{pid}.map"));
        let Ok(mut file) = file else { return };
        let (read, mut text) = (self.read.entry(pid).or_default(), Vec::new());
        if file
            .seek(SeekFrom::Start(*read))
            .and_then(|_| file.take(MAX_BYTES).read_to_end(&mut text))
            .is_err()
        {
            return;
        }
        let whole_lines = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
        *read += whole_lines as u64;
        let module = self.modules.intern(Module::new(ModuleKind::Anonymous, format!("[jit:{pid}]")));
        self.modules
            .add_symbols(module, String::from_utf8_lossy(&text[..whole_lines]).lines().filter_map(parse));
    }
}

/// `START SIZE NAME`, in hex; the JVM writes `0x` and V8 does not.
fn parse(line: &str) -> Option<StoredSymbol> {
    let mut fields = line.splitn(3, ' ');
    let mut hex = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (hex()?, hex()?);
    Some(StoredSymbol::new(start..start.checked_add(size)?, fields.next()?.trim()))
}
