//! The words of an `--if` expression.

use std::ops::Range;

/// Longest first, so that `<=` is not read as `<`.
const SIGNS: &[&str] = &[
    "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "->", "<", ">", "+", "-", "*", "&", "|", "^",
    "!", "~", "(", ")", ".", "[", "]",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Number(u64),
    Word(&'a str),
    /// What stands between quotes, with its escapes.
    Text(&'a str),
    Sign(&'static str),
    End,
}

/// The bytes at fault, and what is wrong with them.
pub(super) type Fault = (Range<usize>, String);

/// The tokens of `text` with their positions. The last is [`Token::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, Range<usize>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start_matches(is_blank));
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let word = word_at(rest);
        let (token, length) = if first.is_ascii_digit() {
            let number = number(word).map_err(|why| (start..start + word.len(), why.into()))?;
            (Token::Number(number), word.len())
        } else if !word.is_empty() {
            (Token::Word(word), word.len())
        } else if let Some(sign) = SIGNS.iter().find(|sign| rest.starts_with(**sign)) {
            (Token::Sign(sign), sign.len())
        } else if let [b'\'', byte @ b' '..=b'~', b'\'', ..] = rest.as_bytes() {
            (Token::Number(u64::from(*byte)), 3)
        } else if let Some(closers) = closing_quotes(first) {
            let unclosed = || (start..text.len(), "this string is not closed".into());
            let inside = quoted(&rest[first.len_utf8()..], closers).ok_or_else(unclosed)?;
            let end = first.len_utf8() + inside.len();
            let closer = rest[end..].chars().next().map_or(0, char::len_utf8);
            (Token::Text(inside), end + closer)
        } else {
            let why = match first {
                '=' => "write == to compare",
                '/' | '%' => "there is no division; use >> or &",
                _ => "this character has no meaning here",
            };
            return Err((start..start + first.len_utf8(), why.into()));
        };
        tokens.push((token, start..start + length));
        rest = rest[length..].trim_start_matches(is_blank);
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// The name or number at the start of `text`. A name may have scopes, as in `Shape::Circle`.
fn word_at(text: &str) -> &str {
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        match rest.strip_prefix("::") {
            Some(after) if rest.len() < text.len() => rest = after,
            _ => return &text[..text.len() - rest.len()],
        }
    }
}

/// Word processors and chat programs make quotes curly.
fn closing_quotes(opening: char) -> Option<&'static [char]> {
    match opening {
        '"' => Some(&['"']),
        '\'' => Some(&['\'']),
        '“' => Some(&['”', '"']),
        _ => None,
    }
}

/// `text` up to the first of `closers` that has no backslash before it.
fn quoted<'a>(text: &'a str, closers: &[char]) -> Option<&'a str> {
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        if closers.contains(&c) {
            return Some(&text[..at]);
        }
        if c == '\\' {
            chars.next();
        }
    }
    None
}

/// The bytes that a string stands for. It knows `\n`, `\t`, `\r` and `\x1b`, and that a backslash
/// takes the meaning from a quote or from another backslash.
pub(super) fn unescaped(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    let hex = |digits: [u8; 2]| u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok();
    loop {
        let (byte, after) = match rest {
            [] => return bytes,
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', b'r', after @ ..] => (b'\r', after),
            [b'\\', b'x', high, low, after @ ..] if let Some(byte) = hex([*high, *low]) => {
                (byte, after)
            }
            [b'\\', byte @ (b'\\' | b'"' | b'\''), after @ ..] | [byte, after @ ..] => {
                (*byte, after)
            }
        };
        bytes.push(byte);
        rest = after;
    }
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
