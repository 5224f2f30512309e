//! D's names, by "Name Mangling" at <https://dlang.org/spec/abi.html>.
//!
//! `_D3geo__T7largestTiZQlFiiZi` is `geo.largest!(int)(int, int)`.

use super::LONGEST_SPELLING;

/// Back references can make a short symbol take for ever, or lead in a circle.
const MOST_STEPS: usize = 20_000;
const DEEPEST: usize = 64;

/// The types whose codes are the letters from `a` on.
const BASIC_TYPES: [&str; 23] = [
    "char",
    "bool",
    "creal",
    "double",
    "real",
    "float",
    "byte",
    "ubyte",
    "int",
    "ireal",
    "uint",
    "long",
    "ulong",
    "typeof(null)",
    "ifloat",
    "idouble",
    "cfloat",
    "cdouble",
    "short",
    "ushort",
    "wchar",
    "void",
    "dchar",
];

const QUALIFIERS: [(&str, &str); 5] = [
    ("x", "const"),
    ("y", "immutable"),
    ("O", "shared"),
    ("Ng", "inout"),
    ("Nh", "__vector"),
];

const STORAGE_CLASSES: [(&str, &str); 6] = [
    ("M", "scope "),
    ("Nk", "return "),
    ("I", "in "),
    ("J", "out "),
    ("K", "ref "),
    ("L", "lazy "),
];

/// `pure`, `nothrow` and the like, which overloads cannot differ by.
const ATTRIBUTES: [&str; 10] = ["Na", "Nb", "Nc", "Nd", "Ne", "Nf", "Ni", "Nj", "Nl", "Nm"];

pub(super) fn demangle(symbol: &str) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".into());
    }
    if !symbol
        .strip_prefix("_D")?
        .starts_with(|c: char| c.is_ascii_digit())
    {
        return None;
    }
    let mut parser = DParser {
        symbol,
        at: 0,
        depth: 0,
        steps: 0,
    };
    parser.mangled_name().filter(|_| parser.at == symbol.len())
}

struct DParser<'a> {
    symbol: &'a str,
    at: usize,
    depth: usize,
    steps: usize,
}

