//! A parsed name or type, and how it is written.

use std::rc::Rc;

use crate::symbols::language::LONGEST_SPELLING;

/// Substitutions can make a short symbol take for ever to write, and template parameters can nest
/// without end.
const MOST_STEPS: usize = 100_000;
const DEEPEST: usize = 256;

/// Clones share their contents, as substitutions do.
#[derive(Clone)]
pub(super) struct Node {
    pub kind: Rc<Kind>,
    depth: usize,
}

pub(super) enum Kind {
    Text(String),
    /// The module that the next name is attached to. Source code does not spell it.
    Module,
    /// `outer::inner`.
    Scoped(Node, Node),
    /// `name<arguments>`.
    Instance(Node, Vec<Node>),
    /// A type and `*`, `&`, ` const` or the like.
    Modified(Node, &'static str),
    /// A member's type, and its class.
    MemberPointer(Node, Node),
    /// An element's type, and the length.
    Array(Node, Node),
    /// A result and parameters.
    FunctionType(Node, Vec<Node>),
    /// A template parameter, by position. A substitution may carry it into another template, so it
    /// is looked up late.
    Parameter(usize),
    Pack(Vec<Node>),
    /// One copy of a type for each member of the pack in it.
    Expansion(Node),
    /// Its parameters, and its number in its scope.
    Lambda(Vec<Node>, usize),
    /// A function's name, its parameters, and the qualifiers of its `this`.
    Function(Node, Vec<Node>, String),
    /// Something between two pieces of text.
    Between(&'static str, Node, String),
}

impl Node {
    pub fn new(kind: Kind) -> Self {
        let deepest = |nodes: &[Node]| nodes.iter().map(Node::depth).max().unwrap_or(0);
        let below = match &kind {
            Kind::Text(_) | Kind::Module | Kind::Parameter(_) => 0,
            Kind::Modified(node, _) | Kind::Expansion(node) | Kind::Between(_, node, _) => {
                node.depth
            }
            Kind::Scoped(a, b) | Kind::MemberPointer(a, b) | Kind::Array(a, b) => {
                a.depth.max(b.depth)
            }
            Kind::Pack(nodes) | Kind::Lambda(nodes, _) => deepest(nodes),
            Kind::Instance(node, nodes)
            | Kind::FunctionType(node, nodes)
            | Kind::Function(node, nodes, _) => node.depth.max(deepest(nodes)),
        };
        Self {
            kind: Rc::new(kind),
            depth: below + 1,
        }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Kind::Text(text.into()))
    }

    /// Stands for what is not worth writing.
    pub fn left_out() -> Self {
        Self::text("…")
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The template arguments at the end of a name.
    pub fn arguments(&self) -> Option<&[Node]> {
        match &*self.kind {
            Kind::Instance(_, arguments) => Some(arguments),
            Kind::Scoped(_, inner) => inner.arguments(),
            _ => None,
        }
    }

    /// `vector`, of `std::vector<int>`.
    pub fn last_word(&self) -> &str {
        match &*self.kind {
            Kind::Text(text) => text.rsplit("::").next().unwrap_or(text),
            Kind::Scoped(_, name) | Kind::Instance(name, _) | Kind::Between(_, name, _) => {
                name.last_word()
            }
            _ => "",
        }
    }

    pub fn to_text(&self) -> Option<String> {
        Writer::default().write(self, "", &[])
    }
}

#[derive(Default)]
struct Writer {
    steps: usize,
    depth: usize,
    /// Within an expansion: which member of its pack is being written, and how many the pack turned
    /// out to have.
    member: Option<usize>,
    members: Option<usize>,
}

/// What the template parameters stand for, in each function that is being written; the innermost is
/// last. Those of a lambda stand for nothing yet.
type Scopes<'a> = [Option<&'a [Node]>];

impl Writer {
    /// `declarator` is what has been wrapped around the type so far, such as `*`; C puts it in the
    /// middle of some.
    fn write<'a>(
        &mut self,
        node: &'a Node,
        declarator: &str,
        scopes: &Scopes<'a>,
    ) -> Option<String> {
        self.steps += 1;
        self.depth += 1;
        if self.steps > MOST_STEPS || self.depth > DEEPEST {
            return None;
        }
        let text = self.write_kind(node, declarator, scopes);
        self.depth -= 1;
        text.filter(|text| text.len() <= LONGEST_SPELLING)
    }

