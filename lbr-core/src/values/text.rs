//! A variable's value, as a person reads it.

use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::types::{Enumeration, RecordView, TypeField, TypeForm, ValueType};
use super::variable::{Storage, Variable};
use crate::base::safe;
use crate::model::{Condition, HitState, IntType, TextSource, Value};

/// A string is cut after this many bytes.
pub(crate) const LONGEST_TEXT: usize = 200;
/// An array, a slice or a record is cut after this many parts.
pub(super) const MOST_ELEMENTS: usize = 8;
/// The size of the largest, `struct sockaddr_un`.
pub(super) const SOCKET_ADDRESS_BYTES: usize = 110;
/// Values inside values are shown this far down.
const DEEPEST: usize = 4;
/// No further part is begun once a value's text is this long.
const LONGEST_VALUE: usize = 400;

/// A value's text, or why it has none.
type Shown = Result<String, &'static str>;

/// `variable` as it is at a hit. What cannot be read says so, in angle brackets.
pub(super) fn text_of(variable: &Variable, state: &dyn HitState) -> String {
    ValuePrinter { state }.show(variable, DEEPEST)
}

/// `bytes` in double quotes, with C's escapes for all that is not printable text.
pub(crate) fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\\' | '\n' | '\t' | '\r' => text.extend(c.escape_default()),
                _ => text += &safe(c.encode_utf8(&mut [0; 4])),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text + "\""
}

struct ValuePrinter<'a> {
    state: &'a dyn HitState,
}

