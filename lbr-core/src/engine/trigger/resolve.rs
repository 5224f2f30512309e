//! One WHERE in one module.

use super::spot::{Spot, Where, names_module};
use crate::base::list;
use crate::engine::{Site, SiteKind};
use crate::model::{Module, Place};
use crate::symbols::{Image, NamePattern, NamedCopy, Symbolizer};

/// What a WHERE means in a module.
#[derive(Default)]
pub(super) struct Found {
    pub sites: Vec<Site>,
    pub copies: Vec<NamedCopy>,
    /// Those of `sites` whose arguments are not where the source says.
    pub respecified: Vec<Place>,
    /// Why something that looked like a match is none.
    pub obstacle: Option<String>,
}

pub(super) struct Resolver<'a> {
    pub symbols: &'a Symbolizer,
    pub module: &'a Module,
    pub image: &'a Image,
}

impl Resolver<'_> {
    /// `found_before` says that an earlier module held the place.
    pub fn resolve(&self, wanted: &Where, found_before: bool) -> Found {
        let named = wanted.module.is_some();
        if wanted
            .module
            .as_ref()
            .is_some_and(|given| !names_module(given, self.module))
        {
            return Found::default();
        }
        // Installing a system library's debug package must not add hits to a name that means
        // something already.
        let is_system = !named && !self.module.is_program() && self.image.has_system_debug_file();
        let look_inside = !is_system || (!found_before && self.is_worth_a_look(&wanted.spot));
        match &wanted.spot {
            Spot::Function(name) => self.function(name, is_system, look_inside),
            Spot::Offset(name, offset) => self.offset(name, *offset, look_inside),
            Spot::Address(address) if named || self.module.is_program() => self.address(*address),
            Spot::Line(file, line) if look_inside => self.line(file, *line),
            _ => Found::default(),
        }
    }

    /// The dynamic loader is mapped before libc and has private copies of its functions, which
    /// nobody means.
    fn is_worth_a_look(&self, spot: &Spot) -> bool {
        let is_loaders_own = |name: &NamePattern| name.spells("dl_") || name.spells("rtld");
        match spot {
            Spot::Function(name) | Spot::Offset(name, _) => {
                !self.module.name().starts_with("ld-") || is_loaders_own(name)
            }
            _ => true,
        }
    }

    fn function(&self, name: &NamePattern, is_system: bool, mut look_inside: bool) -> Found {
        let mut found = Found::default();
        let entries = self.image.entries(name);
        look_inside &= !(is_system && entries.iter().any(|entry| entry.is_exported));
        for entry in entries
            .into_iter()
            .filter(|entry| entry.is_exported || look_inside)
        {
            let kind = if entry.is_resolver {
                SiteKind::Resolver
            } else {
                SiteKind::Entry
            };
            found
                .respecified
                .extend(entry.is_respecified.then_some(entry.place));
            found.sites.push(Site::new(entry.place, entry.name, kind));
        }
        if look_inside {
            found.copies = self.image.inlined_copies(name, !is_system);
        }
        // A function that stripping left nameless, as other commands call it.
        let unnamed = name
            .to_string()
            .strip_prefix("sub_")
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let unnamed = unnamed.and_then(|address| self.image.function_at(address));
        let unnamed =
            unnamed.filter(|function| function.mangled.is_none() && name.matches(&function.name));
        found.sites.extend(
            unnamed.map(|function| Site::new(function.entry, function.name, SiteKind::Entry)),
        );
        found
    }

    fn offset(&self, name: &NamePattern, offset: u64, look_inside: bool) -> Found {
        let entries = self.image.entries(name);
        if entries.is_empty() && *self.module.name() == name.to_string() {
            // Listings write an address with no symbol as `gzip+0x4a20`.
            return self.address(offset);
        }
        let mut found = Found::default();
        // An offset means nothing in a clone, unless that is all there is.
        let has_original = entries.iter().any(|entry| !entry.is_respecified);
        for entry in entries.iter().filter(|entry| {
            (entry.is_exported || look_inside) && entry.is_respecified != has_original
        }) {
            let place = Place::new(
                entry.place.module,
                entry.place.offset.0.saturating_add(offset),
            );
            if self
                .symbols
                .function_at(entry.place)
                .is_some_and(|function| function.contains(place))
            {
                self.add_instruction(place, &mut found);
            } else {
                found.obstacle = Some(format!("{} ends before offset {offset:#x}", entry.name));
            }
        }
        found
    }

    fn address(&self, address: u64) -> Found {
        let mut found = Found::default();
        match self.image.place_of(address) {
            Some(place) => self.add_instruction(place, &mut found),
            None => {
                found.obstacle = Some(format!(
                    "{} has no code at {address:#x}; give the address that objdump shows",
                    self.module.name()
                ))
            }
        }
        found
    }

    fn add_instruction(&self, place: Place, found: &mut Found) {
        let location = self.symbols.locate(place);
        if let Some(start) = self
            .image
            .instruction_at(place)
            .filter(|&start| start != place)
        {
            let start = self.symbols.locate(start).label();
            found.obstacle = Some(format!(
                "{} is in the middle of the instruction at {start}",
                location.label()
            ));
            return;
        }
        let is_entry = self
            .symbols
            .function_at(place)
            .is_some_and(|function| function.entry == place);
        found.sites.push(Site::new(
            place,
            location.label(),
            if is_entry {
                SiteKind::Entry
            } else {
                SiteKind::Inside
            },
        ));
    }

    fn line(&self, file: &str, line: u64) -> Found {
        let (places, lines) = self.image.line(file, line);
        let name = format!("{file}:{line}");
        let sites: Vec<_> = places
            .into_iter()
            .map(|place| Site::new(place, &*name, SiteKind::Inside))
            .collect();
        let after = lines.partition_point(|&other| other < line);
        let near: Vec<_> = lines
            .iter()
            .take(after + 2)
            .skip(after.saturating_sub(2))
            .map(u64::to_string)
            .collect();
        let obstacle = (sites.is_empty() && !near.is_empty()).then(|| {
            format!(
                "that line has no code; the nearest that have are {}",
                list(&near, near.len())
            )
        });
        Found {
            sites,
            obstacle,
            ..Found::default()
        }
    }
}
