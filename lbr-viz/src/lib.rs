//! Pictures of what [`lbr_core`] analysed.
