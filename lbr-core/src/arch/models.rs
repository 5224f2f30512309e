//! Intel's family 6 before architectural LBR, where no CPUID leaf describes the recorder.

use super::lbr::{Lbr, LbrKind};

pub(super) fn model_specific(model: u8, stepping: u8) -> Option<Lbr> {
    // Each generation has the abilities of the one before.
    let (depth, generation) = match model {
        0x0f | 0x16 | 0x17 | 0x1d => (4, 0),                // Core 2
        0x1c if stepping >= 10 => (8, 0),                   // Bonnell
        0x26 | 0x27 | 0x35 | 0x36 => (8, 0),                // Bonnell, Saltwell
        0x37 | 0x4a | 0x4c | 0x4d | 0x5a => (8, 1),         // Silvermont, Airmont
        0x57 | 0x85 => (8, 1),                              // Knights Landing and Mill
        0x1a | 0x1e | 0x25 | 0x2c | 0x2e | 0x2f => (16, 1), // Nehalem, Westmere
        0x2a | 0x2d | 0x3a | 0x3e => (16, 1),               // Sandy and Ivy Bridge
        0x3c | 0x3f | 0x45 | 0x46 => (16, 2),               // Haswell
        0x3d | 0x47 | 0x4f | 0x56 => (16, 2),               // Broadwell
        0x4e | 0x55 | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6 => (32, 3), // Skylake to Comet Lake
        0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7 => (32, 3), // Ice, Tiger and Rocket Lake
        0x5c | 0x5f | 0x7a | 0x86 | 0x96 | 0x9c => (32, 3), // Goldmont, Tremont
        _ => return None,
    };
    Some(Lbr {
        kind: LbrKind::ModelSpecific,
        depth,
        filters: generation >= 1,
        mispredicts: generation >= 1,
        call_stack: generation >= 2,
        cycles: generation >= 3,
    })
}
