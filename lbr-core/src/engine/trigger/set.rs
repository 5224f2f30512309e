//! The triggers of one capture, resolved in each module as it is mapped.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::arming::SiteMaker;
use super::missing::Missing;
use super::place::UserOrKernel;
use super::{Expression, Where};
use crate::base::list;
use crate::engine::{KernelTrigger, Mode, Request, Site, Target, Triggers};
use crate::model::{Condition, Event, ModuleId, Signature, Sink};
use crate::symbols::Symbolizer;
use crate::symbols::selector::{CodeName, ModuleSearch, Selector};
use crate::{Error, ErrorKind, Result};

/// An offset this large may be from a module's start, as in `gzip+0x4a20`. That can turn out to be
/// a function's entry, and only the module can say.
const LEAST_MODULE_OFFSET: u64 = 0x1000;

/// The triggers of one capture, which an engine asks for the sites in each module.
#[derive(Debug)]
pub struct TriggerSet {
    symbols: Symbolizer,
    user: Vec<UserTrigger>,
    kernel: Vec<KernelTrigger>,
    site_maker: SiteMaker,
    sites: HashMap<ModuleId, Vec<Site>>,
    /// The modules seen, in order.
    modules: Vec<ModuleId>,
    /// A program has been seen with all its libraries.
    has_seen_program: bool,
}

/// A WHERE in user code, and what has become of it.
#[derive(Debug)]
struct UserTrigger {
    place: Where,
    selector: Selector,
    /// What snapshots call its sites.
    armed: HashSet<Arc<str>>,
    /// Why something that it seemed to mean was not armed.
    obstacle: Option<String>,
    reported_missing: bool,
}

impl TriggerSet {
    /// Triggers at `places` whose hits must pass `test`. `symbols` must have the modules that the
    /// capture is given.
    ///
    /// # Errors
    /// If a place cannot give what the request or the test needs, such as the result of a source
    /// line.
    pub fn new(
        places: Vec<Where>,
        test: Option<Expression>,
        request: &Request,
        symbols: &Symbolizer,
    ) -> Result<Self> {
        let at_return = matches!(&request.mode, Mode::Snap(snap) if snap.at_return);
        if !at_return && test.as_ref().is_some_and(Expression::uses_ret) {
            let cause = "the condition reads ret before the function has returned";
            return Err(refusal(cause, "snapshot at its return"));
        }

        let (mut user, mut kernel) = (Vec::new(), Vec::new());
        for place in places {
            match place.side.clone() {
                UserOrKernel::Kernel(KernelTrigger::Tracepoint { .. }) if at_return => {
                    return Err(refusal(
                        format!("{place} does not return"),
                        "--return, ret and --slower-than need a function",
                    ));
                }
                UserOrKernel::Kernel(trigger) => kernel.push(trigger),
                UserOrKernel::User(selector)
                    if (at_return || test.is_some()) && is_no_call(&selector) =>
                {
                    return Err(refusal(
                        format!("{place} is not a call, so it has no arguments and no result"),
                        "--return, --if and --slower-than need a function's name",
                    ));
                }
                UserOrKernel::User(Selector {
                    module: None,
                    code: CodeName::Function(name),
                    ..
                }) if request.target == Target::System => {
                    kernel.push(KernelTrigger::Function(name.to_string()));
                }
                UserOrKernel::User(selector) => user.push(UserTrigger {
                    place,
                    selector,
                    armed: HashSet::new(),
                    obstacle: None,
                    reported_missing: false,
                }),
            }
        }

        Ok(Self {
            symbols: symbols.clone(),
            user,
            kernel,
            site_maker: SiteMaker::new(test, at_return),
            sites: HashMap::new(),
            modules: Vec::new(),
            has_seen_program: false,
        })
    }

