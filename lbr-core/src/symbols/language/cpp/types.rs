//! Types and template arguments (5.1.5).

use super::node::{CppNode, CppNodeKind};
use super::parser::CppParser;

const BUILT_IN: &[(&str, &str)] = &[
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Dn", "std::nullptr_t"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("DF16_", "_Float16"),
    ("DF16b", "std::bfloat16_t"),
    ("DF32_", "_Float32"),
    ("DF64_", "_Float64"),
    ("DF128_", "_Float128"),
];

/// Qualifiers that come together make one substitution.
const MODIFIERS: &[(&str, &str)] = &[
    ("P", "*"),
    ("R", "&"),
    ("O", "&&"),
    ("C", " _Complex"),
    ("VK", " const volatile"),
    ("V", " volatile"),
    ("K", " const"),
    ("rK", " const restrict"),
    ("r", " restrict"),
];

impl CppParser<'_> {
    pub fn type_name(&mut self) -> Option<CppNode> {
        self.nested(Self::any_type)
    }

    fn any_type(&mut self) -> Option<CppNode> {
        if let Some(name) = self.eat_one_of(BUILT_IN) {
            return Some(CppNode::text(name));
        }
        if self.is_at(&["S"]) && !self.is_at(&["St"]) {
            let start = self.rest;
            let known = self.substitution()?;
            if !matches!(*known.kind, CppNodeKind::Module) && !self.is_at(&["I"]) {
                return Some(known);
            }
            // It only begins a name.
            self.rest = start;
        }
        let node = self.new_type()?;
        self.remember(node)
    }

    fn new_type(&mut self) -> Option<CppNode> {
        if let Some(modifier) = self.eat_one_of(MODIFIERS) {
            // The qualifiers of a member function are part of its type.
            let is_method = modifier.starts_with(' ') && self.is_at(&["F", "Do", "DO"]);
            let inner = if is_method {
                self.function_type()?
            } else {
                self.type_name()?
            };
            return Some(if is_method {
                inner
            } else {
                CppNode::new(CppNodeKind::Modified(inner, modifier))
            });
        }
        let kind = if self.is_at(&["F", "Do", "DO"]) {
            return self.function_type();
        } else if self.is_at(&["Dt", "DT"]) {
            return self.decltype();
        } else if self.eat("Dp") {
            CppNodeKind::Expansion(self.type_name()?)
        } else if self.eat("Dk") || self.eat("DK") {
            self.name()?;
            CppNodeKind::Text("auto".into())
        } else if self.eat("A") || self.eat("Dv") {
            let is_number = self.is_at_digit() || self.is_at(&["_"]);
            let length = if is_number {
                CppNode::text(self.digits())
            } else {
                self.expression()?
            };
            self.expect("_")?;
            CppNodeKind::Array(self.type_name()?, length)
        } else if self.eat("M") {
            let class = self.type_name()?;
            CppNodeKind::MemberPointer(self.type_name()?, class)
        } else if self.eat("u") {
            let name = CppNode::text(self.identifier()?);
            return if self.eat("I") {
                self.instance(name)
            } else {
                Some(name)
            };
        } else if self.is_at(&["T"]) {
            let parameter = self.template_parameter()?;
            if !self.eat("I") {
                return Some(parameter);
            }
            let template = self.remember(parameter)?;
            return self.instance(template);
        } else {
            return Some(self.name()?.node);
        };
        Some(CppNode::new(kind))
    }

    fn instance(&mut self, template: CppNode) -> Option<CppNode> {
        Some(CppNode::new(CppNodeKind::Instance(
            template,
            self.template_arguments()?,
        )))
    }

    fn function_type(&mut self) -> Option<CppNode> {
        // `noexcept`, perhaps with a condition.
        self.eat("Do");
        if self.eat("DO") {
            self.until("E", Self::expression)?;
        }
        self.expect("F")?;
        self.eat("Y");
        let kind = CppNodeKind::FunctionType(self.type_name()?, self.parameters()?);
        (self.eat("E") || self.eat("RE") || self.eat("OE")).then(|| CppNode::new(kind))
    }

    pub fn parameters(&mut self) -> Option<Vec<CppNode>> {
        let mut parameters = Vec::new();
        if self.eat("v") {
            return Some(parameters);
        }
        while self.peek().is_some() && !self.is_at(&["E", "Q", "RE", "OE"]) {
            parameters.push(self.type_name()?);
        }
        Some(parameters)
    }

    pub fn decltype(&mut self) -> Option<CppNode> {
        self.take(2)?;
        self.until("E", Self::expression)?;
        Some(CppNode::text("decltype(…)"))
    }

    pub fn template_parameter(&mut self) -> Option<CppNode> {
        self.expect("T")?;
        // One of an inner template, which only a constraint or a lambda mentions.
        if self.eat("L") {
            self.index(10)?;
        }
        Some(CppNode::new(CppNodeKind::Parameter(self.index(10)?)))
    }

    /// What follows an `I`.
    pub fn template_arguments(&mut self) -> Option<Vec<CppNode>> {
        let mut arguments = Vec::new();
        while !self.is_at(&["E", "Q"]) {
            arguments.push(self.template_argument()?);
        }
        self.constraint()?;
        self.expect("E")?;
        Some(arguments)
    }

    pub fn template_argument(&mut self) -> Option<CppNode> {
        while self.is_at_parameter_declaration() {
            self.parameter_declaration()?;
        }
        if self.eat("J") {
            let members = self.nested(|parser| parser.until("E", Self::template_argument))?;
            Some(CppNode::new(CppNodeKind::Pack(members)))
        } else if self.eat("X") {
            self.until("E", Self::expression)?.pop()
        } else if self.is_at(&["L"]) {
            self.expression()
        } else {
            self.type_name()
        }
    }

    pub fn is_at_parameter_declaration(&self) -> bool {
        self.is_at(&["Ty", "Tk", "Tn", "Tt", "Tp"])
    }

    /// clang says how a template parameter was declared, where overloads could differ by that.
    pub fn parameter_declaration(&mut self) -> Option<()> {
        match self.take(2)? {
            "Ty" => {}
            "Tk" => _ = self.name()?,
            "Tn" => _ = self.type_name()?,
            "Tp" => self.nested(Self::parameter_declaration)?,
            "Tt" => {
                while self.is_at_parameter_declaration() {
                    self.nested(Self::parameter_declaration)?;
                }
                self.constraint()?;
                self.expect("E")?;
            }
            _ => return None,
        }
        Some(())
    }
}
