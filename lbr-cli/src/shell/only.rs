//! `--only`: whose code a result is of.

use lbr_core::Result;
use lbr_core::symbols::{CodeScope, Symbolizer};

#[derive(Debug, clap::Args)]
pub struct OnlyArgs {
    /// Only the branches that start in this code: mine, a module such as libz.so.1, functions such
    /// as 'json::*', or source files such as src/parser/; may be repeated
    #[arg(long, value_name = "WHAT")]
    only: Vec<String>,
}

impl OnlyArgs {
    /// `None` stands for all code.
    pub fn scope(&self, symbols: &Symbolizer) -> Result<Option<CodeScope>> {
        let is_given = !self.only.is_empty();
        is_given
            .then(|| CodeScope::new(&self.only, symbols))
            .transpose()
    }
}
