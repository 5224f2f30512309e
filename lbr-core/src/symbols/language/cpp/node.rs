//! A parsed name or type, and how it is written.

use std::rc::Rc;

use crate::symbols::language::LONGEST_SPELLING;

/// Substitutions can make a short symbol take for ever to write, and template parameters can nest
/// without end.
const MOST_STEPS: usize = 100_000;
const DEEPEST: usize = 256;

/// Clones share their contents, as substitutions do.
#[derive(Clone)]
pub(super) struct CppNode {
    pub kind: Rc<CppNodeKind>,
    depth: usize,
}

pub(super) enum CppNodeKind {
    Text(String),
    /// The module that the next name is attached to. Source code does not spell it.
    Module,
    /// `outer::inner`.
    Scoped(CppNode, CppNode),
    /// `name<arguments>`.
    Instance(CppNode, Vec<CppNode>),
    /// A type and `*`, `&`, ` const` or the like.
    Modified(CppNode, &'static str),
    /// A member's type, and its class.
    MemberPointer(CppNode, CppNode),
    /// An element's type, and the length.
    Array(CppNode, CppNode),
    /// A result and parameters.
    FunctionType(CppNode, Vec<CppNode>),
    /// A template parameter, by position. A substitution may carry it into another template, so it
    /// is looked up late.
    Parameter(usize),
    Pack(Vec<CppNode>),
    /// One copy of a type for each member of the pack in it.
    Expansion(CppNode),
    /// Its parameters, and its number in its scope.
    Lambda(Vec<CppNode>, usize),
    /// A function's name, its parameters, and the qualifiers of its `this`.
    Function(CppNode, Vec<CppNode>, String),
    /// Something between two pieces of text.
    Between(&'static str, CppNode, String),
}

impl CppNode {
    pub fn new(kind: CppNodeKind) -> Self {
        let deepest = |nodes: &[CppNode]| nodes.iter().map(CppNode::depth).max().unwrap_or(0);
        let below = match &kind {
            CppNodeKind::Text(_) | CppNodeKind::Module | CppNodeKind::Parameter(_) => 0,
            CppNodeKind::Modified(node, _)
            | CppNodeKind::Expansion(node)
            | CppNodeKind::Between(_, node, _) => node.depth,
            CppNodeKind::Scoped(a, b)
            | CppNodeKind::MemberPointer(a, b)
            | CppNodeKind::Array(a, b) => a.depth.max(b.depth),
            CppNodeKind::Pack(nodes) | CppNodeKind::Lambda(nodes, _) => deepest(nodes),
            CppNodeKind::Instance(node, nodes)
            | CppNodeKind::FunctionType(node, nodes)
            | CppNodeKind::Function(node, nodes, _) => node.depth.max(deepest(nodes)),
        };
        Self {
            kind: Rc::new(kind),
            depth: below + 1,
        }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(CppNodeKind::Text(text.into()))
    }

    /// Stands for what is not worth writing.
    pub fn left_out() -> Self {
        Self::text("…")
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The template arguments at the end of a name.
    pub fn arguments(&self) -> Option<&[CppNode]> {
        match &*self.kind {
            CppNodeKind::Instance(_, arguments) => Some(arguments),
            CppNodeKind::Scoped(_, inner) => inner.arguments(),
            _ => None,
        }
    }

    /// `vector`, of `std::vector<int>`.
    pub fn last_word(&self) -> &str {
        match &*self.kind {
            CppNodeKind::Text(text) => text.rsplit("::").next().unwrap_or(text),
            CppNodeKind::Scoped(_, name)
            | CppNodeKind::Instance(name, _)
            | CppNodeKind::Between(_, name, _) => name.last_word(),
            _ => "",
        }
    }

    pub fn to_text(&self) -> Option<String> {
        CppWriter::default().write(self, "", &[])
    }
}

#[derive(Default)]
struct CppWriter {
    steps: usize,
    depth: usize,
    /// Within an expansion: which member of its pack is being written, and how many the pack turned
    /// out to have.
    member: Option<usize>,
    members: Option<usize>,
}

/// What the template parameters stand for, in each function that is being written; the innermost is
/// last. Those of a lambda stand for nothing yet.
type Scopes<'a> = [Option<&'a [CppNode]>];

impl CppWriter {
    /// `declarator` is what has been wrapped around the type so far, such as `*`; C puts it in the
    /// middle of some.
    fn write<'a>(
        &mut self,
        node: &'a CppNode,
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
        node: &'a CppNode,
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
            CppNodeKind::Modified(inner, modifier) => {
                return self.write(inner, &modify(modifier, declarator), scopes);
            }
            CppNodeKind::MemberPointer(member, class) => {
                let class = self.write(class, "", scopes)?;
                return self.write(member, &format!(" {class}::*{declarator}"), scopes);
            }
            CppNodeKind::Array(element, length) => {
                let (element, length) = (
                    self.write(element, "", scopes)?,
                    self.write(length, "", scopes)?,
                );
                return Some(format!("{element} {}[{length}]", enclosed()));
            }
            CppNodeKind::FunctionType(result, parameters) => {
                let (result, parameters) = (
                    self.write(result, "", scopes)?,
                    self.list(parameters, scopes)?,
                );
                return Some(format!("{result} {}({parameters})", enclosed()));
            }
            CppNodeKind::Parameter(index) => return self.parameter(*index, declarator, scopes),
            CppNodeKind::Text(text) => text.clone(),
            CppNodeKind::Module => String::new(),
            CppNodeKind::Scoped(outer, inner) => {
                self.write(outer, "", scopes)? + "::" + &self.write(inner, "", scopes)?
            }
            CppNodeKind::Instance(name, arguments) => {
                let (name, arguments) =
                    (self.write(name, "", scopes)?, self.list(arguments, scopes)?);
                let before = if name.ends_with('<') { " " } else { "" };
                let after = if arguments.ends_with('>') { " " } else { "" };
                format!("{name}{before}<{arguments}{after}>")
            }
            CppNodeKind::Pack(members) => self.list(members, scopes)?,
            CppNodeKind::Expansion(pattern) => self.expansion(pattern, scopes)?,
            CppNodeKind::Lambda(parameters, number) => {
                format!(
                    "{{lambda({})#{number}}}",
                    self.list(parameters, &[scopes, &[None]].concat())?
                )
            }
            CppNodeKind::Function(name, parameters, qualifiers) => {
                let inner = [scopes, &[name.arguments()]].concat();
                format!(
                    "{}({}){qualifiers}",
                    self.write(name, "", scopes)?,
                    self.list(parameters, &inner)?
                )
            }
            CppNodeKind::Between(before, inner, after) => {
                format!("{before}{}{after}", self.write(inner, "", scopes)?)
            }
        };
        Some(text + declarator)
    }

    fn list<'a>(&mut self, nodes: &'a [CppNode], scopes: &Scopes<'a>) -> Option<String> {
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
        if let (CppNodeKind::Pack(members), Some(member)) = (&*argument.kind, self.member) {
            self.members = Some(members.len());
            let Some(chosen) = members.get(member) else {
                return Some(String::new());
            };
            argument = chosen;
        }
        self.write(argument, declarator, outer)
    }

    fn expansion<'a>(&mut self, pattern: &'a CppNode, scopes: &Scopes<'a>) -> Option<String> {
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
