//! Names for generated code, which both engines read in the same way.

pub(super) use crate::capture::jit_names::JitNames;
