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
    pub fn here(command: &[std::ffi::OsString]) -> Self {
        use std::io::BufRead;
        let cpu = std::fs::File::open("/proc/cpuinfo").ok().and_then(|file| {
            let mut lines = std::io::BufReader::new(file).lines().map_while(Result::ok);
            lines.find_map(|line| {
                Some(
                    line.strip_prefix("model name")?
                        .split_once(':')?
                        .1
                        .trim()
                        .into(),
                )
            })
        });
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")
            .ok()
            .map(|text| text.trim().into());
        Self {
            command: command
                .iter()
                .map(|word| word.to_string_lossy().into())
                .collect(),
            cpu,
            kernel,
        }
    }
}
