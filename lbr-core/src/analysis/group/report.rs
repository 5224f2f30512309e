//! Groups as text and as JSON.

use std::fmt;

use serde::Serialize;

use super::{Failure, Group, Key, Parting};
use crate::analysis::Routes;
use crate::base::{counted, thousands};
use crate::model::Edge;
use crate::render::json;
use crate::render::text::{Colour, Listing, Style};
use crate::symbols::{Location, Symbolizer, abbreviated};

/// Finding a parting compares a group with every other, so only the largest get one.
const MOST_COMPARED: usize = 1000;

/// Groups for people and programs to read. Its `Display` is a table of them, then an example of
/// each.
#[derive(Debug, Clone)]
pub struct GroupReport<'a> {
    groups: &'a [Group],
    symbols: &'a Symbolizer,
    failure: Option<Failure>,
    partings: Vec<Option<Parting>>,
    rows: usize,
    style: Style,
    raw: bool,
}

impl<'a> GroupReport<'a> {
    /// A report on `groups`, given largest first.
    pub fn new(groups: &'a [Group], symbols: &'a Symbolizer) -> Self {
        let failure = Failure::infer(groups);
        let mut partings: Vec<_> = groups
            .iter()
            .take(MOST_COMPARED)
            .map(|group| failure?.parting(group, groups))
            .collect();
        // The function's graph tells where a loop is left, which the routes alone cannot.
        for exit in failure
            .and_then(|_| Routes::new(groups, symbols))
            .map(|routes| routes.exits)
            .unwrap_or_default()
        {
            partings
                .get_mut(exit.group)
                .into_iter()
                .for_each(|parting| *parting = Some(exit.parting));
        }
        Self {
            groups,
            symbols,
            failure,
            partings,
            rows: usize::MAX,
            style: Style::Plain,
            raw: false,
        }
    }

