//! The BPF programs that take snapshots, emitted as instructions so that building lbr needs no
//! clang.

mod asm;
mod condition;
mod programs;
mod record;
mod ring;
mod shared;
mod sys;

pub(super) use programs::{Context, HOLD_SIGNALS, Probe, Step, restart_program};
pub(super) use record::{CallKey, Header, Record, RecordKind};
pub(super) use ring::Ring;
pub(crate) use shared::try_snapshot_helper;
pub(super) use shared::{Options, Shared};
pub(super) use sys::{Hook, Link, Program, explain};
