use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::resolve::{Found, Resolver};
use super::shape::ShapeReader;
use super::spot::{Spot, names_module};
use super::{Expression, Where};
use crate::base::{counted, list, near_matches};
use crate::engine::{KernelTrigger, Mode, Request, Site, SiteKind, Target, Triggers};
use crate::model::{Condition, Event, IntType, Module, ModuleId, Signature, Sink};
use crate::symbols::{Image, NamedCopy, Symbolizer, abbreviate};
use crate::{Error, ErrorKind, Result};

/// How many names a message lists.
const MOST_LISTED: usize = 6;
/// A glob may arm thousands of functions, and the same warning would fit each.
const MOST_TYPE_WARNINGS: usize = 4;

/// The triggers of one capture, which an engine asks for the sites in each module.
#[derive(Debug)]
pub struct TriggerSet {
    symbols: Symbolizer,
    user: Vec<Wanted>,
    kernel: Vec<KernelTrigger>,
    test: Option<Expression>,
    at_return: bool,
    sites: HashMap<ModuleId, Vec<Site>>,
    /// The modules seen, in order.
    modules: Vec<ModuleId>,
    type_warnings: HashSet<String>,
    /// A program has been seen with all its libraries.
    has_seen_program: bool,
}

/// A WHERE in user code, and what has become of it.
#[derive(Debug)]
struct Wanted {
    place: Where,
    /// What snapshots call its sites.
    armed: HashSet<Arc<str>>,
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
        let refuse =
            |cause: String, remedy| Err(Error::new(ErrorKind::Usage, cause).with_remedy(remedy));
        if !at_return && test.as_ref().is_some_and(Expression::uses_ret) {
            return refuse(
                "the condition reads ret before the function has returned".into(),
                "snapshot at its return",
            );
        }
        let (mut user, mut kernel) = (Vec::new(), Vec::new());
        for place in places {
            match &place.spot {
                Spot::Kernel(KernelTrigger::Tracepoint { .. }) if at_return => {
                    return refuse(
                        format!("{place} does not return"),
                        "--return, ret and --slower-than need a function",
                    );
                }
                Spot::Line(..) | Spot::Offset(_, 1..)
                    if (at_return || test.is_some()) && !is_module_offset(&place) =>
                {
                    let remedy = "--return, --if and --slower-than need a function's name";
                    return refuse(
                        format!("{place} is not a call, so it has no arguments and no result"),
                        remedy,
                    );
                }
                Spot::Kernel(trigger) => kernel.push(trigger.clone()),
                Spot::Function(name)
                    if request.target == Target::System && place.module.is_none() =>
                {
                    kernel.push(KernelTrigger::Function(name.to_string()));
                }
                _ => user.push(Wanted {
                    place,
                    armed: HashSet::new(),
                    obstacle: None,
                    reported_missing: false,
                }),
            }
        }
        let (symbols, sites, modules, type_warnings) =
            (symbols.clone(), HashMap::new(), Vec::new(), HashSet::new());
        Ok(Self {
            symbols,
            user,
            kernel,
            test,
            at_return,
            sites,
            modules,
            type_warnings,
            has_seen_program: false,
        })
    }

    /// After the capture: fails if a place in user code was never found, with the likely reason.
    pub fn check_resolved(&self) -> Result<()> {
        let missing: Vec<_> = self
            .user
            .iter()
            .filter(|wanted| wanted.armed.is_empty())
            .collect();
        // A capture that ended before anything was loaded says nothing about the names.
        let Some(first) = missing.first().filter(|_| self.has_seen_program) else {
            return Ok(());
        };
        let names: Vec<_> = missing
            .iter()
            .map(|wanted| wanted.place.to_string())
            .collect();
        let verb = if first.obstacle.is_some() {
            "could not arm"
        } else {
            "never found"
        };
        let advice = match (self.advice(first), self.lack(first)) {
            (Some(advice), Some(lack)) if first.obstacle.is_none() => format!("{lack}\n{advice}"),
            (advice, lack) => advice.or(lack).unwrap_or_else(|| match &first.place.spot {
                Spot::Line(file, _) => format!("no code that was loaded comes from a file called {file}"),
                _ => "check the name with `nm -C`; a function that was always inlined needs a build with -g"
                    .into(),
            }),
        };
        Err(Error::new(
            ErrorKind::NotFound,
            format!("{verb} {}", list(&names, MOST_LISTED)),
        )
        .with_remedy(advice))
    }

    /// The places in user code that were armed, and none of whose sites `was_hit` by the name that
    /// snapshots give it.
    pub fn never_hit(&self, was_hit: impl Fn(&str) -> bool) -> Vec<&Where> {
        let idle = |wanted: &&Wanted| {
            !wanted.armed.is_empty() && !wanted.armed.iter().any(|name| was_hit(name))
        };
        self.user
            .iter()
            .filter(idle)
            .map(|wanted| &wanted.place)
            .collect()
    }

    fn seen(&self) -> impl Iterator<Item = (Arc<Module>, Image)> {
        self.modules
            .iter()
            .filter_map(|&id| Some((self.symbols.modules().get(id), self.symbols.image(id)?)))
    }

    /// What is known to stand in the way, or what the user may have meant.
    fn advice(&self, wanted: &Wanted) -> Option<String> {
        if wanted.obstacle.is_some() {
            return wanted.obstacle.clone();
        }
        let (Spot::Function(name) | Spot::Offset(name, _)) = &wanted.place.spot else {
            return None;
        };
        let mut names = Vec::new();
        for (module, image) in self.seen() {
            match &wanted.place.module {
                Some(given) if !names_module(given, &module) => {}
                given => names.extend(image.names(
                    given.is_none() && !module.is_program() && image.has_system_debug_file(),
                )),
            }
        }
        let near = near_matches(&name.to_string().replace(['*', '?'], ""), names);
        let near: Vec<_> = near.iter().map(|name| abbreviate(name, 80)).collect();
        (!near.is_empty()).then(|| format!("did you mean {}?", list(&near, MOST_LISTED)))
    }

    /// What the traced program lacks for the place to be found.
    fn lack(&self, wanted: &Wanted) -> Option<String> {
        let mut modules: Vec<_> = self.seen().collect();
        let names: Vec<_> = modules
            .iter()
            .map(|(module, _)| module.name().into_owned())
            .collect();
        let given = wanted.place.module.as_ref();
        modules.retain(|(module, _)| {
            given.map_or(module.is_program(), |given| names_module(given, module))
        });
        let Some((module, image)) = modules.pop() else {
            return Some(format!(
                "nothing called {} was loaded; these were: {}",
                given?,
                list(&names, 2 * MOST_LISTED)
            ));
        };
        match wanted.place.spot {
            Spot::Line(..) if !image.has_lines() => Some(format!(
                "{} has no debug information; build it with -g",
                module.name()
            )),
            _ => image.is_stripped().then(|| {
                format!(
                    "{} is stripped; install its debug symbols, or give an address",
                    module.name()
                )
            }),
        }
    }

    /// Turns what was found into sites, and tells the user what it could not.
    fn arm(
        &mut self,
        index: usize,
        mut found: Found,
        (module, image): (&Module, &Image),
        sink: &mut dyn Sink,
    ) -> Result<Vec<Site>> {
        let needs_call = self.at_return || self.test.is_some();
        let (name, module) = (self.user[index].place.to_string(), module.name());
        if needs_call && found.sites.iter().any(|site| site.kind == SiteKind::Inside) {
            found.sites.retain(|site| site.kind != SiteKind::Inside);
            found.obstacle = Some(
                "it is not the start of a function, so it has no arguments and no result".into(),
            );
        }
        let (copies, missed): (Vec<_>, Vec<_>) = found
            .copies
            .into_iter()
            .partition(|copy| copy.place.is_some() && !needs_call);
        if !missed.is_empty() {
            let why = if needs_call {
                "no arguments and no return"
            } else {
                "no code left"
            };
            let calls = counted(missed.len() as u64, "inlined call", "inlined calls");
            let text = format!(
                "{calls} of {name} in {module} cannot be caught, having {why}: {}",
                call_sites(&missed)
            );
            sink.event(Event::Warning(&text))?;
            found.obstacle = Some(
                "every call of it was inlined; keep it out of line, or trigger on a source line"
                    .into(),
            );
        }
        if found.sites.len() > 1 || !copies.is_empty() {
            sink.event(Event::Note(&format!(
                "{name} in {module} is {}",
                describe(&name, &found.sites, &copies)
            )))?;
        }
        let symbols = self.symbols.clone();
        let shapes = ShapeReader::new(&symbols, image, self.at_return && !found.sites.is_empty());
        for site in found
            .sites
            .iter_mut()
            .filter(|site| site.kind != SiteKind::Inside)
        {
            if site.kind == SiteKind::Entry {
                site.shape = shapes.shape_of(site.place);
            }
            // A resolver's own signature is not that of the function it picks.
            site.signature = image
                .signature(site.place)
                .filter(|_| site.kind == SiteKind::Entry);
            if self.at_return && site.kind == SiteKind::Entry {
                site.code = self
                    .symbols
                    .function_at(site.place)
                    .map(|function| function.ranges.clone())
                    .unwrap_or_default();
            }
            if found.respecified.contains(&site.place) {
                site.signature
                    .iter_mut()
                    .for_each(|signature| signature.args.fill(IntType::Unknown));
                if self.test.as_ref().is_some_and(Expression::uses_args) {
                    let text = format!(
                        "the compiler changed the parameters of {}, so its registers may hold other arguments",
                        site.name
                    );
                    self.warn_of_types(text, sink)?;
                }
            }
            site.condition = self.condition(&site.name, site.signature.as_ref(), sink)?;
        }
        if let doubtful @ [_, ..] = &copies
            .iter()
            .filter(|copy| copy.has_side_entrance)
            .collect::<Vec<_>>()[..]
        {
            let sites = call_sites(doubtful.iter().copied());
            sink.event(Event::Warning(&format!("some calls of {name} may be missed: the optimiser made more than one way into its copy at {sites}")))?;
        }
        if copies.iter().any(|copy| copy.is_past_head) {
            let text = format!(
                "some calls of {name} may be missed: its first tests were inlined, and only a build with -g shows where"
            );
            sink.event(Event::Warning(&text))?;
        }
        let inlined =
            |copy: NamedCopy| Some(Site::new(copy.place?, copy.call.function, SiteKind::Inside));
        found.sites.extend(copies.into_iter().filter_map(inlined));
        self.user[index].obstacle = found.obstacle.or(self.user[index].obstacle.take());
        Ok(found.sites)
    }

    fn warn_of_types(&mut self, text: String, sink: &mut dyn Sink) -> Result<()> {
        if self.type_warnings.len() < MOST_TYPE_WARNINGS && self.type_warnings.insert(text.clone())
        {
            sink.event(Event::Warning(&text))?;
        }
        Ok(())
    }
}