    /// After the capture: fails if a place in user code was never found, with the likely reason.
    pub fn check_resolved(&self) -> Result<()> {
        let missing: Vec<_> = self
            .user
            .iter()
            .filter(|trigger| trigger.armed.is_empty())
            .collect();
        // A capture that ended before anything was loaded says nothing about the names.
        let Some(first) = missing.first().filter(|_| self.has_seen_program) else {
            return Ok(());
        };

        let (verb, remedy) = match &first.obstacle {
            Some(obstacle) => ("could not arm", obstacle.clone()),
            None => (
                "never found",
                Missing::new(&first.selector, &self.symbols, &self.modules).remedy(),
            ),
        };
        let names: Vec<_> = missing
            .iter()
            .map(|trigger| trigger.place.to_string())
            .collect();
        let cause = format!("{verb} {}", list(&names, super::MOST_LISTED));
        Err(Error::new(ErrorKind::NotFound, cause).with_remedy(remedy))
    }

    /// The places in user code that were armed, and none of whose sites `was_hit` by the name that
    /// snapshots give it.
    pub fn never_hit(&self, was_hit: impl Fn(&str) -> bool) -> Vec<&Where> {
        let is_idle = |trigger: &&UserTrigger| {
            !trigger.armed.is_empty() && !trigger.armed.iter().any(|name| was_hit(name))
        };
        self.user
            .iter()
            .filter(is_idle)
            .map(|trigger| &trigger.place)
            .collect()
    }

    fn find_sites(&mut self, id: ModuleId, file: &Path, sink: &mut dyn Sink) -> Result<Vec<Site>> {
        let Some(image) = self.symbols.open(id, file) else {
            return Ok(Vec::new());
        };
        let module = self.symbols.modules().get(id);

        let mut sites = Vec::new();
        let mut names = HashMap::new();
        for trigger in &mut self.user {
            let search = ModuleSearch {
                symbols: &self.symbols,
                module: &module,
                image: &image,
                found_before: !trigger.armed.is_empty(),
            };
            let made = self
                .site_maker
                .sites_for(&trigger.selector, &search, sink)?;
            if made.obstacle.is_some() {
                trigger.obstacle = made.obstacle;
            }

            // One instruction gives one hit, under the first name that asked for it.
            for site in made.sites {
                let (place, name) = (site.place, site.name.clone());
                if !names.contains_key(&place) {
                    log::debug!(
                        "{} means {name}, at {} in {}",
                        trigger.place,
                        place.offset,
                        module.name()
                    );
                    sites.push(site);
                }
                trigger
                    .armed
                    .insert(names.entry(place).or_insert(name).clone());
            }
        }
        Ok(sites)
    }
}

impl Triggers for TriggerSet {
    fn sites_in(&mut self, id: ModuleId, file: &Path, sink: &mut dyn Sink) -> Result<Vec<Site>> {
        if let Some(sites) = self.sites.get(&id) {
            return Ok(sites.clone());
        }
        self.modules.push(id);
        let sites = self.find_sites(id, file, sink)?;
        self.sites.insert(id, sites.clone());
        Ok(sites)
    }

    fn program_loaded(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.has_seen_program = true;
        for trigger in &mut self.user {
            if !trigger.armed.is_empty() || trigger.reported_missing {
                continue;
            }
            let place = &trigger.place;
            let note = if let Some(obstacle) = &trigger.obstacle {
                format!("{place} cannot be armed so far: {obstacle}")
            } else {
                let note = format!("{place} is not here yet, and may come with dlopen or exec");
                match Missing::new(&trigger.selector, &self.symbols, &self.modules).near_names() {
                    Some(near) => format!("{note}; {near}"),
                    None => note,
                }
            };
            sink.event(Event::Note(&note))?;
            trigger.reported_missing = true;
        }
        Ok(())
    }

    fn wants_user_code(&self) -> bool {
        !self.user.is_empty()
    }

    fn kernel_triggers(&self) -> &[KernelTrigger] {
        &self.kernel
    }

    fn condition(
        &mut self,
        name: &str,
        signature: Option<&Signature>,
        sink: &mut dyn Sink,
    ) -> Result<Option<Condition>> {
        self.site_maker.condition(name, signature, sink)
    }
}

/// Whether it surely means an instruction inside a function.
fn is_no_call(selector: &Selector) -> bool {
    matches!(
        selector.code,
        CodeName::Line(..) | CodeName::Offset(_, 1..LEAST_MODULE_OFFSET)
    )
}

fn refusal(cause: impl Into<String>, remedy: &str) -> Error {
    Error::new(ErrorKind::Usage, cause).with_remedy(remedy)
}
