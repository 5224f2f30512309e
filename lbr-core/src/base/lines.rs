//! Undoes what editors, shells, browsers and mail do to text.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Input;
use crate::{Error, Result};

pub(crate) const LONGEST_LINE: usize = 16 << 20;
/// So much of its start tells how a text is encoded.
const HEAD_SIZE: u64 = 32;
const BUFFER_SIZE: usize = 128 << 10;
const ESCAPE: u8 = 0x1b;
const DOS_END_OF_FILE: u8 = 0x1a;

/// The kind of UTF-16 that a text is, if it is, as PowerShell saves it. Without a byte order mark,
/// it must start with ASCII.
pub(crate) fn utf16_encoding(head: &[u8]) -> Option<&'static Encoding> {
    const FEWEST_UNITS: usize = 4;
    if let Some((encoding, _)) = Encoding::for_bom(head) {
        return [UTF_16LE, UTF_16BE].contains(&encoding).then_some(encoding);
    }
    let units = head.as_chunks::<2>().0;
    if units.len() < FEWEST_UNITS {
        None
    } else if units.iter().all(|unit| matches!(unit, [b'\t'..=0x7f, 0])) {
        Some(UTF_16LE)
    } else if units.iter().all(|unit| matches!(unit, [0, b'\t'..=0x7f])) {
        Some(UTF_16BE)
    } else {
        None
    }
}

/// One line, as it was before it was quoted, coloured or re-encoded.
pub(crate) struct InputLine<'a> {
    pub(crate) text: &'a str,
    pub(crate) number: u64,
    /// Where it starts, in bytes of UTF-8.
    pub(crate) offset: u64,
    /// The text ends in it, with no line end.
    pub(crate) is_unfinished: bool,
}

pub(crate) struct LineReader<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    raw: Vec<u8>,
    cleaned: String,
    /// The last line ended with CR, so an LF that follows is part of that line end.
    after_return: bool,
    number: u64,
    offset: u64,
}

impl<'a> LineReader<'a> {
    pub(crate) fn new(input: &'a mut Input<'_>) -> io::Result<Self> {
        let input: Box<dyn Read> = match utf16_encoding(&input.peek(HEAD_SIZE)?) {
            None => Box::new(input),
            utf16 => Box::new(DecodeReaderBytesBuilder::new().encoding(utf16).build(input)),
        };
        let input = BufReader::with_capacity(BUFFER_SIZE, input);
        Ok(Self {
            input,
            raw: Vec::new(),
            cleaned: String::new(),
            after_return: false,
            number: 0,
            offset: 0,
        })
    }

    /// The next line. One that is longer than [`LONGEST_LINE`] is cut a little after that.
    pub(crate) fn next(&mut self) -> io::Result<Option<InputLine<'_>>> {
        if self.after_return && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
            self.offset += 1;
        }
        self.after_return = false;

        let is_unfinished = self.read_raw_line()?;
        if is_unfinished && self.raw.is_empty() {
            return Ok(None);
        }
        let offset = self.offset;
        self.offset += self.raw.len() as u64 + 1;
        self.number += 1;

        // Nearly every line needs no cleaning. One that is too long must stay so, to be refused.
        let is_plain = self.raw.len() > LONGEST_LINE
            || (self.raw.is_ascii()
                && memchr::memchr2(ESCAPE, DOS_END_OF_FILE, &self.raw).is_none());
        let text = match str::from_utf8(&self.raw) {
            Ok(text) if is_plain => text,
            _ => {
                clean(&String::from_utf8_lossy(&self.raw), &mut self.cleaned);
                &self.cleaned
            }
        };
        Ok(Some(InputLine {
            text: unquoted(text),
            number: self.number,
            offset,
            is_unfinished,
        }))
    }

    /// Fills `raw` up to the next CR or LF. True if the text ended first.
    fn read_raw_line(&mut self) -> io::Result<bool> {
        self.raw.clear();
        while self.raw.len() <= LONGEST_LINE {
            let buffered = self.input.fill_buf()?;
            if buffered.is_empty() {
                return Ok(true);
            }
            if let Some(end) = memchr::memchr2(b'\n', b'\r', buffered) {
                self.raw.extend_from_slice(&buffered[..end]);
                self.after_return = buffered[end] == b'\r';
                self.input.consume(end + 1);
                break;
            }
            let length = buffered.len();
            self.raw.extend_from_slice(buffered);
            self.input.consume(length);
        }
        Ok(false)
    }
}

/// Takes out colours and other control codes, and turns typographic characters back into ASCII.
fn clean(line: &str, cleaned: &mut String) {
    cleaned.clear();
    for character in anstream::adapter::strip_str(line).flat_map(str::chars) {
        match character {
            // Byte order marks and invisible spacing.
            '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{ad}' => {}
            _ if !character.is_ascii() && character.is_whitespace() => cleaned.push(' '),
            '→' => cleaned.push_str("->"),
            _ => cleaned.push(character),
        }
    }
}

/// The line without the `> ` of mail.
fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.trim_start_matches(' ').strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

/// Visits the lines of a text, however it was saved or pasted.
pub(crate) fn each_line(
    input: &mut Input<'_>,
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let name = input.name().to_owned();
    let read_error = |error| Error::io(format_args!("read {name}"), error);
    let mut lines = LineReader::new(input).map_err(read_error)?;
    while let Some(line) = lines.next().map_err(read_error)? {
        visit(line.text)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(bytes: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        let visit = |line: &str| {
            lines.push(line.to_owned());
            Ok(())
        };
        each_line(&mut Input::from_bytes("text", bytes), visit).unwrap();
        lines
    }

    #[test]
    fn control_codes_go_and_the_text_between_them_stays() {
        let text = "\x1b]0;tïtle\x07\x1b(B\x1b[1;31m\tnaïve\x1b[0m a → b\r\n\
                    \x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\\x1a";
        assert_eq!(lines_of(text.as_bytes()), ["\tnaïve a -> b", "link"]);
    }

    #[test]
    fn utf16_is_read_in_both_orders_with_or_without_a_mark() {
        for mark in ["", "\u{feff}"] {
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let text = format!("{mark}a line of plain ASCII\r\n🦀");
                let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
                assert_eq!(lines_of(&bytes), ["a line of plain ASCII", "🦀"]);
            }
        }
    }
}