impl<'a> DParser<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.symbol.as_bytes()[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn next(&mut self) -> Option<u8> {
        let byte = self.peek()?;
        self.at += 1;
        Some(byte)
    }

    fn eat(&mut self, code: &str) -> bool {
        let is_there = self.rest().starts_with(code.as_bytes());
        if is_there {
            self.at += code.len();
        }
        is_there
    }

    fn eat_one_of(&mut self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        let &(code, meaning) = table
            .iter()
            .find(|(code, _)| self.rest().starts_with(code.as_bytes()))?;
        self.at += code.len();
        Some(meaning)
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let text = self.symbol.get(self.at..self.at.checked_add(length)?)?;
        self.at += length;
        Some(text)
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.take(
            self.rest()
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
        )
    }

    fn number(&mut self) -> Option<usize> {
        self.digits()?.parse().ok()
    }

    /// Runs a rule that may lead back to itself.
    fn nested(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        self.steps += 1;
        if self.depth == DEEPEST || self.steps > MOST_STEPS {
            return None;
        }
        self.depth += 1;
        let text = rule(self);
        self.depth -= 1;
        text.filter(|text| text.len() <= LONGEST_SPELLING)
    }

    /// Where the `Q` that comes next refers to. The distance is in base 26, and its last digit in
    /// lower case.
    fn back_reference(&mut self) -> Option<usize> {
        let (start, mut distance) = (self.at, 0usize);
        self.at += 1;
        loop {
            let digit = self.next().filter(u8::is_ascii_alphabetic)?;
            distance = distance
                .checked_mul(26)?
                .checked_add(usize::from(digit.to_ascii_lowercase() - b'a'))?;
            if digit.is_ascii_lowercase() {
                return start.checked_sub(distance);
            }
        }
    }

    /// Runs `rule` where the back reference points.
    fn follow(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        let target = self.back_reference()?;
        let after = std::mem::replace(&mut self.at, target);
        let text = self.nested(rule);
        self.at = after;
        text
    }

    fn mangled_name(&mut self) -> Option<String> {
        self.eat("_D");
        let name = self.qualified_name(true)?;
        if !self.eat("Z") {
            self.type_name()?;
        }
        Some(name)
    }

    fn is_at_name(&mut self) -> bool {
        if self.peek() != Some(b'Q') {
            return matches!(
                self.rest(),
                [b'0'..=b'9', ..] | [b'_', b'_', b'T' | b'U', ..]
            );
        }
        // A reference may also be to a type.
        let start = self.at;
        let target = self.back_reference();
        self.at = start;
        target.is_some_and(|target| self.symbol.as_bytes()[target].is_ascii_digit())
    }

    /// Only the last name keeps its parameters, and it has some only if it `may_be_function`.
    fn qualified_name(&mut self, may_be_function: bool) -> Option<String> {
        let (mut names, mut parameters) = (Vec::<String>::new(), None);
        while self.is_at_name() {
            let name = self.nested(Self::name)?;
            // A function template holds one function of its own name.
            let template = names.last().and_then(|outer| outer.split_once('!'));
            if !name.is_empty() && template.is_none_or(|(template, _)| template != name) {
                names.push(name);
            }

            // After the name of a type, the same letters may begin the next parameter.
            let end = self.at;
            parameters = self.member_signature();
            if parameters.is_none() || !(may_be_function || self.is_at_name()) {
                (self.at, parameters) = (end, None);
            }
        }
        (!names.is_empty()).then(|| names.join(".") + &parameters.unwrap_or_default())
    }

    fn name(&mut self) -> Option<String> {
        if self.peek() == Some(b'Q') {
            return self.follow(Self::name);
        }
        if self.eat("0") {
            return Some(String::new());
        }
        if self.eat("__T") || self.eat("__U") {
            let (name, mut arguments) = (self.nested(Self::name)?, Vec::new());
            while !self.eat("Z") {
                arguments.push(self.nested(Self::template_argument)?);
            }
            return Some(format!("{name}!({})", arguments.join(", ")));
        }
        let length = self.number()?;
        Some(match self.take(length)? {
            "__ctor" => "this".into(),
            "__dtor" => "~this".into(),
            name => name.into(),
        })
    }

    fn template_argument(&mut self) -> Option<String> {
        self.eat("H");
        match self.next()? {
            b'T' => self.type_name(),
            b'V' => {
                let type_name = self.type_name()?;
                self.value(&type_name)
            }
            b'S' if self.rest().starts_with(b"_D") => self.mangled_name(),
            b'S' => self.qualified_name(false),
            b'X' => self.name(),
            _ => None,
        }
    }

    /// Numbers and strings are written out, and other values left out.
    fn value(&mut self, type_name: &str) -> Option<String> {
        match self.next()? {
            b'n' => return Some("null".into()),
            b'i' if type_name == "bool" => return Some((self.digits()? != "0").to_string()),
            b'i' => return self.digits().map(str::to_owned),
            b'N' => return Some(format!("-{}", self.digits()?)),
            b'a' | b'w' | b'd' => {
                let length = self.number()?;
                self.eat("_");
                let bytes = (0..length).map(|_| u8::from_str_radix(self.take(2)?, 16).ok());
                return Some(format!(
                    "{:?}",
                    String::from_utf8_lossy(&bytes.collect::<Option<Vec<_>>>()?)
                ));
            }
            b'A' | b'S' => {
                for _ in 0..self.number()? {
                    self.nested(|parser| parser.value(""))?;
                }
            }
            b'e' if self.eat("NAN") || self.eat("INF") || self.eat("NINF") => {}
            b'e' => {
                // A mantissa in hex, `P` and an exponent.
                self.take(self.rest().iter().position(|&byte| byte == b'P')? + 1)?;
                self.eat("N");
                self.digits()?;
            }
            b'f' => return self.mangled_name(),
            _ => return None,
        }
        Some("…".into())
    }

    /// The parameters of a function, and the qualifiers of its `this`.
    fn member_signature(&mut self) -> Option<String> {
        let mut qualifiers = String::new();
        if self.eat("M") {
            while let Some(qualifier) = self.eat_one_of(&QUALIFIERS) {
                qualifiers = format!("{qualifiers} {qualifier}");
            }
        }
        Some(self.parameters()? + &qualifiers)
    }

    fn parameters(&mut self) -> Option<String> {
        self.next()
            .filter(|convention| b"FUWRY".contains(convention))?;
        while ATTRIBUTES
            .iter()
            .any(|code| self.rest().starts_with(code.as_bytes()))
        {
            self.at += 2;
        }
        let mut parameters = Vec::new();
        loop {
            if let Some(end) = self.eat_one_of(&[("Z", ""), ("X", "..."), ("Y", ", ...")]) {
                return Some(format!("({}{end})", parameters.join(", ")));
            }
            let mut parameter = String::new();
            while let Some(class) = self.eat_one_of(&STORAGE_CLASSES) {
                parameter += class;
            }
            parameters.push(parameter + &self.type_name()?);
        }
    }

    fn type_name(&mut self) -> Option<String> {
        self.nested(Self::any_type)
    }

    fn any_type(&mut self) -> Option<String> {
        if let Some(qualifier) = self.eat_one_of(&QUALIFIERS) {
            return Some(format!("{qualifier}({})", self.type_name()?));
        }
        if let Some(name) = self.eat_one_of(&[("Nn", "noreturn"), ("zi", "cent"), ("zk", "ucent")])
        {
            return Some(name.into());
        }
        match self.peek()? {
            b'Q' => return self.follow(Self::any_type),
            b'F' | b'U' | b'W' | b'R' | b'Y' => {
                let parameters = self.parameters()?;
                return Some(format!("{} function{parameters}", self.type_name()?));
            }
            _ => {}
        }
        match self.next()? {
            b'A' => Some(self.type_name()? + "[]"),
            b'G' => {
                let length = self.digits()?;
                Some(format!("{}[{length}]", self.type_name()?))
            }
            b'H' => {
                let key = self.type_name()?;
                Some(format!("{}[{key}]", self.type_name()?))
            }
            b'P' if self
                .peek()
                .is_some_and(|convention| b"FUWRY".contains(&convention)) =>
            {
                self.type_name()
            }
            b'P' => Some(self.type_name()? + "*"),
            b'D' => {
                while self.eat_one_of(&QUALIFIERS).is_some() {}
                Some(self.type_name()?.replacen(" function(", " delegate(", 1))
            }
            b'C' | b'S' | b'E' | b'T' | b'I' => self.qualified_name(false),
            b'M' => self.type_name(),
            letter => BASIC_TYPES
                .get(usize::from(letter.checked_sub(b'a')?))
                .map(|&name| name.into()),
        }
    }
}
