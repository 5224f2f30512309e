//! What a machine is: its CPU, its kernel and their performance monitoring units.

mod explain;
#[cfg(test)]
pub(crate) mod tests;

use std::path::Path;

use raw_cpuid::{CpuIdReader, CpuIdReaderNative};

use super::read_value;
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
    /// On a hybrid CPU, the number by which an event chooses this unit.
    pub(crate) hybrid_type: Option<u32>,
}

impl Machine {
    /// Reads CPUID, `/sys` and `/proc`. It opens no event: [`check`](Self::check) does.
    pub fn detect() -> Self {
        let machine = Self::read(CpuIdReaderNative, Path::new("/"));
        machine.log();
        machine
    }

    /// `root` holds `sys` and `proc`.
    fn read(cpuid: impl CpuIdReader, root: &Path) -> Self {
        let cpus = root.join("sys/devices/system/cpu");
        let online = read_cpu_list(&cpus.join("online")).unwrap_or_else(|| vec![0]);
        let possible = read_cpu_list(&cpus.join("possible")).unwrap_or_else(|| online.clone());

        let devices = root.join("sys/bus/event_source/devices");
        let pmus = ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"]
            .into_iter()
            .filter_map(|name| Pmu::read(&devices, name, &online))
            .collect();

        let settings = root.join("proc/sys/kernel");
        Self {
            cpu: Cpu::read(cpuid),
            kernel: read_value(settings.join("osrelease")).unwrap_or_default(),
            pmus,
            online,
            paranoid: read_value(settings.join("perf_event_paranoid")),
            possible_cpus: possible.last().map_or(1, |last| last + 1),
        }
    }

    fn log(&self) {
        let Cpu {
            name,
            family,
            model,
            ..
        } = &self.cpu;
        log::info!(
            "CPU: {name} (family {family:#x}, model {model:#x}); Linux {}",
            self.kernel
        );
        match self.depth() {
            Some(depth) => log::info!("the kernel drives an LBR of {depth} entries"),
            None => log::info!("the kernel drives no LBR"),
        }
        log::debug!("{self:?}");
    }

    /// The branches that a stack holds, if the kernel drives a recorder.
    pub fn depth(&self) -> Option<usize> {
        self.pmus.iter().filter_map(|pmu| pmu.depth).min()
    }

    /// False if the release is not of the form `MAJOR.MINOR...`.
    pub(crate) fn kernel_is_before(&self, major: u32, minor: u32) -> bool {
        let parts = self.kernel.split(|c: char| !c.is_ascii_digit());
        let mut numbers = parts.map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(its_major)), Some(Ok(its_minor))) => (its_major, its_minor) < (major, minor),
            _ => false,
        }
    }

    /// Each of the `chosen` CPUs, or each online one, with its unit.
    pub(crate) fn cpus_with_pmus(&self, chosen: Option<&[u32]>) -> Result<Vec<(u32, &Pmu)>> {
        let mut pairs = Vec::new();
        for &cpu in chosen.unwrap_or(&self.online) {
            match self.pmus.iter().find(|pmu| pmu.cpus.contains(&cpu)) {
                Some(pmu) if self.online.contains(&cpu) => pairs.push((cpu, pmu)),
                _ => {
                    let cause = format!("CPU {cpu} is not online");
                    return Err(Error::new(ErrorKind::NotFound, cause)
                        .with_remedy("choose from those in /sys/devices/system/cpu/online"));
                }
            }
        }
        Ok(pairs)
    }
}

impl Pmu {
    /// `None` if the kernel has no unit of this name.
    fn read(devices: &Path, name: &str, online: &[u32]) -> Option<Self> {
        let folder = devices.join(name);
        let event_type = read_value(folder.join("type"))?;
        // The file is absent where the depth is 0 (`lbr_is_visible` in
        // arch/x86/events/intel/core.c).
        let depth = read_value(folder.join("caps/branches"));
        Some(Self {
            name: name.to_owned(),
            cpus: read_cpu_list(&folder.join("cpus")).unwrap_or_else(|| online.to_vec()),
            depth: depth.filter(|&depth| depth > 0),
            hybrid_type: (name != "cpu").then_some(event_type),
        })
    }
}

/// Reads one of the kernel's own lists, such as `0-3,8`.
fn read_cpu_list(file: &Path) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in read_value::<String>(file)?.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse()) {
            cpus.extend(first..=last);
        }
    }
    Some(cpus)
}
