//! Matching a name as a person writes it against symbols.

pub(super) mod body;
mod dotted;

use super::language::{Languages, Notation};
use super::name::split_clone;

/// Words that a mangled name abbreviates or leaves out.
const NOT_SPELLED: &[&str] = &[
    "operator",
    "new",
    "delete",
    "std",
    "allocator",
    "basic_string",
    "string",
    "basic_istream",
    "istream",
    "basic_ostream",
    "ostream",
    "basic_iostream",
    "iostream",
    "closure",
    "this",
    "anonymous",
    "namespace",
    "lambda",
    "str",
    "bool",
    "char",
    "usize",
    "isize",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "f32",
    "f64",
];

/// A function's name as a person writes it.
///
/// It may leave out leading scopes, generic arguments, parameters and a clone's suffix, and use `*`
/// and `?`. A leading `::` rules out further scopes. Case does not matter in Ada, Fortran and
/// Pascal.
///
/// ```
/// use lbr_core::symbols::NamePattern;
/// assert!(NamePattern::new("insert").matches("_ZN4Tree6insertEi"));
/// assert!(NamePattern::new("Tree::ins*").matches("Tree<int>::insert(int)"));
/// assert!(!NamePattern::new("insert(long)").matches("_ZN4Tree6insertEi"));
/// ```
#[derive(Debug, Clone)]
pub struct NamePattern {
    text: String,
    /// Without spaces, and without the `::` before generic arguments.
    path: String,
    parameters: Option<String>,
    anchored: bool,
    /// Letters that every matching symbol holds, mangled or not.
    clue: String,
    /// The same in lower and in upper case.
    other_clues: [String; 2],
}

