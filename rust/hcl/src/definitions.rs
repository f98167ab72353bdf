//! The variables and locals that a file defines, and the values that the inputs assign to them.

use std::collections::HashMap;

use crate::error::{FileId, Position, Result};
use crate::inputs::Inputs;
use crate::syntax::{Block, Body, Expression};
use crate::value::Value;

/// The kinds of block that hold definitions.
pub const DEFINING_BLOCKS: [&str; 3] = ["variable", "variables", "locals"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Namespace {
    Variable,
    Local,
}

/// A value for a variable, from outside the main file.
#[derive(Clone, Copy)]
pub enum Assignment<'a> {
    /// From the environment or the caller.
    Value(&'a Value),
    InFile(FileId, &'a Expression),
}

pub struct Definition<'a> {
    pub position: Position,
    pub default: Option<&'a Expression>,
    pub assignment: Option<Assignment<'a>>,
    /// The body of a `variable` block, for its type and validations.
    pub declaration: Option<&'a Body>,
}

#[derive(Default)]
pub struct Definitions<'a> {
    by_name: HashMap<(Namespace, &'a str), Definition<'a>>,
    pub undeclared: Vec<(String, Position)>,
}

impl Namespace {
    /// The namespace that a reference beginning with `root` looks in.
    pub fn of_root(root: &str) -> Option<Self> {
        match root {
            "var" => Some(Self::Variable),
            "local" => Some(Self::Local),
            _ => None,
        }
    }

    pub fn describe(self, name: &str) -> String {
        match self {
            Self::Variable => format!("variable {name:?}"),
            Self::Local => format!("local {name:?}"),
        }
    }
}

impl<'a> Definitions<'a> {
    /// `files` holds the parsed files, indexed by [`FileId`].
    pub fn new(files: &'a [Body], inputs: &'a Inputs) -> Result<Self> {
        let mut definitions = Self::default();
        for block in &files[FileId::MAIN.0].blocks {
            definitions.define_block(block)?;
        }
        for (name, value) in &inputs.environment {
            definitions.assign(name, Assignment::Value(value), Position::default());
        }
        // The environment may hold variables that are meant for other files.
        definitions.undeclared.clear();
        for (index, body) in files.iter().enumerate().skip(1) {
            definitions.assign_from_file(FileId(index), body)?;
        }
        for (name, value) in &inputs.variables {
            definitions.assign(name, Assignment::Value(value), Position::default());
        }
        Ok(definitions)
    }

    pub fn get(&'a self, namespace: Namespace, name: &'a str) -> Option<&'a Definition<'a>> {
        self.by_name.get(&(namespace, name))
    }

    pub fn sorted_names(&self, wanted: Namespace) -> Vec<&'a str> {
        let mut names: Vec<_> = self
            .by_name
            .keys()
            .filter(|(namespace, _)| *namespace == wanted)
            .map(|&(_, name)| name)
            .collect();
        names.sort_unstable();
        names
    }

    fn define_block(&mut self, block: &'a Block) -> Result<()> {
        let position = FileId::MAIN.at(block.offset);
        match (&*block.kind, &block.labels[..]) {
            ("variable", [name]) => {
                let definition = Definition {
                    position,
                    default: block.body.attribute("default"),
                    assignment: None,
                    declaration: Some(&block.body),
                };
                self.define(Namespace::Variable, name, definition)
            }
            ("variable", _) => Err(position.error("a variable needs one name")),
            ("variables", _) => self.define_attributes(Namespace::Variable, &block.body),
            ("locals", _) => self.define_attributes(Namespace::Local, &block.body),
            _ => Ok(()),
        }
    }

    fn define_attributes(&mut self, namespace: Namespace, body: &'a Body) -> Result<()> {
        for attribute in &body.attributes {
            let definition = Definition {
                position: FileId::MAIN.at(attribute.offset),
                default: Some(&attribute.value),
                assignment: None,
                declaration: None,
            };
            self.define(namespace, &attribute.name, definition)?;
        }
        Ok(())
    }

    fn define(&mut self, namespace: Namespace, name: &'a str, new: Definition<'a>) -> Result<()> {
        let position = new.position;
        if self.by_name.insert((namespace, name), new).is_some() {
            return Err(position.error(format!("{} is defined twice", namespace.describe(name))));
        }
        Ok(())
    }

    fn assign_from_file(&mut self, file: FileId, body: &'a Body) -> Result<()> {
        if let Some(block) = body.blocks.first() {
            let cause = "a variable file holds only lines of the form name = value";
            return Err(file.at(block.offset).error(cause));
        }
        for attribute in &body.attributes {
            let assignment = Assignment::InFile(file, &attribute.value);
            self.assign(&attribute.name, assignment, file.at(attribute.offset));
        }
        Ok(())
    }

    fn assign(&mut self, name: &'a str, assignment: Assignment<'a>, position: Position) {
        match self.by_name.get_mut(&(Namespace::Variable, name)) {
            Some(variable) => variable.assignment = Some(assignment),
            None => self.undeclared.push((name.into(), position)),
        }
    }
}
