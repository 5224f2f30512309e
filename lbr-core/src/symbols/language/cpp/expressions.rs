//! Expressions (5.1.6). They are read for their length and for the substitutions that they add.

use super::node::{CppNode, CppNodeKind};
use super::parser::CppParser;

/// Each operator's sign, and how many operands follow its code.
#[rustfmt::skip]
pub(super) const OPERATORS: &[(&str, (&str, usize))] = &[
    ("nw", (" new", 0)), ("na", (" new[]", 0)), ("dl", (" delete", 1)), ("da", (" delete[]", 1)),
    ("aw", (" co_await", 1)), ("cl", ("()", 0)), ("ix", ("[]", 2)), ("qu", ("?", 3)),
    ("cm", (",", 2)), ("ps", ("+", 1)), ("ng", ("-", 1)), ("ad", ("&", 1)),
    ("de", ("*", 1)), ("co", ("~", 1)), ("nt", ("!", 1)), ("pp_", ("++", 1)),
    ("mm_", ("--", 1)), ("pp", ("++", 1)), ("mm", ("--", 1)), ("pl", ("+", 2)),
    ("mi", ("-", 2)), ("ml", ("*", 2)), ("dv", ("/", 2)), ("rm", ("%", 2)),
    ("an", ("&", 2)), ("or", ("|", 2)), ("eo", ("^", 2)), ("ls", ("<<", 2)),
    ("rs", (">>", 2)), ("pL", ("+=", 2)), ("mI", ("-=", 2)), ("mL", ("*=", 2)),
    ("dV", ("/=", 2)), ("rM", ("%=", 2)), ("aN", ("&=", 2)), ("oR", ("|=", 2)),
    ("eO", ("^=", 2)), ("lS", ("<<=", 2)), ("rS", (">>=", 2)), ("eq", ("==", 2)),
    ("ne", ("!=", 2)), ("lt", ("<", 2)), ("gt", (">", 2)), ("le", ("<=", 2)),
    ("ge", (">=", 2)), ("ss", ("<=>", 2)), ("aS", ("=", 2)), ("aa", ("&&", 2)),
    ("oo", ("||", 2)), ("pm", ("->*", 2)), ("pt", ("->", 2)),
];

impl CppParser<'_> {
    /// A requires-clause, if one comes next.
    pub fn constraint(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    pub fn expression(&mut self) -> Option<CppNode> {
        self.nested(|parser| {
            if parser.eat("L") {
                parser.literal()
            } else if parser.is_at(&["T"]) {
                parser.template_parameter()
            } else {
                parser.operation().map(|()| CppNode::left_out())
            }
        })
    }

    fn literal(&mut self) -> Option<CppNode> {
        if self.eat("_Z") {
            let entity = self.encoding()?;
            self.expect("E")?;
            return Some(entity);
        }
        let type_name = self.type_name()?;
        let sign = if self.eat("n") { "-" } else { "" };
        let value = self.take_while(|c| c != 'E');
        self.expect("E")?;
        Some(match (type_name.last_word(), value) {
            ("bool", "0") => CppNode::text("false"),
            ("bool", "1") => CppNode::text("true"),
            ("int", _) => CppNode::text(format!("{sign}{value}")),
            (_, "") => type_name,
            _ => CppNode::new(CppNodeKind::Between(
                "(",
                type_name,
                format!("){sign}{value}"),
            )),
        })
    }

    fn operation(&mut self) -> Option<()> {
        // `::` before a name, `new` or `delete`.
        self.eat("gs");
        if self.is_at_digit() || self.is_at(&["on", "dn"]) {
            return self.unresolved_name();
        }
        if self.eat("u") {
            self.identifier()?;
            return self.until("E", Self::template_argument).map(drop);
        }

        let start = self.rest;
        let operands = match self.take(2)? {
            "fp" => return self.function_parameter(),
            "fL" if self.is_at_digit() => {
                self.digits();
                self.expect("p")?;
                return self.function_parameter();
            }
            // Folds, without and with a first value.
            "fl" | "fr" => self.eat_one_of(OPERATORS).map(|_| 1)?,
            "fL" | "fR" => self.eat_one_of(OPERATORS).map(|_| 2)?,
            "sr" => return self.scoped_name(),
            "cl" | "il" => return self.expressions(),
            "tl" => {
                self.type_name()?;
                return self.expressions();
            }
            "cv" => {
                self.type_name()?;
                return if self.eat("_") {
                    self.expressions()
                } else {
                    self.expression().map(drop)
                };
            }
            "nw" | "na" => {
                self.until("_", Self::expression)?;
                self.type_name()?;
                return if self.eat("pi") || self.eat("il") {
                    self.expressions()
                } else {
                    self.expect("E")
                };
            }
            // A part of an object, as a template argument.
            "so" => {
                self.type_name()?;
                self.expression()?;
                self.take_while(|c| c != 'E');
                return self.expect("E");
            }
            "rq" => return self.until("E", Self::requirement).map(drop),
            "rQ" => {
                self.until("_", Self::type_name)?;
                return self.until("E", Self::requirement).map(drop);
            }
            "sP" => return self.until("E", Self::template_argument).map(drop),
            // Casts; then `typeid`, `sizeof` and `alignof` of a type.
            "dc" | "sc" | "cc" | "rc" => self.type_name().map(|_| 1)?,
            "ti" | "st" | "at" => self.type_name().map(|_| 0)?,
            "tr" => 0,
            "te" | "sz" | "az" | "nx" | "sp" | "sZ" | "tw" => 1,
            // Members, and designated initialisers.
            "dt" | "ds" | "di" | "dx" => 2,
            "dX" => 3,
            _ => {
                self.rest = start;
                self.eat_one_of(OPERATORS)?.1
            }
        };
        for _ in 0..operands {
            self.expression()?;
        }
        Some(())
    }

    fn expressions(&mut self) -> Option<()> {
        self.until("E", Self::expression).map(drop)
    }

    fn function_parameter(&mut self) -> Option<()> {
        let is_this = self.eat("T");
        if !is_this {
            self.take_while(|c| matches!(c, 'r' | 'V' | 'K'));
            self.index(10)?;
        }
        Some(())
    }

    fn requirement(&mut self) -> Option<()> {
        match self.take(1)? {
            "T" => _ = self.type_name()?,
            "Q" => _ = self.expression()?,
            "X" => {
                self.expression()?;
                // `noexcept`, and a concept that the result must satisfy.
                self.eat("N");
                if self.eat("R") {
                    self.name()?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// What follows `sr`: scopes, of which the first may be a type, and then a name.
    fn scoped_name(&mut self) -> Option<()> {
        let has_list = self.eat("N") || self.is_at_digit();
        if !self.is_at_digit() {
            self.type_name()?;
        }
        if has_list {
            self.until("E", Self::unresolved_name)?;
        }
        self.unresolved_name()
    }

    fn unresolved_name(&mut self) -> Option<()> {
        let is_destructor = self.eat("dn");
        if self.is_at_digit() {
            self.identifier()?;
        } else if is_destructor {
            self.type_name()?;
        } else {
            self.eat("on");
            self.operator_name()?;
        }
        if self.eat("I") {
            self.template_arguments()?;
        }
        Some(())
    }
}