impl NamePattern {
    /// The pattern that `text` spells.
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        let (path, parameters) = split_parameters(text.trim_start_matches("::"));
        let plain = without_braces(&dotted::without_arguments(&without_generics(path)));
        let words = plain.rsplit(|c: char| !(c.is_alphanumeric() || c == '_'));
        let spelled = |word: &&str| {
            let abbreviated =
                |known: &&str| known == word || (is_glob(path) && known.contains(*word));
            !word.is_empty() && word.is_ascii() && !NOT_SPELLED.iter().any(abbreviated)
        };
        let in_operator = plain
            .rsplit("::")
            .next()
            .is_some_and(|last| last.starts_with("operator "));
        let clue = words
            .filter(|_| !in_operator)
            .find(spelled)
            .unwrap_or_default();
        Self {
            text: text.into(),
            path: squeeze(path),
            parameters: parameters.map(squeeze),
            anchored: text.starts_with("::"),
            clue: clue.into(),
            other_clues: [clue.to_ascii_lowercase(), clue.to_ascii_uppercase()],
        }
    }

    /// Whether it means the function of this name, mangled or not.
    pub fn matches(&self, symbol: &str) -> bool {
        let mut languages = Languages::default();
        languages.notice(symbol.as_bytes());
        self.matches_in(symbol, languages)
    }

    /// The same for a symbol of a file that holds these languages.
    pub(super) fn matches_in(&self, symbol: &str, languages: Languages) -> bool {
        if !self.may_match(symbol, languages) {
            return false;
        }
        if symbol == self.text || split_clone(symbol).0 == self.text {
            return true;
        }
        let (name, notation) = languages.spell(symbol);
        self.matches_spelled(&name, notation)
    }

    /// The same for a name that debug information gave its scopes or its generic arguments.
    pub(super) fn matches_in_full(&self, name: &str, is_fortran: bool) -> bool {
        self.matches_spelled(
            name,
            if is_fortran {
                Notation::CaselessColons
            } else {
                Notation::Colons
            },
        )
    }

    fn matches_spelled(&self, name: &str, notation: Notation) -> bool {
        let caseless = |notation| {
            Self::new(&self.text.to_lowercase()).matches_spelled(&name.to_lowercase(), notation)
        };
        match notation {
            _ if name == self.text => true,
            Notation::CaselessColons => caseless(Notation::Colons),
            Notation::CaselessDots => caseless(Notation::Dots),
            Notation::Colons => {
                self.matches_demangled(split_clone(name).0) || self.matches_with_suffix(name)
            }
            Notation::Dots => self.matches_dotted(split_clone(name).0) || self.matches_dotted(name),
            Notation::Selector => self.matches_method(split_clone(name).0),
        }
    }

    /// A quick test that rules out most symbols without demangling them.
    pub(super) fn may_match(&self, symbol: &str, languages: Languages) -> bool {
        // gccgo doubles underscores, and Ada's attributes are not in the symbol at all.
        let is_respelled =
            (languages.gccgo && self.clue.contains('_')) || (languages.ada && self.spells("'"));
        symbol.contains(&self.clue)
            || is_respelled
            || (languages.ignore_case()
                && self.other_clues.iter().any(|clue| symbol.contains(clue)))
    }

    /// A quick test on a DWARF string table, where a name stands alone or before its generic
    /// arguments.
    pub(super) fn may_be_among(&self, strings: &[u8]) -> bool {
        let is_whole =
            !is_glob(&self.path) && self.path.ends_with(&self.clue) && !self.clue.is_empty();
        let ends_name = |at: usize| matches!(strings.get(at + self.clue.len()), Some(0 | b'<'));
        memchr::memmem::find_iter(strings, &self.clue).any(|at| !is_whole || ends_name(at))
    }

    /// Whether it may mean a name too short for GCC to put in the string table.
    pub(super) fn is_short(&self) -> bool {
        self.clue.len() < 4
    }

    pub(super) fn is_glob(&self) -> bool {
        is_glob(&self.path)
    }

    /// The same without its scopes, if it has any: `push`, of `Vec::push`.
    pub(super) fn without_scopes(&self) -> Option<Self> {
        let path = without_generics(&self.path);
        path.rsplit_once("::").map(|(_, last)| Self::new(last))
    }

    /// Whether a Rust source file is named after its innermost scope, as `vec_deque/mod.rs` is for
    /// `VecDeque::len`.
    pub(super) fn has_scope_of(&self, file: &str) -> bool {
        let path = without_generics(&self.path);
        let module = file.strip_suffix("/mod.rs").or(file.strip_suffix(".rs"));
        let (Some(scope), Some(module)) = (path.rsplit("::").nth(1), module) else {
            return false;
        };
        let letters = |name: &str| name.replace('_', "").to_lowercase();
        letters(scope) == letters(module.rsplit('/').next().unwrap_or(module))
    }

    pub(super) fn is_scoped(&self) -> bool {
        self.path.contains("::")
    }

    pub(crate) fn spells(&self, letters: &str) -> bool {
        self.text.contains(letters)
    }

    pub(super) fn has_generic_arguments(&self) -> bool {
        self.path.ends_with('>')
    }

    fn allows_parameters(&self, parameters: Option<&str>) -> bool {
        let Some(wanted) = &self.parameters else {
            return true;
        };
        let found = parameters.map(squeeze).unwrap_or_default();
        let unqualified = found.rfind(')').map_or("", |close| &found[..=close]);
        let wanted = if wanted == "(void)" { "()" } else { wanted };
        // A C function's symbol has no parameters to compare.
        found == wanted || unqualified == wanted || (found.is_empty() && wanted == "()")
    }

    fn matches_demangled(&self, name: &str) -> bool {
        let (path, parameters) = split_parameters(name);
        if !self.allows_parameters(parameters) {
            return false;
        }
        let path = without_abi_tags(path);
        let spellings = std::iter::once(path.clone()).chain(method_paths(&path));
        spellings
            .into_iter()
            .any(|path| self.matches_scoped(&path) || self.matches_scoped(&without_generics(&path)))
    }

    /// Tries the whole path, and each tail of it that starts a scope.
    fn matches_scoped(&self, path: &str) -> bool {
        let path = squeeze(path);
        let tails =
            outside_brackets(&path).filter(|&(at, _)| path[..at].ends_with("::") && !self.anchored);
        std::iter::once(0)
            .chain(tails.map(|(at, _)| at))
            .any(|at| glob(&self.path, &path[at..]))
    }

    /// For a pattern that spells a suffix, as in `parse.cold` or `tick.resume`.
    fn matches_with_suffix(&self, name: &str) -> bool {
        if self.parameters.is_some() || !self.path.contains('.') {
            return false;
        }
        let after_parameters = name.rfind(')').unwrap_or(0);
        let suffix_at = name[after_parameters..]
            .find('.')
            .map_or(name.len(), |at| after_parameters + at);
        let (function, suffix) = name.split_at(suffix_at);
        let path = without_generics(split_parameters(function).0);
        self.matches_scoped(name) || self.matches_scoped(&(path + suffix))
    }

    fn matches_dotted(&self, name: &str) -> bool {
        let (path, parameters) = split_parameters(name);
        // A stripped Go program calls every instance `Largest[...]`.
        let wanted = self.path.replace("[...]", "");
        let is_meant = |spelling: &String| {
            let tails = dotted::tails(spelling).filter(|_| !self.anchored);
            std::iter::once(&**spelling)
                .chain(tails)
                .any(|tail| dotted::matches(&wanted, tail))
        };
        self.allows_parameters(parameters) && dotted::spellings(&squeeze(path)).iter().any(is_meant)
    }

    /// As in gdb, an Objective-C method may be written without its sign or its category, or as its
    /// selector alone.
    fn matches_method(&self, name: &str) -> bool {
        let Some((sign, inside)) = name.trim_end_matches(']').split_once('[') else {
            return false;
        };
        let Some((owner, selector)) = inside.split_once(' ') else {
            return false;
        };
        let class = owner.split('(').next().unwrap_or(owner);
        let signs = [sign, ""].into_iter();
        let full =
            signs.flat_map(|sign| [owner, class].map(|owner| format!("{sign}[{owner}{selector}]")));
        full.chain([selector.to_owned()])
            .any(|spelling| glob(&self.path, &spelling))
    }
}

