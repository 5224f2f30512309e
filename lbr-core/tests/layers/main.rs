//! The rules of `docs/architecture.md` that can be read off the source.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use source::{ItemPath, Source};

/// The modules of `lbr-core`, lowest first. Each may use only those before it.
const LAYERS: [&str; 13] = [
    "base", "model", "arch", "values", "linux", "symbols", "clean", "format", "engine", "analysis",
    "render", "harness", "released",
];

/// Names that a release gave to two public types, and that therefore stay.
const RELEASED_TWICE: [&str; 1] = ["Stop"];

const CRATES: [&str; 3] = ["lbr-core", "lbr-viz", "lbr-cli"];

fn source_of(package: &str) -> Source {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    Source::read(&workspace.join(package).join("src"))
}

fn imports_from_above(source: &Source) -> BTreeSet<String> {
    let height = |module: &ItemPath| {
        let layer = LAYERS.iter().position(|layer| *layer == module[0]);
        layer.unwrap_or_else(|| panic!("`{}` is not in LAYERS", module[0]))
    };
    let mut wrong = BTreeSet::new();
    for module in source.modules.keys().filter(|module| !module.is_empty()) {
        for used in source.modules_used_by(module) {
            // The root defines nothing, so a name that was not traced from it is a released path.
            if used.is_empty() || height(&used) > height(module) {
                wrong.insert(format!(
                    "{} uses crate::{}",
                    module.join("::"),
                    used.join("::")
                ));
            }
        }
    }
    wrong
}

/// The uses that lie on a cycle between modules of one parent, at any depth.
///
/// A module and its own children count as one, as when a type's methods fill several files.
fn cycles(source: &Source) -> BTreeSet<String> {
    let mut uses = BTreeSet::new();
    for module in source.modules.keys() {
        for used in source.modules_used_by(module) {
            if let Some(parting) = module.iter().zip(&used).position(|(a, b)| a != b) {
                uses.insert((module[..=parting].join("::"), used[..=parting].join("::")));
            }
        }
    }

    let leads_to = |start: &String, goal: &String| {
        let mut seen = BTreeSet::from([start]);
        let mut pending = vec![start];
        while let Some(module) = pending.pop() {
            for (user, used) in &uses {
                if user == module && seen.insert(used) {
                    pending.push(used);
                }
            }
        }
        seen.contains(goal)
    };
    let on_a_cycle = uses.iter().filter(|(user, used)| leads_to(used, user));
    on_a_cycle
        .map(|(user, used)| format!("{user} uses {used}"))
        .collect()
}

fn shared_type_names(source: &Source) -> BTreeSet<String> {
    let mut homes = BTreeMap::<&str, Vec<String>>::new();
    for module in source.modules.keys() {
        for name in source.types_in(module) {
            homes.entry(name).or_default().push(module.join("::"));
        }
    }
    let allowed = |name| if RELEASED_TWICE.contains(&name) { 2 } else { 1 };
    homes.retain(|name, modules| modules.len() > allowed(*name));
    let describe = |(name, modules): (&str, Vec<String>)| format!("{name}: {}", modules.join(", "));
    homes.into_iter().map(describe).collect()
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn each_layer_uses_only_those_below_it() {
    assert_none(imports_from_above(&source_of("lbr-core")));
}

#[test]
fn no_modules_use_each_other() {
    assert_none(CRATES.into_iter().flat_map(|name| cycles(&source_of(name))));
}

#[test]
fn no_two_types_of_a_crate_share_a_name() {
    assert_none(
        CRATES
            .into_iter()
            .flat_map(|name| shared_type_names(&source_of(name))),
    );
}

#[test]
fn a_wrong_import_is_found_however_it_is_written() {
    for line in [
        "use crate::engine::Request;",
        "use crate::{Error, engine::{self as e, Stop}};",
        "use super::super::engine::*;",
        "fn f() { println!(\"{}\", crate::render::json::SCHEMA); }",
        "use crate::Recorder;",
        "use crate::text::safe;",
    ] {
        let mut source = source_of("lbr-core");
        source.add("model::branch", line);
        let found = imports_from_above(&source);
        assert!(
            found
                .iter()
                .any(|fault| fault.starts_with("model::branch uses")),
            "{line}"
        );
    }
}

#[test]
fn a_cycle_is_found_through_a_re_export() {
    let mut source = Source::default();
    source.add("shop", "mod till;\npub use till::Till;");
    source.add("shop::till", "use super::shelf::Shelf;");
    source.add("shop::shelf", "use super::stock;");
    source.add("shop::stock", "");
    assert_none(cycles(&source));

    source.add("shop::stock", "use super::Till;");
    assert_eq!(cycles(&source).len(), 3);
}

#[test]
fn a_second_type_of_one_name_is_found() {
    let mut source = source_of("lbr-core");
    source.add("base", "pub(crate) struct Snapshot<'a>(&'a u8);");
    assert!(shared_type_names(&source).contains("Snapshot: base, model::snapshot"));
}