impl Triggers for TriggerSet {
    fn sites_in(&mut self, id: ModuleId, file: &Path, sink: &mut dyn Sink) -> Result<Vec<Site>> {
        if let Some(sites) = self.sites.get(&id) {
            return Ok(sites.clone());
        }
        self.modules.push(id);
        let (symbols, mut sites) = (self.symbols.clone(), Vec::<Site>::new());
        let module = symbols.modules().get(id);
        if let Some(image) = symbols.open(id, file) {
            let resolver = Resolver {
                symbols: &symbols,
                module: &module,
                image: &image,
            };
            let mut taken = HashMap::new();
            for index in 0..self.user.len() {
                let found =
                    resolver.resolve(&self.user[index].place, !self.user[index].armed.is_empty());
                for site in self.arm(index, found, (&module, &image), sink)? {
                    // One instruction gives one hit, under the first name that asked for it.
                    let first = *taken.entry(site.place).or_insert(sites.len());
                    sites.extend((first == sites.len()).then_some(site));
                    self.user[index].armed.insert(sites[first].name.clone());
                }
            }
        }
        self.sites.insert(id, sites.clone());
        Ok(sites)
    }

    fn program_loaded(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.has_seen_program = true;
        for index in 0..self.user.len() {
            let wanted = &self.user[index];
            if wanted.armed.is_empty() && !wanted.reported_missing {
                let place = &wanted.place;
                sink.event(Event::Note(
                    &match (self.advice(wanted), &wanted.obstacle) {
                        (_, Some(obstacle)) => {
                            format!("{place} cannot be armed so far: {obstacle}")
                        }
                        (Some(near), _) => {
                            format!(
                                "{place} is not here yet, and may come with dlopen or exec; {near}"
                            )
                        }
                        (None, None) => {
                            format!("{place} is not here yet, and may come with dlopen or exec")
                        }
                    },
                ))?;
                self.user[index].reported_missing = true;
            }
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
        let Some((condition, warnings)) = self.test.as_ref().map(|test| test.bind(name, signature))
        else {
            return Ok(None);
        };
        warnings
            .into_iter()
            .try_for_each(|warning| self.warn_of_types(warning, sink))?;
        Ok(Some(condition))
    }
}

/// `gzip+0x4a20` may turn out to be a function's start, and only the module can say.
fn is_module_offset(place: &Where) -> bool {
    matches!(place.spot, Spot::Offset(_, 0x1000..))
}

/// `2 functions (f(int), f(double)) and 1 inlined call (demo.c:7)`.
fn describe(wanted: &str, sites: &[Site], copies: &[NamedCopy]) -> String {
    let names: Vec<_> = sites
        .iter()
        .map(|site| abbreviate(&site.name, 80))
        .collect();
    let functions = match sites {
        [] => None,
        [first, ..] if first.kind == SiteKind::Inside => {
            Some(counted(sites.len() as u64, "place", "places"))
        }
        _ => Some(format!(
            "{} ({})",
            counted(sites.len() as u64, "function", "functions"),
            list(&names, MOST_LISTED)
        )),
    };
    let calls = counted(copies.len() as u64, "inlined call", "inlined calls");
    let inlined: BTreeSet<_> = copies
        .iter()
        .map(|copy| abbreviate(&copy.call.function, 80))
        .collect();
    let is_plain = inlined
        .iter()
        .all(|name| name == wanted || names.contains(name));
    let whose = if is_plain {
        String::new()
    } else {
        format!(" of {}", list(&Vec::from_iter(inlined), MOST_LISTED))
    };
    let calls = (!copies.is_empty()).then(|| format!("{calls}{whose} ({})", call_sites(copies)));
    functions
        .into_iter()
        .chain(calls)
        .collect::<Vec<_>>()
        .join(" and ")
}

fn call_sites<'a>(copies: impl IntoIterator<Item = &'a NamedCopy>) -> String {
    let mut calls: Vec<_> = copies.into_iter().map(|copy| &copy.call).collect();
    calls.sort_by_key(|call| (&call.call_file, call.call_line));
    let mut sources: Vec<_> = calls
        .iter()
        .map(|call| {
            call.call_source()
                .unwrap_or_else(|| "an unknown line".into())
        })
        .collect();
    sources.dedup();
    list(&sources, MOST_LISTED)
}