    fn write_kind<'a>(
        &mut self,
        node: &'a Node,
        declarator: &str,
        scopes: &Scopes<'a>,
    ) -> Option<String> {
        let enclosed = || {
            if declarator.is_empty() {
                String::new()
            } else {
                format!("({})", declarator.trim())
            }
        };
        let text = match &*node.kind {
            Kind::Modified(inner, modifier) => {
                return self.write(inner, &modify(modifier, declarator), scopes);
            }
            Kind::MemberPointer(member, class) => {
                let class = self.write(class, "", scopes)?;
                return self.write(member, &format!(" {class}::*{declarator}"), scopes);
            }
            Kind::Array(element, length) => {
                let (element, length) = (
                    self.write(element, "", scopes)?,
                    self.write(length, "", scopes)?,
                );
                return Some(format!("{element} {}[{length}]", enclosed()));
            }
            Kind::FunctionType(result, parameters) => {
                let (result, parameters) = (
                    self.write(result, "", scopes)?,
                    self.list(parameters, scopes)?,
                );
                return Some(format!("{result} {}({parameters})", enclosed()));
            }
            Kind::Parameter(index) => return self.parameter(*index, declarator, scopes),
            Kind::Text(text) => text.clone(),
            Kind::Module => String::new(),
            Kind::Scoped(outer, inner) => {
                self.write(outer, "", scopes)? + "::" + &self.write(inner, "", scopes)?
            }
            Kind::Instance(name, arguments) => {
                let (name, arguments) =
                    (self.write(name, "", scopes)?, self.list(arguments, scopes)?);
                let before = if name.ends_with('<') { " " } else { "" };
                let after = if arguments.ends_with('>') { " " } else { "" };
                format!("{name}{before}<{arguments}{after}>")
            }
            Kind::Pack(members) => self.list(members, scopes)?,
            Kind::Expansion(pattern) => self.expansion(pattern, scopes)?,
            Kind::Lambda(parameters, number) => {
                format!(
                    "{{lambda({})#{number}}}",
                    self.list(parameters, &[scopes, &[None]].concat())?
                )
            }
            Kind::Function(name, parameters, qualifiers) => {
                let inner = [scopes, &[name.arguments()]].concat();
                format!(
                    "{}({}){qualifiers}",
                    self.write(name, "", scopes)?,
                    self.list(parameters, &inner)?
                )
            }
            Kind::Between(before, inner, after) => {
                format!("{before}{}{after}", self.write(inner, "", scopes)?)
            }
        };
        Some(text + declarator)
    }

    fn list<'a>(&mut self, nodes: &'a [Node], scopes: &Scopes<'a>) -> Option<String> {
        let mut list = String::new();
        for node in nodes {
            let text = self
                .write(node, "", scopes)
                .filter(|_| list.len() <= LONGEST_SPELLING)?;
            if !list.is_empty() && !text.is_empty() {
                list += ", ";
            }
            list += &text;
        }
        Some(list)
    }

    fn parameter<'a>(
        &mut self,
        index: usize,
        declarator: &str,
        scopes: &Scopes<'a>,
    ) -> Option<String> {
        let Some((Some(arguments), outer)) = scopes.split_last() else {
            return Some(format!("auto:{}{declarator}", index.checked_add(1)?));
        };
        let mut argument = arguments.get(index)?;
        if let (Kind::Pack(members), Some(member)) = (&*argument.kind, self.member) {
            self.members = Some(members.len());
            let Some(chosen) = members.get(member) else {
                return Some(String::new());
            };
            argument = chosen;
        }
        self.write(argument, declarator, outer)
    }

    fn expansion<'a>(&mut self, pattern: &'a Node, scopes: &Scopes<'a>) -> Option<String> {
        let around = (self.member, self.members.take());
        let mut copies = Vec::new();
        loop {
            self.member = Some(copies.len());
            let copy = self.write(pattern, "", scopes)?;
            match self.members {
                Some(members) if copies.len() < members => copies.push(copy),
                Some(_) => break,
                None => {
                    copies.push(copy + "...");
                    break;
                }
            }
        }
        (self.member, self.members) = around;
        Some(copies.join(", "))
    }
}

/// Puts a modifier inside a declarator. A reference to a reference is one reference.
fn modify(modifier: &str, declarator: &str) -> String {
    match (modifier, declarator) {
        ("&", "&" | "&&") | ("&&", "&") => "&".into(),
        ("&&", "&&") => "&&".into(),
        (" const", _) if declarator.starts_with(modifier) => declarator.into(),
        _ => format!("{modifier}{declarator}"),
    }
}
