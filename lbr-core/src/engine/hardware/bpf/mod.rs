//! The BPF programs that take snapshots, emitted as instructions so that building lbr needs no
//! clang.
//!
//! `programs` emits them, with `condition` and `memory` for `--if`. `shared` holds the maps through which lbr
//! steers them, and `record` says what they send back.

mod condition;
mod programs;
mod record;
mod shared;

pub(super) use programs::{ArgumentSource, HOLD_SIGNALS, ProgramJob, ProgramSpec, restart_program};
pub(super) use record::{CallKey, HitHeader, HitKind, HitRecord};
pub(super) use shared::{ProgramOptions, SharedMaps};

pub(super) use crate::linux::bpf::ring::BpfRing;
pub(super) use crate::linux::bpf::sys::{BpfHook, BpfLink, BpfProgram, explain};