/// As it was written.
impl std::fmt::Display for NamePattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.text)
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// `*` is any run of characters and `?` any one, except in `operator*`.
pub(crate) fn glob(pattern: &str, text: &str) -> bool {
    if !is_glob(pattern) || pattern.contains("operator*") {
        return pattern == text;
    }
    crate::base::matches_glob(pattern.as_bytes(), text.as_bytes())
}

fn squeeze(text: &str) -> String {
    text.replace("::<", "<").replace(char::is_whitespace, "")
}

/// The characters that are in no `<...>`, with their positions. An outermost `<` counts as outside.
fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0usize;
    text.char_indices().filter(move |&(at, c)| {
        let outside = depth == 0;
        match c {
            '<' if !is_operator_sign(text, at) => depth += 1,
            '>' if !text[..at].ends_with('-') => depth = depth.saturating_sub(1),
            _ => {}
        }
        outside
    })
}

fn is_operator_sign(text: &str, at: usize) -> bool {
    text[..at].ends_with("operator") || text[..at].ends_with("operator<")
}

fn without_generics(path: &str) -> String {
    let kept = outside_brackets(path).filter(|&(at, c)| c != '<' || is_operator_sign(path, at));
    let plain: String = kept.map(|(_, c)| c).collect();
    plain
        .replace("::::", "::")
        .trim_end_matches("::")
        .trim_end()
        .into()
}

/// A symbol does not spell what a demangler writes in braces, as in `{lambda(int)#1}`.
fn without_braces(path: &str) -> String {
    match (path.find('{'), path.rfind('}')) {
        (Some(open), Some(close)) if open < close => {
            format!("{} {}", &path[..open], &path[close + 1..])
        }
        _ => path.into(),
    }
}

fn without_abi_tags(path: &str) -> String {
    let mut pieces = path.split("[abi:");
    let first = pieces.next().unwrap_or_default();
    pieces.fold(first.to_owned(), |path, piece| {
        path + piece.split_once(']').map_or(piece, |(_, rest)| rest)
    })
}

