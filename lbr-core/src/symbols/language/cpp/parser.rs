//! The position in a symbol, and what every rule of the grammar needs.

use super::node::CppNode;

/// Deeper nesting than this could overflow the stack.
const DEEPEST: usize = 128;

pub(super) struct CppParser<'a> {
    pub rest: &'a str,
    /// What `S_`, `S0_` and so on stand for (5.1.10, "Compression").
    pub substitutions: Vec<CppNode>,
    depth: usize,
}

impl<'a> CppParser<'a> {
    pub fn new(mangled: &'a str) -> Self {
        Self {
            rest: mangled,
            substitutions: Vec::new(),
            depth: 0,
        }
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest.bytes().next()
    }

    pub fn is_at_digit(&self) -> bool {
        self.peek().is_some_and(|byte| byte.is_ascii_digit())
    }

    pub fn is_at(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.rest.starts_with(code))
    }

    /// Passes over `code`, if it comes next.
    pub fn eat(&mut self, code: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(code) else {
            return false;
        };
        self.rest = rest;
        true
    }

    pub fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    /// Passes over one of the table's codes, and gives what it means.
    pub fn eat_one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let &(code, meaning) = table.iter().find(|(code, _)| self.rest.starts_with(code))?;
        self.rest = &self.rest[code.len()..];
        Some(meaning)
    }

    pub fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|c| c.is_digit(radix));
        self.expect("_")?;
        if digits.is_empty() {
            Some(0)
        } else {
            usize::from_str_radix(digits, radix).ok()?.checked_add(1)
        }
    }

    /// A length, and a name of that length.
    pub fn identifier(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok()?;
        self.take(length)
    }

    /// Repeats `rule` up to `end`, and passes over that.
    pub fn until<T>(&mut self, end: &str, rule: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(rule(self)?);
        }
        Some(items)
    }

    /// Runs a rule that may lead back to itself.
    pub fn nested<T>(&mut self, rule: fn(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == DEEPEST {
            return None;
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// Makes `node` the next substitution.
    pub fn remember(&mut self, node: CppNode) -> Option<CppNode> {
        if node.depth() > DEEPEST {
            return None;
        }
        self.substitutions.push(node.clone());
        Some(node)
    }
}
