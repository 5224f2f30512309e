//! The `--if` language: C's integer expressions over a call's registers.

use std::ops::Range;
use std::str::FromStr;

use super::lexer::{Fault, Token, tokens};
use crate::base::{safe, shorten};
use crate::model::{IntType, Operand, UnaryOp};
use crate::{Error, ErrorKind, Result};

const LONGEST: usize = 4096;
const DEEPEST: usize = 32;
const MOST_OPERATORS: usize = 256;

/// Binary operators, those that bind most loosely first.
const PRECEDENCE: &[&[&str]] = &[
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*"],
];

/// Linux's first error numbers, from 1 (include/uapi/asm-generic/errno-base.h).
const ERRORS: &str = "EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM \
                      EACCES EFAULT ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE \
                      EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE";

/// A test on a call, such as `arg0 == 3 && ret < 0`, before the types of its function are known.
#[derive(Debug, Clone)]
pub struct Expression(pub(super) Term);

#[derive(Debug, Clone)]
pub(super) enum Term {
    Number(u64),
    Register(Operand),
    Cast(IntType, Box<Term>),
    Unary(UnaryOp, Box<Term>),
    Binary(&'static str, Box<Term>, Box<Term>),
}

impl Expression {
    /// Whether it reads `ret`, and so can only be tested when the function returns.
    pub fn uses_ret(&self) -> bool {
        self.0.reads(&|operand| operand == Operand::Ret)
    }

    pub(super) fn uses_args(&self) -> bool {
        self.0.reads(&|operand| operand != Operand::Ret)
    }
}

impl Term {
    pub fn reads(&self, wanted: &dyn Fn(Operand) -> bool) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Register(operand) => wanted(*operand),
            Self::Cast(_, inner) | Self::Unary(_, inner) => inner.reads(wanted),
            Self::Binary(_, left, right) => left.reads(wanted) || right.reads(wanted),
        }
    }
}

impl FromStr for Expression {
    type Err = Error;

    /// An error's remedy shows the expression with a mark under the fault.
    fn from_str(text: &str) -> Result<Self> {
        if text.len() > LONGEST {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("a condition may be at most {LONGEST} bytes long"),
            ));
        }
        let text = text.replace(|c: char| c.is_whitespace() || c == '\u{feff}', " ");
        match parse(&text) {
            Ok(term) => Ok(Self(term)),
            Err((range, why)) => Err(
                Error::new(ErrorKind::Usage, format!("bad condition: {why}"))
                    .with_remedy(pointing_at(&text, range)),
            ),
        }
    }
}

fn parse(text: &str) -> Result<Term, Fault> {
    let mut parser = ExpressionParser {
        tokens: tokens(text)?,
        at: 0,
        depth: 0,
        operators: 0,
    };
    let term = parser.binary(0)?;
    match parser.peek() {
        Token::End => Ok(term),
        Token::Sign(")") => parser.fault("this ) closes nothing"),
        _ => parser.fault("expected an operator, such as == or &&"),
    }
}

/// `text`, cut to fit a terminal, above a line that marks `range`.
fn pointing_at(text: &str, range: Range<usize>) -> String {
    let shown = |part: &str, width| shorten(&safe(part), width).into_owned();
    let before = shown(&text[..range.start], 60);
    let fault = shown(&text[range.clone()], 30);
    let after = shown(&text[range.end..], 30);

    let indent = " ".repeat(before.chars().count());
    let marks = "^".repeat(fault.chars().count().max(1));
    format!("{before}{fault}{after}\n{indent}{marks}")
}

struct ExpressionParser<'a> {
    tokens: Vec<(Token<'a>, Range<usize>)>,
    at: usize,
    depth: usize,
    operators: usize,
}

