//! Where a recording came from.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::linux::read_value;

/// Where a recording came from, as far as its file says.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The command that was recorded, with its arguments.
    pub command: Vec<String>,
    /// The CPU's model name.
    pub cpu: Option<String>,
    /// The kernel's release.
    pub kernel: Option<String>,
}

impl Origin {
    /// `command`, run on this machine.
    pub fn here(command: &[OsString]) -> Self {
        let words = command.iter().map(|word| word.to_string_lossy().into());
        Self {
            command: words.collect(),
            cpu: cpu_name(),
            kernel: read_value("/proc/sys/kernel/osrelease"),
        }
    }
}

fn cpu_name() -> Option<String> {
    let file = BufReader::new(File::open("/proc/cpuinfo").ok()?);
    for line in file.lines().map_while(Result::ok) {
        if let Some((key, name)) = line.split_once(':')
            && key.starts_with("model name")
        {
            return Some(name.trim().into());
        }
    }
    None
}
