//! The syntax tree, named as in the specification of HCL's native syntax. Offsets are in bytes.

use std::ops::Range;

use crate::value::{Text, Value};

#[derive(Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

pub struct Attribute {
    pub name: Text,
    pub offset: usize,
    pub value: Expression,
}

pub struct Block {
    pub kind: Text,
    pub labels: Vec<Text>,
    pub offset: usize,
    pub body: Body,
}

pub struct Expression {
    pub span: Range<usize>,
    pub kind: ExpressionKind,
}

pub enum ExpressionKind {
    Literal(Value),
    Identifier(Text),
    List(Vec<Expression>),
    Map(Vec<(Expression, Expression)>),
    Template(Vec<TemplatePart>),
    /// A root and at least one step, as in `var.ports[0].name`.
    Traversal(Box<Expression>, Vec<Step>),
    Call(Call),
    Not(Box<Expression>),
    Negate(Box<Expression>),
    /// Operators to apply from left to right, kept flat so that a long sum is not a deep tree.
    Operations(Box<Expression>, Vec<(Operator, Expression)>),
    Conditional(Box<Conditional>),
    For(Box<ForExpression>),
}

pub struct Call {
    pub name: Text,
    pub arguments: Vec<Expression>,
    /// Set by `...`: the last argument is a list of further arguments.
    pub expand_last: bool,
}

/// `condition ? then : otherwise`
pub struct Conditional {
    pub condition: Expression,
    pub then: Expression,
    pub otherwise: Expression,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Numeric(NumericOperator),
}

/// An operator that takes two numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum NumericOperator {
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// One step of a traversal.
pub enum Step {
    /// `.name` or `.0`
    Attribute(Value),
    /// `[key]`
    Index(Expression),
    /// `.*`, which applies only the attribute steps that follow it to each element.
    AttributeSplat,
    /// `[*]`, which applies all the steps that follow it to each element.
    FullSplat,
}

/// `for key, value in collection`
pub struct ForClause {
    pub key: Option<Text>,
    pub value: Text,
    pub collection: Expression,
}

/// `[for ... : value if filter]`, or with a key, `{for ... : key => value if filter}`.
pub struct ForExpression {
    pub clause: ForClause,
    pub key: Option<Expression>,
    pub value: Expression,
    /// Set by `...`: the values that share a key are gathered in a list.
    pub grouped: bool,
    pub filter: Option<Expression>,
}

pub enum TemplatePart {
    Text(String),
    /// The span includes the `${` and the `}`.
    Interpolation(Range<usize>, Expression),
    If {
        condition: Expression,
        then: Vec<TemplatePart>,
        otherwise: Vec<TemplatePart>,
    },
    For(ForClause, Vec<TemplatePart>),
}

impl Body {
    pub fn attribute(&self, name: &str) -> Option<&Expression> {
        self.attributes
            .iter()
            .find(|attribute| *attribute.name == *name)
            .map(|attribute| &attribute.value)
    }

    pub fn blocks_of(&self, kind: &'static str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| *block.kind == *kind)
    }
}

impl Expression {
    pub fn as_identifier(&self) -> Option<&Text> {
        match &self.kind {
            ExpressionKind::Identifier(name) => Some(name),
            _ => None,
        }
    }
}
