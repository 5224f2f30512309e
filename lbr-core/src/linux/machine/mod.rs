//! What a machine is: its CPU, its kernel and their performance monitoring units.

mod explain;
#[cfg(test)]
pub(crate) mod tests;

use std::fs;
use std::path::Path;

use raw_cpuid::{CpuIdReader, CpuIdReaderNative};

use crate::arch::Cpu;
use crate::{Error, ErrorKind, Result};

/// The CPU, and what the kernel makes of it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// What CPUID says.
    pub cpu: Cpu,
    /// The kernel's release.
    pub kernel: String,
    /// The performance monitoring units of the cores: none in most guests, and several on a hybrid
    /// CPU.
    pub pmus: Vec<Pmu>,
    /// The CPUs that are online.
    pub online: Vec<u32>,
    /// `kernel.perf_event_paranoid`, unless the kernel has no perf events.
    pub paranoid: Option<i32>,
    /// One more than the highest number that a CPU can ever have.
    pub(crate) possible_cpus: u32,
}

/// The performance monitoring unit of one type of core.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pmu {
    /// `cpu`, or on a hybrid CPU `cpu_core`, `cpu_atom` or `cpu_lowpower`.
    pub name: String,
    /// The online CPUs that have it.
    pub cpus: Vec<u32>,
    /// The branches that its stack holds, if the kernel drives one.
    pub depth: Option<usize>,
    /// What names it in an event, where there are several.
    pub(crate) hybrid_type: Option<u32>,
}

impl Machine {
    /// Reads CPUID, `/sys` and `/proc`. It opens no event: [`check`](Self::check) does.
    pub fn detect() -> Self {
        Self::read(CpuIdReaderNative, Path::new("/"))
    }

    fn read(cpuid: impl CpuIdReader, root: &Path) -> Self {
        let text = |path: &str| Some(fs::read_to_string(root.join(path)).ok()?.trim().to_owned());
        let cpus = |path: &str| text(path).map(|list| parse_cpus(&list));
        let online = cpus("sys/devices/system/cpu/online").unwrap_or_else(|| vec![0]);
        let pmu = |name: &str| {
            let file = |file: &str| format!("sys/bus/event_source/devices/{name}/{file}");
            let number = text(&file("type"))?.parse().ok()?;
            Some(Pmu {
                name: name.to_owned(),
                cpus: cpus(&file("cpus")).unwrap_or_else(|| online.clone()),
                depth: text(&file("caps/branches"))
                    .and_then(|depth| depth.parse().ok())
                    .filter(|&depth| depth > 0),
                hybrid_type: (name != "cpu").then_some(number),
            })
        };
        let possible = cpus("sys/devices/system/cpu/possible").unwrap_or_else(|| online.clone());
        Self {
            cpu: Cpu::read(cpuid),
            kernel: text("proc/sys/kernel/osrelease").unwrap_or_default(),
            pmus: ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"]
                .into_iter()
                .filter_map(pmu)
                .collect(),
            paranoid: text("proc/sys/kernel/perf_event_paranoid")
                .and_then(|level| level.parse().ok()),
            possible_cpus: possible.last().map_or(1, |last| last + 1),
            online,
        }
    }

    /// The branches that a stack holds, if the kernel drives a recorder.
    pub fn depth(&self) -> Option<usize> {
        self.pmus.iter().filter_map(|pmu| pmu.depth).min()
    }

    pub(crate) fn kernel_is_before(&self, major: u32, minor: u32) -> bool {
        let mut numbers = self
            .kernel
            .split(|c: char| !c.is_ascii_digit())
            .map(|number| number.parse::<u32>().ok());
        numbers
            .next()
            .flatten()
            .zip(numbers.next().flatten())
            .is_some_and(|version| version < (major, minor))
    }

    /// Each of the `chosen` CPUs, or each online one, with its unit.
    pub(crate) fn cpus_with_pmus(&self, chosen: Option<&[u32]>) -> Result<Vec<(u32, &Pmu)>> {
        let with_pmu = |&cpu: &u32| {
            let pmu = self
                .pmus
                .iter()
                .find(|pmu| pmu.cpus.contains(&cpu))
                .filter(|_| self.online.contains(&cpu));
            pmu.map(|pmu| (cpu, pmu)).ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("CPU {cpu} is not online"))
                    .with_remedy("choose from those in /sys/devices/system/cpu/online")
            })
        };
        chosen
            .unwrap_or(&self.online)
            .iter()
            .map(with_pmu)
            .collect()
    }
}

/// Reads one of the kernel's own lists, such as `0-3,8`.
fn parse_cpus(list: &str) -> Vec<u32> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}