/// `Tree::find` and `(int) const`, of `Tree::find(int) const`.
fn split_parameters(name: &str) -> (&str, Option<&str>) {
    let bare = name
        .trim_end_matches(['&', ' '])
        .trim_end_matches("volatile")
        .trim_end();
    let bare = bare.trim_end_matches("const").trim_end();
    if !bare.ends_with(')') {
        return (name, None);
    }
    let mut depth = 0;
    let open = bare.char_indices().rev().find(|&(_, c)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    match open {
        // D's `largest!(int)` and OCaml's `Int.(+)` have no parameters.
        Some((at, _))
            if at > 0 && !name[..at].ends_with("operator") && !ends_scope(&name[..at]) =>
        {
            (&name[..at], Some(&name[at..]))
        }
        _ => (name, None),
    }
}

fn ends_scope(path: &str) -> bool {
    path.ends_with(['.', '!']) && !path.ends_with("operator!")
}

/// `Type::method` and `Trait::method`, of Rust's `<Type as Trait>::method`.
fn method_paths(path: &str) -> Vec<String> {
    let close = outside_brackets(path)
        .nth(1)
        .map(|(at, _)| at)
        .filter(|_| path.starts_with('<'));
    let Some((owner, method)) = close.map(|at| path.split_at(at)) else {
        return Vec::new();
    };
    let owner = owner[1..].strip_suffix('>').unwrap_or_default();
    let divide = outside_brackets(owner).find(|&(at, _)| owner[at..].starts_with(" as "));
    let owners = divide.map_or(vec![owner], |(at, _)| vec![&owner[..at], &owner[at + 4..]]);
    owners
        .into_iter()
        .map(|owner| format!("{owner}{method}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_may_leave_things_out() {
        for (pattern, symbol) in [
            ("parse", "parse.constprop.0"),
            ("parse.cold", "parse.cold"),
            ("json::parse", "_ZN3app4json5parse17h0123456789abcdefE"),
            ("app::json::parse", "_RNvNtCs1234_3app4json5parse"),
            ("Tree::insert( int )", "_ZN4Tree6insertEi"),
            ("_ZN4Tree6insertEi", "_ZN4Tree6insertEi.isra.0"),
            ("Tree::find(int)", "Tree::find(int) const"),
            ("name", "Tree::name[abi:cxx11]()"),
            ("max<int>", "_Z3maxIiET_S0_S0_"),
            ("largest<u8>", "app::largest::<u8>"),
            ("largest", "app::largest::<u8>"),
            ("Point::fmt", "<app::Point<T> as core::fmt::Display>::fmt"),
            ("Display::fmt", "<app::Point<T> as core::fmt::Display>::fmt"),
            ("app::Point::new", "<app::Point>::new"),
            ("Tree::operator<<", "Tree::operator<<(int)"),
            ("operator()", "Less::operator()(int, int)"),
            ("operator new", "_Znwm"),
            ("helper", "(anonymous namespace)::helper(int)"),
            ("parse_*", "json::parse_list(char const*)"),
            ("main.(*T).run", "main.(*T).run"),
        ] {
            assert!(
                NamePattern::new(pattern).matches(symbol),
                "{pattern} should match {symbol}"
            );
        }
    }

    #[test]
    fn a_pattern_matches_whole_names_only() {
        for (pattern, symbol) in [
            ("parse", "reparse"),
            ("parse", "parse_all"),
            ("parse", "parse@plt"),
            ("::parse", "json::parse(int)"),
            ("parse", "app::parse::{{closure}}"),
            ("parse", "run<json::parse>(int)"),
            ("parse", "run(json::parse)"),
            ("max<long>", "_Z3maxIiET_S0_S0_"),
            ("operator*", "Tree::operator+(int)"),
            ("p?rse", "prse"),
        ] {
            assert!(
                !NamePattern::new(pattern).matches(symbol),
                "{pattern} should not match {symbol}"
            );
        }
    }
}
