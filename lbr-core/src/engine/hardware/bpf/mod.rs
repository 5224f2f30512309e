//! The BPF programs that take snapshots, emitted as instructions so that building lbr needs no
//! clang.

mod condition;
mod programs;
mod record;
mod shared;

pub(super) use programs::{Context, HOLD_SIGNALS, Probe, Step, restart_program};
pub(super) use record::{CallKey, Header, Record, RecordKind};
pub(crate) use shared::try_snapshot_helper;
pub(super) use shared::{Options, Shared};

pub(super) use crate::linux::bpf::ring::Ring;
pub(super) use crate::linux::bpf::sys::{Hook, Link, Program, explain};
