//! Functions and their names (5.1.2 to 5.1.8).

use super::expressions::OPERATORS;
use super::node::{CppNode, CppNodeKind};
use super::parser::CppParser;

const ABBREVIATIONS: &[(&str, &str)] = &[
    ("Sa", "std::allocator"),
    ("Sb", "std::basic_string"),
    ("Ss", "std::string"),
    ("Si", "std::istream"),
    ("So", "std::ostream"),
    ("Sd", "std::iostream"),
];

const THIS_QUALIFIERS: &[(&str, &str)] = &[
    ("r", " restrict"),
    ("V", " volatile"),
    ("K", " const"),
    ("R", " &"),
    ("O", " &&"),
    ("H", ""),
];

const SPECIAL_NAMES: &[(&str, &str)] = &[
    ("TH", "{TLS init function("),
    ("TW", "{TLS wrapper function("),
    ("GTt", "{transaction clone("),
];

/// A name, with what it says of the function that has it.
pub(super) struct CppName {
    pub node: CppNode,
    qualifiers: String,
    /// Constructors, destructors and conversions have none, even as templates.
    has_result: bool,
}

impl CppParser<'_> {
    /// A function with its parameters, or a variable.
    pub fn encoding(&mut self) -> Option<CppNode> {
        if self.is_at(&["T", "G"]) {
            return self.nested(Self::special_name);
        }
        let name = self.name()?;
        if matches!(self.peek(), None | Some(b'E')) {
            return Some(name.node);
        }
        if name.has_result && name.node.arguments().is_some() {
            self.type_name()?;
        }
        let parameters = self.parameters()?;
        self.constraint()?;
        Some(CppNode::new(CppNodeKind::Function(
            name.node,
            parameters,
            name.qualifiers,
        )))
    }

    /// Braces keep these from matching the name of the function that they stand before.
    fn special_name(&mut self) -> Option<CppNode> {
        if self.eat("GI") {
            let mut modules = Vec::new();
            while self.eat("W") {
                self.eat("P");
                modules.push(self.identifier()?);
            }
            return Some(CppNode::text(format!(
                "{{initializer for module {}}}",
                modules.join(".")
            )));
        }
        let before = match self.eat_one_of(&[("Th", 1), ("Tv", 2)]) {
            Some(offsets) => {
                for _ in 0..offsets {
                    self.eat("n");
                    self.index(10)?;
                }
                "{virtual override thunk("
            }
            None => self.eat_one_of(SPECIAL_NAMES)?,
        };
        Some(CppNode::new(CppNodeKind::Between(
            before,
            self.encoding()?,
            ")}".into(),
        )))
    }

    pub fn name(&mut self) -> Option<CppName> {
        self.nested(|parser| {
            if parser.eat("Z") {
                parser.local_name()
            } else {
                parser.path()
            }
        })
    }

    /// Something inside a function.
    fn local_name(&mut self) -> Option<CppName> {
        let function = self.encoding()?;
        self.expect("E")?;
        // It may be in a default argument.
        if self.eat("d") {
            self.index(10)?;
        }
        let name = self.name()?;

        // A number tells it from others of its name.
        if self.eat("__") {
            self.index(10)?;
        } else if matches!(self.rest.as_bytes(), [b'_', b'0'..=b'9', ..]) {
            self.take(2)?;
        }
        Some(CppName {
            node: CppNode::new(CppNodeKind::Scoped(function, name.node)),
            ..name
        })
    }

    /// Scopes between `N` and `E`, or one name, perhaps in `std`. Each prefix becomes a
    /// substitution.
    fn path(&mut self) -> Option<CppName> {
        let is_nested = self.eat("N");
        let mut qualifiers = String::new();
        while is_nested && let Some(qualifier) = self.eat_one_of(THIS_QUALIFIERS) {
            qualifiers += qualifier;
        }

        let mut path = self.eat("St").then(|| CppNode::text("std"));
        let mut has_result = true;
        loop {
            let mut is_new = true;
            let node = if self.eat("I") {
                CppNode::new(CppNodeKind::Instance(path?, self.template_arguments()?))
            } else if self.is_at(&["T"]) {
                self.template_parameter()?
            } else if self.is_at(&["Dt", "DT"]) {
                self.decltype()?
            } else if self.is_at(&["S"]) {
                let known = self.substitution()?;
                if matches!(*known.kind, CppNodeKind::Module) {
                    continue;
                }
                is_new = false;
                known
            } else {
                self.module()?;
                has_result = !self.is_at(&["C", "D", "cv"]);
                let name = self.unqualified_name(path.as_ref())?;
                path.map_or(name.clone(), |outer| {
                    CppNode::new(CppNodeKind::Scoped(outer, name))
                })
            };

            // `M` follows a variable whose initialiser holds a lambda.
            let is_last = if is_nested {
                !self.eat("M") && self.eat("E")
            } else {
                !self.takes_arguments(&node)
            };
            if is_last {
                return Some(CppName {
                    node,
                    qualifiers,
                    has_result,
                });
            }
            path = Some(if is_new { self.remember(node)? } else { node });
        }
    }

    fn takes_arguments(&self, name: &CppNode) -> bool {
        self.is_at(&["I"]) && name.arguments().is_none()
    }

    fn module(&mut self) -> Option<()> {
        while self.eat("W") {
            self.eat("P");
            self.identifier()?;
            self.remember(CppNode::new(CppNodeKind::Module))?;
        }
        Some(())
    }

    fn unqualified_name(&mut self, outer: Option<&CppNode>) -> Option<CppNode> {
        // A friend that is defined in its class, and internal linkage.
        self.eat("F");
        self.eat("L");

        let class = outer.map_or("", CppNode::last_word);
        let mut name = if self.is_at_digit() {
            let name = self.identifier()?;
            CppNode::text(if name.starts_with("_GLOBAL__N") {
                "(anonymous namespace)"
            } else {
                name
            })
        } else if self.eat("Ut") {
            CppNode::text(format!(
                "{{unnamed type#{}}}",
                self.index(10)?.checked_add(1)?
            ))
        } else if self.eat("Ul") {
            self.lambda()?
        } else if self.eat("C") {
            let is_inherited = self.eat("I");
            self.take(1)?;
            if is_inherited {
                self.name()?;
            }
            CppNode::text(class)
        } else if self.eat("D") {
            self.take(1)?;
            CppNode::text(format!("~{class}"))
        } else {
            self.operator_name()?
        };

        let mut tags = String::new();
        while self.eat("B") {
            tags += &format!("[abi:{}]", self.identifier()?);
        }
        if !tags.is_empty() {
            name = CppNode::new(CppNodeKind::Between("", name, tags));
        }
        Some(name)
    }

    fn lambda(&mut self) -> Option<CppNode> {
        while self.is_at_parameter_declaration() {
            self.parameter_declaration()?;
        }
        self.constraint()?;
        let parameters = self.parameters()?;
        self.constraint()?;
        self.expect("E")?;
        Some(CppNode::new(CppNodeKind::Lambda(
            parameters,
            self.index(10)?.checked_add(1)?,
        )))
    }

    pub fn operator_name(&mut self) -> Option<CppNode> {
        if self.eat("cv") {
            // Template arguments that follow are the operator's own.
            let target = if self.is_at(&["T"]) {
                let parameter = self.template_parameter()?;
                self.remember(parameter)?
            } else {
                self.type_name()?
            };
            return Some(CppNode::new(CppNodeKind::Between(
                "operator ",
                target,
                String::new(),
            )));
        }
        if self.eat("li") {
            return Some(CppNode::text(format!(
                "operator\"\" {}",
                self.identifier()?
            )));
        }
        let (sign, _) = self.eat_one_of(OPERATORS)?;
        Some(CppNode::text(format!("operator{sign}")))
    }

    pub fn substitution(&mut self) -> Option<CppNode> {
        if let Some(name) = self.eat_one_of(ABBREVIATIONS) {
            return Some(CppNode::text(name));
        }
        self.expect("S")?;
        let index = self.index(36)?;
        self.substitutions.get(index).cloned()
    }
}
