//! The words of an `--if` expression.

use std::ops::Range;

/// Longest first, so that `<=` is not read as `<`.
const SIGNS: &[&str] = &[
    "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "<", ">", "+", "-", "*", "&", "|", "^", "!",
    "~", "(", ")",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Number(u64),
    Word(&'a str),
    Sign(&'static str),
    End,
}

/// The bytes at fault, and what is wrong with them.
pub(super) type Fault = (Range<usize>, String);

/// The tokens of `text` with their positions. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, Range<usize>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let word_end = rest.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_'));
        let word = &rest[..word_end.unwrap_or(rest.len())];
        let (token, length) = if first.is_ascii_digit() {
            let number = number(word).map_err(|why| (start..start + word.len(), why.into()))?;
            (Token::Number(number), word.len())
        } else if !word.is_empty() {
            (Token::Word(word), word.len())
        } else if let Some(sign) = SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
            (Token::Sign(sign), sign.len())
        } else if let [b'\'', byte @ b' '..=b'~', b'\'', ..] = rest.as_bytes() {
            (Token::Number(u64::from(*byte)), 3)
        } else {
            let why = match first {
                '=' => "write == to compare",
                '/' | '%' => "there is no division; use >> or &",
                '"' | '.' | '[' => "only integers in registers can be tested, not memory",
                _ => "this character has no meaning here",
            };
            return Err((start..start + first.len_utf8(), why.into()));
        };
        tokens.push((token, start..start + length));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

fn number(word: &str) -> Result<u64, &'static str> {
    let digits = word.replace('_', "").to_ascii_lowercase();
    let digits = digits.trim_end_matches(['u', 'l']);
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        // C reads 0644 as octal and Rust as decimal.
        Some(_) if digits.starts_with('0') => {
            return Err("write an octal number as 0o644, and a decimal one with no leading 0");
        }
        _ => (digits, 10),
    };
    u64::from_str_radix(digits, radix).map_err(|error| match error.kind() {
        std::num::IntErrorKind::PosOverflow => "this number does not fit in 64 bits",
        _ => "this is not a number",
    })
}
