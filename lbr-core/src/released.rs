//! Other paths to the same items, kept for programs that were written against release 0.1.
//!
//! Each module here can also be named from the crate's root, as in `lbr_core::text`. New code has
//! no need of them.

/// See [`engine`](crate::engine).
pub mod capture {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub use crate::engine::{BranchStacks, Level};
    pub use crate::engine::{
        Hits, KernelProbe, KernelTrigger, Mode, Outcome, Rate, Record, Request, Site, SiteKind,
        Snap, Stop, Target, Triggers, run,
    };
    pub use crate::model::{BinaryOp, Condition, Operand, Signature, UnaryOp};
}

/// See [`engine::detect`](crate::engine::detect).
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod detect {
    pub use crate::engine::detect::{
        Ability, Check, Cpu, Lbr, LbrKind, Machine, Pmu, Verdict, self_test,
    };
}

/// See [`render::export`](crate::render::export).
pub mod export {
    pub use crate::render::export::{Exported, Exporter, Format};
}

/// See [`analysis::group`](crate::analysis::group).
pub mod group {
    pub use crate::analysis::group::{Failure, Group, GroupBy, Groups, Key, Parting};
    pub use crate::render::text::GroupReport;
}

/// See [`render::json`](crate::render::json).
pub mod json {
    pub use crate::render::json::{SCHEMA, branch, sample, snapshot};
}

/// See [`analysis::profile`](crate::analysis::profile).
pub mod profile {
    pub use crate::analysis::profile::{
        EdgeTotals, Measured, Profile, ProfileBuilder, RunTotals, Selected, Selection,
    };
}

/// See [`analysis::report`](crate::analysis::report).
pub mod report {
    pub use crate::analysis::report::{EdgeRow, Focus, FunctionRow, Report};
}

/// See [`render::text`](crate::render::text).
pub mod text {
    pub use crate::render::text::{
        Colour, Listing, Style, abbreviate, compact, counted, duration, list, near_matches,
        percent, safe, shorten, thousands,
    };
}

/// See [`engine::trigger`](crate::engine::trigger).
pub mod trigger {
    pub use crate::engine::trigger::{Expression, TriggerSet, Where};
}
