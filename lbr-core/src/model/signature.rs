//! What is known of the types of a function's arguments and result.

use super::IntType;

/// The types in a function's integer registers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// One for each argument register in use.
    pub args: Vec<IntType>,
    /// The result, unless there is none or it is not in `rax`.
    pub ret: Option<IntType>,
}
