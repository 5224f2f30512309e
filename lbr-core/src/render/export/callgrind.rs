//! callgrind's format, as valgrind writes it and KCachegrind reads it; its manual is wrong about
//! `jcnd`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use foldhash::HashMap;

use super::program::is_instruction;
use crate::analysis::profile::{EdgeTotals, Measured, Profile};
use crate::analysis::{executed_instructions, kind_of};
use crate::base::safe;
use crate::format::Origin;
use crate::model::{BranchKind, Edge, Module, Place};
use crate::symbols::Symbolizer;

const UNKNOWN: &str = "???";

/// Each event's name and meaning, in the order of [`Writer::costs`].
const EVENTS: [(&str, &str); 4] = [
    ("Ir", "Instructions executed"),
    ("Taken", "Taken branches"),
    ("Mispredicted", "Mispredicted taken branches"),
    ("Cycles", "Cycles since the previous taken branch"),
];

pub(super) fn write(
    profile: &Profile,
    symbols: &Symbolizer,
    origin: &Origin,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut instructions: BTreeMap<Place, u64> = executed_instructions(profile, symbols).collect();
    let measured = |field: fn(&EdgeTotals) -> Option<Measured>| {
        profile
            .edges()
            .iter()
            .any(|(_, totals)| field(totals).is_some())
    };
    let known = [
        !instructions.is_empty(),
        true,
        measured(|totals| totals.mispredicts),
        measured(|totals| totals.cycles),
    ];
    for (edge, _) in profile.edges() {
        instructions.entry(edge.from).or_insert(0);
    }

    writeln!(out, "# callgrind format\nversion: 1\ncreator: lbr")?;
    if !origin.command.is_empty() {
        writeln!(out, "cmd: {}", safe(&origin.command.join(" ")))?;
    }
    let counts = if profile.is_exact() {
        "exact"
    } else {
        "sampled"
    };
    writeln!(
        out,
        "desc: Counts: {counts}; calls carry no inclusive cost\npositions: instr line"
    )?;
    let events = || {
        EVENTS
            .iter()
            .zip(known)
            .filter(|&(_, is_known)| is_known)
            .map(|(event, _)| event)
    };
    events().try_for_each(|(name, meaning)| writeln!(out, "event: {name} : {meaning}"))?;
    writeln!(
        out,
        "events: {}",
        events().map(|event| event.0).collect::<Vec<_>>().join(" ")
    )?;

    let mut functions: BTreeMap<Owner, Vec<(Place, u64)>> = BTreeMap::new();
    for (place, executed) in instructions {
        functions
            .entry(Owner::of(place, symbols))
            .or_default()
            .push((place, executed));
    }
    let mut writer = Writer {
        profile,
        symbols,
        out,
        known,
        totals: [0; 4],
        ids: HashMap::default(),
    };
    functions
        .iter()
        .try_for_each(|(owner, instructions)| writer.function(owner, instructions))?;
    let totals = writer.columns(writer.totals);
    writeln!(out, "\ntotals:{totals}")
}

/// A function as callgrind names it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    module: Arc<Module>,
    name: Arc<str>,
    file: Arc<str>,
}

impl Owner {
    fn of(place: Place, symbols: &Symbolizer) -> Self {
        let (module, function) = (
            symbols.modules().get(place.module),
            symbols.function_at(place),
        );
        let entry = function
            .as_ref()
            .map(|function| symbols.locate(function.entry));
        let file = entry.and_then(|entry| {
            entry
                .inlined
                .last()
                .map_or(entry.file, |call| call.call_file.clone())
        });
        let name = function.map_or_else(
            || format!("[{}]", module.name().trim_matches(['[', ']'])).into(),
            |function| function.name.clone(),
        );
        Self {
            module,
            name,
            file: file.unwrap_or_else(|| UNKNOWN.into()),
        }
    }
}

struct Writer<'a> {
    profile: &'a Profile,
    symbols: &'a Symbolizer,
    out: &'a mut dyn Write,
    known: [bool; 4],
    totals: [u64; 4],
    /// The number of each name so far, by the kind of name.
    ids: HashMap<(Names, String), usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Names {
    Objects,
    Files,
    Functions,
}

