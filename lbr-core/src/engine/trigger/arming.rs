//! Turns the code that a selector means into sites, and tells the user what cannot be caught.

use std::collections::{BTreeSet, HashSet};

use super::equipping::SiteEquipment;
use super::shape::ShapeReader;
use super::symptoms::RuntimeHook;
use super::{Expression, LONGEST_NAME, MOST_LISTED};
use crate::Result;
use crate::base::{counted, list};
use crate::engine::{Site, SiteKind};
use crate::model::{Event, IntType, Sink};
use crate::symbols::selector::{FunctionRole, ModuleSearch, NamedCopy, Resolution, Selector};
use crate::symbols::{Image, abbreviate};
use crate::values::{Convention, Prototype, system};

/// The sites for one selector in one module.
#[derive(Default)]
pub(super) struct MadeSites {
    pub sites: Vec<Site>,
    /// Why some code that it means has none.
    pub obstacle: Option<String>,
}

impl SiteEquipment {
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
            log::info!("{name} in {module} is {}", describe(&name, &sites, &copies));
        }

        warn_of_missed_calls(&name, &copies, sink)?;
        for copy in copies {
            if let Some(place) = copy.place {
                sites.push(Site::new(place, copy.call.function, SiteKind::Inside));
            }
        }

        let wants_returns = self.at_return && !sites.is_empty();
        let shapes = ShapeReader::new(search.symbols, search.image, wants_returns);
        let mut misfits = Vec::new();
        sites.retain_mut(|site| {
            let is_respecified = respecified.contains(&site.place);
            let equipped = self.equip_in(search, &shapes, site, is_respecified);
            equipped.map_err(|why| misfits.push(why)).is_ok()
        });
        if let Some(why) = misfits.first().cloned() {
            if !sites.is_empty() {
                let functions = counted(misfits.len() as u64, "function", "functions");
                self.warn(format!("{name} leaves out {functions}: {why}"));
            }
            obstacle = Some(why);
        }
        self.send_warnings(sink)?;
        Ok(MadeSites { sites, obstacle })
    }

    /// The sites for one of a runtime's functions, where the module has it.
    pub fn sites_for_hook(&mut self, hook: &RuntimeHook, search: &ModuleSearch<'_>) -> MadeSites {
        let mut made = MadeSites::default();
        let name = crate::symbols::NamePattern::new(hook.function);
        for function in search.image.functions_named(&name) {
            // The loader and a sanitizer have private functions of such names.
            let is_the_one = function.is_exported || !hook.function.starts_with("::");
            if !function.role.starts_a_call() || !is_the_one {
                continue;
            }
            let mut site = Site::new(function.place, function.name, SiteKind::Entry);
            let prototype = hook.prototype(prototype_at(search.image, &site, false));
            site.name = hook.name.into();
            site.shape = ShapeReader::new(search.symbols, search.image, false).shape_of(site.place);
            site.once_for_each_process = hook.name == "exit";

            let function = Some(site.name.clone()).filter(|_| hook.shows_values);
            match self.equip(&mut site, function, prototype) {
                Ok(()) => made.sites.push(site),
                Err(why) => made.obstacle = Some(why),
            }
        }
        made
    }

    fn equip_in(
        &mut self,
        search: &ModuleSearch<'_>,
        shapes: &ShapeReader<'_>,
        site: &mut Site,
        is_respecified: bool,
    ) -> Result<(), String> {
        let mut prototype = Prototype::default();
        // A resolver's own code and signature are not those of the function that it picks.
        if site.kind == SiteKind::Entry {
            site.shape = shapes.shape_of(site.place);
            prototype = prototype_at(search.image, site, is_respecified);
            if self.at_return
                && let Some(function) = search.symbols.function_at(site.place)
            {
                site.code.clone_from(&function.ranges);
            }
        }

        if is_respecified {
            if let Some(signature) = &mut prototype.signature {
                signature.args.fill(IntType::Unknown);
            }
            if self.test.as_ref().is_some_and(Expression::uses_registers) {
                self.warn(format!(
                    "the compiler changed the parameters of {}, so its registers may hold other \
                     arguments",
                    site.name
                ));
            }
        }
        let function = (site.kind != SiteKind::Inside).then(|| site.name.clone());
        self.equip(site, function, prototype)
    }
}

/// What is known of the function that starts at `site`.
fn prototype_at(image: &Image, site: &Site, is_respecified: bool) -> Prototype {
    let declared = image.prototype(site.place, is_respecified);

    // The C library's own debug information has plain `int`s for flags, if it is here at all.
    let is_programs_own = declared.is_some() && !image.has_debug_file();
    if let Some(known) = system::library_function(&site.name)
        && !is_programs_own
        && image.holds_c_library()
    {
        return known.completed_by(declared);
    }

    declared.unwrap_or_else(|| {
        let is_go = image.is_go() && site.name.contains('.');
        Prototype {
            convention: if is_go {
                Convention::Go
            } else {
                Convention::SystemV
            },
            ..Prototype::default()
        }
    })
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
