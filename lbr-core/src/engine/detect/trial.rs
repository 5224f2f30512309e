use super::Machine;
use crate::arch::LbrKind;
use crate::engine::hardware;
use crate::engine::hardware::Level;
use crate::linux::process::{Launched, Tracee, attach_error};
use crate::{Error, ErrorKind, Result};

/// Something that a machine and its user may be able to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Trace a command with the software engine.
    Software,
    /// Sample the branches in the user's own programs, or capture them in this process.
    Sample,
    /// Sample branches in the kernel too.
    SampleKernel,
    /// Sample every process.
    SampleSystem,
    /// Take hardware snapshots at a trigger.
    Snapshot,
}

impl Machine {
    /// Tries `ability` out, which takes a few milliseconds.
    ///
    /// # Errors
    /// With what stands in the way, and how to remove it.
    pub fn check(&self, ability: Ability) -> Result<()> {
        match ability {
            Ability::Software => {
                let child = Launched::fork(&["true".into()], false)?;
                Tracee(child.pid)
                    .seize(0)
                    .map_err(|error| attach_error(child.pid, error))
            }
            Ability::Sample => self.check_recording(hardware::samples_show_a_known_loop),
            Ability::SampleKernel => self
                .check(Ability::Sample)
                .and_then(|()| hardware::try_event(self, Level::Kernel, None)),
            Ability::SampleSystem => self.check(Ability::Sample).and_then(|()| {
                hardware::try_event(self, Level::User, self.online.first().copied())
            }),
            Ability::Snapshot => {
                if let Some(obstacle) = self.depth().and_then(|_| self.snapshot_obstacle()) {
                    return Err(obstacle);
                }
                // The stricter permission comes first, so that one remedy is enough.
                if self.depth().is_some() {
                    hardware::try_snapshot_helper()?;
                }
                self.check(Ability::Sample)
            }
        }
    }

    /// A virtual unit may open and then record nothing, so only a known answer counts.
    pub(super) fn check_recording(
        &self,
        finds_known_branch: impl FnOnce(&Self) -> Result<bool>,
    ) -> Result<()> {
        if self.depth().is_none() {
            return Err(self.explain_absence());
        }
        if self.cpu.lbr.is_some_and(|lbr| lbr.kind == LbrKind::AmdBrs) {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "this CPU has only AMD's BRS, which lbr does not drive",
            )
            .with_remedy(
                "record with `perf record -b -e cpu/branch-brs/ -c 1000037`, and give lbr the file",
            ));
        }
        if finds_known_branch(self)? {
            Ok(())
        } else {
            Err(self.explain_silence())
        }
    }
}
