//! Turns the code that a selector means into sites, and tells the user what cannot be caught.

use std::collections::{BTreeSet, HashSet};

use super::shape::ShapeReader;
use super::{Expression, LONGEST_NAME, MOST_LISTED};
use crate::Result;
use crate::base::{counted, list};
use crate::engine::{Site, SiteKind};
use crate::model::{Condition, Event, IntType, Signature, Sink};
use crate::symbols::abbreviate;
use crate::symbols::selector::{FunctionRole, ModuleSearch, NamedCopy, Resolution, Selector};

/// A glob may arm thousands of functions, and the same warning would fit each.
const MOST_TYPE_WARNINGS: usize = 4;

/// What all sites of a capture have in common.
#[derive(Debug)]
pub(super) struct SiteMaker {
    test: Option<Expression>,
    at_return: bool,
    type_warnings: HashSet<String>,
}

/// The sites for one selector in one module.
pub(super) struct MadeSites {
    pub sites: Vec<Site>,
    /// Why some code that it means has none.
    pub obstacle: Option<String>,
}

impl SiteMaker {
    pub fn new(test: Option<Expression>, at_return: bool) -> Self {
        Self {
            test,
            at_return,
            type_warnings: HashSet::new(),
        }
    }

    /// Whether hits need arguments or a result, which only a real call has.
    fn needs_call(&self) -> bool {
        self.at_return || self.test.is_some()
    }

    pub fn sites_for(
        &mut self,
        selector: &Selector,
        search: &ModuleSearch<'_>,
        sink: &mut dyn Sink,
    ) -> Result<MadeSites> {
        let Resolution {
            functions,
            copies,
            instructions,
            mut obstacle,
        } = search.resolve(selector);
        let (name, module) = (selector.to_string(), search.module.name());

        let mut sites = Vec::new();
        let mut respecified = HashSet::new();
        for function in functions {
            let kind = match function.role {
                FunctionRole::Resolver => SiteKind::Resolver,
                role if role.starts_a_call() => SiteKind::Entry,
                _ => continue,
            };
            if function.is_respecified {
                respecified.insert(function.place);
            }
            sites.push(Site::new(function.place, function.name, kind));
        }
        for instruction in instructions {
            if instruction.is_entry {
                sites.push(Site::new(
                    instruction.place,
                    instruction.name,
                    SiteKind::Entry,
                ));
            } else if self.needs_call() {
                let why = "it is not the start of a function, so it has no arguments and no result";
                obstacle = Some(why.into());
            } else {
                sites.push(Site::new(
                    instruction.place,
                    instruction.name,
                    SiteKind::Inside,
                ));
            }
        }

        let can_be_caught = |copy: &NamedCopy| copy.place.is_some() && !self.needs_call();
        let (copies, missed): (Vec<_>, Vec<_>) = copies.into_iter().partition(can_be_caught);
        if !missed.is_empty() {
            let why = if self.needs_call() {
                "no arguments and no return"
            } else {
                "no code left"
            };
            let calls = counted(missed.len() as u64, "inlined call", "inlined calls");
            let lines = call_sites(&missed);
            sink.event(Event::Warning(&format!(
                "{calls} of {name} in {module} cannot be caught, having {why}: {lines}"
            )))?;
            let why =
                "every call of it was inlined; keep it out of line, or trigger on a source line";
            obstacle = Some(why.into());
        }
        if sites.len() > 1 || !copies.is_empty() {
            let meaning = describe(&name, &sites, &copies);
            sink.event(Event::Note(&format!("{name} in {module} is {meaning}")))?;
        }

        let shapes = ShapeReader::new(
            search.symbols,
            search.image,
            self.at_return && !sites.is_empty(),
        );
        for site in sites
            .iter_mut()
            .filter(|site| site.kind != SiteKind::Inside)
        {
            // A resolver's own code and signature are not those of the function that it picks.
            if site.kind == SiteKind::Entry {
                site.shape = shapes.shape_of(site.place);
                site.signature = search.image.signature(site.place);
                if self.at_return
                    && let Some(function) = search.symbols.function_at(site.place)
                {
                    site.code.clone_from(&function.ranges);
                }
            }
            if respecified.contains(&site.place) {
                self.forget_argument_types(site, sink)?;
            }
            site.condition = self.condition(&site.name, site.signature.as_ref(), sink)?;
        }

        warn_of_missed_calls(&name, &copies, sink)?;
        for copy in copies {
            if let Some(place) = copy.place {
                sites.push(Site::new(place, copy.call.function, SiteKind::Inside));
            }
        }
        Ok(MadeSites { sites, obstacle })
    }

