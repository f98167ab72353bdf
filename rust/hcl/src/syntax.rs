//! The tree that the parser builds. Offsets are in bytes.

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
    pub form: Form,
}

pub enum Form {
    Literal(Value),
    Name(Text),
    List(Vec<Expression>),
    Map(Vec<(Expression, Expression)>),
    Template(Vec<Part>),
    Path(Box<Expression>, Vec<Step>),
    /// With `spread`, the last argument is a list of further arguments.
    Call {
        name: Text,
        arguments: Vec<Expression>,
        spread: bool,
    },
    Not(Box<Expression>),
    Negate(Box<Expression>),
    /// Operators to apply from left to right, kept flat so that a long sum is not a deep tree.
    Chain(Box<Expression>, Vec<(Operator, Expression)>),
    Conditional(Box<[Expression; 3]>),
    Comprehension(Box<Comprehension>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub enum Step {
    /// `.name` or `.0`
    Dotted(Value),
    Index(Expression),
    /// `.*`, which applies only the dotted steps that follow it to each element.
    DottedSplat,
    /// `[*]`, which applies all the steps that follow.
    Splat,
}

/// `for key, value in collection`
pub struct Loop {
    pub key: Option<Text>,
    pub value: Text,
    pub collection: Expression,
}

pub struct Comprehension {
    pub head: Loop,
    pub key: Option<Expression>,
    pub value: Expression,
    pub grouped: bool,
    pub filter: Option<Expression>,
}

pub enum Part {
    Text(String),
    /// The span takes in the `${` and the `}`.
    Interpolation(Range<usize>, Expression),
    If(Expression, Vec<Part>, Vec<Part>),
    For(Loop, Vec<Part>),
}

impl Body {
    pub fn get(&self, name: &str) -> Option<&Expression> {
        self.attributes
            .iter()
            .find(|found| *found.name == *name)
            .map(|found| &found.value)
    }

    pub fn blocks_of(&self, kind: &'static str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| *block.kind == *kind)
    }
}

impl Expression {
    pub fn as_name(&self) -> Option<&Text> {
        match &self.form {
            Form::Name(name) => Some(name),
            _ => None,
        }
    }
}
