//! Variables and locals. Each is evaluated when first used, so an unused one may be unset.

use std::collections::HashMap;

use crate::Inputs;
use crate::error::{At, Position, Result};
use crate::evaluator::Evaluator;
use crate::parser::parse_expression;
use crate::syntax::{Attribute, Body, Expression};
use crate::types::Type;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Namespace {
    Variable,
    Local,
}

#[derive(Clone, Copy)]
enum Setting<'a> {
    Given(&'a Value),
    InFile(usize, &'a Expression),
}

#[derive(Default)]
struct Definition<'a> {
    position: Position,
    default: Option<&'a Expression>,
    setting: Option<Setting<'a>>,
    /// The body of a `variable` block, for its type and validations.
    declaration: Option<&'a Body>,
}

#[derive(Default)]
pub struct Definitions<'a> {
    by_name: HashMap<(Namespace, &'a str), Definition<'a>>,
    pub undeclared: Vec<(String, Position)>,
}

impl Namespace {
    pub fn named(root: &str) -> Option<Self> {
        match root {
            "var" => Some(Self::Variable),
            "local" => Some(Self::Local),
            _ => None,
        }
    }

    fn describe(self, name: &str) -> String {
        match self {
            Self::Variable => format!("variable {name:?}"),
            Self::Local => format!("local {name:?}"),
        }
    }
}

impl<'a> Definitions<'a> {
    pub fn collect(bodies: &'a [Body], inputs: &'a Inputs) -> Result<Self> {
        let mut all = Self::default();
        for block in &bodies[0].blocks {
            let position = Position {
                file: 0,
                offset: block.offset,
            };
            match (&*block.kind, &block.labels[..]) {
                ("variable", [name]) => {
                    let default = block.body.get("default");
                    let declaration = Some(&block.body);
                    let definition = Definition {
                        position,
                        default,
                        declaration,
                        setting: None,
                    };
                    all.define(Namespace::Variable, name, definition)?;
                }
                ("variable", _) => return Err(position.error("a variable needs one name")),
                ("variables", _) => all.define_each(Namespace::Variable, &block.body)?,
                ("locals", _) => all.define_each(Namespace::Local, &block.body)?,
                _ => {}
            }
        }
        for (name, value) in &inputs.environment {
            all.set(name, Setting::Given(value), Position::default());
        }
        all.undeclared.clear();
        for (file, body) in bodies.iter().enumerate().skip(1) {
            if let Some(block) = body.blocks.first() {
                let cause = "a variable file holds only lines of the form name = value";
                return Err(Position {
                    file,
                    offset: block.offset,
                }
                .error(cause));
            }
            for Attribute {
                name,
                offset,
                value,
            } in &body.attributes
            {
                all.set(
                    name,
                    Setting::InFile(file, value),
                    Position {
                        file,
                        offset: *offset,
                    },
                );
            }
        }
        for (name, value) in &inputs.variables {
            all.set(name, Setting::Given(value), Position::default());
        }
        Ok(all)
    }

    fn define_each(&mut self, space: Namespace, body: &'a Body) -> Result<()> {
        body.attributes.iter().try_for_each(
            |Attribute {
                 name,
                 offset,
                 value,
             }| {
                let (position, default) = (
                    Position {
                        file: 0,
                        offset: *offset,
                    },
                    Some(value),
                );
                self.define(
                    space,
                    name,
                    Definition {
                        position,
                        default,
                        ..Default::default()
                    },
                )
            },
        )
    }

    fn define(&mut self, space: Namespace, name: &'a str, new: Definition<'a>) -> Result<()> {
        let position = new.position;
        match self.by_name.insert((space, name), new) {
            Some(_) => Err(position.error(format!("{} is defined twice", space.describe(name)))),
            None => Ok(()),
        }
    }

    fn set(&mut self, name: &'a str, setting: Setting<'a>, position: Position) {
        match self.by_name.get_mut(&(Namespace::Variable, name)) {
            Some(variable) => variable.setting = Some(setting),
            None => self.undeclared.push((name.into(), position)),
        }
    }

    pub fn names(&self, wanted: Namespace) -> Vec<&'a str> {
        let mut names: Vec<_> = self
            .by_name
            .keys()
            .filter(|k| k.0 == wanted)
            .map(|k| k.1)
            .collect();
        names.sort_unstable();
        names
    }
}

impl Evaluator<'_> {
    /// The value of `var.name` or `local.name`, as used at `used`.
    pub(crate) fn defined(
        &mut self,
        space: Namespace,
        name: &str,
        used: Position,
    ) -> Result<Value> {
        let refuse = |why| Err(used.error(format!("{} {why}", space.describe(name))));
        let definitions = self.definitions;
        let Some(definition) = definitions.by_name.get(&(space, name)) else {
            return refuse("is not declared");
        };
        if definition.default.is_none() && definition.setting.is_none() {
            return refuse("has no default and was given no value");
        }
        let key = definition.position.offset;
        match self.resolved.get(&key) {
            Some(Some(outcome)) => return outcome.clone(),
            Some(None) => return refuse("depends on itself"),
            None => self.resolved.insert(key, None),
        };
        let outcome = self.isolated(0, |this| {
            let value = this.resolve(name, definition)?;
            this.resolved.insert(key, Some(Ok(value.clone())));
            definition
                .declaration
                .map_or(Ok(()), |body| this.validate(name, body))?;
            Ok(value)
        });
        self.resolved.insert(key, Some(outcome.clone()));
        outcome
    }

    fn resolve(&mut self, name: &str, definition: &Definition) -> Result<Value> {
        let default = definition
            .default
            .map_or(Ok(Value::Null), |written| self.value(written));
        let wanted = match definition.declaration.and_then(|body| body.get("type")) {
            Some(written) => Type::read(written).at(self.position(written))?,
            None if definition.setting.is_none() => return default,
            None => default.as_ref().map_or(Type::Any, Type::of),
        };
        let misfit =
            |position: Position, cause| position.error(format!("variable {name:?}: {cause}"));
        let mut position = definition.position;
        let value = match definition.setting {
            None => default?,
            Some(Setting::InFile(file, written)) => {
                position = Position {
                    file,
                    offset: written.span.start,
                };
                self.isolated(file, |this| this.value(written))?
            }
            // A command line can give a list or a map only as text.
            Some(Setting::Given(Value::Text(text))) if wanted.is_collection() => {
                let written = parse_expression(text);
                let written = written.map_err(|error| misfit(position, error.cause))?;
                let value = self.isolated(usize::MAX, |this| this.value(&written));
                value.map_err(|error| misfit(position, error.cause))?
            }
            Some(Setting::Given(value)) => value.clone(),
        };
        self.spend(value.cost()).at(position)?;
        wanted
            .convert(&value)
            .map_err(|cause| misfit(position, cause))
    }

    fn validate(&mut self, name: &str, declaration: &Body) -> Result<()> {
        for rule in declaration.blocks_of("validation") {
            let Some(condition) = rule.body.get("condition") else {
                continue;
            };
            if !self.truth(condition)? {
                let why = match rule.body.get("error_message") {
                    Some(message) => self.text(message)?,
                    None => "the condition is false".into(),
                };
                let position = self.position(condition);
                return Err(position.error(format!("variable {name:?} is invalid: {why:.400}")));
            }
        }
        Ok(())
    }
}
