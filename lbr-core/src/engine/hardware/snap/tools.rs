use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use crate::Result;
use crate::engine::hardware::bpf;
use crate::engine::hardware::bpf::{
    BpfHook, BpfLink, BpfProgram, ProgramJob, ProgramSpec, SharedMaps,
};
use crate::engine::hardware::setup::LbrSetup;
use crate::engine::jit_names::JitNames;
use crate::engine::{Site, SiteKind, Snap, Triggers};
use crate::linux::btf::Btf;
use crate::linux::machine::Machine;
use crate::linux::process::ModuleFinder;
use crate::model::{Event, ModuleId, Sink};

/// Runs after the kernel has single-stepped an instruction that a uprobe displaced.
const AFTER_UPROBE_STEP: &str = "arch_uprobe_post_xol";

/// What arming any process takes.
pub(super) struct ArmingTools<'a> {
    pub machine: &'a Machine,
    pub snap: &'a Snap,
    pub recording: LbrSetup,
    pub shared: SharedMaps,
    pub btf: Option<Btf>,
    pub finder: ModuleFinder,
    pub jit_names: JitNames,
    pub triggers: Option<&'a mut dyn Triggers>,
    pub sink: &'a mut dyn Sink,
    /// Programs and records refer to a site by its index here.
    pub sites: Vec<Site>,
    pub cache: ArmingCache,
}

#[derive(Default)]
pub(super) struct ArmingCache {
    sites_by_module: HashMap<ModuleId, Vec<usize>>,
    programs: HashMap<(usize, ProgramJob, BpfHook), BpfProgram>,
    restart_after_step: Option<BpfLink>,
    warnings: HashSet<String>,
}

impl ArmingTools<'_> {
    pub fn warn_once(&mut self, warning: String) -> Result<()> {
        if self.cache.warnings.contains(&warning) {
            return Ok(());
        }
        self.sink.event(Event::Warning(&warning))?;
        self.cache.warnings.insert(warning);
        Ok(())
    }

    pub fn wants_user_code(&self) -> bool {
        self.triggers
            .as_ref()
            .is_some_and(|triggers| triggers.wants_user_code())
    }

    pub fn add_site(&mut self, site: Site) -> usize {
        self.sites
            .iter()
            .position(|known| *known == site)
            .unwrap_or_else(|| {
                self.sites.push(site);
                self.sites.len() - 1
            })
    }

    pub fn sites_in(&mut self, module: ModuleId, file: &Path) -> Result<Vec<usize>> {
        if let Some(known) = self.cache.sites_by_module.get(&module) {
            return Ok(known.clone());
        }
        let Some(triggers) = &mut self.triggers else {
            return Ok(Vec::new());
        };
        let mut indices = Vec::new();
        for site in triggers.sites_in(module, file, self.sink)? {
            if self.snap.at_return && site.kind == SiteKind::Inside {
                self.warn_once(format!(
                    "{} is not the start of a function, so it has no return to wait for",
                    site.name
                ))?;
            } else {
                self.sites.push(site);
                indices.push(self.sites.len() - 1);
            }
        }
        self.cache.sites_by_module.insert(module, indices.clone());
        Ok(indices)
    }

    pub fn program_loaded(&mut self) -> Result<()> {
        self.triggers
            .as_mut()
            .map_or(Ok(()), |triggers| triggers.program_loaded(self.sink))
    }

    /// The program for a breakpoint or uprobe, which all threads and processes share.
    pub fn program(&mut self, site: usize, step: ProgramJob, hook: BpfHook) -> Result<&BpfProgram> {
        match self.cache.programs.entry((site, step, hook)) {
            Entry::Occupied(loaded) => Ok(loaded.into_mut()),
            Entry::Vacant(slot) => {
                let condition = self
                    .sites
                    .get(site)
                    .and_then(|site| site.condition.as_ref());
                let function = self
                    .sites
                    .get(site)
                    .map(|site| (site.place.offset.0, &site.shape));
                let program = ProgramSpec {
                    site,
                    condition,
                    function,
                    ..ProgramSpec::new(step, hook)
                }
                .load(&self.shared);
                Ok(slot.insert(program.map_err(bpf::explain)?))
            }
        }
    }

    /// Most uprobes single-step, which switches Intel's LBR off; left so, the next hit would show
    /// this one's history.
    pub fn prepare_for_uprobes(&mut self) -> io::Result<()> {
        if self.cache.restart_after_step.is_none() {
            let function = self
                .btf
                .as_ref()
                .and_then(|btf| btf.function(AFTER_UPROBE_STEP));
            let (id, _) = function.ok_or_else(|| {
                io::Error::other("without the kernel's BTF, a uprobe would stop the LBR")
            })?;
            self.cache.restart_after_step =
                Some(bpf::restart_program(BpfHook::Fentry(id))?.attach(None)?);
        }
        Ok(())
    }
}
