//! The functions and loops of an [`Analysis`] that a name means.

use super::flow::FunctionFlow;
use super::{Analysis, HotFunction, Loops};
use crate::base::{list, near_matches, percent, shorten};
use crate::symbols::selector::{FunctionRole, SelectedCode};
use crate::{Error, ErrorKind, Result};

/// How many of the functions that ran are offered for a name that means none.
const MOST_OFFERED: usize = 12;
/// How many are listed for a name that means several.
const MOST_CANDIDATES: usize = 20;
const LONGEST_NAME: usize = 60;

impl<'a> Analysis<'a> {
    /// The functions that ran and that `name` means; if there are none, an error that lists those
    /// that did.
    ///
    /// `name` is written as for `lbr snap --on`. Where it means only inlined copies or a source
    /// line, these are the functions that hold them.
    pub fn matching(&self, name: &str) -> Result<Vec<&HotFunction>> {
        self.meant_by(&self.select(name), name)
    }

    /// The one function that `name` means, as in [`matching`](Self::matching); with no name, the
    /// hottest.
    pub fn find(&self, name: Option<&str>) -> Result<&HotFunction> {
        let Some(name) = name.filter(|&name| name != "*") else {
            return self.functions.first().ok_or_else(|| self.none_meant("*"));
        };
        let code = self.select(name);
        let mut found = self.meant_by(&code, name)?;

        // All that the source of an async function says is in its body.
        let is_body = |hot: &HotFunction| {
            matches!(code.role_of(&hot.function), Some(FunctionRole::Body { .. }))
        };
        if let [first, second] = found[..]
            && is_body(first) != is_body(second)
        {
            let (body, other) = if is_body(first) {
                (first, second)
            } else {
                (second, first)
            };
            if code.role_of(&body.function) == Some(FunctionRole::Body { has_starter: true })
                && other.function.entry.module == body.function.entry.module
            {
                return Ok(body);
            }
        }
        if found.iter().any(|hot| *hot.function.name == *name) {
            found.retain(|hot| *hot.function.name == *name);
        }

        match found[..] {
            [only] => Ok(only),
            _ => Err(self.several_meant(name, &found)),
        }
    }

    /// The loops whose headers lie in the code that `name` means, inlined copies included.
    ///
    /// # Errors
    /// As [`matching`](Self::matching).
    pub fn loops_in(&self, name: &str) -> Result<Loops> {
        let code = self.select(name);
        self.meant_by(&code, name)?;
        Ok(self.loops_within(&code))
    }

    pub(crate) fn loops_within(&self, code: &SelectedCode<'_>) -> Loops {
        let mut loops = self.loops();
        loops.loops.retain(|found| {
            code.role_of(&found.function).is_some() || code.has_part_at(found.header.place)
        });
        loops
    }

    pub(super) fn select(&self, name: &str) -> SelectedCode<'a> {
        self.profile().select(name, self.symbols())
    }

    fn meant_by(&self, code: &SelectedCode<'_>, name: &str) -> Result<Vec<&HotFunction>> {
        let mut found = self.whole_functions(code);
        if found.is_empty() {
            found = self.hosts(code);
        }
        if found.is_empty() {
            Err(self.none_meant(name))
        } else {
            Ok(found)
        }
    }

    fn whole_functions(&self, code: &SelectedCode<'_>) -> Vec<&HotFunction> {
        let is_meant = |hot: &&HotFunction| code.role_of(&hot.function).is_some();
        self.functions.iter().filter(is_meant).collect()
    }

    /// The functions, not meant as a whole, in which part of the code ran.
    fn hosts(&self, code: &SelectedCode<'_>) -> Vec<&HotFunction> {
        let mut hosts = Vec::new();
        for hot in &self.functions {
            let flow = FunctionFlow::new(&self.edges, hot.function.clone());
            let ran = flow.blocks.iter().filter(|block| block.count > 0);
            let mut instructions = ran.flat_map(|block| block.first..=block.last);
            if code.role_of(&hot.function).is_none()
                && instructions.any(|index| code.has_part_at(flow.place(index)))
            {
                hosts.push(hot);
            }
        }
        hosts
    }

    /// Each function in which the code ran, with the branches that the code took there.
    pub(in crate::analysis) fn branches_by_function(
        &self,
        name: &str,
    ) -> Result<Vec<(&HotFunction, u64)>> {
        let code = self.select(name);
        let mut found = Vec::new();
        for hot in self.whole_functions(&code) {
            found.push((hot, hot.branches));
        }
        for host in self.hosts(&code) {
            let mut branches = 0u64;
            for (edge, totals) in self.profile().edges() {
                if host.function.contains(edge.from) && code.has_part_at(edge.from) {
                    branches = branches.saturating_add(totals.count);
                }
            }
            found.push((host, branches));
        }
        if found.is_empty() {
            Err(self.none_meant(name))
        } else {
            Ok(found)
        }
    }

    fn none_meant(&self, name: &str) -> Error {
        let names = || self.functions.iter().map(|hot| &*hot.function.name);
        let shortened: Vec<_> = names().map(|name| shorten(name, LONGEST_NAME)).collect();
        let mut remedy = format!(
            "these did, hottest first: {}",
            list(&shortened, MOST_OFFERED)
        );
        let near = near_matches(name, names());
        if !near.is_empty() {
            remedy = format!("did you mean {}?\n{remedy}", near.join(", "));
        }

        let ran = if self.profile().is_exact() {
            "ran"
        } else {
            "was sampled"
        };
        let cause = format!("no function `{name}` {ran}; an inlined one needs debug information");
        Error::new(ErrorKind::NotFound, cause).with_remedy(remedy)
    }

    fn several_meant(&self, name: &str, found: &[&HotFunction]) -> Error {
        let mut remedy = String::from("choose one by its full name or its address:");
        for hot in found.iter().take(MOST_CANDIDATES) {
            let entry = self.symbols().locate(hot.function.entry);
            let address = entry.address.map_or(entry.place.offset.0, u64::from);
            let (module, share) = (entry.module.name(), percent(hot.share));
            remedy += &format!(
                "\n  {module}:{address:#x}  {share:>6}  {}",
                hot.function.name
            );
        }
        let cause = format!("`{name}` means {} functions that ran", found.len());
        Error::new(ErrorKind::NotFound, cause).with_remedy(remedy)
    }
}
