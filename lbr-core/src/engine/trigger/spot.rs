//! The WHERE language.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::base::{safe, shorten};
use crate::engine::KernelTrigger;
use crate::model::Module;
use crate::symbols::{NamePattern, glob, split_at_colon};
use crate::{Error, ErrorKind, Result};

/// Room for the longest names that templates make.
const LONGEST: usize = 16 * 1024;

const FORMS: &str = "write it like parse, Tree::insert(int), 'parse_*', libc.so.6:malloc, parse+0x1c, 0x401136, \
                     parser.c:120, kernel:tcp_v4_rcv or tracepoint:sched:sched_switch";

/// A place to take snapshots at: `parse`, `libc.so.6:malloc`, `parse+0x1c`, `parser.c:120`,
/// `kernel:tcp_v4_rcv`.
#[derive(Debug, Clone)]
pub struct Where {
    text: String,
    pub(super) module: Option<String>,
    pub(super) spot: Spot,
}

#[derive(Debug, Clone)]
pub(super) enum Spot {
    Function(NamePattern),
    Offset(NamePattern, u64),
    Address(u64),
    Line(String, u64),
    Kernel(KernelTrigger),
}

impl FromStr for Where {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > LONGEST {
            return Err(
                Error::new(ErrorKind::Usage, "a WHERE may be at most 16 KiB long")
                    .with_remedy(FORMS),
            );
        }
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let (module, spot) = parse(text).map_err(|why| {
            let shown = safe(text);
            Error::new(
                ErrorKind::Usage,
                format!("`{}` {why}", shorten(&shown, 100)),
            )
            .with_remedy(FORMS)
        })?;
        Ok(Self {
            text: text.into(),
            module: module.map(Into::into),
            spot,
        })
    }
}

fn parse(text: &str) -> Result<(Option<&str>, Spot), &'static str> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    match split_at_colon(text) {
        _ if text.contains(char::is_control) => Err("holds a control character"),
        Some(("kernel", name)) => match parse_spot(name)? {
            Spot::Function(_) => Ok((None, Spot::Kernel(KernelTrigger::Function(name.into())))),
            _ => Err(
                "is not the name of a kernel function; lines, offsets and addresses are for user code",
            ),
        },
        Some(("tracepoint", rest)) => match rest.split_once([':', '/']) {
            Some((category, name)) if is_word(category) && is_word(name) => Ok((
                None,
                Spot::Kernel(KernelTrigger::Tracepoint {
                    category: category.into(),
                    name: name.into(),
                }),
            )),
            _ => Err("is not a tracepoint's category and name"),
        },
        Some(("", _)) => Err("has nothing before its colon"),
        Some((module, rest)) if line_number(rest).is_none() => {
            Ok((Some(module), parse_spot(rest)?))
        }
        _ => Ok((None, parse_spot(text)?)),
    }
}

fn parse_spot(text: &str) -> Result<Spot, &'static str> {
    if let Some((file, rest)) = split_at_colon(text) {
        return match line_number(rest) {
            Some(line @ 1..) => Ok(Spot::Line(file.into(), line)),
            _ => Err("does not end in a line number, counted from 1"),
        };
    }
    match text
        .rsplit_once('+')
        .map(|(name, offset)| (name.trim(), offset.trim()))
    {
        _ if text.trim_matches(':').is_empty() => Err("names no function"),
        Some((name, offset))
            if !name.is_empty() && offset.starts_with(|c: char| c.is_ascii_digit()) =>
        {
            // The kernel's traces add the function's size, as in `parse+0x1c/0x80`.
            let offset = number(offset.split('/').next().unwrap_or(offset))
                .ok_or("has an offset that is not a number")?;
            Ok(Spot::Offset(NamePattern::new(name), offset))
        }
        Some((name, "")) if !name.contains("operator") => Err("has no offset after its +"),
        _ if text.starts_with("0x") || text.starts_with("0X") => {
            number(text).map(Spot::Address).ok_or("is not an address")
        }
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            Err("is a bare number; an address starts with 0x, and a line needs its file")
        }
        _ => Ok(Spot::Function(NamePattern::new(text))),
    }
}

