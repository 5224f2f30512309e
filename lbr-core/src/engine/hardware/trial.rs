//! Trying the hardware out, which alone shows what this user can do on this machine.

use super::bpf::{self, BpfHook};
use super::in_process::samples_show_a_known_loop;
use super::setup::{LbrSetup, Level};
use crate::linux::machine::Machine;
use crate::model::KindSet;
use crate::{Error, ErrorKind, Result};

/// Whether branches in the user's own programs can be sampled.
pub(crate) fn user_sampling(machine: &Machine) -> Result<()> {
    machine.check_recording(samples_show_a_known_loop)
}

/// Whether branches in the kernel can be sampled too.
pub(crate) fn kernel_sampling(machine: &Machine) -> Result<()> {
    const THIS_THREAD: i32 = 0;
    user_sampling(machine)?;
    every_branch(Level::Kernel).keep_on_for_thread(machine, THIS_THREAD)?;
    Ok(())
}

/// Whether every process can be sampled. One CPU stands for all.
pub(crate) fn system_sampling(machine: &Machine) -> Result<()> {
    user_sampling(machine)?;
    every_branch(Level::User).keep_on_for_cpus(machine, machine.online.get(..1))?;
    Ok(())
}

/// Whether snapshots can be taken at a trigger.
pub(crate) fn snapshots(machine: &Machine) -> Result<()> {
    if machine.depth().is_some() {
        if let Some(obstacle) = machine.snapshot_obstacle() {
            return Err(obstacle);
        }
        // The stricter permission comes first, so that one remedy is enough.
        snapshot_helper()?;
    }
    user_sampling(machine)
}

/// Whether this user may load a program, and the kernel gives it a branch stack.
fn snapshot_helper() -> Result<()> {
    let program = bpf::restart_program(BpfHook::RawTracepoint).map_err(bpf::explain)?;
    let size_or_error = program.run().map_err(bpf::explain)?;
    if size_or_error < 0 {
        let cause = "this kernel takes no snapshots of this CPU's LBR";
        return Err(Error::new(ErrorKind::Unavailable, cause)
            .with_remedy("boot a newer kernel; for user code, `--engine software` needs no LBR"));
    }
    Ok(())
}

fn every_branch(level: Level) -> LbrSetup {
    LbrSetup {
        level,
        keep: KindSet::ALL,
    }
}
