//! Reads which paths a crate's modules name, and which types they define.
//!
//! This reads text and not syntax, so it also sees paths in macros and in code that is compiled
//! only on other systems.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// A path from the crate's root, such as `["engine", "software"]`.
pub type ItemPath = Vec<String>;

/// The code of each module of a crate, without comments and unit tests.
#[derive(Default)]
pub struct Source {
    pub modules: BTreeMap<ItemPath, String>,
}

impl Source {
    pub fn read(folder: &Path) -> Self {
        let mut source = Self::default();
        source.read_folder(folder, &[]);
        source
    }

    fn read_folder(&mut self, folder: &Path, parent: &[String]) {
        for entry in fs::read_dir(folder).unwrap() {
            let file = entry.unwrap().path();
            let name = file.file_stem().unwrap().to_str().unwrap();
            let module = match name {
                "tests" => continue,
                "lib" | "main" | "mod" => parent.to_vec(),
                _ => [parent, &[name.to_owned()]].concat(),
            };
            if file.is_dir() {
                self.read_folder(&file, &module);
            } else if file.extension().is_some_and(|it| it == "rs") {
                self.add(&module.join("::"), &fs::read_to_string(&file).unwrap());
            }
        }
    }

    /// Appends code to a module.
    pub fn add(&mut self, module: &str, code: &str) {
        let before_tests = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let kept = self.modules.entry(segments(module)).or_default();
        for line in before_tests.lines() {
            if !line.trim_start().starts_with("//") {
                *kept += line;
                *kept += "\n";
            }
        }
    }

    /// The modules that hold the items which `module` names.
    pub fn modules_used_by(&self, module: &ItemPath) -> Vec<ItemPath> {
        let code = &self.modules[module];
        let mut used = Vec::new();
        for start in ["crate::", "super::"] {
            for (at, _) in code.match_indices(start) {
                let continues_a_path = code[..at].ends_with(|c| c == ':' || is_word(c));
                if !continues_a_path {
                    for path in paths_at(&mut &code[at..]) {
                        used.push(self.home_of(&absolute(module, &path)));
                    }
                }
            }
        }
        used
    }

    /// The module that holds an item, which its parent may have re-exported.
    fn home_of(&self, item: &[String]) -> ItemPath {
        let mut depth = item.len();
        while depth > 0 && !self.modules.contains_key(&item[..depth]) {
            depth -= 1;
        }
        let (module, rest) = item.split_at(depth);
        let (Some(name), Some(code)) = (rest.first(), self.modules.get(module)) else {
            return module.to_vec();
        };

        for (at, keyword) in code.match_indices("use ") {
            for import in paths_at(&mut &code[at + keyword.len()..]) {
                let child = [module, &import[..1]].concat();
                if import.last() == Some(name) && self.modules.contains_key(&child) {
                    return child;
                }
            }
        }
        module.to_vec()
    }

    /// The names of the structs, enums, unions and traits that `module` defines.
    pub fn types_in(&self, module: &ItemPath) -> Vec<&str> {
        let mut names = Vec::new();
        for line in self.modules[module].lines() {
            let mut words = line.split(' ').skip_while(|word| word.starts_with("pub"));
            if let (Some("struct" | "enum" | "union" | "trait"), Some(mut rest)) =
                (words.next(), words.next())
            {
                names.push(take_word(&mut rest));
            }
        }
        names
    }
}

fn segments(path: &str) -> ItemPath {
    path.split_terminator("::").map(str::to_owned).collect()
}

/// A path that `module` wrote, as seen from the crate's root.
fn absolute(module: &[String], path: &[String]) -> ItemPath {
    let mut result = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => result.clear(),
            "super" => _ = result.pop(),
            "self" => {}
            _ => result.push(segment.clone()),
        }
    }
    result
}

/// Takes `a::b` or `a::{b, c::d}` off the front of `text`, and gives each path in it.
fn paths_at(text: &mut &str) -> Vec<ItemPath> {
    if let Some(inside) = text.strip_prefix('{') {
        *text = inside.trim_start();
        let mut paths = Vec::new();
        while !text.starts_with('}') {
            paths.extend(paths_at(text));
            // This passes over `as name` too.
            let end = text.find([',', '}']).unwrap();
            *text = text[end..].trim_start_matches(',').trim_start();
        }
        *text = &text[1..];
        return paths;
    }

    let first = vec![take_word(text).to_owned()];
    let Some(rest) = text.strip_prefix("::") else {
        return vec![first];
    };
    *text = rest;
    let tails = paths_at(text).into_iter();
    tails.map(|tail| [first.clone(), tail].concat()).collect()
}

fn take_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
    *text = rest;
    word
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