    /// Shows only this many groups.
    #[must_use]
    pub fn top(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// As [`Listing::style`].
    #[must_use]
    pub fn style(self, style: Style) -> Self {
        Self { style, ..self }
    }

    /// As [`Listing::raw`].
    #[must_use]
    pub fn raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    /// The failing group that parts from the succeeding ones soonest, and where.
    pub fn first_parting(&self) -> Option<(&'a Group, Parting)> {
        let parted = self
            .groups
            .iter()
            .zip(&self.partings)
            .filter_map(|(group, parting)| Some((group, (*parting)?)));
        parted.min_by_key(|(_, parting)| (parting.after, parting.at))
    }

    /// One value for `serde_json` for each group.
    pub fn json(&self) -> impl Iterator<Item = impl Serialize> {
        self.groups
            .iter()
            .enumerate()
            .take(self.rows)
            .map(|(index, group)| GroupObject {
                schema: json::SCHEMA,
                key: group.key.as_ref().map(|key| self.key_object(key)),
                count: group.count,
                failing: self
                    .failure
                    .zip(group.key.as_ref().and_then(|key| key.ret))
                    .map(|(rule, ret)| rule.fails(ret)),
                parts_at: self
                    .parting(index)
                    .map(|parting| self.symbols.locate(parting.at)),
                example: json::snapshot(&group.example, self.symbols),
            })
    }

    fn parting(&self, index: usize) -> Option<Parting> {
        *self.partings.get(index)?
    }

    fn key_object(&self, key: &Key) -> KeyObject {
        let locate = |place| self.symbols.locate(place);
        let step = |edge: &Edge| StepObject {
            from: locate(edge.from),
            to: locate(edge.to),
            kind: edge.kind.name(),
        };
        KeyObject {
            path: key
                .path
                .as_ref()
                .map(|path| path.iter().map(step).collect()),
            partial: key.path.as_ref().map(|_| key.partial),
            caller: key.caller.map(|caller| self.symbols.locate_caller(caller)),
            thread: key.thread.map(|thread| thread.tid),
            ret: key.ret.map(|ret| ret.to_string()),
        }
    }

    /// Each group's key in words. Equal paths get equal numbers.
    fn descriptions(&self) -> Vec<String> {
        let mut paths = foldhash::HashMap::default();
        let describe = |(index, group): (usize, &'a Group)| {
            let Some(key) = &group.key else {
                return "all further keys, for which there was no room".into();
            };
            let path = key.path.as_ref().map(|path| {
                let next = paths.len() + 1;
                format!(
                    "path {}{}",
                    paths.entry(path).or_insert(next),
                    if key.partial { " (its end only)" } else { "" }
                )
            });
            let comm = group
                .example
                .comm
                .as_deref()
                .map(|comm| format!(" ({})", crate::base::safe(comm)));
            let parts = [
                path,
                key.ret.map(|ret| format!("ret {ret}")),
                key.caller
                    .map(|caller| format!("called from {:#}", self.symbols.locate_caller(caller))),
                key.thread
                    .map(|thread| format!("thread {}{}", thread.tid, comm.unwrap_or_default())),
                self.parting(index)
                    .map(|parting| format!("parts at {:#}", self.symbols.locate(parting.at))),
            ];
            parts
                .into_iter()
                .flatten()
                .reduce(|text, part| format!("{text}, {part}"))
                .unwrap_or("not known".into())
        };
        self.groups
            .iter()
            .enumerate()
            .take(self.rows)
            .map(describe)
            .collect()
    }

    fn write_parting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_paths = self
            .groups
            .iter()
            .any(|group| group.key.as_ref().is_some_and(|key| key.path.is_some()));
        let Some(failure) = self.failure.filter(|_| has_paths) else {
            return Ok(());
        };
        let Some((_, parting)) = self.first_parting() else {
            return writeln!(
                f,
                "\nno recorded branch of the function's own tells failing calls ({failure}) from succeeding ones"
            );
        };
        let locate = |place| abbreviated(self.symbols.locate(place));
        let at = locate(parting.at);
        let heading =
            format!("failing calls ({failure}) first part from succeeding ones at {at:#}");
        writeln!(f, "\n{}", self.style.paint(Colour::Bold, &heading))?;
        for (who, target) in [
            ("failing", parting.failing),
            ("succeeding", parting.succeeding),
        ] {
            match target {
                Some(target) => writeln!(f, "  {who} calls jump to {:#}", locate(target))?,
                None => writeln!(f, "  {who} calls fall through")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for GroupReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: u64 = self.groups.iter().map(|group| group.count).sum();
        let heading = format!(
            "{} in {}",
            counted(total, "hit", "hits"),
            counted(self.groups.len() as u64, "group", "groups")
        );
        writeln!(f, "{}\n", self.style.paint(Colour::Bold, &heading))?;
        let (descriptions, width) = (self.descriptions(), thousands(total).len().max(4));
        writeln!(
            f,
            "{}",
            self.style.paint(
                Colour::Dim,
                &format!("group  {:>width$}   share  key", "hits")
            )
        )?;
        for (number, (group, key)) in (1..).zip(self.groups.iter().zip(&descriptions)) {
            let share = 100.0 * group.count as f64 / total as f64;
            writeln!(
                f,
                "{number:5}  {:>width$}  {share:5.1}%  {key}",
                thousands(group.count)
            )?;
        }
        if let hidden @ [_, ..] = &self.groups[descriptions.len()..] {
            let hits = thousands(hidden.iter().map(|group| group.count).sum());
            writeln!(
                f,
                "       {hits:>width$}          in {}",
                counted(hidden.len() as u64, "smaller group", "smaller groups")
            )?;
        }
        self.write_parting(f)?;
        for (number, (group, key)) in (1..).zip(self.groups.iter().zip(&descriptions)) {
            let heading = format!(
                "== group {number}: {}, {key}",
                counted(group.count, "hit", "hits")
            );
            let example = Listing::new(&group.example, self.symbols)
                .style(self.style)
                .raw(self.raw);
            write!(
                f,
                "\n{}\n{example}",
                self.style.paint(Colour::Bold, &heading)
            )?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct GroupObject<S> {
    schema: u32,
    key: Option<KeyObject>,
    count: u64,
    failing: Option<bool>,
    parts_at: Option<Location>,
    example: S,
}

#[derive(Serialize)]
struct KeyObject {
    path: Option<Vec<StepObject>>,
    partial: Option<bool>,
    caller: Option<Location>,
    thread: Option<u32>,
    ret: Option<String>,
}

#[derive(Serialize)]
struct StepObject {
    from: Location,
    to: Location,
    kind: &'static str,
}
