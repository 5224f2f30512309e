//! How code is written: `parse`, `libc:malloc`, `parse+0x1c`, `0x401136` or `parser.c:120`.

use std::fmt;

use crate::symbols::NamePattern;

/// Some code, as a user named it.
#[derive(Debug, Clone)]
pub(crate) struct Selector {
    text: String,
    /// What came before the colon, if that was a module.
    pub module: Option<String>,
    pub code: CodeName,
}

/// What a [`Selector`] asks for within a module.
#[derive(Debug, Clone)]
pub(crate) enum CodeName {
    Function(NamePattern),
    /// The instruction so many bytes into a function.
    Offset(NamePattern, u64),
    /// The instruction that `objdump` shows at this address.
    Address(u64),
    /// The end of a source file's path, and a line in it.
    Line(String, u64),
}

impl Selector {
    /// An error says what is wrong, in words that follow the text: "names no function".
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.contains(char::is_control) {
            return Err("holds a control character");
        }
        let (module, code) = match split_at_colon(text) {
            Some(("", _)) => return Err("has nothing before its colon"),
            Some((module, rest)) if line_number(rest).is_none() => (Some(module.into()), rest),
            _ => (None, text),
        };
        Ok(Self {
            text: text.into(),
            module,
            code: parse_code(code)?,
        })
    }

    /// All of `text` as a function's name, which from a JIT may look like anything.
    pub(super) fn verbatim(text: &str) -> Self {
        Self {
            text: text.into(),
            module: None,
            code: CodeName::Function(NamePattern::new(text)),
        }
    }

    /// The function that it names, or names an offset in.
    pub fn function_name(&self) -> Option<&NamePattern> {
        match &self.code {
            CodeName::Function(name) | CodeName::Offset(name, _) => Some(name),
            CodeName::Address(_) | CodeName::Line(..) => None,
        }
    }
}

/// As it was written.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

fn parse_code(text: &str) -> Result<CodeName, &'static str> {
    if let Some((file, rest)) = split_at_colon(text) {
        return match line_number(rest) {
            Some(line @ 1..) => Ok(CodeName::Line(file.into(), line)),
            _ => Err("does not end in a line number, counted from 1"),
        };
    }
    if text.trim_matches(':').is_empty() {
        return Err("names no function");
    }

    if let Some((name, offset)) = text.rsplit_once('+') {
        let (name, offset) = (name.trim(), offset.trim());
        if !name.is_empty() && offset.starts_with(|c: char| c.is_ascii_digit()) {
            // The kernel's traces add the function's size, as in `parse+0x1c/0x80`.
            let offset = offset.split('/').next().unwrap_or(offset);
            let offset = number(offset).ok_or("has an offset that is not a number")?;
            return Ok(CodeName::Offset(NamePattern::new(name), offset));
        }
        if offset.is_empty() && !name.contains("operator") {
            return Err("has no offset after its +");
        }
    }

    if text.starts_with("0x") || text.starts_with("0X") {
        return number(text)
            .map(CodeName::Address)
            .ok_or("is not an address");
    }
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("is a bare number; an address starts with 0x, and a line needs its file");
    }
    Ok(CodeName::Function(NamePattern::new(text)))
}

/// Splits `libc.so.6:malloc` or `parser.c:120` at the first colon that is not part of a name, as in
/// `Tree::insert`, `name[abi:cxx11]`, `{lambda(auto:1)#1}`, Objective-C's `-[Tree insert:]` or Go's
/// `type:.eq.Tree`.
pub(crate) fn split_at_colon(text: &str) -> Option<(&str, &str)> {
    for (at, _) in text.match_indices(':') {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let is_doubled = before.ends_with(':') || after.starts_with(':');
        let is_in_brackets =
            before.matches(['[', '{']).count() > before.matches([']', '}']).count();
        if !(is_doubled || is_in_brackets || before == "type") {
            return Some((before.trim(), after.trim()));
        }
    }
    None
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