/// `120`, or as compilers print it: `120:5:`.
fn line_number(text: &str) -> Option<u64> {
    let text = text.trim_end_matches(':');
    let (line, column) = text.split_once(':').unwrap_or((text, "0"));
    column.parse::<u64>().ok().and(line.parse().ok())
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Whether `given` means `module`: by its path, or by its name with or without the version.
pub(super) fn names_module(given: &str, module: &Module) -> bool {
    let name = module.name();
    let versioned = |rest: &str| {
        let numbered = rest
            .strip_prefix(['.', '-'])
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        rest.starts_with(".so") || (numbered && name.contains(".so"))
    };
    // The process maps the file that a link such as `libz.so.1` or `python3` leads to.
    let leads_there = |link: &Path| link.canonicalize().is_ok_and(|real| real == module.path);
    glob(given, &name)
        || name.strip_prefix(given).is_some_and(versioned)
        || module.path.ends_with(given)
        || leads_there(Path::new(given))
        || leads_there(&module.path.with_file_name(given))
}

/// As it was written.
impl fmt::Display for Where {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn described(text: &str) -> String {
        let parsed: Where = text.parse().unwrap();
        let spot = match parsed.spot {
            Spot::Function(name) => format!("function {name}"),
            Spot::Offset(name, offset) => format!("{offset} into {name}"),
            Spot::Address(address) => format!("address {address}"),
            Spot::Line(file, line) => format!("line {line} of {file}"),
            Spot::Kernel(trigger) => format!("{trigger:?}"),
        };
        parsed
            .module
            .iter()
            .fold(spot, |spot, module| format!("{spot} in {module}"))
    }

    #[test]
    fn each_form_is_told_from_the_others() {
        for (text, expected) in [
            (" app::json::parse\r\n", "function app::json::parse"),
            ("Big::operator+", "function Big::operator+"),
            ("name[abi:cxx11]()", "function name[abi:cxx11]()"),
            (
                "libstdc++.so.6:std::terminate",
                "function std::terminate in libstdc++.so.6",
            ),
            ("parse+0x1c/0x80", "28 into parse"),
            ("app:0x10", "address 16 in app"),
            ("src/parser.c:120:5:", "line 120 of src/parser.c"),
            (
                "libfoo.so:parser.c:120",
                "line 120 of parser.c in libfoo.so",
            ),
            (
                "app:-[Tree insert:at:]",
                "function -[Tree insert:at:] in app",
            ),
            ("type:.eq.main.Tree", "function type:.eq.main.Tree"),
            ("kernel::init", "function kernel::init"),
            ("kernel:tcp_*", r#"Function("tcp_*")"#),
            (
                "tracepoint:sched:sched_switch",
                r#"Tracepoint { category: "sched", name: "sched_switch" }"#,
            ),
        ] {
            assert_eq!(described(text), expected);
        }
    }

    #[test]
    fn malformed_places_are_refused() {
        let long = "a".repeat(LONGEST + 1);
        for text in [
            "",
            "::",
            "libc:",
            ":f",
            "f+",
            "f+1z",
            "0xg",
            "42",
            "a.c:0",
            "a:b:c",
            "kernel:",
            "tracepoint:x",
            "a\x1bb",
            &long,
        ] {
            assert_eq!(
                text.parse::<Where>().unwrap_err().kind(),
                ErrorKind::Usage,
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_parses_parses_again_and_can_be_matched(text in "(operator| as |::|[a1é:+*?<>()., ]){0,12}") {
            if let Ok(parsed) = text.parse::<Where>() {
                prop_assert_eq!(described(&parsed.to_string()), described(&text));
                if let Spot::Function(name) = parsed.spot {
                    prop_assert!(name.matches(&name.to_string()));
                    name.matches(&format!("x{text}"));
                }
            }
        }
    }
}
