//! Text from users and traced programs, made harmless and made to fit.

use std::borrow::Cow;

/// `text` with everything that a terminal would act on written as an escape, such as `\x1b`.
///
/// ```
/// assert_eq!(lbr_core::render::text::safe("a\x1b[2Jb"), r"a\x1b[2Jb");
/// ```
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unsafe) {
        return text.into();
    }
    let escape = |c: char| match c {
        _ if !is_unsafe(c) => c.to_string(),
        ..='\u{ff}' => format!("\\x{:02x}", u32::from(c)),
        _ => c.escape_unicode().to_string(),
    };
    text.chars().map(escape).collect()
}

/// Control characters, line separators, and the marks that reorder text.
fn is_unsafe(c: char) -> bool {
    let is_direction_mark = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}');
    let separates_or_embeds = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_direction_mark || separates_or_embeds
}

/// `text` cut to `width` characters by dropping its middle.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let head = width.saturating_sub(1) / 2;
    let tail = width.saturating_sub(head + 1);
    text.chars()
        .take(head)
        .chain(['…'])
        .chain(text.chars().skip(length - tail))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_become_escapes_and_other_text_stays() {
        assert_eq!(safe("a\n\u{9b}\u{202e}é<&>"), r"a\x0a\x9b\u{202e}é<&>");
    }

    #[test]
    fn long_text_loses_its_middle() {
        assert_eq!(shorten("abcdéfghij", 6), "ab…hij");
    }
}
