//! Knows the strings, slices and interfaces of each language's standard library, by the names of
//! their types and fields.

use super::SourceLanguage;
use crate::values::{Pointee, RecordView, TypeField, TypeForm, ValueType};

/// The names without any generic arguments.
const RUST_OWNED_TEXTS: [&str; 3] = ["String", "PathBuf", "OsString"];
const RUST_BORROWED_TEXTS: [&str; 3] = ["str", "std::path::Path", "std::ffi::os_str::OsStr"];

/// What `record` stands for. `first_generic` is the first type with which it was instantiated.
pub(super) fn view_of(
    record: &ValueType,
    language: SourceLanguage,
    first_generic: Option<Pointee>,
) -> RecordView {
    let view = match language {
        SourceLanguage::Rust => rust_view(record, first_generic),
        SourceLanguage::Go => go_view(record),
        SourceLanguage::Cpp => cpp_view(record),
        SourceLanguage::C => None,
    };
    view.unwrap_or(RecordView::Fields)
}

fn rust_view(record: &ValueType, first_generic: Option<Pointee>) -> Option<RecordView> {
    let name = &*record.name;
    if let (Some(pointer), Some(length)) = (record.field("data_ptr"), record.field("length")) {
        let target = name
            .trim_start_matches("alloc::boxed::Box<")
            .trim_start_matches('&')
            .trim_start_matches("mut ");
        let target = target.split([',', '>']).next()?;
        if RUST_BORROWED_TEXTS.contains(&target) {
            return Some(text(&pointer, &length));
        }
        return slice(&pointer, &length, None);
    }

    let is_text = RUST_OWNED_TEXTS.contains(&name);
    if !is_text && !name.starts_with("Vec<") {
        return None;
    }
    let pointer = record.find_field(&|field| matches!(field.ty.form, TypeForm::Pointer(_)))?;
    let length = record.find_field(&|field| &*field.name == "len")?;
    if is_text {
        Some(text(&pointer, &length))
    } else {
        // Its pointer is to bytes, whatever it holds.
        slice(&pointer, &length, Some(first_generic?))
    }
}

fn go_view(record: &ValueType) -> Option<RecordView> {
    match &*record.name {
        "string" => Some(text(&record.field("str")?, &record.field("len")?)),
        "runtime.iface" | "runtime.eface" => Some(RecordView::Interface),
        _ if record.field("cap").is_some() => {
            slice(&record.field("array")?, &record.field("len")?, None)
        }
        _ => None,
    }
}

/// Those of libstdc++.
fn cpp_view(record: &ValueType) -> Option<RecordView> {
    let is_of_chars = |template: &str| {
        let arguments = record.name.strip_prefix(template);
        arguments.is_some_and(|arguments| arguments.starts_with("<char,"))
    };
    if is_of_chars("basic_string") {
        let pointer = record.find_field(&|field| &*field.name == "_M_p")?;
        return Some(text(&pointer, &record.field("_M_string_length")?));
    }
    if is_of_chars("basic_string_view") {
        return Some(text(&record.field("_M_str")?, &record.field("_M_len")?));
    }
    None
}

fn text(pointer: &TypeField, length: &TypeField) -> RecordView {
    RecordView::Text {
        pointer: pointer.offset,
        length: length.offset,
    }
}

/// Its elements are what `pointer` points to, unless they are given.
fn slice(pointer: &TypeField, length: &TypeField, element: Option<Pointee>) -> Option<RecordView> {
    let TypeForm::Pointer(pointee) = &pointer.ty.form else {
        return None;
    };
    Some(RecordView::Slice {
        pointer: pointer.offset,
        length: length.offset,
        element: element.unwrap_or(pointee.clone()),
    })
}
