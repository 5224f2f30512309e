//! A location, as every JSON document writes it.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use crate::model::{ModuleKind, RuntimeAddress};
use crate::symbols::{Inlined, Location};

/// Addresses are strings, as many JSON readers round numbers past 2^53.
#[derive(Serialize)]
struct LocationObject<'a> {
    module: Option<Cow<'a, str>>,
    file_offset: Option<String>,
    address: Option<String>,
    runtime_address: Option<String>,
    symbol: Option<&'a str>,
    mangled: Option<&'a str>,
    offset: Option<u64>,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: &'a [Inlined],
}

impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kind = self.module.kind;
        let is_in_file = matches!(kind, ModuleKind::File | ModuleKind::Vdso);
        let has_path = !matches!(kind, ModuleKind::Unmapped | ModuleKind::Named);
        let runtime_address = match self.runtime_address {
            _ if kind == ModuleKind::Named => None,
            // Totals have no run-time address, and without this nothing would tell such places
            // apart.
            None if !is_in_file => Some(RuntimeAddress(self.place.offset.0)),
            recorded => recorded,
        };

        let object = LocationObject {
            module: has_path.then(|| self.module.path.to_string_lossy()),
            file_offset: is_in_file.then(|| self.place.offset.to_string()),
            address: self.address.map(|address| address.to_string()),
            runtime_address: runtime_address.map(|address| address.to_string()),
            symbol: self.symbol.as_deref(),
            mangled: self.mangled.as_deref(),
            offset: self.offset,
            file: self.file.as_deref(),
            line: self.line,
            inlined: &self.inlined,
        };
        object.serialize(serializer)
    }
}

#[derive(Serialize)]
struct InlinedObject<'a> {
    function: &'a str,
    call_file: Option<&'a str>,
    call_line: Option<u32>,
}

impl Serialize for Inlined {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let object = InlinedObject {
            function: &self.function,
            call_file: self.call_file.as_deref(),
            call_line: self.call_line,
        };
        object.serialize(serializer)
    }
}