impl<'a> ExpressionParser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.at].0
    }

    fn fault<T>(&self, why: impl Into<String>) -> Result<T, Fault> {
        Err((self.tokens[self.at].1.clone(), why.into()))
    }

    fn binary(&mut self, loosest: usize) -> Result<Term, Fault> {
        let mut left = self.operand()?;
        while let Token::Sign(sign) = self.peek()
            && let Some(level) = PRECEDENCE
                .iter()
                .position(|signs| signs.contains(&sign))
                .filter(|&level| level >= loosest)
        {
            self.operators += 1;
            if self.operators > MOST_OPERATORS {
                return self.fault(format!("there may be at most {MOST_OPERATORS} operators"));
            }
            self.at += 1;
            left = Term::Binary(sign, left.into(), self.binary(level + 1)?.into());
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Term, Fault> {
        if self.depth > DEEPEST {
            return self.fault(format!("it may be nested at most {DEEPEST} deep"));
        }
        self.depth += 1;
        let node = match self.peek() {
            Token::Sign("!") => self.prefixed(1, |inner| Term::Unary(UnaryOp::Not, inner)),
            Token::Sign("-") => self.prefixed(1, |inner| Term::Unary(UnaryOp::Negate, inner)),
            Token::Sign("~") => self.prefixed(1, |inner| Term::Unary(UnaryOp::Complement, inner)),
            Token::Sign("(") => match self.cast() {
                Some((ty, length)) => self.prefixed(length, |inner| Term::Cast(ty, inner)),
                None => self.parenthesised(),
            },
            Token::Sign("*") => self.fault("only integers in registers can be tested, not memory"),
            Token::Number(number) => Ok(self.take(Term::Number(number))),
            Token::Word(word) => match value_named(word) {
                Some(node) => Ok(self.take(node)),
                None => self.fault(format!(
                    "{} is not known; use arg0 to arg5, ret, or a cast such as (i32)",
                    shorten(word, 30)
                )),
            },
            Token::Sign(_) | Token::End => self.fault("expected a number, arg0 to arg5, or ret"),
        };
        self.depth -= 1;
        node
    }

    fn take(&mut self, node: Term) -> Term {
        self.at += 1;
        node
    }

    fn prefixed(
        &mut self,
        tokens: usize,
        make: impl FnOnce(Box<Term>) -> Term,
    ) -> Result<Term, Fault> {
        self.at += tokens;
        Ok(make(self.operand()?.into()))
    }

    fn parenthesised(&mut self) -> Result<Term, Fault> {
        self.at += 1;
        let inner = self.binary(0)?;
        if self.peek() == Token::Sign(")") {
            Ok(self.take(inner))
        } else {
            self.fault("expected an operator or )")
        }
    }

    /// The type of the cast that starts here, and its length in tokens.
    fn cast(&self) -> Option<(IntType, usize)> {
        let mut words = Vec::new();
        for (token, _) in &self.tokens[self.at + 1..] {
            match token {
                Token::Word(word) => words.push(*word),
                Token::Sign(")") => return Some((type_named(&words)?, words.len() + "()".len())),
                _ => break,
            }
        }
        None
    }
}

fn value_named(word: &str) -> Option<Term> {
    Some(match word.as_bytes() {
        b"ret" | b"retval" => Term::Register(Operand::Ret),
        [b'a', b'r', b'g', digit @ b'0'..=b'5'] => Term::Register(Operand::Arg(digit - b'0')),
        b"NULL" | b"false" => Term::Number(0),
        b"true" => Term::Number(1),
        _ => Term::Number(ERRORS.split(' ').position(|name| name == word)? as u64 + 1),
    })
}

fn type_named(words: &[&str]) -> Option<IntType> {
    Some(match words {
        ["i8" | "s8" | "int8_t" | "char"] => IntType::Signed(1),
        ["i16" | "s16" | "int16_t" | "short"] => IntType::Signed(2),
        ["i32" | "s32" | "int32_t" | "int"] => IntType::Signed(4),
        ["i64" | "s64" | "int64_t" | "long" | "isize" | "ssize_t"] | ["long", "long"] => {
            IntType::Signed(8)
        }
        ["u8" | "uint8_t" | "bool"] => IntType::Unsigned(1),
        ["u16" | "uint16_t"] => IntType::Unsigned(2),
        ["u32" | "uint32_t" | "unsigned"] => IntType::Unsigned(4),
        ["u64" | "uint64_t" | "usize" | "size_t"] => IntType::Unsigned(8),
        ["unsigned", rest @ ..] if rest.len() <= 2 => IntType::Unsigned(type_named(rest)?.bytes()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        text.parse::<Expression>().unwrap_err().to_string()
    }

    #[test]
    fn an_error_points_at_its_place() {
        assert_eq!(
            refusal("arg0 = 3"),
            "bad condition: write == to compare\narg0 = 3\n     ^"
        );
        assert!(refusal("ret < 0 && arg6").ends_with("ret < 0 && arg6\n           ^^^^"));
        assert!(refusal("(ret <").ends_with("(ret <\n      ^"));
        assert!(refusal("ret \x1b").ends_with("ret \\x1b\n    ^^^^"));
        for text in [
            "",
            "()",
            "(i32)",
            "1 2",
            "ret)",
            "0644",
            "99999999999999999999",
            "*arg0",
            "arg0 % 2",
            "é",
        ] {
            assert!(refusal(text).ends_with('^'), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn any_text_is_bound_or_pointed_at(
            text in "(ret|arg1|i32|unsigned|<<|==|&&|0x|[()()1é'!~*<> -]){0,10}"
        ) {
            match text.parse::<Expression>() {
                Ok(expression) => {
                    expression.bind("f", None).0.evaluate(&[u64::MAX; 6], 1 << 63);
                }
                Err(error) => proptest::prop_assert!(error.to_string().ends_with('^')),
            }
        }
    }

    #[test]
    fn limits_lie_above_real_use() {
        let nested = |depth| format!("{}ret{}", "(".repeat(depth), ")".repeat(depth));
        assert!(nested(DEEPEST).parse::<Expression>().is_ok());
        assert!(refusal(&nested(DEEPEST + 1)).contains("at most 32 deep"));
        assert!(refusal(&"!".repeat(4000)).contains("at most 32 deep"));
        assert!(refusal(&("1+".repeat(1000) + "1")).contains("at most 256 operators"));
        assert!(refusal(&" ".repeat(5000)).contains("at most 4096 bytes"));
    }
}