impl ValuePrinter<'_> {
    fn show(&self, variable: &Variable, levels: usize) -> String {
        let shown = match (&variable.storage, levels.checked_sub(1)) {
            (Storage::Missing(why), _) => Err(*why),
            (_, None) => Ok("...".into()),
            (_, Some(levels)) => self.try_to_show(variable, levels),
        };
        shown.unwrap_or_else(|why| format!("<{why}>"))
    }

    fn evaluate(&self, value: &Condition) -> Result<u64, &'static str> {
        value.evaluate_in(self.state).ok_or(self.state.why_unread())
    }

    fn try_to_show(&self, variable: &Variable, levels: usize) -> Shown {
        if let Some(source) = variable.string() {
            return self.string(&source?, &variable.ty);
        }
        if let Some(referent) = variable.referent()
            && self.evaluate(&variable.raw_bits()?)? != 0
        {
            return self.try_to_show(&referent, levels);
        }

        match &variable.ty.form {
            TypeForm::Float => self.float(variable),
            TypeForm::Array { length, .. } => Ok(self.elements(variable, *length, levels)),
            TypeForm::Record { fields, view, .. } => self.record(variable, fields, view, levels),
            TypeForm::Variants { variants, .. } => {
                let index = variable.variant_index().ok_or("no variant")??;
                let variant = variants.get(self.evaluate(&index)? as usize);
                let variant = variant.ok_or("no variant")?;
                let fields = self.fields(variable, &variant.fields, levels);
                Ok(format!("{}{fields}", safe(&variant.name)))
            }
            TypeForm::Integer { is_signed } if variable.ty.size == 16 => {
                let (low, high) = (variable.word(0)?, variable.word(8)?);
                let bits =
                    u128::from(self.evaluate(&high)?) << 64 | u128::from(self.evaluate(&low)?);
                Ok(match is_signed {
                    true => (bits as i128).to_string(),
                    false => bits.to_string(),
                })
            }
            _ => self.scalar(variable, levels),
        }
    }

    fn scalar(&self, variable: &Variable, levels: usize) -> Shown {
        let (number, ty) = variable
            .number()
            .map_err(|_| match variable.ty.int_type() {
                Some(_) => "optimised out",
                None => "type not known",
            })?;
        let value = Value::new(self.evaluate(&number)?, ty);
        let bits = value.bits();

        Ok(match &variable.ty.form {
            _ if ty == IntType::Pointer && bits == 0 => "NULL".into(),
            TypeForm::Bool => (bits != 0).to_string(),
            TypeForm::Mode => format!("0{bits:02o}"),
            TypeForm::Enum(enumeration) => named(enumeration, value),
            TypeForm::Char { .. } => match char::from_u32(bits as u32) {
                Some(c) if c.is_ascii() || variable.ty.size > 1 => {
                    format!("{value} '{}'", safe(&c.escape_debug().to_string()))
                }
                _ => value.to_string(),
            },
            TypeForm::TextList => self.text_list(variable, levels),
            TypeForm::SocketAddress => self.socket_address(bits).unwrap_or(value.to_string()),
            _ => value.to_string(),
        })
    }

    fn float(&self, variable: &Variable) -> Shown {
        let bits = self.evaluate(&variable.raw_bits()?)?;
        match variable.ty.size {
            4 => Ok(format!("{:?}", f32::from_bits(bits as u32))),
            8 => Ok(format!("{:?}", f64::from_bits(bits))),
            _ => Err("type not known"),
        }
    }

    fn string(&self, source: &TextSource, ty: &ValueType) -> Shown {
        if let Some((bytes, is_whole)) = source.read(self.state, LONGEST_TEXT) {
            if matches!(ty.form, TypeForm::TypeName)
                && let Ok(name) = cpp_demangle::Symbol::new(&bytes[..])
                && let Ok(name) = name.demangle()
            {
                return Ok(safe(&name).into());
            }
            return Ok(quoted(&bytes) + if is_whole { "" } else { "..." });
        }

        let (TextSource::Terminated { address, .. } | TextSource::Counted { address, .. }) = source
        else {
            return Err(self.state.why_unread());
        };
        Ok(match self.evaluate(address)? {
            0 => "NULL".into(),
            address => format!("{address:#x} <{}>", self.state.why_unread()),
        })
    }

    fn record(
        &self,
        variable: &Variable,
        fields: &[TypeField],
        view: &RecordView,
        levels: usize,
    ) -> Shown {
        match view {
            RecordView::Slice { length, .. } => {
                let length = self.evaluate(&variable.word(*length)?)?;
                Ok(self.elements(variable, length, levels))
            }
            RecordView::Interface if self.evaluate(&variable.word(0)?)? == 0 => Ok("nil".into()),
            RecordView::Interface => {
                let data = self.evaluate(&variable.word(8)?)?;
                Ok(format!("{}({data:#x})", safe(&variable.ty.name)))
            }
            _ if fields.is_empty() => Ok("()".into()),
            _ => Ok(self.fields(variable, fields, levels).trim_start().into()),
        }
    }

    /// `(1, 2)` for those of a tuple, and otherwise ` {x = 1, y = 2}`.
    fn fields(&self, variable: &Variable, fields: &[TypeField], levels: usize) -> String {
        let is_numbered = |field: &TypeField| field.name.parse::<u32>().is_ok();
        let is_tuple = fields.iter().all(is_numbered);
        let parts = fields.iter().map(|field| {
            let value = self.show(&variable.part(field), levels);
            if is_tuple || field.name.is_empty() {
                value
            } else {
                format!("{} = {value}", safe(&field.name))
            }
        });
        match fields.len() {
            0 => String::new(),
            count if is_tuple => format!("({})", joined(parts, count as u64)),
            count => format!(" {{{}}}", joined(parts, count as u64)),
        }
    }

    fn elements(&self, variable: &Variable, length: u64, levels: usize) -> String {
        let parts = (0..length).map(|index| match variable.target(Condition::Constant(index)) {
            Ok(element) => self.show(&element, levels),
            Err(why) => format!("<{why}>"),
        });
        format!("[{}]", joined(parts, length))
    }

    fn text_list(&self, variable: &Variable, levels: usize) -> String {
        let is_there = |&index: &u64| {
            let element = variable.target(Condition::Constant(index));
            let pointer = element.and_then(|element| self.evaluate(&element.raw_bits()?));
            pointer.is_ok_and(|pointer| pointer != 0)
        };
        /// Past this, the rest are not even counted.
        const MOST_COUNTED: u64 = 4096;
        let length = (0..MOST_COUNTED).take_while(is_there).count();
        self.elements(variable, length as u64, levels)
    }

    /// The layouts are those of unix(7), ip(7) and ipv6(7).
    fn socket_address(&self, address: u64) -> Option<String> {
        const AF_UNIX: u16 = 1;
        const AF_INET: u16 = 2;
        const AF_INET6: u16 = 10;

        let mut bytes = [0; SOCKET_ADDRESS_BYTES];
        let length = self.state.read(address, &mut bytes);
        let bytes = &bytes[..length];
        let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
        Some(match u16::from_le_bytes(*bytes.first_chunk()?) {
            AF_UNIX => quoted(bytes[2..].split(|&byte| byte == 0).next()?),
            AF_INET => format!("{}:{port}", Ipv4Addr::from(*bytes[4..].first_chunk()?)),
            AF_INET6 => {
                let host: [u8; 16] = *bytes.get(8..)?.first_chunk()?;
                format!("[{}]:{port}", Ipv6Addr::from(host))
            }
            _ => return None,
        })
    }
}

/// The first few of `count` parts, and how many are left out.
fn joined(mut parts: impl Iterator<Item = String>, count: u64) -> String {
    let mut text = String::new();
    for shown in 0..count {
        if shown > 0 {
            text += ", ";
        }
        if shown == MOST_ELEMENTS as u64 || text.len() > LONGEST_VALUE {
            return format!("{text}... {} more", count - shown);
        }
        text.extend(parts.next());
    }
    text
}

/// `O_RDWR|O_CREAT`. Bits that have no name come last, as a number.
pub(super) fn named(enumeration: &Enumeration, value: Value) -> String {
    let as_read = |number: u64| Value::new(number, value.ty()).bits();
    let mut rest = value.bits();
    let mut names = Vec::new();

    let field = rest & enumeration.mask;
    let mut values = enumeration.values.iter();
    if let Some((name, _)) = values.find(|(_, number)| as_read(*number) == field) {
        names.push(safe(name).into_owned());
        rest &= !enumeration.mask;
    }
    for (name, flag) in &enumeration.flags {
        let is_set = match as_read(*flag) {
            0 => value.bits() == 0,
            flag => rest & flag == flag,
        };
        if is_set {
            names.push(safe(name).into_owned());
            rest &= !as_read(*flag);
        }
    }

    if names.is_empty() {
        return value.to_string();
    }
    if rest != 0 {
        names.push(format!("{rest:#x}"));
    }
    names.join("|")
}
