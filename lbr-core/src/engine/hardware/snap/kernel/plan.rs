//! What the kernel triggers mean in the running kernel, and which probes could catch each.

use std::sync::Arc;

use crate::base::{list, near_matches};
use crate::engine::hardware::kernel_names::KernelNames;
use crate::engine::hardware::unsupported;
use crate::engine::{DEBUG_REGISTERS, KernelProbe, KernelTrigger, Snap};
use crate::linux::btf::Btf;
use crate::linux::machine::Machine;
use crate::linux::perf_event::{EventScope, PerfEvent};
use crate::model::{Modules, Place};
use crate::values::Prototype;
use crate::{Error, ErrorKind, Result};

/// Attaching and detaching take the kernel some tens of milliseconds for each.
const MOST_FUNCTIONS: usize = 256;
/// Any probe but a breakpoint takes 14 branches or more, which leaves nothing of an LBR this deep.
const SHALLOW_DEPTH: usize = 16;
pub(super) const MOST_SUGGESTIONS: usize = 5;

pub(crate) struct KernelPlan {
    pub(super) names: KernelNames,
    pub(super) functions: Vec<KernelFunction>,
    /// Each by its category and name.
    pub(super) tracepoints: Vec<(String, String)>,
}

pub(super) struct KernelFunction {
    pub name: String,
    pub place: Place,
    /// What fentry needs.
    pub btf_id: Option<u32>,
    pub prototype: Prototype,
    /// The ways to try, best first.
    pub ways: Vec<KernelProbe>,
}

impl KernelPlan {
    pub fn new(
        triggers: &[KernelTrigger],
        snap: &Snap,
        machine: &Machine,
        btf: Option<&Arc<Btf>>,
        modules: &Modules,
    ) -> Result<Self> {
        let mut plan = Self {
            names: KernelNames::new(modules)?,
            functions: Vec::new(),
            tracepoints: Vec::new(),
        };
        for trigger in triggers {
            match trigger {
                KernelTrigger::Function(wanted) => plan.add_functions(wanted, btf)?,
                KernelTrigger::Tracepoint { .. } if snap.at_return => {
                    let cause = "a tracepoint does not return";
                    return Err(Error::new(ErrorKind::Usage, cause).with_remedy(
                        "leave out --return, --slower-than and tests of `ret`, or name a function",
                    ));
                }
                KernelTrigger::Tracepoint { category, name } => {
                    plan.tracepoints.push((category.clone(), name.clone()));
                }
            }
        }

        let obstacle = plan.obstacle_to_breakpoints(snap, machine);
        if let Some(why) = obstacle {
            if snap.via == Some(KernelProbe::Breakpoint) {
                return Err(unsupported(why).with_remedy("leave out --via, or use `--via fentry`"));
            }
            log::info!("no kernel breakpoints: {why}");
        }
        for function in &mut plan.functions {
            function.ways = match snap.via {
                Some(way) => vec![way],
                None => function.possible_ways(obstacle.is_none()),
            };
        }
        Ok(plan)
    }

    fn obstacle_to_breakpoints(&self, snap: &Snap, machine: &Machine) -> Option<&'static str> {
        if snap.at_return {
            Some("a breakpoint cannot catch a kernel function's return")
        } else if !machine.cpu.freezes_at_breakpoints() {
            Some("this CPU records through a breakpoint's handler, which overwrites the history")
        } else if self.functions.len() > DEBUG_REGISTERS {
            Some("there are only four breakpoints")
        } else {
            None
        }
    }

    fn add_functions(&mut self, wanted: &str, btf: Option<&Arc<Btf>>) -> Result<()> {
        let found = self.names.functions(wanted);
        if found.is_empty() {
            return Err(self.no_such_function(wanted));
        }
        if self.functions.len() + found.len() > MOST_FUNCTIONS {
            let cause = format!(
                "`{wanted}` matches {} kernel functions; at most {MOST_FUNCTIONS} can be armed",
                found.len()
            );
            return Err(unsupported(cause).with_remedy("narrow the pattern"));
        }

        let mut described = Vec::new();
        for symbol in &found {
            let own_btf = match symbol.module {
                None => btf.cloned(),
                Some(module) => btf.and_then(|btf| btf.with_module(module)).map(Arc::new),
            };
            let id = own_btf.as_ref().and_then(|btf| btf.function(symbol.name));
            let prototype = own_btf.and_then(|btf| btf.prototype_of_function(id?));
            // fentry finds its function by name, so it cannot tell two static ones apart.
            let namesakes = found.iter().filter(|other| other.name == symbol.name);
            let suits_fentry = symbol.module.is_none() && namesakes.count() == 1;
            let btf_id = id.filter(|_| suits_fentry);
            described.push((symbol.name.to_owned(), symbol.address, btf_id, prototype));
        }

        for (name, address, btf_id, prototype) in described {
            let place = self.names.locate(address).place;
            if self.functions.iter().all(|known| known.place != place) {
                self.functions.push(KernelFunction {
                    name,
                    place,
                    btf_id,
                    prototype: prototype.unwrap_or_default(),
                    ways: Vec::new(),
                });
            }
        }
        Ok(())
    }

    fn no_such_function(&self, wanted: &str) -> Error {
        let near = near_matches(wanted, self.names.function_names());
        let remedy = if near.is_empty() {
            "it may be inlined, or in a module that is not loaded: see /proc/kallsyms".into()
        } else {
            format!("did you mean {}?", list(&near, MOST_SUGGESTIONS))
        };
        let cause = format!("the kernel has no function `{wanted}`");
        Error::new(ErrorKind::NotFound, cause).with_remedy(remedy)
    }

    /// Whether some probe would push the whole history out, were every kind of branch recorded.
    pub fn overwrites_history(&self, machine: &Machine) -> bool {
        let is_shallow = machine.depth().is_some_and(|depth| depth <= SHALLOW_DEPTH);
        let overwrites = |function: &KernelFunction| match function.ways.first() {
            // A kprobe took over 32 branches until Linux 6.10 inlined the snapshot helper
            // (`do_misc_fixups` in kernel/bpf/verifier.c).
            Some(KernelProbe::Kprobe) => is_shallow || machine.kernel_is_before(6, 10),
            Some(KernelProbe::Fentry) => is_shallow,
            _ => false,
        };
        self.functions.iter().any(overwrites) || (is_shallow && !self.tracepoints.is_empty())
    }
}

impl KernelFunction {
    fn possible_ways(&self, may_use_breakpoint: bool) -> Vec<KernelProbe> {
        let mut ways = Vec::new();
        // The kernel allows no breakpoint where it allows no kprobe (`arch_build_bp_info` in
        // arch/x86/kernel/hw_breakpoint.c), so try one.
        if may_use_breakpoint {
            match PerfEvent::breakpoint(self.place.offset.0, EventScope::THIS_THREAD) {
                Ok(_) => ways.push(KernelProbe::Breakpoint),
                Err(error) => log::info!("{} takes no breakpoint: {error}", self.name),
            }
        }
        match self.btf_id {
            Some(_) => ways.push(KernelProbe::Fentry),
            None => log::debug!("{} has no BTF id of its own, so no fentry", self.name),
        }
        ways.push(KernelProbe::Kprobe);
        ways
    }
}
