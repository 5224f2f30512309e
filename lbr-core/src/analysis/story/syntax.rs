//! Just enough of the syntax of C, C++, Rust and Go to find an `if`'s condition and its body.

use std::path::Path;

/// An `if` begins at most this many lines before any of its tests.
const LONGEST_CONDITION: u32 = 12;
/// One with a longer body is not made out.
const LONGEST_STATEMENT: usize = 1000;
/// Nor is one with statements that nest deeper without braces.
const DEEPEST: usize = 16;

/// A line and a column, both from 1.
type TextPoint = (u32, u32);

#[derive(Debug, Clone, Copy, PartialEq)]
struct SourceToken<'a> {
    at: TextPoint,
    /// A word, a literal, or one other character.
    text: &'a str,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct IfStatement {
    /// The keyword.
    start: TextPoint,
    /// Where what follows the condition begins: the body, or its brace.
    condition_end: TextPoint,
    /// The body's first token and its last, without its braces.
    body: (TextPoint, TextPoint),
    /// Its last token, which may be a brace.
    end: TextPoint,
    /// The last line of the condition, and the line of the next token after the body.
    condition_line: u32,
    next_line: u32,
    /// The body ends by a jump, and nothing else leads to what follows it.
    only_failing_reaches_next: bool,
}

/// Where a point of the source is, as seen from an `if`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum IfPart {
    Condition,
    Body,
    /// At a brace, where compilers put the jumps of either way.
    Brace,
    /// The statement after it, which only a false condition leads to.
    Next,
    Outside,
    /// Without a column, it may be in two parts.
    Unclear,
}

impl IfStatement {
    /// The innermost one whose condition holds this point of a file.
    pub fn around(file: &str, lines: &[Box<str>], line: u32, column: Option<u32>) -> Option<Self> {
        let has_parentheses = match Path::new(file).extension()?.to_str()? {
            "rs" | "go" => false,
            "c" | "h" | "cc" | "cpp" | "cxx" | "hh" | "hpp" | "hxx" | "inc" | "tcc" | "ipp" => true,
            _ => return None,
        };
        for first in (line.saturating_sub(LONGEST_CONDITION).max(1)..=line).rev() {
            let text = lines.get(first as usize - 1)?;
            if !text.contains("if") || text.trim_start().starts_with(['#', '*']) {
                continue;
            }
            let tokens = tokens_from(lines, first);
            let on_line = tokens
                .iter()
                .take_while(|token| token.at.0 == first)
                .count();
            let keywords = (0..on_line)
                .rev()
                .filter(|&index| tokens[index].text == "if");
            let mut found =
                keywords.filter_map(|index| Self::parse(&tokens[index..], has_parentheses));
            if let Some(found) = found.find(|one| one.part_at(line, column) == IfPart::Condition) {
                return Some(found);
            }
        }
        None
    }