impl Writer<'_> {
    fn function(&mut self, owner: &Owner, instructions: &[(Place, u64)]) -> io::Result<()> {
        writeln!(self.out)?;
        self.name("ob", Names::Objects, &owner.module.path.to_string_lossy())?;
        self.name("fl", Names::Files, &owner.file)?;
        self.name("fn", Names::Functions, &owner.name)?;
        let mut current = owner.file.clone();
        for &(place, executed) in instructions {
            let (position, file) = self.position(place);
            let file = file.unwrap_or_else(|| owner.file.clone());
            if file != current {
                self.name(
                    if file == owner.file { "fe" } else { "fi" },
                    Names::Files,
                    &file,
                )?;
                current = file;
            }
            let costs = self.costs(place, executed);
            self.totals =
                std::array::from_fn(|event| self.totals[event].saturating_add(costs[event]));
            writeln!(self.out, "{position}{}", self.columns(costs))?;
            for (edge, totals) in self
                .profile
                .edges_from(place)
                .iter()
                .filter(|(edge, _)| is_instruction(edge))
            {
                if self.transfer(edge, totals.count, owner, &current)? {
                    writeln!(self.out, "{position}")?;
                }
            }
        }
        Ok(())
    }

    /// Writes a call or a jump, which the source's position must follow. False for a return, which
    /// has no line.
    fn transfer(
        &mut self,
        edge: &Edge,
        count: u64,
        owner: &Owner,
        current_file: &str,
    ) -> io::Result<bool> {
        let (kind, callee) = (
            kind_of(edge, self.symbols),
            Owner::of(edge.to, self.symbols),
        );
        let (target, file) = self.position(edge.to);
        let enters = callee != *owner
            && self
                .symbols
                .function_at(edge.to)
                .is_some_and(|function| function.entry == edge.to);
        if kind == BranchKind::Ret || kind == BranchKind::Unknown && callee != *owner && !enters {
            return Ok(false);
        }
        if kind.is_call() || enters || callee.module != owner.module {
            self.name("cob", Names::Objects, &callee.module.path.to_string_lossy())?;
            self.name("cfi", Names::Files, &callee.file)?;
            self.name("cfn", Names::Functions, &callee.name)?;
            return writeln!(self.out, "calls={count} {target}").map(|()| true);
        }
        if let Some(file) = file.filter(|file| **file != *current_file) {
            self.name("jfi", Names::Files, &file)?;
        }
        if callee != *owner {
            self.name("jfn", Names::Functions, &callee.name)?;
        }
        match self.profile.executed(edge.from) {
            Some(executed) if kind == BranchKind::Cond => {
                writeln!(self.out, "jcnd={count}/{executed} {target}")?
            }
            _ => writeln!(self.out, "jump={count} {target}")?,
        }
        Ok(true)
    }

    fn costs(&self, place: Place, executed: u64) -> [u64; 4] {
        let mut taken = EdgeTotals::default();
        self.profile
            .edges_from(place)
            .iter()
            .for_each(|&(_, totals)| taken += totals);
        let sum = |measured: Option<Measured>| measured.map_or(0, |measured| measured.sum);
        [
            executed,
            taken.count,
            sum(taken.mispredicts),
            sum(taken.cycles),
        ]
    }

    fn columns(&self, costs: [u64; 4]) -> String {
        costs
            .iter()
            .zip(self.known)
            .filter(|&(_, is_known)| is_known)
            .map(|(cost, _)| format!(" {cost}"))
            .collect()
    }

    /// The address and line, and the line's file.
    fn position(&self, place: Place) -> (String, Option<Arc<str>>) {
        let location = self.symbols.locate(place);
        let address = match location.module.kind {
            crate::model::ModuleKind::Named => location.offset.unwrap_or(0),
            _ => location.address.map_or(place.offset.0, u64::from),
        };
        (
            format!("{address:#x} {}", location.line.unwrap_or(0)),
            location.file,
        )
    }

    /// Every name gets a number, so that one which starts like a number is not taken for it.
    fn name(&mut self, key: &str, names: Names, name: &str) -> io::Result<()> {
        let next = self.ids.len() + 1;
        match *self.ids.entry((names, name.into())).or_insert(next) {
            id if id == next => writeln!(self.out, "{key}=({id}) {}", safe(name)),
            id => writeln!(self.out, "{key}=({id})"),
        }
    }
}