    fn forget_argument_types(&mut self, site: &mut Site, sink: &mut dyn Sink) -> Result<()> {
        if let Some(signature) = &mut site.signature {
            signature.args.fill(IntType::Unknown);
        }
        if self.test.as_ref().is_some_and(Expression::uses_args) {
            let warning = format!(
                "the compiler changed the parameters of {}, so its registers may hold other \
                 arguments",
                site.name
            );
            self.warn_of_types(warning, sink)?;
        }
        Ok(())
    }

    /// The test, for a function of this name and signature.
    pub fn condition(
        &mut self,
        name: &str,
        signature: Option<&Signature>,
        sink: &mut dyn Sink,
    ) -> Result<Option<Condition>> {
        let Some(test) = &self.test else {
            return Ok(None);
        };
        let (condition, warnings) = test.bind(name, signature);
        for warning in warnings {
            self.warn_of_types(warning, sink)?;
        }
        Ok(Some(condition))
    }

    fn warn_of_types(&mut self, warning: String, sink: &mut dyn Sink) -> Result<()> {
        if self.type_warnings.len() < MOST_TYPE_WARNINGS && !self.type_warnings.contains(&warning) {
            sink.event(Event::Warning(&warning))?;
            self.type_warnings.insert(warning);
        }
        Ok(())
    }
}

/// Warns of the copies that some calls may pass through unseen.
fn warn_of_missed_calls(name: &str, copies: &[NamedCopy], sink: &mut dyn Sink) -> Result<()> {
    let doubtful: Vec<_> = copies
        .iter()
        .filter(|copy| copy.has_side_entrance)
        .collect();
    if !doubtful.is_empty() {
        sink.event(Event::Warning(&format!(
            "some calls of {name} may be missed: the optimiser made more than one way into its \
             copy at {}",
            call_sites(doubtful)
        )))?;
    }
    if copies.iter().any(|copy| copy.is_past_head) {
        sink.event(Event::Warning(&format!(
            "some calls of {name} may be missed: its first tests were inlined, and only a build \
             with -g shows where"
        )))?;
    }
    Ok(())
}

/// `2 functions (f(int), f(double)) and 1 inlined call (demo.c:7)`.
fn describe(wanted: &str, sites: &[Site], copies: &[NamedCopy]) -> String {
    let names: Vec<_> = sites
        .iter()
        .map(|site| abbreviate(&site.name, LONGEST_NAME))
        .collect();
    let mut parts = Vec::new();
    match sites.first() {
        None => {}
        Some(first) if first.kind == SiteKind::Inside => {
            parts.push(counted(sites.len() as u64, "place", "places"));
        }
        Some(_) => {
            let functions = counted(sites.len() as u64, "function", "functions");
            parts.push(format!("{functions} ({})", list(&names, MOST_LISTED)));
        }
    }

    if !copies.is_empty() {
        let mut calls = counted(copies.len() as u64, "inlined call", "inlined calls");
        let inlined: BTreeSet<_> = copies
            .iter()
            .map(|copy| abbreviate(&copy.call.function, LONGEST_NAME))
            .collect();
        if inlined
            .iter()
            .any(|name| name != wanted && !names.contains(name))
        {
            calls += &format!(" of {}", list(&Vec::from_iter(inlined), MOST_LISTED));
        }
        parts.push(format!("{calls} ({})", call_sites(copies)));
    }
    parts.join(" and ")
}

/// `demo.c:7, demo.c:12`.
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
