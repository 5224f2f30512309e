//! pprof's `profile.proto`. Its messages are numbers in consecutive fields, which the comments here
//! name.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;

use super::flame::{Weights, function_name};
use super::protobuf::Message;
use crate::model::{ModuleId, ModuleKind, Place};
use crate::symbols::Symbolizer;

/// The fields of `Profile`.
mod field {
    pub(super) const SAMPLE_TYPE: u64 = 1;
    pub(super) const SAMPLE: u64 = 2;
    pub(super) const MAPPING: u64 = 3;
    pub(super) const LOCATION: u64 = 4;
    pub(super) const FUNCTION: u64 = 5;
    pub(super) const STRING_TABLE: u64 = 6;
    pub(super) const DEFAULT_SAMPLE_TYPE: u64 = 14;
}

/// Each file is mapped at 0, so that an address is a file offset, and with one size, so that
/// profiles merge.
const MAPPING_SIZE: u64 = 1 << 40;

pub(super) fn write(
    weights: &Weights,
    symbols: &Symbolizer,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (profile, strings, mappings, locations, functions) = Default::default();
    let mut writer = Writer {
        symbols,
        profile,
        strings,
        mappings,
        locations,
        functions,
    };
    writer.string("");
    for measure in &weights.measures {
        let type_and_unit = [writer.string(measure), writer.string("count")];
        writer
            .profile
            .bytes(field::SAMPLE_TYPE, &Message::of_numbers(&type_and_unit).0);
    }
    let default = writer.string(weights.measures[0]);
    writer.profile.number(field::DEFAULT_SAMPLE_TYPE, default);
    // pprof takes the first mapping for the main program.
    let mut modules = weights
        .rows
        .iter()
        .flat_map(|(frames, _)| frames)
        .map(|frame| frame.module);
    modules
        .find(|&module| symbols.modules().get(module).is_program())
        .map(|program| writer.mapping(program));

    let mut zipped = GzEncoder::new(out, Compression::default());
    for (frames, values) in &weights.rows {
        let mut sample = Message::default();
        sample.packed(1, frames.iter().map(|&frame| writer.location(frame)));
        sample.packed(2, values.iter().map(|&value| value.min(i64::MAX as u64)));
        writer.profile.bytes(field::SAMPLE, &sample.0);
        zipped.write_all(&std::mem::take(&mut writer.profile.0))?;
    }
    zipped.finish().map(drop)
}

/// Gives ids, and adds to `profile` whatever gets a new one.
struct Writer<'a> {
    symbols: &'a Symbolizer,
    profile: Message,
    strings: HashMap<String, u64>,
    mappings: HashMap<ModuleId, u64>,
    locations: HashMap<Place, u64>,
    /// By the ids of its name and its file.
    functions: HashMap<(u64, u64), u64>,
}

impl Writer<'_> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.profile.bytes(field::STRING_TABLE, text.as_bytes());
            let id = self.strings.len() as u64;
            *self.strings.entry(text.into()).or_insert(id)
        })
    }

    fn mapping(&mut self, module_id: ModuleId) -> u64 {
        self.mappings.get(&module_id).copied().unwrap_or_else(|| {
            let (id, module) = (
                self.mappings.len() as u64 + 1,
                self.symbols.modules().get(module_id),
            );
            let path = self.string(&module.path.to_string_lossy());
            let build_id = self.string(
                &module
                    .build_id
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            );
            let is_file = matches!(module.kind, ModuleKind::File | ModuleKind::Vdso);
            let limit = if is_file { MAPPING_SIZE } else { u64::MAX };
            let named = u64::from(!is_file || self.symbols.file_of(module_id).is_some());
            // id, start, limit, file offset, path, build id; has functions, file names, lines,
            // inlined frames
            let mapping =
                Message::of_numbers(&[id, 0, limit, 0, path, build_id, named, named, named, named]);
            self.profile.bytes(field::MAPPING, &mapping.0);
            *self.mappings.entry(module_id).or_insert(id)
        })
    }

    fn function(&mut self, name: &str, file: Option<&str>) -> u64 {
        let (name, file) = (self.string(name), self.string(file.unwrap_or_default()));
        let next = self.functions.len() as u64 + 1;
        *self.functions.entry((name, file)).or_insert_with(|| {
            // id, name, system name, file. With no system name, pprof leaves the name as it is.
            self.profile.bytes(
                field::FUNCTION,
                &Message::of_numbers(&[next, name, 0, file]).0,
            );
            next
        })
    }

    fn location(&mut self, place: Place) -> u64 {
        if let Some(&id) = self.locations.get(&place) {
            return id;
        }
        let (id, location) = (self.locations.len() as u64 + 1, self.symbols.locate(place));
        let address = if location.module.kind == ModuleKind::Named {
            0
        } else {
            place.offset.0
        };
        // id, mapping, address; then lines, innermost first
        let mut message = Message::of_numbers(&[id, self.mapping(place.module), address]);
        let outer = function_name(&location, self.symbols);
        let names = location
            .inlined
            .iter()
            .map(|call| &*call.function)
            .chain([&*outer]);
        let calls = location
            .inlined
            .iter()
            .map(|call| (&call.call_file, call.call_line));
        for (name, (file, line)) in
            names.zip([(&location.file, location.line)].into_iter().chain(calls))
        {
            message.bytes(
                4,
                &Message::of_numbers(&[
                    self.function(name, file.as_deref()),
                    line.unwrap_or(0).into(),
                ])
                .0,
            );
        }
        self.profile.bytes(field::LOCATION, &message.0);
        *self.locations.entry(place).or_insert(id)
    }
}
