//! Undoes what editors, shells, browsers and mail do to text.

use std::io::{self, BufRead, BufReader, Read};

use super::Input;
use crate::{Error, Result};

pub(crate) const LONGEST_LINE: usize = 16 << 20;

type Utf16Order = fn([u8; 2]) -> u16;

/// The byte order of text that is UTF-16, as PowerShell saves it, with or without a byte order
/// mark.
pub(crate) fn utf16_order(head: &[u8]) -> Option<Utf16Order> {
    let units = head.as_chunks::<2>().0;
    let is_ascii = |order: Utf16Order| {
        units.len() >= 4
            && units
                .iter()
                .take(16)
                .all(|&unit| matches!(order(unit), 9..128))
    };
    [u16::from_le_bytes, u16::from_be_bytes]
        .into_iter()
        .find(|&order: &Utf16Order| {
            units.first().is_some_and(|&unit| order(unit) == 0xfeff) || is_ascii(order)
        })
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
    after_return: bool,
    number: u64,
    offset: u64,
}

impl<'a> LineReader<'a> {
    pub(crate) fn new(input: &'a mut Input<'_>) -> io::Result<Self> {
        let input: Box<dyn Read> = match utf16_order(&input.peek(32)?) {
            Some(order) => Box::new(Utf16 {
                input,
                order,
                units: Vec::new(),
                decoded: io::Cursor::default(),
            }),
            None => Box::new(input),
        };
        let input = BufReader::with_capacity(1 << 17, input);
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
        if std::mem::take(&mut self.after_return) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
            self.offset += 1;
        }
        self.raw.clear();
        let mut is_unfinished = false;
        while self.raw.len() <= LONGEST_LINE {
            let buffered = self.input.fill_buf()?;
            if buffered.is_empty() && self.raw.is_empty() {
                return Ok(None);
            }
            is_unfinished = buffered.is_empty();
            let end = memchr::memchr2(b'\n', b'\r', buffered);
            let (is_whole, used) = (
                end.is_some() || buffered.is_empty(),
                end.map_or(buffered.len(), |end| end + 1),
            );
            self.raw.extend_from_slice(&buffered[..end.unwrap_or(used)]);
            self.after_return = end.is_some_and(|end| buffered[end] == b'\r');
            self.input.consume(used);
            if is_whole {
                break;
            }
        }
        let offset = self.offset;
        self.offset += self.raw.len() as u64 + 1;
        self.number += 1;
        let is_plain = self.raw.len() > LONGEST_LINE
            || self.raw.is_ascii() && memchr::memchr2(0x1b, 0x1a, &self.raw).is_none();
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
}

fn clean(line: &str, cleaned: &mut String) {
    cleaned.clear();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => skip_escape(&mut characters),
            // Byte order marks, invisible spacing, and the end-of-file mark of DOS.
            '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{ad}' | '\x1a' => {}
            _ if !character.is_ascii() && character.is_whitespace() => cleaned.push(' '),
            '→' => cleaned.push_str("->"),
            _ => cleaned.push(character),
        }
    }
}

fn skip_escape(characters: &mut std::str::Chars<'_>) {
    match characters.next() {
        Some('[') => drop(characters.find(|character| ('@'..='~').contains(character))),
        // A window title or a link, which ends with BEL or with ESC and a backslash.
        Some(']') => {
            let end = characters.find(|character| matches!(character, '\x07' | '\x1b'));
            end.filter(|&end| end == '\x1b')
                .and_then(|_| characters.next());
        }
        Some('(' | ')') => drop(characters.next()),
        _ => {}
    }
}

/// The line without the `> ` of mail.
fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.trim_start_matches(' ').strip_prefix('>') {
        line = rest.strip_prefix(' ').unwrap_or(rest);
    }
    line
}

/// Reads UTF-16 as UTF-8.
struct Utf16<R> {
    input: R,
    order: Utf16Order,
    units: Vec<u8>,
    decoded: io::Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            self.units.clear();
            (&mut self.input)
                .take(1 << 16)
                .read_to_end(&mut self.units)?;
            let last = self.units.last_chunk().map(|&unit| (self.order)(unit));
            if last.is_some_and(|unit| (0xd800..0xdc00).contains(&unit)) {
                (&mut self.input).take(2).read_to_end(&mut self.units)?;
            }
            let characters = char::decode_utf16(
                self.units
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&unit| (self.order)(unit)),
            );
            self.decoded =
                io::Cursor::new(characters.map(|read| read.unwrap_or('\u{fffd}')).collect());
        }
        self.decoded.read(buffer)
    }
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