    /// `tokens` begin with the keyword.
    fn parse(tokens: &[SourceToken<'_>], has_parentheses: bool) -> Option<Self> {
        let start = match has_parentheses {
            true if tokens.get(1)?.text == "(" => past_brackets(tokens, 1)?,
            true => return None,
            false => brace_after_condition(tokens)?,
        };
        let end = past_statement(tokens, start, DEEPEST)?;
        let body = match &tokens[start..end] {
            [open, inner @ .., _] if open.text == "{" => inner,
            all => all,
        };

        let after = &tokens[end..];
        let is_jump = matches!(body.first()?.text, "return" | "continue" | "break" | "goto");
        let is_label =
            after.iter().take(3).any(|token| token.text == ":") || after.first()?.text == "case";
        Some(Self {
            start: tokens[0].at,
            condition_end: tokens[start].at,
            body: (body.first()?.at, body.last()?.at),
            end: tokens[end - 1].at,
            condition_line: tokens[start - 1].at.0,
            next_line: after.first()?.at.0,
            only_failing_reaches_next: is_jump && !is_label && after[0].text != "}",
        })
    }

    pub fn part_at(&self, line: u32, column: Option<u32>) -> IfPart {
        let (first, last) = self.body;
        if let Some(column) = column {
            return match (line, column) {
                point if point < self.start => IfPart::Outside,
                point if point < self.condition_end => IfPart::Condition,
                // The last token may be an expression, and a point may be at its end.
                point if first <= point && (point <= last || point < self.end) => IfPart::Body,
                point if point <= (self.end.0, self.end.1 + 1) => IfPart::Brace,
                _ => self.part_after(line),
            };
        }

        let in_condition = (self.start.0..=self.condition_line).contains(&line);
        match (in_condition, (first.0..=last.0).contains(&line)) {
            (true, false) => IfPart::Condition,
            (false, true) if line < self.next_line => IfPart::Body,
            (_, true) => IfPart::Unclear,
            _ if line < self.next_line && (self.start.0..=self.end.0).contains(&line) => {
                IfPart::Brace
            }
            _ => self.part_after(line),
        }
    }

    fn part_after(&self, line: u32) -> IfPart {
        if self.only_failing_reaches_next && line == self.next_line {
            IfPart::Next
        } else {
            IfPart::Outside
        }
    }
}

/// The index after the bracket that closes the one at `open`.
fn past_brackets(tokens: &[SourceToken<'_>], open: usize) -> Option<usize> {
    let mut depth = 0usize;
    for (index, token) in tokens.iter().enumerate().skip(open) {
        match token.text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 {
            return Some(index + 1);
        }
    }
    None
}

/// In Rust and Go, the index of the body's brace. The pattern of an `if let` may have others.
fn brace_after_condition(tokens: &[SourceToken<'_>]) -> Option<usize> {
    let (mut index, mut is_in_pattern) = (1, false);
    loop {
        match tokens.get(index)?.text {
            "{" if !is_in_pattern => return Some(index),
            // A guard of a `match` has no body, and these have braces of their own.
            ">" if tokens[index - 1].text == "=" => return None,
            "match" | "unsafe" | "if" | "func" => return None,
            "let" => is_in_pattern = true,
            "=" => is_in_pattern = false,
            _ => {}
        }
        index = past_brackets(tokens, index)?;
    }
}

/// The index after the statement at `start`.
fn past_statement(tokens: &[SourceToken<'_>], start: usize, levels: usize) -> Option<usize> {
    let levels = levels.checked_sub(1)?;
    let past_head_and_body = || past_statement(tokens, past_brackets(tokens, start + 1)?, levels);
    match tokens.get(start)?.text {
        "for" | "while" | "switch" => past_head_and_body(),
        "if" => match past_head_and_body()? {
            end if tokens.get(end)?.text == "else" => past_statement(tokens, end + 1, levels),
            end => Some(end),
        },
        "do" | "try" => None,
        _ => {
            let mut index = start;
            while !matches!(tokens.get(index)?.text, ";" | "{") {
                index = past_brackets(tokens, index)?;
            }
            past_brackets(tokens, index)
        }
    }
}

/// Those from line `first` on, without comments. They end where the preprocessor may choose between
/// two texts.
fn tokens_from(lines: &[Box<str>], first: u32) -> Vec<SourceToken<'_>> {
    let (mut tokens, mut is_in_comment) = (Vec::new(), false);
    for (line, text) in (first..).zip(lines[first as usize - 1..].iter().take(LONGEST_STATEMENT)) {
        if let Some(directive) = text
            .trim_start()
            .strip_prefix('#')
            .filter(|rest| !rest.starts_with('['))
        {
            if directive.trim_start().starts_with("el") {
                break;
            }
            continue;
        }

        let mut rest = &**text;
        loop {
            if is_in_comment {
                let Some((_, after)) = rest.split_once("*/") else {
                    break;
                };
                (rest, is_in_comment) = (after, false);
            }
            rest = rest.trim_start();
            if rest.is_empty() || rest.starts_with("//") {
                break;
            }
            if let Some(after) = rest.strip_prefix("/*") {
                (rest, is_in_comment) = (after, true);
                continue;
            }
            let at = (line, (text.len() - rest.len()) as u32 + 1);
            let (token, after) = rest.split_at(token_length(rest));
            tokens.push(SourceToken { at, text: token });
            rest = after;
        }
    }
    tokens
}

fn token_length(text: &str) -> usize {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut chars = text.char_indices();
    let Some((_, first)) = chars.next() else {
        return 0;
    };
    if is_in_word(first) {
        return text.find(|c| !is_in_word(c)).unwrap_or(text.len());
    }

    // A lifetime of Rust has no second quote.
    let is_character =
        first == '\'' && (text[1..].starts_with('\\') || text.chars().nth(2) == Some('\''));
    if !is_character && !matches!(first, '"' | '`') {
        return first.len_utf8();
    }
    while let Some((index, c)) = chars.next() {
        if c == first {
            return index + 1;
        }
        if c == '\\' {
            chars.next();
        }
    }
    text.len()
}

/// The insides of the string literals on a line, as they are written.
pub(super) fn string_literals(line: &str) -> Vec<String> {
    let lines = [line.into()];
    let tokens = tokens_from(&lines, 1).into_iter();
    let literals = tokens.filter(|token| token.text.starts_with('"'));
    literals
        .map(|token| token.text.trim_matches('"').into())
        .collect()
}

/// Whether a line begins a loop.
pub(super) fn is_loop_head(line: &str) -> bool {
    let is_keyword = |word| matches!(word, "for" | "while" | "do" | "loop");
    let line = line.trim_start_matches(['}', ' ']);
    is_keyword(&line[..token_length(line)])
}

/// Whether a line looks like a part of a function's heading.
pub(super) fn is_function_head(line: &str) -> bool {
    let first = &line[..token_length(line)];
    let is_statement =
        matches!(first, "if" | "else" | "switch" | "match" | "return" | "}") || is_loop_head(line);
    let (before, _) = line.split_once('(').unwrap_or_default();
    let has_type_and_name = before.trim().contains(' ') && !before.contains(['.', '|']);
    let ends_parameters =
        line.ends_with('{') && line.matches(')').count() > line.matches('(').count();
    let is_of_c = !line.contains(['=', ';'])
        && (ends_parameters || (has_type_and_name && line.ends_with(['{', ',', '('])));
    let has_keyword =
        before.split(' ').any(|word| ["fn", "func"].contains(&word)) && !line.ends_with('}');
    !is_statement && (is_of_c || has_keyword)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The part that each `@` is before, for the `if` that the first is in.
    fn parts(file: &str, marked: &str) -> Option<Vec<IfPart>> {
        let mut points = Vec::new();
        for (line, text) in (1..).zip(marked.lines()) {
            let columns = text.match_indices('@').enumerate();
            points.extend(columns.map(|(before, (at, _))| (line, (at - before) as u32 + 1)));
        }
        let lines: Vec<_> = marked
            .lines()
            .map(|line| line.replace('@', "").into())
            .collect();
        let found = IfStatement::around(file, &lines, points[0].0, Some(points[0].1))?;
        Some(
            points
                .iter()
                .map(|&(line, column)| found.part_at(line, Some(column)))
                .collect(),
        )
    }

    #[test]
    fn a_body_ends_where_its_language_says() {
        use IfPart::*;
        let cases: [(_, _, &[IfPart]); 6] = [
            ("a.c", "if (@a) @f(); @g();", &[Condition, Body, Outside]),
            (
                "a.c",
                "if (a &&\n @b) @{ /* } */\n@f(\"}\", '}');\n@} else @g();",
                &[Condition, Brace, Body, Brace, Outside],
            ),
            (
                "a.c",
                "if (@a)\n if (b) f(); else @g();\n@h();",
                &[Condition, Body, Outside],
            ),
            (
                "a.c",
                "if (@a) @return 1;\n@g();\n@h();",
                &[Condition, Body, Next, Outside],
            ),
            (
                "a.rs",
                "if let P { x } = @f::<'a>() {\n@g()\n} else {\n@h() }",
                &[Condition, Body, Outside],
            ),
            (
                "a.go",
                "if x := f(); @x != nil {\n@g()\n}\n@h()",
                &[Condition, Body, Outside],
            ),
        ];
        for (file, text, expected) in cases {
            assert_eq!(parts(file, text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_made_out_is_left_alone() {
        for (file, text) in [
            ("a.f90", "if (@a) then\nx = 1;\nend if"),
            ("a.rs", "Some(x) if @x > 1 => {\nf()\n}\ng"),
            ("a.c", "if (@a) {\n#if X\nf(); }\n#else\n}\n#endif"),
            ("a.c", "if (a) @f();\ng();"),
        ] {
            assert_eq!(parts(file, text), None, "{text}");
        }
    }
}
