//! Where to find symbols.

use std::path::PathBuf;

use lbr_core::Result;
use lbr_core::model::Modules;
use lbr_core::symbols::{Search, Symbolizer};

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// A recorded program or library; matched by build id, else by name, else to the only program
    #[arg(long, value_name = "FILE")]
    pub binary: Vec<PathBuf>,

    /// A folder that holds the recorded machine's files
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,

    /// The kernel's ELF image, for lines and inlined functions
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,

    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
}

impl SymbolArgs {
    /// Fails if a file that was named cannot be used, so call it before anything runs.
    pub fn symbolizer(&self, modules: &Modules) -> Result<Symbolizer> {
        let mut search = Search::default().with_debuginfod();
        search.binaries = self.binary.clone();
        search.symfs = self.symfs.clone();
        search.vmlinux = self.vmlinux.clone();
        search.kallsyms = self.kallsyms.clone();
        search.check()?;
        Ok(Symbolizer::new(modules.clone(), search))
    }
}
