//! A report for programs to read.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::{EdgeRow, Report};
use crate::analysis::profile::{EdgeTotals, Measured};
use crate::render::text::csv_text;
use crate::symbols::Location;

impl Report<'_> {
    /// One object, with at most `top` functions and `top` edges. `docs/recordings.md` lists the
    /// fields.
    pub fn json(&self, top: usize) -> impl Serialize {
        let (profile, symbols) = (self.profile, self.symbols);
        let functions = self
            .functions
            .iter()
            .take(top)
            .map(move |row| FunctionObject {
                function: row.function.as_ref().map(|function| &*function.name),
                module: symbols
                    .modules()
                    .get(row.module)
                    .path
                    .to_string_lossy()
                    .into(),
                entry: row
                    .function
                    .as_ref()
                    .map(|function| symbols.locate(function.entry)),
                calls: row.function.as_ref().map(|_| row.calls),
                totals: TotalsObject::new(row.totals),
            });
        let edges = self.edges.iter().take(top).map(move |row| EdgeObject {
            from: symbols.locate(row.edge.from),
            to: symbols.locate(row.edge.to),
            kind: row.edge.kind.name(),
            executed: self.executed(row),
            totals: TotalsObject::new(row.totals),
        });
        ReportObject {
            schema: crate::render::json::SCHEMA,
            exact: profile.is_exact(),
            samples: profile.samples(),
            events: profile
                .events()
                .iter()
                .map(|(name, &samples)| (&**name, samples))
                .collect(),
            entries: profile.entries(),
            removed: profile
                .removed()
                .iter()
                .map(|(reason, &count)| (reason.name(), count))
                .collect(),
            lost: profile.lost(),
            unmapped: self.unmapped,
            cycles_core: profile.cycles_core(),
            functions: Streamed(functions),
            edges: Streamed(edges),
        }
    }

    /// A heading and at most `top` edges. What is unknown is empty.
    pub fn write_csv(&self, out: &mut dyn Write, top: usize) -> io::Result<()> {
        let fields = [
            "module",
            "file_offset",
            "address",
            "symbol",
            "offset",
            "file",
            "line",
            "inlined",
        ];
        let [from, to] =
            ["from", "to"].map(|end| fields.map(|field| format!("{end}_{field}")).join(","));
        writeln!(
            out,
            "count,executed,mispredicts,cycles,kind,exact,{from},{to}"
        )?;
        for row @ EdgeRow { edge, totals } in self.edges.iter().take(top) {
            let [executed, mispredicts, cycles] = [
                self.executed(row),
                sum(totals.mispredicts),
                sum(totals.cycles),
            ]
            .map(cell);
            let [from, to] =
                [edge.from, edge.to].map(|end| location_cells(&self.symbols.locate(end)));
            let (count, kind, exact) = (totals.count, edge.kind, self.profile.is_exact());
            writeln!(
                out,
                "{count},{executed},{mispredicts},{cycles},{kind},{exact},{from},{to}"
            )?;
        }
        Ok(())
    }
}

fn sum(measured: Option<Measured>) -> Option<u64> {
    measured.map(|measured| measured.sum)
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn location_cells(location: &Location) -> String {
    use crate::model::ModuleKind::{File, Named, Vdso};
    let (kind, offset) = (location.module.kind, location.place.offset);
    let in_file = matches!(kind, File | Vdso);
    let inlined: Vec<_> = location
        .inlined
        .iter()
        .rev()
        .map(|call| &*call.function)
        .collect();
    let cells = [
        csv_text(&location.module.path.to_string_lossy()),
        cell(in_file.then_some(offset)),
        if in_file || location.address.is_some() {
            cell(location.address)
        } else {
            cell((kind != Named).then_some(offset))
        },
        cell(location.symbol.as_deref().map(csv_text)),
        cell(location.offset),
        cell(location.file.as_deref().map(csv_text)),
        cell(location.line),
        csv_text(&inlined.join(" > ")),
    ];
    cells.join(",")
}

#[derive(Serialize)]
struct ReportObject<'a, F, E> {
    schema: u32,
    exact: bool,
    samples: u64,
    events: BTreeMap<&'a str, u64>,
    entries: u64,
    removed: BTreeMap<&'static str, u64>,
    lost: u64,
    unmapped: u64,
    cycles_core: Option<&'a str>,
    functions: F,
    edges: E,
}

#[derive(Serialize)]
struct FunctionObject<'a> {
    function: Option<&'a str>,
    module: String,
    entry: Option<Location>,
    calls: Option<u64>,
    #[serde(flatten)]
    totals: TotalsObject,
}

#[derive(Serialize)]
struct EdgeObject {
    from: Location,
    to: Location,
    kind: &'static str,
    executed: Option<u64>,
    #[serde(flatten)]
    totals: TotalsObject,
}

#[derive(Serialize)]
struct TotalsObject {
    count: u64,
    mispredicts: Option<u64>,
    cycles: Option<u64>,
}

impl TotalsObject {
    fn new(totals: EdgeTotals) -> Self {
        Self {
            count: totals.count,
            mispredicts: sum(totals.mispredicts),
            cycles: sum(totals.cycles),
        }
    }
}

/// An array whose items are made as they are written.
struct Streamed<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}
